/* Weights on the device, and their decoding into tensor-core fragments. The formats whose integers are the weights
 * themselves are here, with no bit added to or lost from GGUF's form; the coded ones share a CodedTile. */
#pragma once

#include "backend/cuda/kernels/coded_formats.cuh"
#include "backend/cuda/kernels/common.cuh"
#include "backend/cuda/kernels/tensor_cores.cuh"

constexpr int TILE_STEPS = PUNA_CUDA_TILE_COLS / 16;

/* The scales of one group as GGUF has them. A weight is (q - zero) * base.x * factor[0] + base.y * factor[1]; with
 * two scales to a group, it is (q - zero) * base.x * factor[its half]. */
struct GroupScales {
    half2 base;
    int factor[2];
};

/* ---- Ways to store scales. Each struct is a lane's share, and `row` is 0 or 1 ---- */

enum ScaleUse { SCALE, SCALE_AND_OFFSET, SCALE_BY_HALF };

DEVICE half2 both(uint32_t pair, int which) {
    return which ? __high2half2(as_halves(pair)) : __low2half2(as_halves(pair));
}

struct HalfScale {
    static constexpr int BYTES = 128, HEADER_BYTES = 0;
    static constexpr ScaleUse USE = SCALE;
    uint32_t scales;

    DEVICE void load(const uint8_t *at, const uint8_t *, int lane) { scales = item<uint32_t>(at, lane); }
    static DEVICE void store(uint8_t *at, uint8_t *, int lane, int row, GroupScales group) {
        ((half *)at)[2 * lane + row] = group.base.x;
    }
    DEVICE half2 base(int row) const { return both(scales, row); }
};

struct HalfScaleAndOffset {
    static constexpr int BYTES = 256, HEADER_BYTES = 0;
    static constexpr ScaleUse USE = SCALE_AND_OFFSET;
    uint2 bases;

    DEVICE void load(const uint8_t *at, const uint8_t *, int lane) { bases = item<uint2>(at, lane); }
    static DEVICE void store(uint8_t *at, uint8_t *, int lane, int row, GroupScales group) {
        ((half2 *)at)[2 * lane + row] = group.base;
    }
    DEVICE half2 base(int row) const { return as_halves(row ? bases.y : bases.x); }
};

/* Twelve bits to a group: a byte of its own, and a nibble beside that of the other row. */
struct SixBitScaleAndOffset {
    static constexpr int BYTES = 96, HEADER_BYTES = 64;
    static constexpr ScaleUse USE = SCALE_AND_OFFSET;
    uint2 bases;
    uint32_t bytes, nibbles;

    DEVICE void load(const uint8_t *at, const uint8_t *header, int lane) {
        bases = item<uint2>(header, lane / 4);
        bytes = item<uint16_t>(at, lane);
        nibbles = item<uint8_t>(at + 64, lane);
    }
    static DEVICE void store(uint8_t *at, uint8_t *header, int lane, int row, GroupScales group) {
        ((half2 *)header)[lane / 4 * 2 + row] = group.base;
        at[2 * lane + row] = group.factor[0] | (group.factor[1] >> 4) << 6;
        atomicOr((uint32_t *)(at + 64) + lane / 4, (group.factor[1] & 15) << (lane % 4 * 8 + row * 4));
    }
    DEVICE half2 base(int row) const { return as_halves(row ? bases.y : bases.x); }
    DEVICE half2 factors(int row) const {
        uint32_t bits = mask_and_set(bytes >> 8 * row, 0x3f, BOTH_1024);
        bits = mask_and_set(bytes << (14 - 8 * row), 0x300000, bits);
        bits = mask_and_set(nibbles << (16 - 4 * row), 0xf0000, bits);
        return __hsub2(as_halves(bits), as_halves(BOTH_1024));
    }
    /* Both rows' at once, read as subnormal F16s, which takes the fewest instructions. */
    static constexpr float FACTOR_UNIT = 1 << 24;
    DEVICE float2 float_factors(int row) const {
        const uint32_t spread = __byte_perm(bytes, 0, 0x4140);
        const uint32_t offsets = mask_and_set(spread >> 2, 0x300030, nibbles * 0x1001 & 0xf000f);
        return {__low2float(both(spread & 0x3f003f, row)), __low2float(both(offsets, row))};
    }
};

struct TwoByteScales {
    static constexpr int BYTES = 128, HEADER_BYTES = 32;
    static constexpr ScaleUse USE = SCALE_BY_HALF;
    uint32_t bases, bytes;

    DEVICE void load(const uint8_t *at, const uint8_t *header, int lane) {
        bases = item<uint32_t>(header, lane / 4);
        bytes = item<uint32_t>(at, lane);
    }
    static DEVICE void store(uint8_t *at, uint8_t *header, int lane, int row, GroupScales group) {
        ((half *)header)[lane / 4 * 2 + row] = group.base.x;
        for (int i = 0; i < 2; i++) at[4 * lane + 2 * row + i] = group.factor[i] + 128;
    }
    DEVICE half2 base(int row) const { return both(bases, row); }
    DEVICE half2 factors(int row) const { return bytes_as_halves(bytes, row, 128); }
    static constexpr float FACTOR_UNIT = 1;
    DEVICE float2 float_factors(int row) const { return __half22float2(factors(row)); }
};

/* For F16 values: `factor[0]` is the exponent of the row's unit. */
struct RowUnits {
    static constexpr int BYTES = PUNA_CUDA_STRIP_ROWS, HEADER_BYTES = 0;
    static constexpr ScaleUse USE = SCALE;
    uint32_t exponents;

    DEVICE void load(const uint8_t *at, const uint8_t *, int lane) { exponents = item<uint16_t>(at, lane / 4); }
    static DEVICE void store(uint8_t *at, uint8_t *, int lane, int row, GroupScales group) {
        at[lane / 4 * 2 + row] = group.factor[0];
    }
    DEVICE float unit(int row) const { return power_of_two(exponents >> 8 * row & 0xff); }
};

/* ---- Tiles ---- */

/* A lane's share of a tile. BITS is 16 for F16 values, and else the width of unsigned integers. */
template <int BITS_, int ZERO_, class Scales_> struct Tile {
    using Scales = Scales_;
    static constexpr int BITS = BITS_, ZERO = ZERO_, WORD_BYTES = 2 * BITS * WARP * 4;
    static constexpr int BYTES = WORD_BYTES + Scales::BYTES, HEADER_BYTES = Scales::HEADER_BYTES, CODEBOOK_BYTES = 0;
    static constexpr bool TWO_SCALES = Scales::USE == SCALE_BY_HALF;
    static constexpr int HIGH_BITS = BITS < 8 ? BITS - 4 : 0;

    uint32_t words[2 * BITS]; /* row 0's, then row 1's */
    Scales scales;

    DEVICE void load(const uint8_t *span, int k, int lane) {
        const uint8_t *tile = span + spans_of<Tile>().tile_offset(k);
        load_words(tile, lane, words);
        scales.load(tile + WORD_BYTES, span + spans_of<Tile>().header_offset(k), lane);
    }

    /* Below 8 bits, two quads share a word of nibbles, and the bits above those follow in further words. */
    static DEVICE int high_word(int quad) { return 4 + quad * HIGH_BITS / 8; }
    static DEVICE int high_bit(int quad) { return quad * HIGH_BITS % 8; }

    /* Writes one group. */
    static DEVICE void store(GroupPlace place, const uint32_t (&q)[GROUP], GroupScales group) {
        uint32_t packed[BITS] = {};
#pragma unroll
        for (int i = 0; i < GROUP; i++) {
            const int quad = quad_of(i), shift = 8 * byte_in_quad(i);
            if constexpr (BITS == 16) packed[i / 2] |= q[i] << i % 2 * 16;
            if constexpr (BITS == 8) packed[quad] |= q[i] << shift;
            if constexpr (BITS < 8) packed[quad / 2] |= (q[i] & 15) << (shift + quad % 2 * 4);
            if constexpr (HIGH_BITS) packed[high_word(quad)] |= q[i] >> 4 << (shift + high_bit(quad));
        }
        uint8_t *tile = place.span + spans_of<Tile>().tile_offset(place.k);
        store_words<BITS>(tile, place, packed);
        Scales::store(tile + WORD_BYTES, place.span + spans_of<Tile>().header_offset(place.k), place.lane, place.row,
                      group);
    }

    DEVICE uint32_t quad(int row, int index) const {
        const uint32_t *own = words + row * BITS;
        if constexpr (BITS == 8) {
            return own[index];
        } else {
            const uint32_t low = own[index / 2] >> index % 2 * 4 & 0x0f0f0f0f;
            if constexpr (!HIGH_BITS)
                return low;
            else
                return mask_and_set(shifted(own[high_word(index)], 4 - high_bit(index)),
                                    ((1 << HIGH_BITS) - 1) * 0x10101010, low);
        }
    }

    /* Columns 2 * pair and the next, before scaling. */
    DEVICE half2 unscaled(int row, int pair) const {
        const uint32_t *own = words + row * BITS;
        if constexpr (BITS == 16) {
            return as_halves(own[pair]);
        } else if constexpr (BITS == 8) {
            return spread_bytes(own[quad_of(2 * pair)], pair / 2 % 2, ZERO);
        } else {
            /* Odd nibbles need no shift under 64, whose bit 4 is worth 1. */
            constexpr uint32_t BOTH_64 = 0x54005400;
            const int lowest = pair % 2 * 4;
            uint32_t bits =
                mask_and_set(own[pair / 4] >> pair % 4 / 2 * 8, 0xf000f << lowest, lowest ? BOTH_64 : BOTH_1024);
            if constexpr (HIGH_BITS) {
                const uint32_t high = own[high_word(quad_of(2 * pair))];
                const int up = lowest + 4 - high_bit(quad_of(2 * pair)) - pair / 2 % 2 * 8;
                bits = mask_and_set(shifted(high, up), ((1 << HIGH_BITS) - 1) * 0x100010 << lowest, bits);
            }
            return __hsub2(as_halves(bits), __float2half2_rn((lowest ? 64 : 1024) + ZERO));
        }
    }

    DEVICE half2 weights(int row, int pair) const {
        const half2 q = unscaled(row, pair);
        if constexpr (BITS == 16) {
            return q;
        } else {
            half2 scale = scales.base(row);
            if constexpr (HEADER_BYTES) scale = __hmul2(scale, scales.factors(row));
            if constexpr (Scales::USE == SCALE_AND_OFFSET) return __hfma2(q, __low2half2(scale), __high2half2(scale));
            return __hmul2(q, both(as_bits(scale), TWO_SCALES && pair >= 8));
        }
    }

    /* The same with no rounding to F16. */
    DEVICE float2 exact_weights(int row, int pair) const {
        const float2 q = __half22float2(unscaled(row, pair));
        if constexpr (BITS == 16) {
            return {q.x * scales.unit(row), q.y * scales.unit(row)};
        } else {
            float2 scale = __half22float2(scales.base(row));
            if constexpr (HEADER_BYTES) {
                const float2 factors = __half22float2(scales.factors(row));
                scale = {scale.x * factors.x, scale.y * factors.y};
            }
            const float times = TWO_SCALES && pair >= 8 ? scale.y : scale.x;
            const float plus = Scales::USE == SCALE_AND_OFFSET ? scale.y : 0;
            return {q.x * times + plus, q.y * times + plus};
        }
    }
};

/* A lane's share of a tile in any coded format, once unpacked. */
struct CodedTile {
    uint32_t quads[2][QUADS];
    half2 scales[2], offsets[2], zero;

    template <class Format> DEVICE void load(const uint8_t *span, int k, int lane, const uint8_t *codebook) {
        Packed packed[2];
        Format::load(span, k, lane, packed);
#pragma unroll
        for (int row = 0; row < 2; row++) {
            const Unpacked group = unpack<Format>(packed[row], codebook);
#pragma unroll
            for (int i = 0; i < QUADS; i++) quads[row][i] = group.quads[i];
            scales[row] = __floats2half2_rn(group.scales[0], group.scales[1]);
            offsets[row] = Format::HAS_OFFSETS ? __floats2half2_rn(group.offsets[0], group.offsets[1]) : as_halves(0);
        }
        zero = as_halves(BOTH_1024 + Format::ZERO * 0x10001);
    }

    /* In the row's unit. */
    DEVICE half2 weights(int row, int pair) const {
        const half2 q =
            as_halves(__byte_perm(quads[row][quad_of(2 * pair)], BOTH_1024, pair / 2 % 2 ? 0x5351 : 0x5250));
        return __hfma2(__hsub2(q, zero), both(as_bits(scales[row]), pair >= 8), both(as_bits(offsets[row]), pair >= 8));
    }
};

/* The tensor cores see row 2g as row g, and row 2g + 1 as row g + 8. */
template <class T> DEVICE void decode(const T &tile, Fragment &fragment, int step) {
#pragma unroll
    for (int i = 0; i < 4; i++) fragment[i] = as_bits(tile.weights(i % 2, 2 * step + i / 2));
}

/* Calls `visit` with the tag of the tile that stores a type with no coded format. F32 and BF16 are stored as F16. */
#pragma nv_exec_check_disable
template <class Visit> ANYWHERE auto with_tile(puna_type type, Visit visit) {
    switch (type) {
    case PUNA_Q4_0: return visit(Tag<Tile<4, 8, HalfScale>>());
    case PUNA_Q4_1: return visit(Tag<Tile<4, 0, HalfScaleAndOffset>>());
    case PUNA_Q5_0: return visit(Tag<Tile<5, 16, HalfScale>>());
    case PUNA_Q5_1: return visit(Tag<Tile<5, 0, HalfScaleAndOffset>>());
    case PUNA_Q8_0: return visit(Tag<Tile<8, 128, HalfScale>>());
    case PUNA_Q4_K: return visit(Tag<Tile<4, 0, SixBitScaleAndOffset>>());
    case PUNA_Q5_K: return visit(Tag<Tile<5, 0, SixBitScaleAndOffset>>());
    case PUNA_Q6_K: return visit(Tag<Tile<6, 32, TwoByteScales>>());
    default: return visit(Tag<Tile<16, 0, RowUnits>>());
    }
}

__host__ __device__ inline int tiles_across(int cols) { return ceil_div<int>(cols, PUNA_CUDA_TILE_COLS); }

/* By `threads` threads from the first on. A barrier must follow. */
DEVICE void copy_codebook(const puna_cuda_matrix &matrix, uint8_t *to, int threads) {
#pragma unroll 1
    for (int i = thread_id(); i < matrix.codebook_bytes / (int)sizeof(uint4); i += threads)
        ((uint4 *)to)[i] = __ldg((const uint4 *)matrix.codebook + i);
}

/* Outputs of a gated matrix are in the order of a panel's places, which is how the next product reads them. */
DEVICE int stored_row(const puna_cuda_matrix &matrix, int row, int side) {
    return matrix.gated ? 2 * place_of_column(row) + side : row;
}
