/* From GGUF's blocks to tiles, and from tiles to embeddings. */
#include "backend/cuda/kernels/formats.cuh"

namespace {

/* ---- Reading a group of each type ---- */

struct Group {
    uint32_t q[GROUP]; /* unsigned integers, or F16 bits */
    GroupScales scales;
};

#define EACH_WEIGHT _Pragma("unroll") for (int i = 0; i < GROUP; i++)

DEVICE half2 halves_of(uint16_t low, uint16_t high) { return as_halves(low | (uint32_t)high << 16); }

template <bool HIGH, bool OFFSET, class Block> DEVICE Group read_small(const Block &block) {
    Group group;
    EACH_WEIGHT group.q[i] = block.low[i % 16] >> i / 16 * 4 & 15;
    if constexpr (HIGH) EACH_WEIGHT group.q[i] |= (block.high[i / 8] >> i % 8 & 1) << 4;
    group.scales.base = halves_of(block.scale, 0);
    if constexpr (OFFSET) group.scales.base = halves_of(block.scale, block.offset);
    return group;
}

DEVICE Group read_q8_0(const puna_block_q8_0 &block) {
    Group group;
    EACH_WEIGHT group.q[i] = block.q[i] + 128;
    group.scales.base = halves_of(block.scale, 0);
    return group;
}

template <bool HIGH, class Block> DEVICE Group read_k(const Block &block, int g) {
    Group group;
    EACH_WEIGHT group.q[i] = block.low[g / 2 * 32 + i] >> g % 2 * 4 & 15;
    if constexpr (HIGH) EACH_WEIGHT group.q[i] |= (block.high[i] >> g & 1) << 4;
    group.scales.base = halves_of(block.scale, block.offset ^ 0x8000);
    for (int i = 0; i < 2; i++) {
        const uint8_t *low = block.groups + 4 * i + g % 4, nibble = block.groups[8 + g % 4] >> 4 * i & 15;
        group.scales.factor[i] = g < 4 ? *low & 63 : nibble | *low >> 6 << 4;
    }
    return group;
}

DEVICE Group read_q6_k(const puna_block_q6_k &block, int g) {
    const uint8_t *low = block.low + g / 4 * 64 + g % 2 * 32, *high = block.high + g / 4 * 32;
    Group group;
    EACH_WEIGHT group.q[i] = (low[i] >> g % 4 / 2 * 4 & 15) | (high[i] >> g % 4 * 2 & 3) << 4;
    group.scales = {halves_of(block.scale, 0), {block.group_scales[2 * g], block.group_scales[2 * g + 1]}};
    return group;
}

DEVICE float read_float(puna_type type, const uint8_t *row, int col) {
    if (type == PUNA_F32) return ((const float *)row)[col];
    if (type == PUNA_F16) return ((const half *)row)[col];
    return __uint_as_float((uint32_t)((const uint16_t *)row)[col] << 16);
}

DEVICE Group read_group(puna_type type, SourceGroup source, int cols) {
    const uint8_t *row = source.row;
    const int g = source.g;
    switch (type) {
    case PUNA_Q4_0: return read_small<false, false>(((const puna_block_q4_0 *)row)[g]);
    case PUNA_Q4_1: return read_small<false, true>(((const puna_block_q4_1 *)row)[g]);
    case PUNA_Q5_0: return read_small<true, false>(((const puna_block_q5_0 *)row)[g]);
    case PUNA_Q5_1: return read_small<true, true>(((const puna_block_q5_1 *)row)[g]);
    case PUNA_Q8_0: return read_q8_0(((const puna_block_q8_0 *)row)[g]);
    case PUNA_Q4_K: return read_k<false>(((const puna_block_q4_k *)row)[g / 8], g % 8);
    case PUNA_Q5_K: return read_k<true>(((const puna_block_q5_k *)row)[g / 8], g % 8);
    case PUNA_Q6_K: return read_q6_k(((const puna_block_q6_k *)row)[g / 8], g % 8);
    default: break;
    }
    Group group;
    group.scales.factor[0] = source.unit_exponent;
    const float scale = power_of_two(2 * EXPONENT_OF_ONE - source.unit_exponent);
    EACH_WEIGHT group.q[i] = pack_halves(g * GROUP + i < cols ? scale * read_float(type, row, g * GROUP + i) : 0, 0);
    return group;
}

/* By a warp. Infinities and NaNs stay what they are in any unit. */
DEVICE int choose_unit_exponent(puna_type type, const uint8_t *row, int cols) {
    unsigned highest = 0;
    if (type == PUNA_MXFP4) {
        for (int g = lane_id(); g * GROUP < cols; g += WARP) highest = max(highest, MXFP4::bounding_exponent({row, g}));
    } else if (type == PUNA_F32 || type == PUNA_BF16) {
        for (int col = lane_id(); col < cols; col += WARP)
            if (const float weight = read_float(type, row, col); isfinite(weight))
                highest = max(highest, __float_as_uint(weight) >> 23 & 0xff);
    } else {
        return EXPONENT_OF_ONE;
    }
    return unit_exponent_for(warp_max(highest));
}

/* ---- Groups in tiles ---- */

DEVICE void store_group(puna_type type, SourceGroup source, int cols, GroupPlace place) {
    const auto plain = [&] {
        const Group group = read_group(type, source, cols);
        with_tile(type, [&](auto tag) { decltype(tag)::Type::store(place, group.q, group.scales); });
    };
    with_coded(
        type, [&](auto tag) { store_coded<TYPE_OF(tag)>(place, source); }, plain);
}

DEVICE void load_group(const puna_cuda_matrix &matrix, GroupPlace place, float (&weights)[GROUP]) {
    if (is_coded(matrix.format)) {
        const Unpacked group = with_coded(
            matrix.format, [&](auto tag) { return load_coded<TYPE_OF(tag)>(place, matrix.codebook); },
            [] { return Unpacked{}; });
        EACH_WEIGHT weights[i] = group.weight(i);
        return;
    }
    with_tile(matrix.format, [&](auto tag) {
        TYPE_OF(tag) tile;
        tile.load(place.span, place.k, place.lane);
#pragma unroll
        for (int pair = 0; pair < GROUP / 2; pair++) {
            const float2 two = place.row ? tile.exact_weights(1, pair) : tile.exact_weights(0, pair);
            weights[2 * pair] = two.x, weights[2 * pair + 1] = two.y;
        }
    });
}

/* A warp takes a row. */
__global__ void repack_kernel(puna_cuda_source_rows source, puna_cuda_matrix matrix) {
    const int index = (blockIdx.x * blockDim.x + threadIdx.x) / WARP;
    if (index >= source.rows) return;
    const int expert = (source.first_row + index) / matrix.rows;
    const int row = stored_row(matrix, (source.first_row + index) % matrix.rows, source.side);
    const uint8_t *blocks = source.blocks + index * source.row_bytes;
    const int unit_exponent = choose_unit_exponent(source.type, blocks, matrix.cols);
    float squares = 0;
    for (int g = lane_id(); g * GROUP < matrix.cols; g += WARP) {
        const GroupPlace place = find_group(matrix, expert, row, g);
        store_group(source.type, {blocks, g, unit_exponent}, matrix.cols, place);
        if (!matrix.gated) continue;
        __threadfence();
        float weights[GROUP];
        load_group(matrix, place, weights);
        EACH_WEIGHT squares += weights[i] * weights[i];
    }
    const float length = sqrtf(lanes_sum(squares));
    if (matrix.gated && lane_id() == 0)
        atomicMax((unsigned *)matrix.longest_rows + source.side, __float_as_uint(length));
}

/* ---- Embeddings ---- */

DEVICE void add_floats(const float *row, int g, int width, float (&sums)[GROUP]) {
    EACH_WEIGHT if (g * GROUP + i < width) sums[i] += row[g * GROUP + i];
}

DEVICE void add_from_table(const puna_cuda_table &table, int row, int g, int width, float (&sums)[GROUP]) {
    if (table.floats) add_floats(table.floats + (size_t)row * width, g, width, sums);
    if (!table.matrix.tiles) return;
    float weights[GROUP];
    load_group(table.matrix, find_group(table.matrix, 0, row, g), weights);
    EACH_WEIGHT sums[i] += weights[i];
}

/* A warp takes 32 groups of a token's row. */
__global__ void embed_kernel(const __grid_constant__ puna_cuda_embed_args args) {
    __shared__ float groups[WARP][GROUP + 1];
    admit_next();
    const int index = blockIdx.x, first_group = blockIdx.y * WARP, g = first_group + lane_id();
    const puna_token token = args.embeddings ? args.token_ids[index] : max(args.token_ids[index], 0);
    float sums[GROUP] = {};
    if (g * GROUP < args.width) {
        if (token < 0) add_floats(args.embeddings + (size_t)(-1 - token) * args.width, g, args.width, sums);
#pragma unroll 1
        for (int table = token < 0; table < 3; table++) {
            add_from_table(table == 0   ? args.tokens
                           : table == 1 ? args.positions
                                        : args.segments,
                           table ? args.token_positions[index].axis[table - 1] : token, g, args.width, sums);
            if (table == 0) EACH_WEIGHT sums[i] *= args.scale;
        }
    }
    EACH_WEIGHT groups[lane_id()][i] = sums[i];
    sync_warp();
    await_inputs();
    for (int i = 0; i < WARP; i++) {
        const int col = (first_group + i) * GROUP + lane_id();
        if (col < args.width) args.out[(size_t)index * args.width + col] = groups[i][lane_id()];
    }
}

} // namespace

void puna_cuda_repack(puna_cuda_queue *queue, const puna_cuda_source_rows *source, const puna_cuda_matrix *matrix) {
    constexpr int WARPS = 4;
    launch(queue, repack_kernel, {dim3(ceil_div(source->rows, WARPS)), WARPS * WARP}, *source, *matrix);
}

void puna_cuda_embed(puna_cuda_queue *queue, const puna_cuda_embed_args *args) {
    launch(queue, embed_kernel, {dim3(args->rows, ceil_div(args->width, WARP * GROUP)), WARP}, *args);
}

cudaError_t puna_cuda_queue_describe(puna_cuda_queue *queue) {
    int device = 0, shared_bytes = 0;
    cudaFuncAttributes code = {};
    cudaError_t error = cudaGetDevice(&device);
    if (!error) error = cudaDeviceGetAttribute(&queue->processors, cudaDevAttrMultiProcessorCount, device);
    if (!error) error = cudaDeviceGetAttribute(&shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device);
    if (!error) error = cudaFuncGetAttributes(&code, embed_kernel);
    queue->shared_bytes = shared_bytes;
    queue->overlap = code.ptxVersion >= 90;
    queue->architecture = code.ptxVersion;
    return error;
}
