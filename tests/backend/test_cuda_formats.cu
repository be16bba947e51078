/* Runs the CUDA back end's coded formats on the host, against the plain decoders. Needs no GPU. */
#include <math.h>

#include <random>
#include <vector>

#include "backend/cuda/kernels/coded_formats.cuh"

extern "C" {
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>
}

namespace {

constexpr int ROWS = 2 * PUNA_CUDA_STRIP_ROWS, COLS = 4096, GROUPS = COLS / GROUP;

int unit_exponent(puna_type type, const uint8_t *row) {
    int highest = 0;
    for (int g = 0; type == PUNA_MXFP4 && g < GROUPS; g++)
        highest = std::max(highest, MXFP4::bounding_exponent({row, g}));
    return unit_exponent_for(highest);
}

/* Every bit is random, so scales are also huge, tiny, infinite and NaN. */
template <class Format> void check_format(const puna_type_info &type) {
    const size_t row_bytes = puna_row_bytes(type.type, COLS);
    std::vector<uint8_t> blocks(ROWS * row_bytes);
    std::mt19937 random(type.type);
    for (uint8_t &byte : blocks) byte = (uint8_t)random();

    puna_cuda_matrix matrix = {};
    matrix.tile_bytes = Format::BYTES, matrix.header_bytes = Format::HEADER_BYTES;
    matrix.strip_bytes = spans_of(matrix).offset(COLS / PUNA_CUDA_TILE_COLS);
    const size_t bytes = ROWS / PUNA_CUDA_STRIP_ROWS * matrix.strip_bytes;
    assert_true(bytes <= 1.04 * blocks.size());
    std::vector<uint4> tiles(bytes / sizeof(uint4)), codebook(Format::CODEBOOK_BYTES / sizeof(uint4));
    matrix.tiles = (uint8_t *)tiles.data();
    Format::write_codebook(codebook.data());

    for (int r = 0; r < ROWS; r++) {
        const uint8_t *row = &blocks[r * row_bytes];
        const int exponent = unit_exponent(type.type, row);
        for (int g = 0; g < GROUPS; g++) store_coded<Format>(find_group(matrix, 0, r, g), {row, g, exponent});
    }
    for (int r = 0; r < ROWS; r++) {
        float want[COLS];
        type.decode(want, &blocks[r * row_bytes], COLS);
        for (int col = 0; col < COLS; col++) {
            const Unpacked group =
                load_coded<Format>(find_group(matrix, 0, r, col / GROUP), (uint8_t *)codebook.data());
            const float got = group.weight(col % GROUP);
            if (type.type == PUNA_MXFP4) assert_true(12 * group.scales[0] < 65504);
            /* In a row's unit, F32 itself has no room for what is 2^137 below the largest. */
            const bool is_lost = type.type == PUNA_MXFP4 && fabsf(want[col]) < group.unit * 0x1p-120f;
            if (got != want[col] && !is_lost && (isfinite(got) || isfinite(want[col])))
                fail_msg("%s, row %d, column %d: %a is not %a", type.name, r, col, got, want[col]);
        }
    }
}

void coded_formats_keep_every_weight(void **) {
    size_t n_types, n_coded = 0;
    const puna_type_info *types = puna_types(&n_types);
    for (const puna_type_info *type = types; type < types + n_types; type++)
        with_coded(
            type->type, [&](auto tag) { check_format<TYPE_OF(tag)>(*type), n_coded++; }, [] {});
    assert_true(n_coded >= 17);
}

} // namespace

int main() {
    const CMUnitTest tests[] = {cmocka_unit_test(coded_formats_keep_every_weight)};
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
