/* Reads the packed panels of quantised types as the registers that the kernels multiply. */
#pragma once

#include "backend/cpu/neon/layout.h"

/* TQ1_0 is packed as TQ2_0. */
#define EACH_QUANTISED_TYPE(X) EACH_SMALL_TYPE(X) EACH_LARGE_TYPE(X) EACH_TABLE_TYPE(X) EACH_BOOK_TYPE(X)
#define EACH_SMALL_TYPE(X) \
    X(PUNA_Q8_0) X(PUNA_Q4_0) X(PUNA_Q4_1) X(PUNA_Q5_0) X(PUNA_Q5_1) X(PUNA_Q1_0) X(PUNA_Q2_0) X(PUNA_TQ2_0)
#define EACH_LARGE_TYPE(X) X(PUNA_Q2_K) X(PUNA_Q3_K) X(PUNA_Q4_K) X(PUNA_Q5_K) X(PUNA_Q6_K)
#define EACH_TABLE_TYPE(X) X(PUNA_IQ4_NL) X(PUNA_IQ4_XS) X(PUNA_MXFP4) X(PUNA_NVFP4)
#define EACH_BOOK_TYPE(X) \
    X(PUNA_IQ3_XXS) X(PUNA_IQ3_S) X(PUNA_IQ2_XXS) X(PUNA_IQ2_XS) X(PUNA_IQ2_S) X(PUNA_IQ1_S) X(PUNA_IQ1_M)

/* Moves the bit at `from` to `to` in each byte. */
PUNA_INLINE uint8x16_t move_bits(uint8x16_t bytes, int from, int to) {
    return from >= to ? bytes >> (from - to) : bytes << (to - from);
}

PUNA_INLINE uint8x16_t low_mask(int bits) { return vdupq_n_u8((uint8_t)((1 << bits) - 1)); }

/* Line `k` of the `count` that were squeezed. Each field replaces all that lies above those before it. */
PUNA_INLINE uint8x16_t unsqueeze(const uint8_t *squeezed, int count, int bits, int k, int quarter) {
    puna_field last = puna_field_of(count, bits, k, 0);
    uint8x16_t bytes = line_quarter(squeezed, last.line, quarter) >> last.shift;
    UNROLL
    for (int part = 1; part < MOST_FIELDS; part++) {
        if (8 % bits == 0 || !puna_field_of(count, bits, k, part).bits) continue;
        last = puna_field_of(count, bits, k, part);
        bytes = vbslq_u8(low_mask(last.place), bytes,
                         move_bits(line_quarter(squeezed, last.line, quarter), last.shift, last.place));
    }
    return last.shift + last.bits == 8 && last.shift >= last.place ? bytes : bytes & low_mask(bits);
}

/* What a type's coding looks up. */
typedef struct {
    int8x16_t values; /* without `zero` */
    const uint32_t *book;
    const uint16_t *wide_codes; /* the group's, if they have more than 8 bits */
} look_ups;

PUNA_INLINE look_ups look_ups_of(const puna_layout *layout, const puna_code_tables *tables, puna_type type) {
    return (look_ups){.values = vreinterpretq_s8_u8(vld1q_u8(tables->values[type]) - (uint8_t)layout->zero),
                      .book = tables->codes + layout->first_code};
}

/* ---- Codebooks ---- */

enum { MOST_BUNDLE_CODES = 2 * LARGE_BLOCK_GROUPS * LINE_BYTES };

PUNA_INLINE bool has_wide_codes(const puna_layout *layout) { return layout->coding == CODING_BOOK && layout->bits > 8; }

/* Joins the two parts of a bundle's codes. */
PUNA_INLINE void widen_codes(const puna_layout *layout, uint16_t *codes, const uint8_t *bundle) {
    const int lines = puna_code_lines(layout), high_bits = layout->bits - 8;
    NO_UNROLL
    for (int quarter = 0; quarter < QUARTERS; quarter++) {
        UNROLL
        for (int k = 0; k < LARGE_BLOCK_GROUPS * lines; k++) {
            const uint8_t *high = bundle + puna_scales_bytes(layout) + k / 8 * high_bits * LINE_BYTES;
            const int low_line = k / lines * (lines + layout->signs) + k % lines;
            const uint8x16x2_t parts = {{line_quarter(bundle + puna_header_bytes(layout), low_line, quarter),
                                         unsqueeze(high, 8, high_bits, k % 8, quarter)}};
            vst2q_u8((uint8_t *)(codes + k * LINE_BYTES + quarter * PANEL_ROWS), parts);
        }
    }
}

/* Indices into the values. Two steps may share their codes, and the compiler then looks those up once. */
PUNA_INLINE uint8x16_t read_codewords(const puna_layout *layout, const look_ups *in, const uint8_t *group, int s,
                                      int quarter) {
    const bool two = layout->code_cols == 8;
    const int first = (two ? s / 2 : s) * PANEL_ROWS + quarter * QUARTER_ROWS;
#define CODEWORD(row) in->book[layout->bits > 8 ? in->wide_codes[first + (row)] : group[first + (row)]]
    uint8x16_t indices = vreinterpretq_u8_u32((uint32x4_t){CODEWORD(0), CODEWORD(1), CODEWORD(2), CODEWORD(3)});
#undef CODEWORD
    if (layout->signs) {
        const int sign_bit = two ? s / 2 : s / 2 + s % 2 * 4;
        indices = vbslq_u8(vdupq_n_u8(two ? 0x88 : 0x08),
                           move_bits(line_quarter(group, puna_code_lines(layout), quarter), sign_bit, 3), indices);
    }
    return !two ? indices : s % 2 ? indices >> 4 : indices & 15;
}

/* ---- Weights ---- */

/* Step `s` of a group. Plain weights keep their `zero` if `centred`, and all others are signed. */
PUNA_INLINE int8x16_t unpack_step(const puna_layout *layout, const look_ups *in, const uint8_t *group, int s,
                                  int quarter, bool centred) {
    if (layout->coding == CODING_BOOK) return vqtbl1q_s8(in->values, read_codewords(layout, in, group, s, quarter));
    if (layout->bits == 8) {
        const uint8x16_t first = line_quarter(group, s, quarter / 2), second = line_quarter(group, s, 2 + quarter / 2);
        return vreinterpretq_s8_u8(quarter % 2 ? vzip2q_u8(first, second) : vzip1q_u8(first, second));
    }
    const uint8x16_t bytes = layout->bits == 1 ? move_bits(line_quarter(group, 0, quarter), s, 1) & 2
                                               : unsqueeze(group, GROUP_STEPS, layout->bits, s, quarter);
    if (layout->coding == CODING_TABLE) return vqtbl1q_s8(in->values, bytes);
    return vreinterpretq_s8_u8(centred ? bytes : bytes - (uint8_t)layout->zero);
}

/* ---- Scales ---- */

/* Line `k` of a large block's integers, four of each row. Q4_K has two lines of scales and then two of offsets. */
PUNA_INLINE uint8x16_t read_integers(const puna_layout *layout, const uint8_t *packed, int k, int quarter) {
    if (layout->scales != SCALES_K) return unsqueeze(packed, layout->scale_count / 4, layout->scale_bits, k, quarter);
    const uint8x16_t own = line_quarter(packed, k / 2, quarter);
    return k % 2 ? vbslq_u8(low_mask(4), line_quarter(packed, 2, quarter) >> (k / 2 * 4), own >> 2) : own & 63;
}

/* Writes the lines of a large block's integer scales and offsets. */
PUNA_INLINE void expand_integers(const puna_layout *layout, uint8_t *lines, const uint8_t *bundle) {
    const puna_form *form = puna_form_of(layout->form);
    const int count = layout->scale_count / 4, scale_lines = count / (1 + form->offsets);
    const int scales = puna_block_scales(form), copies = scales / 4 / scale_lines;
    const uint32_t middle = layout->scales == SCALES_SIGNED ? (1u << layout->scale_bits) / 2 : 0;
    /* Indices of 16 and more give zeros. */
    const uint8x16_t to_scale = vreinterpretq_u8_u32((uint32x4_t){0, 4, 8, 12} | 0x10101000);
    const uint8x16_t to_offsets = vreinterpretq_u8_u16((uint16x8_t){0, 4, 8, 12, 1, 5, 9, 13} | 0x1000);
    NO_UNROLL
    for (int quarter = 0; quarter < QUARTERS; quarter++) {
        UNROLL
        for (int k = 0; k < count; k++) {
            uint8x16_t bytes = read_integers(layout, bundle + puna_halves_bytes(layout), k, quarter);
            if (layout->scales == SCALES_ODD) bytes = (bytes + bytes) | 1;
            if (k >= scale_lines) {
                store_quarter(lines, scales + 2 * (k - scale_lines), quarter, vqtbl1q_u8(bytes, to_offsets));
                store_quarter(lines, scales + 2 * (k - scale_lines) + 1, quarter, vqtbl1q_u8(bytes, to_offsets + 2));
                continue;
            }
            UNROLL
            for (int i = 0; i < 4 * copies; i++) {
                const uint32x4_t scale = vreinterpretq_u32_u8(vqtbl1q_u8(bytes, to_scale + (uint8_t)(i / copies)));
                store_quarter(lines, 4 * copies * k + i, quarter, vreinterpretq_u8_u32(scale - middle));
            }
        }
    }
}

/* A quarter of 16 bytes, each at the top of its lane. */
PUNA_INLINE uint32x4_t raise_bytes(const uint8_t *bytes, int quarter) {
    const uint32x4_t indices = ((uint32x4_t){0, 1, 2, 3} + (uint32_t)quarter * QUARTER_ROWS) << 24 | 0x101010;
    return vreinterpretq_u32_u8(vqtbl1q_u8(vld1q_u8(bytes), vreinterpretq_u8_u32(indices)));
}

/* What float line `line` of block `block` of the bundle is to hold. */
PUNA_INLINE float32x4_t unpack_floats(const puna_layout *layout, const uint8_t *bundle, size_t block, int line,
                                      int quarter) {
    const size_t lines = (size_t)puna_float_lines(puna_form_of(layout->form));
    const uint8_t *bytes = bundle + puna_halves_bytes(layout) + (block * lines + (size_t)line) * PANEL_ROWS;
    if (layout->scales == SCALES_E8M0) {
        /* Half of 2^(e - 127). The second term is for the two exponents that give subnormal numbers. */
        const int32x4_t exponent = vreinterpretq_s32_u32(raise_bytes(bytes, quarter) >> 1);
        return vreinterpretq_f32_s32(vmaxq_s32(exponent - (1 << 23), (exponent >> 2) + (1 << 21)));
    }
    const uint16x4_t halves = layout->scales == SCALES_E4M3
                                  ? vmovn_u32(raise_bytes(bytes, quarter) >> 17)
                                  : vreinterpret_u16_u8(vld1_u8(bundle + line * HALF_LINE_BYTES + quarter * 8));
    float32x4_t floats = vcvt_f32_f16(vreinterpret_f16_u16(halves));
    if (layout->scales == SCALES_TIMES_BYTES)
        floats *= vcvtq_n_f32_s32(vreinterpretq_s32_u32(raise_bytes(bytes, quarter)), 24);
    return layout->unit > 0 ? floats * layout->unit : floats;
}
