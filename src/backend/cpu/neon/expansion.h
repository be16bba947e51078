/* Expands pieces of quantised panels. For the i8mm kernels, each two steps become eight columns of two rows, twice. */
#pragma once

#include "backend/cpu/neon/unpack.h"

PUNA_INLINE void expand_group(const puna_layout *layout, const look_ups *in, uint8_t *to, const uint8_t *group) {
    EACH_QUARTER {
        UNROLL
        for (int s = 0; s < GROUP_STEPS; s += 2, to += 2 * QUARTER_BYTES) {
            const uint32x4_t first = vreinterpretq_u32_s8(unpack_step(layout, in, group, s, quarter, false));
            const uint32x4_t second = vreinterpretq_u32_s8(unpack_step(layout, in, group, s + 1, quarter, false));
            vst1q_u32((uint32_t *)to, USES_I8MM ? vzip1q_u32(first, second) : first);
            vst1q_u32((uint32_t *)to + 4, USES_I8MM ? vzip2q_u32(first, second) : second);
        }
    }
}

PUNA_INLINE void expand_piece(puna_type type, uint8_t *restrict to, const puna_piece *piece) {
    const puna_layout *layout = puna_layout_of(type);
    const puna_form *form = puna_form_for(type);
    look_ups in = look_ups_of(layout, piece->tables, type);
    uint16_t wide_codes[MOST_BUNDLE_CODES];
    for (const uint8_t *at = piece->packed, *end = at + puna_panel_bytes(type, piece->cols); at < end;) {
        const uint8_t *bundle = at;
        at += puna_header_bytes(layout);
        if (has_wide_codes(layout)) widen_codes(layout, wide_codes, bundle);
        if (puna_is_large(form)) expand_integers(layout, to + puna_float_lines(form) * LINE_BYTES, bundle);
        NO_UNROLL
        for (int col = 0; col < layout->bundle_cols; col += GROUP_COLS) {
            if (col % form->block_cols == 0) {
                const size_t block = (size_t)(col / form->block_cols);
                UNROLL
                for (int line = 0; line < puna_float_lines(form); line++)
                    EACH_QUARTER
                        store_quarter(to, line, quarter,
                                      vreinterpretq_u8_f32(unpack_floats(layout, bundle, block, line, quarter)));
                to += puna_header_lines(form) * LINE_BYTES;
            }
            in.wide_codes = wide_codes + col / GROUP_COLS * puna_code_lines(layout) * LINE_BYTES;
            expand_group(layout, &in, to, at);
            to += EXPANDED_GROUP_BYTES;
            at += GROUP_COLS * puna_column_bytes(layout);
        }
    }
}

#define DEFINE_EXPANDER(type) \
    static void expand_##type(uint8_t *expanded, const puna_piece *piece) { expand_piece(type, expanded, piece); }
EACH_QUANTISED_TYPE(DEFINE_EXPANDER)

static void add_expansion(puna_kernels *kernels) {
#define ADD_EXPANDER(type) kernels->types[type].expand = expand_##type;
    EACH_QUANTISED_TYPE(ADD_EXPANDER)
    kernels->types[PUNA_TQ1_0].expand = expand_PUNA_TQ2_0;
}
