/* Rounding into a page's keys or values, as backend/cache_rounding.h says, and reading them as F16.
 *
 * In a type of four or five bits, a piece of eight elements is a word and a byte. Pair j has its low bits in nibble j
 * of either half of the word, and its fifth bits in bit j of either half of the byte. */
#pragma once

#include "backend/cuda/kernels/common.cuh"
#include "backend/cuda/kernels/page.h"
#include "quant/codebooks.h"

constexpr int ROW_PIECES = PUNA_CUDA_PANEL_COLS / 8, CACHE_BLOCK = 32;

DEVICE int piece_index(int row, int col) { return row * ROW_PIECES + (puna_cuda_swizzle(row, col) >> 3); }
DEVICE int block_index(int row, unsigned col) { return row * (PUNA_CUDA_PANEL_COLS / CACHE_BLOCK) + col / CACHE_BLOCK; }

/* Four of IQ4_NL's levels, each 128 higher. */
constexpr __host__ __device__ uint32_t iq4_levels(int first) {
    constexpr int LEVELS[] = {PUNA_IQ4_VALUES};
    uint32_t word = 0;
    for (int i = 0; i < 4; i++) word |= (uint32_t)(LEVELS[first + i] + 128) << 8 * i;
    return word;
}

/* One head's keys or values. Rows are numbered through its panels. */
struct Side {
    uint8_t *bytes;
    puna_type type;
    int rows;

    DEVICE puna_cuda_row_bytes row_bytes() const { return puna_cuda_row_bytes_of(type); }
    DEVICE half *scales() const { return (half *)(bytes + rows * row_bytes().elements); }
    DEVICE half *offsets() const { return scales() + block_index(rows, 0); }
    DEVICE uint8_t *fifths() const { return (uint8_t *)offsets() + rows * row_bytes().offsets; }
    DEVICE int lowest_level() const {
        return type == PUNA_Q4_0     ? -8
               : type == PUNA_Q5_0   ? -16
               : type == PUNA_IQ4_NL ? (int)(iq4_levels(0) & 255) - 128
                                     : 0;
    }

    /* ---- Storing. A warp takes a row, and a lane its columns `col` and the next ---- */

    DEVICE void store_halves(int row, int col, float2 pair) const {
        ((uint32_t *)bytes)[4 * piece_index(row, col) + (col >> 1 & 3)] =
            pack_halves(clamp_to(pair.x, LARGEST_HALF), clamp_to(pair.y, LARGEST_HALF));
    }

    DEVICE void store_bytes(int row, int col, float2 pair) const {
        constexpr float LARGEST = 127 * 512;
        const float a = clamp_to(pair.x, LARGEST), b = clamp_to(pair.y, LARGEST);
        const float peak = lanes_max<WARP / 2>(fmaxf(fabsf(a), fabsf(b)));
        half scale = peak / 127;
        if ((float)scale * 127.49f < peak) scale = __float2half_ru(peak / 127); /* a subnormal, rounded far down */
        const float inverse = (float)scale ? 1 / (float)scale : 0;
        ((char2 *)bytes)[4 * piece_index(row, col) + (col >> 1 & 3)] = {(signed char)rintf(a * inverse),
                                                                        (signed char)rintf(b * inverse)};
        ((half *)(bytes + rows * PUNA_CUDA_PANEL_COLS))[block_index(row, col)] = scale;
    }

    DEVICE uint32_t nearest_code(float scaled, int top) const {
        if (type != PUNA_IQ4_NL) return min(max((int)floorf(scaled + 0.5f) - lowest_level(), 0), top);
        constexpr int LEVELS[] = {PUNA_IQ4_VALUES};
        uint32_t code = 0;
#pragma unroll
        for (int i = 0; i < 15; i++) code += scaled >= (LEVELS[i] + LEVELS[i + 1]) / 2.0f;
        return code;
    }

    DEVICE void store_codes(int row, int col, float2 pair) const {
        constexpr float LARGEST = 64000; /* leaves room for rounding the scale up */
        const bool has_offsets = row_bytes().offsets, has_fifths = row_bytes().fifths;
        const float a = clamp_to(pair.x, LARGEST), b = clamp_to(pair.y, LARGEST);
        const float most = lanes_max<WARP / 2>(fmaxf(a, b)), least = -lanes_max<WARP / 2>(fmaxf(-a, -b));
        const int top = has_fifths ? 31 : 15, j = col >> 1 & 3;
        const half scale = has_offsets ? (most - least) / top : (most > -least ? most : least) / lowest_level();
        const half offset = has_offsets ? least : 0;
        const auto code = [&](float x) {
            return nearest_code((float)scale ? (x - (float)offset) / (float)scale : 0, top);
        };
        const uint32_t codes = code(a) | code(b) << 16;
        uint32_t word = (codes & 0xf000f) << 4 * j, high = (codes >> 4 & 0x10001) << j;
        for (int bits = 1; bits < 4; bits *= 2) word |= from_partner(word, bits), high |= from_partner(high, bits);
        if (j) return;
        ((uint32_t *)bytes)[piece_index(row, col)] = word;
        if (has_fifths) fifths()[piece_index(row, col)] = high | high >> 12;
        if (col % CACHE_BLOCK) return;
        scales()[block_index(row, col)] = scale;
        if (has_offsets) offsets()[block_index(row, col)] = offset;
    }

    DEVICE void store(int row, int col, float2 pair) const {
        const int index = 4 * piece_index(row, col) + (col >> 1 & 3);
        const auto upper_half = [](float x) {
            const uint32_t bits = __float_as_uint(clamp_to(x, 3e38f));
            return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
        };
        switch (type) {
        case PUNA_F16: return store_halves(row, col, pair);
        case PUNA_Q8_0: return store_bytes(row, col, pair);
        case PUNA_F32: ((float2 *)bytes)[index] = pair; break;
        case PUNA_BF16: ((uint32_t *)bytes)[index] = upper_half(pair.x) | upper_half(pair.y) << 16; break;
        default: store_codes(row, col, pair);
        }
    }

    /* ---- Reading a piece. Pieces are numbered as they lie ---- */

    static DEVICE int block_of(unsigned piece) {
        const int row = piece / ROW_PIECES;
        return block_index(row, puna_cuda_swizzle(row, piece % ROW_PIECES * 8));
    }

    DEVICE uint4 widen_bytes(int piece) const {
        const half2 scale = __half2half2(((const half *)(bytes + rows * PUNA_CUDA_PANEL_COLS))[block_of(piece)]);
        const uint2 q = ((const uint2 *)bytes)[piece];
        const auto pair = [&](uint32_t four, int which) {
            return as_bits(__hmul2(bytes_as_halves(four ^ 0x80808080, which, 128), scale));
        };
        return {pair(q.x, 0), pair(q.x, 1), pair(q.y, 0), pair(q.y, 1)};
    }

    DEVICE uint4 widen_codes(int piece) const {
        const uint32_t word = ((const uint32_t *)bytes)[piece], high = row_bytes().fifths ? fifths()[piece] : 0;
        const half2 scale = __half2half2(scales()[block_of(piece)]);
        const half2 offset = __half2half2(row_bytes().offsets ? offsets()[block_of(piece)] : half(0.0f));
        const half2 zero = __float2half2_rn(1024 + (type == PUNA_IQ4_NL ? 128 : -lowest_level()));
        const auto pair = [&](int j) {
            uint32_t levels = (word >> 4 * j & 0xf000f) | ((high | high << 12) >> j & 0x10001) << 4;
            if (type == PUNA_IQ4_NL) {
                constexpr uint32_t TABLE[] = {iq4_levels(0), iq4_levels(4), iq4_levels(8), iq4_levels(12)};
                const uint32_t selectors = (levels | levels >> 8) & 0x707, upper = (levels >> 3 & 0x10001) * 0xff;
                levels = (pick_bytes(TABLE[2], TABLE[3], selectors) & upper) |
                         (pick_bytes(TABLE[0], TABLE[1], selectors) & (upper ^ 0xff00ff));
            }
            return as_bits(__hfma2(__hsub2(as_halves(levels | BOTH_1024), zero), scale, offset));
        };
        return {pair(0), pair(1), pair(2), pair(3)};
    }

    /* Gives `use` the function that reads a piece, so that a loop over many need not choose again. */
    template <class Use> DEVICE void with_reader(Use use) const {
        const auto narrow = [](float a, float b) {
            return pack_halves(clamp_to(a, LARGEST_HALF), clamp_to(b, LARGEST_HALF));
        };
        if (type == PUNA_F16) return use([&](int piece) { return ((const uint4 *)bytes)[piece]; });
        if (type == PUNA_Q8_0) return use([&](int piece) { return widen_bytes(piece); });
        if (type == PUNA_F32)
            return use([&](int piece) {
                const float4 a = ((const float4 *)bytes)[2 * piece], b = ((const float4 *)bytes)[2 * piece + 1];
                return uint4{narrow(a.x, a.y), narrow(a.z, a.w), narrow(b.x, b.y), narrow(b.z, b.w)};
            });
        if (type != PUNA_BF16) return use([&](int piece) { return widen_codes(piece); });
        use([&](int piece) {
            const auto pair = [&](uint32_t two) {
                return narrow(__uint_as_float(two << 16), __uint_as_float(two & 0xffff0000));
            };
            const uint4 words = ((const uint4 *)bytes)[piece];
            return uint4{pair(words.x), pair(words.y), pair(words.z), pair(words.w)};
        });
    }
};

DEVICE Side side_of(const puna_cuda_cache &cache, int page, int kv_head, bool values) {
    return {puna_cuda_side_at(&cache, page, kv_head, values), cache.types[values],
            puna_cuda_head_panels(cache.head_size) * cache.slots};
}
