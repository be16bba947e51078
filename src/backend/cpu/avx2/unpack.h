/* Reads packed panels as the vectors that the kernels multiply. A vector is half a line: rows 0 to 7, or 8 to 15. */
#pragma once

#include "backend/cpu/simd/vector.h"

/* Makes the compiler take a number apart in a register that has two byte halves, rather than load each part. */
#define IN_REGISTER(number) __asm__("" : "+Q"(number))

/* Only a file that defines this unpacks codebooks. The others then compile faster. */
#ifndef READS_BOOKS
#define READS_BOOKS false
#endif

#define EACH_HALF \
    UNROLL \
    for (int half = 0; half < 2; half++)

PUNA_INLINE __m256i line_half(const uint8_t *lines, int line, int half) {
    return load_bytes(lines + line * LINE_BYTES + half * VECTOR_BYTES);
}

PUNA_INLINE void store_half(uint8_t *lines, int line, int half, __m256i vector) {
    _mm256_store_si256((void *)(lines + line * LINE_BYTES + half * VECTOR_BYTES), vector);
}

/* In each byte, moves the bits at `from` to `to` and keeps those of `mask`. */
PUNA_INLINE __m256i move_bits(__m256i bytes, int from, int to, int mask) {
    if (from != to) bytes = from > to ? _mm256_srli_epi16(bytes, from - to) : _mm256_slli_epi16(bytes, to - from);
    return mask == 0xff ? bytes : _mm256_and_si256(bytes, _mm256_set1_epi8((char)mask));
}

PUNA_INLINE __m256i read_field(const uint8_t *squeezed, puna_field field, int half) {
    return move_bits(line_half(squeezed, field.line, half), field.shift, field.place,
                     ((1 << field.bits) - 1) << field.place);
}

/* Line `k` of the `count` that were squeezed. */
PUNA_INLINE __m256i unsqueeze(const uint8_t *squeezed, int count, int bits, int k, int half) {
    __m256i bytes = read_field(squeezed, puna_field_of(count, bits, k, 0), half);
    if (8 % bits == 0) return bytes;
    UNROLL
    for (int part = 1; part < MOST_FIELDS; part++) {
        const puna_field field = puna_field_of(count, bits, k, part);
        if (field.bits) bytes = _mm256_or_si256(bytes, read_field(squeezed, field, half));
    }
    return bytes;
}

/* What a type's coding looks up. */
typedef struct {
    __m256i values;
    const uint32_t *book;
    const uint16_t *wide_codes; /* the group's, if they have more than 8 bits */
} look_ups;

PUNA_INLINE look_ups look_ups_of(puna_type type, const puna_code_tables *tables) {
    return (look_ups){.values = _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)tables->values[type])),
                      .book = tables->codes + puna_layout_of(type)->first_code};
}

/* The steps that are unpacked together. */
PUNA_INLINE int steps_at_once(const puna_layout *layout) {
    return layout->code_cols == 8 || (layout->coding == CODING_TABLE && layout->form == FORM_WORDS) ? 2 : 1;
}

/* ---- Codebooks ---- */

enum { MOST_BUNDLE_CODES = 2 * LARGE_BLOCK_GROUPS * LINE_BYTES };

/* Joins the two parts of a bundle's codes. The middle quarters of each half line change places. */
PUNA_INLINE void widen_codes(const puna_layout *layout, uint16_t *codes, const uint8_t *bundle) {
    const int lines = puna_code_lines(layout), high_bits = layout->bits - 8;
    UNROLL
    for (int k = 0; k < LARGE_BLOCK_GROUPS * lines; k++)
        EACH_HALF {
            const uint8_t *squeezed = bundle + puna_scales_bytes(layout) + k / 8 * high_bits * LINE_BYTES;
            const __m256i high = unsqueeze(squeezed, 8, high_bits, k % 8, half);
            const __m256i low =
                line_half(bundle + puna_header_bytes(layout), k / lines * (lines + layout->signs) + k % lines, half);
            store_half((uint8_t *)codes, 2 * k + half, 0, _mm256_unpacklo_epi8(low, high));
            store_half((uint8_t *)codes, 2 * k + half, 1, _mm256_unpackhi_epi8(low, high));
        }
    FORGET_LOADS;
}

/* The codewords of each row's code number `code`. Loads bound this, so codes are
 * loaded eight bytes at a time. */
PUNA_INLINE __m256i look_up_codes(const puna_layout *layout, const look_ups *in, const uint8_t *group, int code,
                                  int half) {
    __m256i pairs[4];
    const int bits = layout->bits > 8 ? 16 : 8;
    const uint8_t *from = bits == 8 ? group + code * PANEL_ROWS + half * LANES
                                    : (const uint8_t *)(in->wide_codes + code / 2 * 32 + half * 16 + code % 2 * 8);
    uint64_t codes = 0;
    UNROLL
    for (int i = 0; i < 4; i++) {
        if (i * bits % 32 == 0)
            memcpy(&codes, from + i * bits / 4, sizeof codes);
        else
            codes >>= 2 * bits;
        IN_REGISTER(codes);
        const uint64_t first = codes & ((1u << bits) - 1);
        const uint64_t second = bits == 8 ? codes >> 8 & 0xff : (uint32_t)codes >> 16;
        pairs[i] = _mm256_blend_epi32(repeat_word(in->book + first), repeat_word(in->book + second), 0xaa);
    }
    return _mm256_blend_epi32(_mm256_blend_epi32(pairs[0], pairs[1], 0xcc),
                              _mm256_blend_epi32(pairs[2], pairs[3], 0xcc), 0xf0);
}

PUNA_INLINE void unpack_codes(const puna_layout *layout, const look_ups *in, const uint8_t *group, int s, int half,
                              __m256i steps[2]) {
    const bool two = layout->code_cols == 8;
    __m256i indices = look_up_codes(layout, in, group, two ? s / 2 : s, half);
    if (layout->signs) {
        const __m256i signs = line_half(group, puna_code_lines(layout), half);
        indices = _mm256_or_si256(indices, move_bits(signs, s / 2 + s % 2 * 4, 3, two ? 0x88 : 0x08));
    }
    steps[0] = _mm256_shuffle_epi8(in->values, two ? move_bits(indices, 0, 0, 0x0f) : indices);
    if (two) steps[1] = _mm256_shuffle_epi8(in->values, move_bits(indices, 4, 0, 0x0f));
}

/* ---- Weights ---- */

/* Step `s`, of a type that has half a line or more for each. */
PUNA_INLINE __m256i unpack_wide_step(puna_type type, const uint8_t *steps, int s, int half) {
    if (type == PUNA_F32) return line_half(steps, s, half);
    const __m128i narrow = _mm_loadu_si128((const void *)(steps + s * HALF_LINE_BYTES + half * VECTOR_BYTES / 2));
    if (type == PUNA_F16) return _mm256_castps_si256(_mm256_cvtph_ps(narrow));
    return type == PUNA_BF16 ? _mm256_slli_epi32(_mm256_cvtepu16_epi32(narrow), 16) : _mm256_cvtepi8_epi16(narrow);
}

PUNA_INLINE __m256i unpack_byte_step(const puna_layout *layout, const look_ups *in, const uint8_t *groups, int s,
                                     int half) {
    if (layout->bits == 1) return move_bits(line_half(groups, s / GROUP_STEPS, half), s % GROUP_STEPS, 1, 2);
    const __m256i bytes = unsqueeze(groups + s / GROUP_STEPS * layout->bits * LINE_BYTES, GROUP_STEPS, layout->bits,
                                    s % GROUP_STEPS, half);
    return layout->coding == CODING_TABLE ? _mm256_shuffle_epi8(in->values, bytes) : bytes;
}

PUNA_INLINE void unpack_two_word_steps(const puna_layout *layout, const look_ups *in, const uint8_t *group, int s,
                                       int half, __m256i steps[2]) {
    const __m256i bytes = unpack_byte_step(layout, in, group, s / 2, half);
    steps[0] = _mm256_maddubs_epi16(_mm256_set1_epi16(1), bytes);
    steps[1] = _mm256_srai_epi16(bytes, 8);
}

/* Gives `steps_at_once` steps, from number `s` of the integer weights that start at `group`. */
PUNA_INLINE void unpack_steps(puna_type type, const look_ups *in, const uint8_t *group, int s, int half,
                              __m256i steps[2]) {
    const puna_layout *layout = puna_layout_of(type);
    if (READS_BOOKS)
        unpack_codes(layout, in, group, s, half, steps);
    else if (type == PUNA_Q8_0)
        steps[0] = unpack_wide_step(PUNA_Q8_0, group, s, half);
    else if (layout->form == FORM_WORDS)
        unpack_two_word_steps(layout, in, group, s, half, steps);
    else
        steps[0] = unpack_byte_step(layout, in, group, s, half);
}

/* ---- Scales ---- */

/* Bytes `first` and `second` of each lane, as its two 16-bit integers. */
PUNA_INLINE __m256i widen_bytes(__m256i bytes, int first, int second) {
    const __m256i pattern = _mm256_set1_epi32((int)((uint32_t)(first | second << 16) | 0x80008000u));
    const __m256i lane_starts =
        _mm256_setr_epi32(0, 0x04040404, 0x08080808, 0x0c0c0c0c, 0, 0x04040404, 0x08080808, 0x0c0c0c0c);
    return _mm256_shuffle_epi8(bytes, _mm256_add_epi8(pattern, lane_starts));
}

/* Line `k` of Q4_K's: two of scales, then two of offsets. */
PUNA_INLINE __m256i read_k_scales(const uint8_t *packed, int k, int half) {
    const __m256i own = line_half(packed, k / 2, half);
    if (k % 2 == 0) return move_bits(own, 0, 0, 0x3f);
    return _mm256_or_si256(move_bits(line_half(packed, 2, half), k / 2 * 4, 0, 0x0f), move_bits(own, 6, 4, 0x30));
}

/* Writes the lines of four scales, each `copies` times. */
PUNA_INLINE void expand_scales(const puna_layout *layout, uint8_t *lines, __m256i bytes, int copies, int half) {
    const int middle = layout->scales == SCALES_SIGNED ? (1 << layout->scale_bits) / 2 : 0;
    if (layout->scales == SCALES_ODD) bytes = _mm256_or_si256(_mm256_add_epi8(bytes, bytes), _mm256_set1_epi8(1));
    UNROLL
    for (int i = 0; i < 4 * copies; i++)
        store_half(lines, i, half,
                   _mm256_sub_epi16(widen_bytes(bytes, i / copies, i / copies), _mm256_set1_epi16((int16_t)middle)));
}

PUNA_INLINE void expand_offsets(uint8_t *lines, __m256i bytes, int half) {
    store_half(lines, 0, half, _mm256_sub_epi16(_mm256_setzero_si256(), widen_bytes(bytes, 0, 1)));
    store_half(lines, 1, half, _mm256_sub_epi16(_mm256_setzero_si256(), widen_bytes(bytes, 2, 3)));
}

/* Writes the lines of a large block's integer scales and offsets. */
PUNA_INLINE void expand_integers(const puna_layout *layout, uint8_t *lines, const uint8_t *bundle) {
    const puna_form *form = puna_form_of(layout->form);
    const uint8_t *packed = bundle + puna_halves_bytes(layout);
    const int count = layout->scale_count / 4, scale_lines = count / (1 + form->offsets);
    const int copies = puna_block_scales(form) / 4 / scale_lines;
    EACH_HALF {
        UNROLL
        for (int k = 0; k < count; k++) {
            const __m256i bytes = layout->scales == SCALES_K ? read_k_scales(packed, k, half)
                                                             : unsqueeze(packed, count, layout->scale_bits, k, half);
            if (k < scale_lines)
                expand_scales(layout, lines + 4 * copies * k * LINE_BYTES, bytes, copies, half);
            else
                expand_offsets(lines + 2 * (scale_lines + k) * LINE_BYTES, bytes, half);
        }
    }
}

/* What float line `line` of block `block` of the bundle is to hold. */
PUNA_INLINE __m256 unpack_floats(const puna_layout *layout, const uint8_t *bundle, size_t block, int line, int half) {
    const size_t index = block * (size_t)puna_float_lines(puna_form_of(layout->form)) + (size_t)line;
    const void *bytes = bundle + puna_halves_bytes(layout) + index * PANEL_ROWS + half * LANES;
    __m256 floats;
    if (layout->scales == SCALES_E8M0) {
        /* The second term is for the two exponents that give subnormal numbers. */
        const __m256i next = _mm256_add_epi32(_mm256_cvtepu8_epi32(_mm_loadl_epi64(bytes)), _mm256_set1_epi32(1));
        const __m256i normal = _mm256_sub_epi32(_mm256_slli_epi32(next, 23), _mm256_set1_epi32(2 << 23));
        floats = _mm256_castsi256_ps(_mm256_max_epi32(normal, _mm256_slli_epi32(next, 21)));
    } else if (layout->scales == SCALES_E4M3) {
        floats = _mm256_cvtph_ps(_mm_slli_epi16(_mm_cvtepu8_epi16(_mm_loadl_epi64(bytes)), 7));
    } else {
        floats = load_f16(bundle + line * HALF_LINE_BYTES + half * VECTOR_BYTES / 2);
    }
    if (layout->scales == SCALES_TIMES_BYTES)
        floats = _mm256_mul_ps(floats, _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64(bytes))));
    return layout->unit > 0 ? _mm256_mul_ps(floats, _mm256_set1_ps(layout->unit)) : floats;
}

PUNA_INLINE uint8_t *expand_bundle(puna_type type, look_ups *in, uint8_t *expanded, const uint8_t *bundle) {
    const puna_layout *layout = puna_layout_of(type);
    const puna_form *form = puna_form_for(type);
    const int group_steps = GROUP_COLS / puna_step_cols(form);
    _Alignas(VECTOR_BYTES) uint16_t wide_codes[MOST_BUNDLE_CODES];
    if (READS_BOOKS && layout->bits > 8) widen_codes(layout, wide_codes, bundle);
    if (puna_is_large(form)) expand_integers(layout, expanded + puna_float_lines(form) * LINE_BYTES, bundle);
    const uint8_t *group = bundle + puna_header_bytes(layout);
    NO_UNROLL
    for (size_t block = 0; block < (size_t)(layout->bundle_cols / form->block_cols); block++) {
        UNROLL
        for (int line = 0; line < puna_float_lines(form); line++)
            EACH_HALF
                store_half(expanded, line, half, _mm256_castps_si256(unpack_floats(layout, bundle, block, line, half)));
        expanded += puna_header_lines(form) * LINE_BYTES;
        NO_UNROLL
        for (int g = 0; g < form->block_cols / GROUP_COLS; g++) {
            in->wide_codes = wide_codes + g * puna_code_lines(layout) * LINE_BYTES;
            UNROLL
            for (int s = 0; s < group_steps; s += steps_at_once(layout))
                EACH_HALF {
                    __m256i steps[2];
                    unpack_steps(type, in, group, s, half, steps);
                    store_half(expanded, s, half, steps[0]);
                    if (steps_at_once(layout) == 2) store_half(expanded, s + 1, half, steps[1]);
                }
            expanded += group_steps * LINE_BYTES;
            group += GROUP_COLS * puna_column_bytes(layout);
        }
    }
    return expanded;
}

PUNA_INLINE void expand_piece(puna_type type, uint8_t *expanded, const puna_piece *piece) {
    const puna_layout *layout = puna_layout_of(type);
    const uint8_t *bundle = piece->packed, *end = bundle + puna_panel_bytes(type, piece->cols);
    look_ups in = look_ups_of(type, piece->tables);
    for (; bundle < end; bundle += puna_bundle_bytes(layout)) {
        if (layout->form == FORM_FLOATS) {
            EACH_HALF
                store_half(expanded, 0, half, unpack_wide_step(type, bundle, 0, half));
            expanded += LINE_BYTES;
        } else {
            expanded = expand_bundle(type, &in, expanded, bundle);
        }
    }
}
