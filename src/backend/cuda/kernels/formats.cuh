/* Weights on the device: the inside of a tile, and its decoding into tensor-core fragments.
 *
 * A tile is 16 rows by 128 columns. Lane 4g + t owns one group of 32 columns, from 32t, in rows 2g and 2g + 1. First
 * come the lanes' integers, 16 bytes of each lane at a time, and then their scales. Types with blocks of 256 keep each
 * row's block scale in a header between the block's two tiles, so that either tile is contiguous with it. No bit is
 * added to or lost from GGUF's form. */
#pragma once

#include "backend/cuda/kernels/common.cuh"
#include "backend/cuda/kernels/tensor_cores.cuh"

constexpr int GROUP = 32;
constexpr int TILE_STEPS = PUNA_CUDA_TILE_COLS / 16;

/* The scales of one group as GGUF has them. A weight is (q - zero) * base.x * factor[0] + base.y * factor[1]; with
 * two scales to a group, it is (q - zero) * base.x * factor[its half]. */
struct GroupScales {
    half2 base;
    int factor[2];
};

template <class T> DEVICE T item(const uint8_t *array, int index) { return ((const T *)array)[index]; }

DEVICE uint32_t shifted(uint32_t bits, int up) { return up >= 0 ? bits << up : bits >> -up; }

/* ---- Ways to store scales. Each struct is a lane's share, and `row` is 0 or 1 ---- */

enum ScaleUse { SCALE, SCALE_AND_OFFSET, TWO_SCALES };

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
    static constexpr ScaleUse USE = TWO_SCALES;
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

struct NoScales {
    static constexpr int BYTES = 0, HEADER_BYTES = 0;
    static constexpr ScaleUse USE = SCALE;

    DEVICE void load(const uint8_t *, const uint8_t *, int) {}
    static DEVICE void store(uint8_t *, uint8_t *, int, int, GroupScales) {}
};

/* ---- Tiles ---- */

/* A lane's share of a tile. BITS is 16 for F16 values, and else the width of unsigned integers. */
template <int BITS_, int ZERO_, class Scales_> struct Tile {
    using Scales = Scales_;
    static constexpr int BITS = BITS_, ZERO = ZERO_, WORD_BYTES = 2 * BITS * WARP * 4;
    static constexpr int BYTES = WORD_BYTES + Scales::BYTES, HEADER_BYTES = Scales::HEADER_BYTES;
    static constexpr int HIGH_BITS = BITS < 8 ? BITS - 4 : 0;

    uint32_t words[2 * BITS]; /* row 0's, then row 1's */
    Scales scales;

    /* A span is a tile with its header. Where tile k's starts in a strip; then where the two are within it. */
    static __host__ __device__ size_t span_offset(int k) { return (size_t)k * BYTES + k / 2 * HEADER_BYTES; }
    static DEVICE int tile_offset(int k) { return k & 1 ? HEADER_BYTES : 0; }
    static DEVICE int header_offset(int k) { return k & 1 ? 0 : BYTES; }

    DEVICE void load(const uint8_t *span, int k, int lane) {
        const uint8_t *tile = span + tile_offset(k);
#pragma unroll
        for (int i = 0; i + 4 <= 2 * BITS; i += 4) {
            const uint4 four = item<uint4>(tile + i * WARP * 4, lane);
            words[i] = four.x, words[i + 1] = four.y, words[i + 2] = four.z, words[i + 3] = four.w;
        }
        if constexpr (BITS % 2) {
            const uint2 two = item<uint2>(tile + WORD_BYTES - WARP * 8, lane);
            words[2 * BITS - 2] = two.x, words[2 * BITS - 1] = two.y;
        }
        scales.load(tile + WORD_BYTES, span + header_offset(k), lane);
    }

    /* Integers come in quads, the bytes of a word: of each eight columns, 0, 4, 1, 5 and then 2, 6, 3, 7. Masks thus
     * give either four bytes or two neighbouring F16s. Below 8 bits, two quads share a word of nibbles, and the bits
     * above those follow in further words. */
    static DEVICE int quad_of(int pair) { return pair / 4 * 2 + pair % 2; }
    static DEVICE int high_word(int quad) { return 4 + quad * HIGH_BITS / 8; }
    static DEVICE int high_bit(int quad) { return quad * HIGH_BITS % 8; }

    /* Writes one group. */
    static DEVICE void store(uint8_t *span, int k, int lane, int row, const uint32_t (&q)[GROUP], GroupScales group) {
        uint32_t packed[BITS] = {};
#pragma unroll
        for (int i = 0; i < GROUP; i++) {
            const int quad = quad_of(i / 2), shift = i / 4 % 2 * 8 + i % 2 * 16;
            if constexpr (BITS == 16) packed[i / 2] |= q[i] << i % 2 * 16;
            if constexpr (BITS == 8) packed[quad] |= q[i] << shift;
            if constexpr (BITS < 8) packed[quad / 2] |= (q[i] & 15) << (shift + quad % 2 * 4);
            if constexpr (HIGH_BITS) packed[high_word(quad)] |= q[i] >> 4 << (shift + high_bit(quad));
        }
        uint8_t *tile = span + tile_offset(k);
#pragma unroll
        for (int i = 0; i < BITS; i++) {
            const int word = row * BITS + i, together = min(4, 2 * BITS - word / 4 * 4);
            ((uint32_t *)tile)[word / 4 * 4 * WARP + lane * together + word % 4] = packed[i];
        }
        Scales::store(tile + WORD_BYTES, span + header_offset(k), lane, row, group);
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
            return spread_bytes(own[quad_of(pair)], pair / 2 % 2, ZERO);
        } else {
            /* Odd nibbles need no shift under 64, whose bit 4 is worth 1. */
            constexpr uint32_t BOTH_64 = 0x54005400;
            const int lowest = pair % 2 * 4;
            uint32_t bits =
                mask_and_set(own[pair / 4] >> pair % 4 / 2 * 8, 0xf000f << lowest, lowest ? BOTH_64 : BOTH_1024);
            if constexpr (HIGH_BITS) {
                const uint32_t high = own[high_word(quad_of(pair))];
                const int up = lowest + 4 - high_bit(quad_of(pair)) - pair / 2 % 2 * 8;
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
            return __hmul2(q, both(as_bits(scale), Scales::USE == TWO_SCALES && pair >= 8));
        }
    }

    /* The same with no rounding to F16. */
    DEVICE float2 exact_weights(int row, int pair) const {
        const float2 q = __half22float2(unscaled(row, pair));
        if constexpr (BITS == 16) {
            return q;
        } else {
            float2 scale = __half22float2(scales.base(row));
            if constexpr (HEADER_BYTES) {
                const float2 factors = __half22float2(scales.factors(row));
                scale = {scale.x * factors.x, scale.y * factors.y};
            }
            const float times = Scales::USE == TWO_SCALES && pair >= 8 ? scale.y : scale.x;
            const float plus = Scales::USE == SCALE_AND_OFFSET ? scale.y : 0;
            return {q.x * times + plus, q.y * times + plus};
        }
    }

    /* The tensor cores see row 2g as row g, and row 2g + 1 as row g + 8. */
    DEVICE void decode(Fragment &fragment, int step) const {
#pragma unroll
        for (int i = 0; i < 4; i++) fragment[i] = as_bits(weights(i % 2, 2 * step + i / 2));
    }
};

template <class T> struct Tag { using Type = T; };

/* Calls `visit` with the tag of the tile that stores a type. F32 and BF16 are stored as F16. */
#pragma nv_exec_check_disable
template <class Visit> __host__ __device__ __forceinline__ auto with_tile(puna_type type, Visit visit) {
    switch (type) {
    case PUNA_Q4_0: return visit(Tag<Tile<4, 8, HalfScale>>());
    case PUNA_Q4_1: return visit(Tag<Tile<4, 0, HalfScaleAndOffset>>());
    case PUNA_Q5_0: return visit(Tag<Tile<5, 16, HalfScale>>());
    case PUNA_Q5_1: return visit(Tag<Tile<5, 0, HalfScaleAndOffset>>());
    case PUNA_Q8_0: return visit(Tag<Tile<8, 128, HalfScale>>());
    case PUNA_Q4_K: return visit(Tag<Tile<4, 0, SixBitScaleAndOffset>>());
    case PUNA_Q5_K: return visit(Tag<Tile<5, 0, SixBitScaleAndOffset>>());
    case PUNA_Q6_K: return visit(Tag<Tile<6, 32, TwoByteScales>>());
    default: return visit(Tag<Tile<16, 0, NoScales>>());
    }
}

#define TILE_OF(tag) typename decltype(tag)::Type

__host__ __device__ inline int tiles_across(int cols) { return ceil_div<int>(cols, PUNA_CUDA_TILE_COLS); }

/* The most that so many tiles, which share a header, take in any of the parts. */
inline int span_bytes_of(const puna_cuda_product &product, int tiles) {
    const auto bytes = [=](auto tag) { return tiles * decltype(tag)::Type::BYTES + decltype(tag)::Type::HEADER_BYTES; };
    int most = 0;
    for (int i = 0; i < product.n_parts; i++) most = max(most, with_tile(product.parts[i].matrix.format, bytes));
    return most;
}

/* Outputs of a gated matrix are in the order of a panel's places, which is how the next product reads them. */
DEVICE int stored_row(const puna_cuda_matrix &matrix, int row, int side) {
    return matrix.gated ? 2 * place_of_column(row) + side : row;
}
