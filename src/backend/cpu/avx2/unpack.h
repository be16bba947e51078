/* Reads a panel's blocks, in either form, as the vectors that the kernels multiply. A vector is half a line: rows 0 to
 * 7, or 8 to 15. */
#pragma once

#include "backend/cpu/avx2/simd.h"

PUNA_INLINE __m256i line_half(const uint8_t *lines, int line, int half) {
    return load_bytes(lines + line * LINE_BYTES + half * VECTOR_BYTES);
}

PUNA_INLINE void store_half(uint8_t *lines, int line, int half, __m256i vector) {
    _mm256_store_si256((void *)(lines + line * LINE_BYTES + half * VECTOR_BYTES), vector);
}

/* In each byte, moves the bits at `from` to `to` and keeps those of `mask`. */
PUNA_INLINE __m256i move_bits(__m256i bytes, int from, int to, int mask) {
    if (from != to) bytes = from > to ? _mm256_srli_epi16(bytes, from - to) : _mm256_slli_epi16(bytes, to - from);
    return _mm256_and_si256(bytes, _mm256_set1_epi8((char)mask));
}

/* Step `s` of the weights that start at `steps`: a group's, for the integer kernels. */
PUNA_INLINE __m256i load_step(puna_type type, bool packed, const uint8_t *steps, int s, int half) {
    const puna_layout layout = puna_layout_of(type);
    if (!packed || type == PUNA_F32) return line_half(steps, s, half);
    if (layout.shape != PUNA_SHAPE_BYTE) {
        const __m128i narrow = _mm_loadu_si128((const void *)(steps + s * HALF_LINE_BYTES + half * VECTOR_BYTES / 2));
        if (type == PUNA_F16) return _mm256_castps_si256(_mm256_cvtph_ps(narrow));
        return type == PUNA_BF16 ? _mm256_slli_epi32(_mm256_cvtepu16_epi32(narrow), 16) : _mm256_cvtepi8_epi16(narrow);
    }
    const __m256i low = move_bits(line_half(steps, s % 4, half), s / 4 * 4, 0, 0x0f);
    if (layout.bits == 4) return low;
    if (layout.bits == 5) return _mm256_or_si256(low, move_bits(line_half(steps, 4, half), s, 4, 0x10));
    return _mm256_or_si256(low, move_bits(line_half(steps, 4 + s / 4, half), s % 4 * 2, 4, 0x30));
}

/* Bytes `first` and `second` of each lane, as its two 16-bit integers, times 256 if `high`. */
PUNA_INLINE __m256i widen_bytes(__m256i bytes, int first, int second, bool high) {
    const uint32_t picks = (uint32_t)(first | second << 16);
    const __m256i pattern = _mm256_set1_epi32((int)(high ? picks << 8 | 0x00800080u : picks | 0x80008000u));
    const __m256i lane_starts =
        _mm256_setr_epi32(0, 0x04040404, 0x08080808, 0x0c0c0c0c, 0, 0x04040404, 0x08080808, 0x0c0c0c0c);
    return _mm256_shuffle_epi8(bytes, _mm256_add_epi8(pattern, lane_starts));
}

PUNA_INLINE void expand_six_bit_scales(uint8_t *lines, const uint8_t *packed, int half) {
    const __m256i first = line_half(packed, 0, half), second = line_half(packed, 1, half);
    const __m256i third = line_half(packed, 2, half);
    const __m256i scales[2] = {move_bits(first, 0, 0, 0x3f),
                               _mm256_or_si256(move_bits(third, 0, 0, 0x0f), move_bits(first, 6, 4, 0x30))};
    const __m256i offsets[2] = {move_bits(second, 0, 0, 0x3f),
                                _mm256_or_si256(move_bits(third, 4, 0, 0x0f), move_bits(second, 6, 4, 0x30))};
    UNROLL
    for (int g = 0; g < 8; g++) store_half(lines, g, half, widen_bytes(scales[g / 4], g % 4, g % 4, false));
    UNROLL
    for (int g = 0; g < 8; g += 2) {
        const __m256i pair = widen_bytes(offsets[g / 4], g % 4, g % 4 + 1, false);
        store_half(lines, 8 + g / 2, half, _mm256_sub_epi16(_mm256_setzero_si256(), pair));
    }
}

PUNA_INLINE void expand_signed_scales(uint8_t *lines, const uint8_t *packed, int half) {
    UNROLL
    for (int g = 0; g < 16; g++)
        store_half(lines, g, half,
                   _mm256_srai_epi16(widen_bytes(line_half(packed, g / 4, half), g % 4, g % 4, true), 8));
}

/* The scale (0) or the offset (1) of a block's rows. */
PUNA_INLINE __m256 header_float(bool packed, const uint8_t *block, int index, int half) {
    return _mm256_castsi256_ps(load_step(PUNA_F16, packed, block, index, half));
}

/* Writes the lines of a large block's integer scales. */
PUNA_INLINE void expand_integer_scales(puna_layout layout, uint8_t *lines, const uint8_t *block) {
    const uint8_t *packed = block + puna_header_floats(layout) * HALF_LINE_BYTES;
    UNROLL
    for (int half = 0; half < 2; half++) {
        if (layout.offsets)
            expand_six_bit_scales(lines, packed, half);
        else
            expand_signed_scales(lines, packed, half);
    }
}
