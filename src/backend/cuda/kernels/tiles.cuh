/* What all formats of weights on the device have in common. The host can run this too, for tests.
 *
 * A tile is 16 rows by 128 columns. Lane 4g + t owns one group of 32 columns, from 32t, in rows 2g and 2g + 1. First
 * come the lanes' words, 16 bytes of each lane at a time, and then their scales. Types with blocks of 256 keep each
 * row's block scale in a header between the block's two tiles, so that either tile is contiguous with it. */
#pragma once

#include "backend/cuda/kernels/kernels.h"
#include "backend/cuda/kernels/vendor.cuh"

constexpr int GROUP = 32, QUADS = GROUP / 4;

template <class T> struct Tag { using Type = T; };
#define TYPE_OF(tag) typename decltype(tag)::Type

template <class T> ANYWHERE T item(const void *array, int index) { return ((const T *)array)[index]; }

ANYWHERE uint32_t shifted(uint32_t bits, int up) { return up >= 0 ? bits << up : bits >> -up; }

/* Integers come in quads, the bytes of a word: of each eight columns, 0, 4, 1, 5 and then 2, 6, 3, 7. Masks thus give
 * either four bytes or two neighbouring F16s. */
ANYWHERE constexpr int quad_of(int col) { return col / 8 * 2 + col / 2 % 2; }
ANYWHERE constexpr int byte_in_quad(int col) { return col / 4 % 2 + col % 2 * 2; }

/* A span is a tile with its header. */
struct Spans {
    int tile_bytes, header_bytes;

    /* Where tile k's span starts in a strip; then where the tile and its header are within that. */
    ANYWHERE size_t offset(int k) const { return (size_t)k * tile_bytes + k / 2 * header_bytes; }
    ANYWHERE int tile_offset(int k) const { return k & 1 ? header_bytes : 0; }
    ANYWHERE int header_offset(int k) const { return k & 1 ? 0 : tile_bytes; }
    /* Of one tile, or of two that share a header. */
    ANYWHERE int bytes(int tiles) const { return tiles * tile_bytes + header_bytes; }
};

template <class T> ANYWHERE constexpr Spans spans_of() { return {T::BYTES, T::HEADER_BYTES}; }
ANYWHERE Spans spans_of(const puna_cuda_matrix &matrix) { return {matrix.tile_bytes, matrix.header_bytes}; }

/* One group's place: its span, the index of its tile in the strip, its lane, and which of that lane's rows it is. */
struct GroupPlace {
    uint8_t *span;
    int k, lane, row;
};

ANYWHERE GroupPlace find_group(const puna_cuda_matrix &matrix, int expert, int row, int g) {
    const size_t strip = (size_t)expert * matrix.strips + row / PUNA_CUDA_STRIP_ROWS;
    return {matrix.tiles + strip * matrix.strip_bytes + spans_of(matrix).offset(g / 4), g / 4,
            row % PUNA_CUDA_STRIP_ROWS / 2 * 4 + g % 4, row % 2};
}

/* A lane's words: row 0's, then row 1's. */
template <int COUNT> ANYWHERE void load_words(const uint8_t *tile, int lane, uint32_t (&words)[COUNT]) {
    UNROLL
    for (int i = 0; i + 4 <= COUNT; i += 4) {
        const uint4 four = item<uint4>(tile + i * WARP * 4, lane);
        words[i] = four.x, words[i + 1] = four.y, words[i + 2] = four.z, words[i + 3] = four.w;
    }
    if constexpr (COUNT % 4) {
        const uint2 two = item<uint2>(tile + (COUNT - 2) * WARP * 4, lane);
        words[COUNT - 2] = two.x, words[COUNT - 1] = two.y;
    }
}

/* One row's. */
template <int COUNT> ANYWHERE void store_words(uint8_t *tile, GroupPlace place, const uint32_t *words) {
    UNROLL
    for (int i = 0; i < COUNT; i++) {
        const int word = place.row * COUNT + i, together = PUNA_MIN(4, 2 * COUNT - word / 4 * 4);
        ((uint32_t *)tile)[word / 4 * 4 * WARP + place.lane * together + word % 4] = words[i];
    }
}

/* Tensor cores take weights as F16, whose range F32, BF16 and MXFP4 exceed. A row of those is therefore stored in a
 * unit of its own, a power of two, and each tile repeats that F32's exponent field. */
constexpr int EXPONENT_OF_ONE = 127;

ANYWHERE float power_of_two(uint32_t exponent) {
    const uint32_t bits = exponent << 23;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* The exponent of the unit in which a weight below 2^(`exponent` - 126) is below 2^15. */
ANYWHERE int unit_exponent_for(int exponent) { return PUNA_MAX(exponent - 14, 1); }
