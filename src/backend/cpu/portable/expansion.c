/* Expands packed panels in plain C. Bytes come out signed, without `zero`. */
#include <string.h>

#include "backend/cpu/kernels.h"
#include "quant/blocks.h"

static void unsqueeze(uint8_t *restrict bytes, const uint8_t *restrict squeezed, int count, int bits) {
    memset(bytes, 0, (size_t)count * LINE_BYTES);
    for (int k = 0; bits && k < count; k++, bytes += LINE_BYTES)
        for (int part = 0; part < MOST_FIELDS; part++) {
            const puna_field field = puna_field_of(count, bits, k, part);
            const uint8_t mask = (uint8_t)((1 << field.bits) - 1);
            for (int i = 0; field.bits && i < LINE_BYTES; i++)
                bytes[i] |= (uint8_t)((squeezed[field.line * LINE_BYTES + i] >> field.shift & mask) << field.place);
        }
}

/* Float line `line` of block `block` of the bundle. */
static void expand_floats(const puna_layout *layout, float *floats, const uint8_t *bundle, int block, int line) {
    const uint8_t *bytes = bundle + puna_halves_bytes(layout);
    bytes += (block * puna_float_lines(puna_form_of(layout->form)) + line) * PANEL_ROWS;
    if (layout->scales >= SCALES_F16)
        puna_type_of(PUNA_F16)->decode(floats, bundle + line * HALF_LINE_BYTES, PANEL_ROWS);
    for (size_t row = 0; row < PANEL_ROWS; row++) {
        if (layout->scales == SCALES_E8M0)
            floats[row] = puna_mxfp4_scale(bytes[row]);
        else if (layout->scales == SCALES_E4M3)
            floats[row] = puna_nvfp4_scale(bytes[row] | 128); /* 0x7f has become a number */
        else if (layout->scales == SCALES_TIMES_BYTES)
            floats[row] *= (float)(int8_t)bytes[row];
        else if (layout->unit > 0)
            floats[row] *= layout->unit;
    }
}

static void expand_integers(const puna_layout *layout, int16_t (*lines)[PANEL_ROWS][2], const uint8_t *packed) {
    const puna_form *form = puna_form_of(layout->form);
    const int scales = puna_block_scales(form), stored = layout->scale_count / (1 + form->offsets);
    const bool k = layout->scales == SCALES_K;
    uint8_t bytes[8 * LINE_BYTES];
    unsqueeze(bytes, packed, k ? 3 : layout->scale_count / 4, k ? 8 : layout->scale_bits);
    for (size_t row = 0; row < PANEL_ROWS; row++) {
        uint8_t own[32] = {0};
        for (size_t i = 0; i < (size_t)(k ? 3 : layout->scale_count / 4); i++)
            memcpy(own + 4 * i, bytes + i * LINE_BYTES + 4 * row, 4);
        for (int g = 0; g < scales; g++) {
            int scale = k ? puna_k_group_scale(own, g) : own[stored < scales ? g / 2 : g];
            if (layout->scales == SCALES_SIGNED) scale -= (1 << layout->scale_bits) / 2;
            if (layout->scales == SCALES_ODD) scale = 2 * scale + 1;
            lines[g][row][0] = lines[g][row][1] = (int16_t)scale;
            if (form->offsets)
                lines[scales + g / 2][row][g % 2] = (int16_t) - (k ? puna_k_group_offset(own, g) : own[scales + g]);
        }
    }
}

/* Gives each weight of group `g` its index into the values. `high` has the codes' other bits. */
static void read_codes(const puna_piece *piece, uint8_t *steps, const uint8_t *group, const uint8_t *high) {
    const puna_layout *layout = puna_layout_of(piece->type);
    const int code_steps = layout->code_cols / 4;
    for (int s = 0; s < GROUP_STEPS; s++) {
        const int code = s / code_steps;
        for (int row = 0; row < PANEL_ROWS; row++) {
            const int at = code * PANEL_ROWS + row;
            uint32_t word = piece->tables->codes[layout->first_code + (group[at] | high[at] << 8)];
            uint32_t signs = 0;
            if (layout->signs) memcpy(&signs, group + puna_code_lines(layout) * LINE_BYTES + 4 * row, sizeof signs);
            word = (word >> s % code_steps * 4 & 0x0f0f0f0f) | (signs >> (s / 2 + s % 2 * 4) & 0x01010101) << 3;
            memcpy(steps + s * LINE_BYTES + 4 * row, &word, sizeof word);
        }
    }
}

static void expand_group(const puna_piece *piece, uint8_t *restrict steps, const uint8_t *group, const uint8_t *high) {
    enum { WEIGHTS = GROUP_COLS * PANEL_ROWS };
    const puna_layout *layout = puna_layout_of(piece->type);
    int16_t *words = (int16_t *)steps;
    if (piece->type == PUNA_Q8_0) {
        for (size_t i = 0; i < WEIGHTS; i++) words[i] = (int16_t)((group[i] ^ 128) - 128);
        return;
    }
    uint8_t bytes[WEIGHTS];
    if (layout->coding == CODING_BOOK)
        read_codes(piece, bytes, group, high);
    else
        unsqueeze(bytes, group, GROUP_STEPS, layout->bits);
    if (layout->coding != CODING_PLAIN)
        for (size_t i = 0; i < WEIGHTS; i++) bytes[i] = piece->tables->values[piece->type][bytes[i]];
    if (layout->form == FORM_WORDS)
        for (size_t i = 0; i < WEIGHTS; i++)
            words[i / LINE_BYTES * LINE_BYTES + i % 2 * HALF_LINE_BYTES + i % LINE_BYTES / 2] =
                (int16_t)((bytes[i] ^ 128) - 128);
    else
        for (size_t i = 0; i < WEIGHTS; i++) steps[i] = (uint8_t)((bytes[i] << (layout->bits == 1)) - layout->zero);
}

static uint8_t *expand_bundle(const puna_piece *piece, uint8_t *expanded, const uint8_t *bundle) {
    const puna_layout *layout = puna_layout_of(piece->type);
    const puna_form *form = puna_form_for(piece->type);
    const int code_lines = puna_code_lines(layout), high_bits = layout->bits - 8;
    uint8_t high[2 * LARGE_BLOCK_GROUPS * LINE_BYTES];
    for (int i = 0; layout->coding == CODING_BOOK && i < code_lines; i++)
        unsqueeze(high + i * 8 * LINE_BYTES, bundle + puna_scales_bytes(layout) + i * high_bits * LINE_BYTES, 8,
                  high_bits);

    const uint8_t *group = bundle + puna_header_bytes(layout);
    for (int block = 0; block < layout->bundle_cols / form->block_cols; block++) {
        for (int line = 0; line < puna_float_lines(form); line++)
            expand_floats(layout, (float *)expanded + line * PANEL_ROWS, bundle, block, line);
        if (puna_is_large(form))
            expand_integers(layout, (void *)(expanded + puna_float_lines(form) * LINE_BYTES),
                            bundle + puna_halves_bytes(layout));
        expanded += puna_header_lines(form) * LINE_BYTES;
        for (int g = 0; g < form->block_cols / GROUP_COLS; g++) {
            expand_group(piece, expanded, group, high + g * code_lines * LINE_BYTES);
            expanded += GROUP_COLS / puna_step_cols(form) * LINE_BYTES;
            group += GROUP_COLS * puna_column_bytes(layout);
        }
    }
    return expanded;
}

static void expand(uint8_t *expanded, const puna_piece *piece) {
    const puna_layout *layout = puna_layout_of(piece->type);
    if (layout->form == FORM_FLOATS) {
        puna_type_of(piece->type)->decode((float *)expanded, piece->packed, piece->cols * PANEL_ROWS);
        return;
    }
    for (size_t b = 0; b < piece->cols / (size_t)layout->bundle_cols; b++)
        expanded = expand_bundle(piece, expanded, piece->packed + b * puna_bundle_bytes(layout));
}

void puna_add_portable_expansion(puna_kernels *kernels) {
    for (int type = 0; type < PUNA_TYPE_IDS; type++) kernels->types[type] = (puna_type_kernels){.expand = expand};
}
