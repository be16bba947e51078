/* Scales each group by its size, and takes the nearest level or codeword. */
#include <math.h>

#include "base/half.h"
#include "quant/blocks.h"
#include "quant/codecs.h"
#include "quant/fit.h"
#include "quant/type.h"

static uint8_t nearest_level(const puna_encoding *e, float x) {
    if (!e->table) return (uint8_t)(puna_round_within(x, (float)e->lowest, (float)e->highest) - (float)e->lowest);
    uint8_t best = 0;
    for (uint8_t q = 1; q < 16; q++)
        if (fabsf(x - (float)e->table[q]) < fabsf(x - (float)e->table[best])) best = q;
    return best;
}

static uint16_t nearest_code(const puna_encoding *e, const float *x, float inverse) {
    int best = 0;
    float least = INFINITY;
    for (int code = 0; code < e->book->count; code++) {
        float error = 0;
        for (int i = 0; i < e->book->width; i++) {
            const float value = (float)puna_codeword_value(e->book, code, i);
            const float miss = e->shift_weights ? x[i] * inverse - 8 * value - 1 : fabsf(x[i]) * inverse - value;
            error += miss * miss;
        }
        if (error < least) least = error, best = code;
    }
    return (uint16_t)best;
}

static void choose_signs(const puna_encoding *e, const float *x, puna_fields *f) {
    for (int r = 0; r < e->block / PUNA_RUN; r++, x += PUNA_RUN) {
        int smallest = 0;
        for (int i = 0; i < PUNA_RUN; i++) {
            f->signs[r] |= (uint8_t)((x[i] < 0) << i);
            if (fabsf(x[i]) < fabsf(x[smallest])) smallest = i;
        }
        if (e->even_signs && puna_even_signs(f->signs[r] & 127) != f->signs[r]) f->signs[r] ^= (uint8_t)(1 << smallest);
    }
}

static puna_line ideal_line(const puna_encoding *e, const float *x) {
    if (e->has_offset) return puna_fit_line(&(puna_group){x, e->group, 0, e->highest}, 0);
    float peak = 0, squares = 0;
    for (int i = 0; i < e->group; i++) peak = fmaxf(peak, fabsf(x[i])), squares += x[i] * x[i];
    const float rms = sqrtf(squares / (float)e->group);
    if (e->book)
        return (puna_line){rms / (e->shift_weights ? 6 : (float)e->book->values[e->book->width == 8 ? 1 : 3]), 0};
    return (puna_line){e->highest <= 2 ? rms : peak / (float)e->highest, 0};
}

static puna_line store_line(const puna_encoding *e, puna_line ideal, int g, puna_fields *f) {
    const float unit = puna_f16_to_f32(f->scale), offset = puna_f16_to_f32(f->offset), top = (float)e->highest_scale;
    int *s = &f->group_scales[g];
    if (e->scale_form != PUNA_SCALE_F16) {
        float (*value)(uint8_t) = e->scale_form == PUNA_SCALE_E8M0 ? puna_mxfp4_scale : puna_nvfp4_scale;
        while (*s < (e->scale_form == PUNA_SCALE_E8M0 ? 254 : 126) && value((uint8_t)*s) < ideal.scale) ++*s;
        return (puna_line){value((uint8_t)*s), 0};
    }
    if (e->book) {
        *s = (int)puna_round_within((ideal.scale * puna_inverse(unit * e->book_unit) - 1) / 2, 0, top);
        return (puna_line){unit * e->book_unit * (float)(2 * *s + 1), 0};
    }
    if (!e->highest_scale) return (puna_line){unit, 0};
    *s = (int)puna_round_within(ideal.scale * puna_inverse(unit), 0, top);
    f->group_offsets[g] = (int)puna_round_within(-ideal.offset * puna_inverse(offset), 0, top);
    return (puna_line){unit * (float)*s, -offset * (float)f->group_offsets[g]};
}

static void encode_block(const puna_encoding *e, const float *x, void *block) {
    puna_line ideal[PUNA_MOST_GROUPS], top = {0};
    for (int g = 0; g < e->block / e->group; g++) {
        ideal[g] = ideal_line(e, x + g * e->group);
        top = (puna_line){fmaxf(top.scale, ideal[g].scale), fmaxf(top.offset, -ideal[g].offset)};
    }
    const float steps = e->book ? (float)(2 * e->highest_scale + 1) * e->book_unit : fmaxf(1, (float)e->highest_scale);
    puna_fields f = {.scale = puna_f32_to_f16(top.scale / steps), .offset = puna_f32_to_f16(top.offset / steps)};
    if (e->book && !e->shift_weights) choose_signs(e, x, &f);
    for (int g = 0; g < e->block / e->group; g++) {
        const puna_line line = store_line(e, ideal[g], g, &f);
        for (int i = g * e->group; i < (g + 1) * e->group; i += e->book ? e->book->width : 1) {
            if (e->book)
                f.codes[i / e->book->width] = nearest_code(e, x + i, puna_inverse(line.scale));
            else
                f.levels[i] = nearest_level(e, (x[i] - line.offset) * puna_inverse(line.scale));
        }
    }
    e->pack(block, &f);
}

void puna_encode_rows(const puna_type_info *type, void *blocks, const float *weights, size_t rows, size_t cols,
                      const float *importance) {
    (void)importance;
    if (!type->encoding) {
        type->encode(blocks, weights, rows * cols);
        return;
    }
    uint8_t *block = memset(blocks, 0, rows * puna_row_bytes(type->type, cols));
    for (size_t at = 0; at < rows * cols; at += type->block_weights, block += type->block_bytes)
        encode_block(type->encoding, weights + at, block);
}
