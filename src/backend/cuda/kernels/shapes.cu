/* What the host needs to know of the formats. */
#include "backend/cuda/kernels/formats.cuh"

bool puna_cuda_reads_type(puna_type type) {
    return type == PUNA_F32 || type == PUNA_F16 || type == PUNA_BF16 || is_coded(type) ||
           with_tile(type, [](auto tag) { return decltype(tag)::Type::BITS < 16; });
}

puna_cuda_matrix puna_cuda_matrix_shape(puna_type type, int rows, int cols, bool gated) {
    puna_cuda_matrix matrix = {};
    matrix.format = type == PUNA_F32 || type == PUNA_BF16 ? PUNA_F16 : type;
    matrix.gated = gated, matrix.rows = rows, matrix.cols = cols;
    matrix.strips = ceil_div<int>(gated ? 2 * PUNA_ROUND_UP(rows, PUNA_CUDA_TILE_COLS) : rows, PUNA_CUDA_STRIP_ROWS);
    const auto describe = [&](auto tag) {
        using T = TYPE_OF(tag);
        static_assert(T::BYTES % 16 == 0 && T::HEADER_BYTES % 16 == 0, "copies move 16 bytes at a time");
        static_assert(T::CODEBOOK_BYTES <= PUNA_CUDA_MAX_CODEBOOK_BYTES);
        matrix.tile_bytes = T::BYTES, matrix.header_bytes = T::HEADER_BYTES, matrix.codebook_bytes = T::CODEBOOK_BYTES;
    };
    with_coded(type, describe, [&] { with_tile(type, describe); });
    matrix.strip_bytes = spans_of(matrix).offset(tiles_across(cols));
    return matrix;
}

void puna_cuda_write_codebook(const puna_cuda_matrix *matrix, uint32_t *codebook) {
    with_coded(
        matrix->format, [=](auto tag) { decltype(tag)::Type::write_codebook(codebook); }, [] {});
}
