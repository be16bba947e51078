/* Products with quantised weights: one kernel, specialised by the compiler for each level, form, packed type and tile.
 * The including file defines PACKED, USES_DOTPROD and USES_I8MM. All levels give the same bits.
 *
 * A tile is one panel times up to four rows of bytes: a token each, or two for a token of words. A group of its inputs
 * takes eight registers, and stays there while the four quarters of the weights pass. A quarter's sums take four more,
 * and a large block's sixteen. */
#pragma once

#include "backend/cpu/neon/unpack.h"
#include "base/alloc.h"

enum {
    MOST_ROWS = 4,
    LEAD_BYTES = 2048, /* prefetched ahead in a packed panel */
};

/* Every field is a constant once inlined. */
typedef struct {
    const puna_form *form;
    const puna_layout *layout; /* of packed weights */
    int tokens;
} tile_kind;

typedef struct {
    const uint8_t *inputs[MOST_ROWS]; /* by token, at the present block */
    float *out[MOST_ROWS];
    const uint8_t *header; /* the block's; if it is packed, its bundle's */
    size_t block;          /* in that bundle */
    const uint8_t *group;  /* the next one */
    uintptr_t ahead, ahead_step;
    look_ups look_ups;
} tile_state;

PUNA_INLINE int planes_of(const puna_form *form) { return form->shape == PUNA_SHAPE_WORD ? 2 : 1; }

/* With i8mm, rows come in pairs, and a lone token is taken twice. */
PUNA_INLINE int rows_of(tile_kind tile) { return PUNA_MAX(tile.tokens * planes_of(tile.form), 1 + USES_I8MM); }

/* Of a group, each with its own scale. */
PUNA_INLINE int parts_of(const puna_form *form) { return PUNA_CEIL_DIV(GROUP_COLS, form->scale_cols); }

PUNA_INLINE bool is_centred(tile_kind tile) {
    return PACKED && has_centres(tile.form) && tile.layout->coding == CODING_PLAIN;
}

#define EACH_ROW \
    UNROLL \
    for (int row = 0; row < rows_of(tile); row++)
#define EACH_TOKEN \
    UNROLL \
    for (int t = 0; t < tile.tokens; t++)
#define EACH_PART \
    UNROLL \
    for (int part = 0; part < parts_of(tile.form); part++)

/* With i8mm, a register of inputs has eight columns of two tokens, and one of sums has two tokens by two weight rows.
 * This turns each two registers into that order, or out of it. */
PUNA_INLINE void swap_halves(tile_kind tile, int32x4_t rows[MOST_ROWS]) {
    UNROLL
    for (int row = 0; row < USES_I8MM * rows_of(tile); row += 2) {
        const int64x2_t first = vreinterpretq_s64_s32(rows[row]), second = vreinterpretq_s64_s32(rows[row + 1]);
        rows[row] = vreinterpretq_s32_s64(vzip1q_s64(first, second));
        rows[row + 1] = vreinterpretq_s32_s64(vzip2q_s64(first, second));
    }
}

/* Loads the inputs of group `g` of the block, and prefetches as many weights as a group is worth. */
PUNA_INLINE void start_group(tile_kind tile, tile_state *state, size_t g, int32x4_t x[2][MOST_ROWS]) {
    const int planes = planes_of(tile.form);
    UNROLL
    for (int half = 0; half < 2; half++) {
        EACH_ROW {
            const uint8_t *inputs = state->inputs[row / planes % tile.tokens] + g * GROUP_COLS;
            x[half][row] = vreinterpretq_s32_u8(vld1q_u8(inputs + row % planes * GROUP_COLS + half * QUARTER_BYTES));
        }
        swap_halves(tile, x[half]);
    }
#if PACKED
    UNROLL
    for (size_t at = 0; at < GROUP_COLS * puna_column_bytes(tile.layout); at += LINE_BYTES)
        prefetch((uintptr_t)state->group + LEAD_BYTES + at);
#else
    prefetch_stretch(&state->ahead, state->ahead_step);
#endif
}

PUNA_INLINE void end_group(tile_kind tile, tile_state *state) {
    state->group += PACKED ? GROUP_COLS * puna_column_bytes(tile.layout) : EXPANDED_GROUP_BYTES;
}

/* Adds step `s` of the four in `x` to sum number `row`. With intrinsics, GCC moves the sums between registers. */
PUNA_INLINE int32x4_t add_step(int32x4_t sum, int8x16_t w, const int32x4_t x[MOST_ROWS], int s, int row, bool words) {
    (void)words;
#if USES_I8MM
    if (row % 2 == s % 2)
        __asm__ volatile("smmla %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(x[row / 2 * 2 + s / 2]), "w"(w));
    return sum;
#elif USES_DOTPROD
#define DOT(lane) __asm__ volatile("sdot %0.4s, %1.16b, %2.4b[" #lane "]" : "+w"(sum) : "w"(w), "w"(x[row]))
    if (s == 0) DOT(0);
    if (s == 1) DOT(1);
    if (s == 2) DOT(2);
    if (s == 3) DOT(3);
    return sum;
#else
    const int8x16_t inputs = vreinterpretq_s8_s32(vdupq_n_s32(x[row][s]));
    const int16x8_t low = vmull_s8(vget_low_s8(w), vget_low_s8(inputs)), high = vmull_high_s8(w, inputs);
    /* Two products of -128 and -128 would overflow 16 bits. */
    sum = words ? sum + vpaddq_s32(vpaddlq_s16(low), vpaddlq_s16(high)) : vpadalq_s16(sum, vpaddq_s16(low, high));
    SETTLE(sum);
    return sum;
#endif
}

/* Multiplies a quarter of one part of group `g`. */
PUNA_INLINE void sum_part(tile_kind tile, const tile_state *state, size_t g, int part, int quarter,
                          int32x4_t x[2][MOST_ROWS], int32x4_t sums[MOST_ROWS]) {
    const int steps = GROUP_STEPS / parts_of(tile.form);
    const size_t term = g * (size_t)parts_of(tile.form) + (size_t)part;
    EACH_ROW {
        if (is_centred(tile))
            sums[row] =
                vreinterpretq_s32_u32(repeat_word(&puna_tail_of(tile.form, state->inputs[row])->terms[term]).low);
        else
            __asm__ volatile("movi %0.2d, #0" : "=w"(sums[row])); /* cheaper than a copy of a register of zeros */
    }
    UNROLL
    for (int s = part * steps; s < (part + 1) * steps; s++) {
#if PACKED
        const int8x16_t w = unpack_step(tile.layout, &state->look_ups, state->group, s, quarter, is_centred(tile));
#else
        const int8x16_t w = vld1q_s8((const int8_t *)state->group + (quarter * GROUP_STEPS + s) * QUARTER_BYTES);
#endif
        EACH_ROW
            sums[row] = add_step(sums[row], w, x[s / 4], s % 4, row, planes_of(tile.form) == 2);
    }
}

PUNA_INLINE float32x4_t block_floats(tile_kind tile, const tile_state *state, int line, int quarter) {
    (void)tile;
#if PACKED
    return unpack_floats(tile.layout, state->header, state->block, line, quarter);
#else
    return vreinterpretq_f32_u8(line_quarter(state->header, line, quarter));
#endif
}

PUNA_INLINE void multiply_small_group(tile_kind tile, tile_state *state, size_t g) {
    int32x4_t x[2][MOST_ROWS], sums[MOST_ROWS];
    float scales[MOST_ROWS], input_sums[MOST_ROWS];
    start_group(tile, state, g, x);
    EACH_TOKEN {
        const puna_input_tail *tail = puna_tail_of(tile.form, state->inputs[t]);
        scales[t] = tail->scale;
        input_sums[t] = tile.form->offsets ? tail->terms->sum : 0;
    }
    EACH_QUARTER {
        float32x4_t totals[MOST_ROWS];
        EACH_TOKEN
            totals[t] = vld1q_f32(state->out[t] + quarter * QUARTER_ROWS);
        EACH_PART {
            sum_part(tile, state, g, part, quarter, x, sums);
            swap_halves(tile, sums);
            const float32x4_t row_scales = block_floats(tile, state, part, quarter);
            EACH_TOKEN {
                const int32x4_t dots =
                    planes_of(tile.form) == 2 ? sums[2 * t] + vshlq_n_s32(sums[2 * t + 1], 8) : sums[t];
                totals[t] = vfmaq_f32(totals[t], vcvtq_f32_s32(dots), row_scales * scales[t]);
                if (tile.form->offsets)
                    totals[t] = vfmaq_n_f32(totals[t], block_floats(tile, state, 1, quarter), input_sums[t]);
            }
        }
        EACH_TOKEN
            vst1q_f32(state->out[t] + quarter * QUARTER_ROWS, totals[t]);
    }
    end_group(tile, state);
}

/* Minus each row's integer offsets times the sums of the inputs under them. */
PUNA_INLINE int32x4_t offset_dots(const puna_form *form, const uint8_t *integers, int quarter,
                                  const puna_input_tail *tail) {
    const int scales = puna_block_scales(form);
    int32x4_t dots = vdupq_n_s32(0);
    UNROLL
    for (int pair = 0; pair < scales / 2; pair += 2) {
        const int16x4_t sums = vreinterpret_s16_u8(vld1_u8((const uint8_t *)(tail->terms + pair)));
        const int16x8_t first = vreinterpretq_s16_u8(line_quarter(integers, scales + pair, quarter));
        const int16x8_t second = vreinterpretq_s16_u8(line_quarter(integers, scales + pair + 1, quarter));
        dots = vmlsl_high_lane_s16(vmlsl_lane_s16(dots, vget_low_s16(first), sums, 0), first, sums, 1);
        dots = vmlsl_high_lane_s16(vmlsl_lane_s16(dots, vget_low_s16(second), sums, 2), second, sums, 3);
    }
    return dots;
}

/* The integer scales for sum number `row`, from a quarter of their line. */
PUNA_INLINE int32x4_t integer_scales(const uint8_t *scales, int row) {
    if (!USES_I8MM) return vreinterpretq_s32_u8(vld1q_u8(scales));
    int64_t two_rows;
    memcpy(&two_rows, scales + (row % 2 ? sizeof two_rows : 0), sizeof two_rows);
    return vreinterpretq_s32_s64(vdupq_n_s64(two_rows));
}

PUNA_INLINE void add_large_block(tile_kind tile, const tile_state *state, const uint8_t *integers,
                                 int32x4_t dots[QUARTERS][MOST_ROWS]) {
    EACH_QUARTER {
        swap_halves(tile, dots[quarter]);
        const float32x4_t row_scales = block_floats(tile, state, 0, quarter);
        EACH_TOKEN {
            const puna_input_tail *tail = puna_tail_of(tile.form, state->inputs[t]);
            float32x4_t sum = vcvtq_f32_s32(dots[quarter][t]) * row_scales;
            if (tile.form->offsets)
                sum = vfmaq_f32(sum, vcvtq_f32_s32(offset_dots(tile.form, integers, quarter, tail)),
                                block_floats(tile, state, 1, quarter));
            float *out = state->out[t] + quarter * QUARTER_ROWS;
            vst1q_f32(out, vfmaq_n_f32(vld1q_f32(out), sum, tail->scale));
        }
    }
}

PUNA_INLINE void multiply_large_block(tile_kind tile, tile_state *state) {
#if PACKED
    _Alignas(QUARTER_BYTES) uint8_t integers[MOST_INTEGER_LINES * LINE_BYTES];
    uint16_t wide_codes[MOST_BUNDLE_CODES];
    expand_integers(tile.layout, integers, state->header);
    if (has_wide_codes(tile.layout)) widen_codes(tile.layout, wide_codes, state->header);
#else
    const uint8_t *integers = state->header + puna_float_lines(tile.form) * LINE_BYTES;
#endif
    int32x4_t x[2][MOST_ROWS], sums[MOST_ROWS], dots[QUARTERS][MOST_ROWS];
    EACH_QUARTER
        EACH_ROW
            dots[quarter][row] = vdupq_n_s32(0);
    const uint8_t *scales = integers;
    NO_UNROLL
    for (size_t g = 0; g < LARGE_BLOCK_GROUPS; g++, scales += parts_of(tile.form) * LINE_BYTES) {
#if PACKED
        state->look_ups.wide_codes = wide_codes + g * (size_t)puna_code_lines(tile.layout) * LINE_BYTES;
#endif
        start_group(tile, state, g, x);
        EACH_QUARTER
            EACH_PART {
                sum_part(tile, state, g, part, quarter, x, sums);
                EACH_ROW
                    dots[quarter][row] +=
                        sums[row] * integer_scales(scales + part * LINE_BYTES + quarter * QUARTER_BYTES, row);
            }
        end_group(tile, state);
    }
    add_large_block(tile, state, integers, dots);
}

/* Takes the tokens from `token` on. An expanded block is a bundle of its own. */
PUNA_INLINE void multiply_tile(tile_kind tile, tile_state *state, const puna_panel_product *product, size_t panel,
                               size_t token) {
    const puna_form *form = tile.form;
    const size_t bundle_cols = (size_t)(PACKED ? tile.layout->bundle_cols : form->block_cols);
    const size_t header_bytes = PACKED ? puna_header_bytes(tile.layout) : (size_t)puna_header_lines(form) * LINE_BYTES;
    const size_t bundles = product->cols / bundle_cols;
    state->group = product->weights + (PACKED ? panel * bundles * puna_bundle_bytes(tile.layout) : 0);
    EACH_TOKEN {
        state->inputs[t] = product->inputs[token + (size_t)t] + product->input_offset;
        state->out[t] = product->out + (token + (size_t)t) * product->out_stride + panel * PANEL_ROWS;
    }
    for (size_t bundle = 0; bundle < bundles; bundle++) {
        state->header = state->group;
        state->group += header_bytes;
        UNROLL
        for (size_t at = 0; at < PACKED * header_bytes; at += LINE_BYTES)
            prefetch((uintptr_t)state->header + LEAD_BYTES + at);
        NO_UNROLL
        for (state->block = 0; state->block < bundle_cols / (size_t)form->block_cols; state->block++) {
            if (puna_is_large(form)) {
                multiply_large_block(tile, state);
            } else {
                NO_UNROLL
                for (size_t g = 0; g < (size_t)form->block_cols / GROUP_COLS; g++) multiply_small_group(tile, state, g);
            }
            EACH_TOKEN
                state->inputs[t] += puna_input_block_bytes(form);
        }
    }
}

/* Tiles of `tile.tokens`, which is 1, 2 or 4, and then smaller ones for the rest. */
PUNA_INLINE void multiply_panel(tile_kind tile, tile_state *state, const puna_panel_product *product, size_t panel) {
    size_t token = 0;
    for (; token + (size_t)tile.tokens <= product->tokens; token += (size_t)tile.tokens)
        multiply_tile(tile, state, product, panel, token);
    if (tile.tokens > 2 && product->tokens & 2)
        multiply_tile((tile_kind){tile.form, tile.layout, 2}, state, product, panel, token);
    if (tile.tokens > 1 && product->tokens & 1)
        multiply_tile((tile_kind){tile.form, tile.layout, 1}, state, product, panel, product->tokens - 1);
}

#if PACKED

/* Look-ups bound the codebook types, and multiplying bounds plain NEON, so wider tiles would gain them little. */
PUNA_INLINE int packed_tile_tokens(const puna_layout *layout) {
    return USES_DOTPROD && layout->coding != CODING_BOOK ? 2 : 1;
}

PUNA_INLINE void multiply_packed(puna_type type, const puna_panel_product *product) {
    const puna_layout *layout = puna_layout_of(type);
    tile_state state = {.look_ups = look_ups_of(layout, product->tables, type)};
    for (size_t panel = 0; panel < product->panels; panel++)
        multiply_panel((tile_kind){puna_form_for(type), layout, packed_tile_tokens(layout)}, &state, product, panel);
}

#define DEFINE_KERNEL(type) \
    static void multiply_##type(const puna_panel_product *product) { multiply_packed(type, product); }
EACH_QUANTISED_TYPE(DEFINE_KERNEL)

/* Unpacking twice costs about as much as expanding, unless it looks up a book. */
static void set_packed(puna_kernels *kernels, puna_type type, puna_multiplier *multiply) {
    const puna_layout *layout = puna_layout_of(type);
    kernels->types[type].multiply_packed = multiply;
    kernels->types[type].packed_tokens = layout->coding == CODING_BOOK ? 1 : 2 * (size_t)packed_tile_tokens(layout);
}

static void add_products(puna_kernels *kernels) {
#define ADD_KERNEL(type) set_packed(kernels, type, multiply_##type);
    EACH_QUANTISED_TYPE(ADD_KERNEL)
    set_packed(kernels, PUNA_TQ1_0, multiply_PUNA_TQ2_0);
}

#else

PUNA_INLINE void multiply_expanded(const puna_form *form, const puna_panel_product *product) {
    if (form->shape == PUNA_SHAPE_FLOAT) return;
    /* Plain NEON needs a register for the inputs of each step. */
    const int tokens = (USES_DOTPROD ? MOST_ROWS : 2) / planes_of(form);
    const size_t groups = PUNA_CEIL_DIV(product->tokens, (size_t)tokens) * (product->cols / GROUP_COLS);
    tile_state state = {.ahead = (uintptr_t)product->ahead, .ahead_step = PUNA_CEIL_DIV(product->ahead_bytes, groups)};
    multiply_panel((tile_kind){.form = form, .tokens = tokens}, &state, product, 0);
}

#define DEFINE_KERNEL(id, ...) \
    static void multiply_##id(const puna_panel_product *product) { multiply_expanded(puna_form_of(id), product); }
PUNA_EACH_FORM(DEFINE_KERNEL)

static void add_products(puna_kernels *kernels) {
#define ADD_KERNEL(id, ...) \
    if ((id) != FORM_FLOATS) kernels->multiply[id] = multiply_##id;
    PUNA_EACH_FORM(ADD_KERNEL)
}

#endif
