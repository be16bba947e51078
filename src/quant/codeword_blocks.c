/* The IQ1, IQ2 and IQ3 types, which store runs of weights as codewords. Each is unpacked into the same fields. */
#include "base/half.h"
#include "quant/blocks.h"
#include "quant/codecs.h"

enum { BLOCK = 256, RUNS = BLOCK / PUNA_RUN };

void puna_expand_run(const puna_scheme *scheme, const uint16_t *codes, int signs, float *q) {
    const int8_t *values = scheme->book->values;
    const int bits = 16 / scheme->book->width;
    const uint32_t ranks =
        scheme->book->words[codes[0]] | (bits == 4 ? (uint32_t)scheme->book->words[codes[1]] << 16 : 0);
    for (int i = 0; i < PUNA_RUN; i++) {
        const int value = (int)values[ranks >> bits * i & ((1u << bits) - 1)];
        q[i] = (float)(scheme->shift_weights ? 8 * value + 1 - 2 * signs : value * (1 - 2 * (signs >> i & 1)));
    }
}

static float *expand(float *weights, const puna_scheme *scheme, const puna_fields *f) {
    const float unit = puna_f16_to_f32(f->scale) * scheme->book_unit;
    const int codes_per_run = PUNA_RUN / scheme->book->width, runs_per_group = scheme->group / PUNA_RUN;
    for (int r = 0; r < RUNS; r++, weights += PUNA_RUN) {
        const int g = r / runs_per_group;
        const float scale = unit * (float)(2 * f->group_scales[g] + 1);
        puna_expand_run(scheme, f->codes + r * codes_per_run, f->signs[r], weights);
        for (int i = 0; i < PUNA_RUN; i++) weights[i] *= scale;
    }
    return weights;
}

static void unpack_nibbles(int *scales, const uint8_t *bytes, int count) {
    for (int g = 0; g < count; g++) scales[g] = bytes[g / 2] >> g % 2 * 4 & 15;
}

static void pack_nibbles(uint8_t *bytes, const int *scales, int count) {
    for (int g = 0; g < count; g++) bytes[g / 2] |= (uint8_t)(scales[g] << g % 2 * 4);
}

static void unpack_signs_and_scale(puna_fields *f, int g, puna_signs_and_scale word) {
    const uint32_t bits = puna_signs_and_scale_bits(word);
    f->group_scales[g] = (int)(bits >> 28);
    for (int r = 0; r < 4; r++) f->signs[4 * g + r] = puna_even_signs(bits >> 7 * r & 127);
}

static puna_signs_and_scale pack_signs_and_scale(const puna_fields *f, int g) {
    uint32_t bits = (uint32_t)f->group_scales[g] << 28;
    for (int r = 0; r < 4; r++) bits |= (f->signs[4 * g + r] & 127u) << 7 * r;
    return (puna_signs_and_scale){(uint16_t)bits, (uint16_t)(bits >> 16)};
}

void puna_decode_iq2_xxs(float *weights, const void *blocks, size_t count) {
    for (const puna_block_iq2_xxs *b = blocks; count; count -= BLOCK, b++) {
        puna_fields f = {.scale = b->scale};
        for (int g = 0; g < 8; g++) unpack_signs_and_scale(&f, g, b->groups[g].rest);
        for (int r = 0; r < RUNS; r++) f.codes[r] = b->groups[r / 4].codes[r % 4];
        weights = expand(weights, &puna_scheme_iq2_xxs, &f);
    }
}

static void pack_iq2_xxs(void *block, const puna_fields *f) {
    puna_block_iq2_xxs *b = block;
    b->scale = f->scale;
    for (int g = 0; g < 8; g++) b->groups[g].rest = pack_signs_and_scale(f, g);
    for (int r = 0; r < RUNS; r++) b->groups[r / 4].codes[r % 4] = (uint8_t)f->codes[r];
}

const puna_scheme puna_scheme_iq2_xxs = {BLOCK,
                                         32,
                                         .highest_scale = 15,
                                         .book = &puna_book_iq2_xxs,
                                         .book_unit = 0.125f,
                                         .even_signs = true,
                                         .book_size = 23,
                                         .pack = pack_iq2_xxs};

void puna_decode_iq2_xs(float *weights, const void *blocks, size_t count) {
    for (const puna_block_iq2_xs *b = blocks; count; count -= BLOCK, b++) {
        puna_fields f = {.scale = b->scale};
        unpack_nibbles(f.group_scales, b->groups, 16);
        for (int r = 0; r < RUNS; r++) {
            f.codes[r] = b->runs[r] & 511;
            f.signs[r] = puna_even_signs(b->runs[r] >> 9);
        }
        weights = expand(weights, &puna_scheme_iq2_xs, &f);
    }
}

static void pack_iq2_xs(void *block, const puna_fields *f) {
    puna_block_iq2_xs *b = block;
    b->scale = f->scale;
    pack_nibbles(b->groups, f->group_scales, 16);
    for (int r = 0; r < RUNS; r++) b->runs[r] = (uint16_t)(f->codes[r] | (f->signs[r] & 127) << 9);
}

const puna_scheme puna_scheme_iq2_xs = {BLOCK,
                                        16,
                                        .highest_scale = 15,
                                        .book = &puna_book_iq2_xs,
                                        .book_unit = 0.125f,
                                        .even_signs = true,
                                        .book_size = 23,
                                        .pack = pack_iq2_xs};

void puna_decode_iq2_s(float *weights, const void *blocks, size_t count) {
    for (const puna_block_iq2_s *b = blocks; count; count -= BLOCK, b++) {
        puna_fields f = {.scale = b->scale};
        unpack_nibbles(f.group_scales, b->groups, 16);
        memcpy(f.signs, b->signs, RUNS);
        for (int r = 0; r < RUNS; r++)
            f.codes[r] = (uint16_t)(b->codes[r] | (b->codes_high[r / 4] >> r % 4 * 2 & 3) << 8);
        weights = expand(weights, &puna_scheme_iq2_s, &f);
    }
}

static void pack_iq2_s(void *block, const puna_fields *f) {
    puna_block_iq2_s *b = block;
    b->scale = f->scale;
    pack_nibbles(b->groups, f->group_scales, 16);
    memcpy(b->signs, f->signs, RUNS);
    for (int r = 0; r < RUNS; r++) {
        b->codes[r] = (uint8_t)f->codes[r];
        b->codes_high[r / 4] |= (uint8_t)(f->codes[r] >> 8 << r % 4 * 2);
    }
}

const puna_scheme puna_scheme_iq2_s = {
    BLOCK, 16, .highest_scale = 15, .book = &puna_book_iq2_s, .book_unit = 0.125f, .book_size = 23, .pack = pack_iq2_s};

void puna_decode_iq3_xxs(float *weights, const void *blocks, size_t count) {
    for (const puna_block_iq3_xxs *b = blocks; count; count -= BLOCK, b++) {
        puna_fields f = {.scale = b->scale};
        for (int g = 0; g < 8; g++) unpack_signs_and_scale(&f, g, b->groups[g]);
        for (int c = 0; c < 2 * RUNS; c++) f.codes[c] = b->codes[c];
        weights = expand(weights, &puna_scheme_iq3_xxs, &f);
    }
}

static void pack_iq3_xxs(void *block, const puna_fields *f) {
    puna_block_iq3_xxs *b = block;
    b->scale = f->scale;
    for (int g = 0; g < 8; g++) b->groups[g] = pack_signs_and_scale(f, g);
    for (int c = 0; c < 2 * RUNS; c++) b->codes[c] = (uint8_t)f->codes[c];
}

const puna_scheme puna_scheme_iq3_xxs = {BLOCK,
                                         32,
                                         .highest_scale = 15,
                                         .book = &puna_book_iq3_xxs,
                                         .book_unit = 0.25f,
                                         .even_signs = true,
                                         .book_size = 26,
                                         .pack = pack_iq3_xxs};

void puna_decode_iq3_s(float *weights, const void *blocks, size_t count) {
    for (const puna_block_iq3_s *b = blocks; count; count -= BLOCK, b++) {
        puna_fields f = {.scale = b->scale};
        unpack_nibbles(f.group_scales, b->groups, 8);
        memcpy(f.signs, b->signs, RUNS);
        for (int c = 0; c < 2 * RUNS; c++)
            f.codes[c] = (uint16_t)(b->codes[c] | (b->codes_high[c / 8] >> c % 8 & 1) << 8);
        weights = expand(weights, &puna_scheme_iq3_s, &f);
    }
}

static void pack_iq3_s(void *block, const puna_fields *f) {
    puna_block_iq3_s *b = block;
    b->scale = f->scale;
    pack_nibbles(b->groups, f->group_scales, 8);
    memcpy(b->signs, f->signs, RUNS);
    for (int c = 0; c < 2 * RUNS; c++) {
        b->codes[c] = (uint8_t)f->codes[c];
        b->codes_high[c / 8] |= (uint8_t)(f->codes[c] >> 8 << c % 8);
    }
}

const puna_scheme puna_scheme_iq3_s = {
    BLOCK, 32, .highest_scale = 15, .book = &puna_book_iq3_s, .book_unit = 1, .book_size = 6.2f, .pack = pack_iq3_s};

void puna_decode_iq1_s(float *weights, const void *blocks, size_t count) {
    for (const puna_block_iq1_s *b = blocks; count; count -= BLOCK, b++) {
        puna_fields f = {.scale = b->scale};
        for (int g = 0; g < 8; g++) f.group_scales[g] = b->groups[g] >> 12 & 7;
        for (int r = 0; r < RUNS; r++) {
            f.codes[r] = (uint16_t)(b->codes[r] | (b->groups[r / 4] >> r % 4 * 3 & 7) << 8);
            f.signs[r] = (uint8_t)(b->groups[r / 4] >> 15);
        }
        weights = expand(weights, &puna_scheme_iq1_s, &f);
    }
}

static void pack_iq1_s(void *block, const puna_fields *f) {
    puna_block_iq1_s *b = block;
    b->scale = f->scale;
    for (int g = 0; g < 8; g++) b->groups[g] = (uint16_t)(f->group_scales[g] << 12 | f->signs[4 * g] << 15);
    for (int r = 0; r < RUNS; r++) {
        b->codes[r] = (uint8_t)f->codes[r];
        b->groups[r / 4] |= (uint16_t)(f->codes[r] >> 8 << r % 4 * 3);
    }
}

const puna_scheme puna_scheme_iq1_s = {BLOCK,
                                       32,
                                       .highest_scale = 7,
                                       .book = &puna_book_iq1,
                                       .book_unit = 0.125f,
                                       .shift_weights = 32,
                                       .book_size = 7,
                                       .pack = pack_iq1_s};

void puna_decode_iq1_m(float *weights, const void *blocks, size_t count) {
    for (const puna_block_iq1_m *b = blocks; count; count -= BLOCK, b++) {
        puna_fields f = {.scale = puna_iq1_m_scale(b->groups)};
        for (int g = 0; g < 16; g++) f.group_scales[g] = b->groups[g / 4] >> g % 4 * 3 & 7;
        for (int r = 0; r < RUNS; r++) {
            const int half = b->runs[r / 2] >> r % 2 * 4;
            f.codes[r] = (uint16_t)(b->codes[r] | (half & 7) << 8);
            f.signs[r] = half >> 3 & 1;
        }
        weights = expand(weights, &puna_scheme_iq1_m, &f);
    }
}

static void pack_iq1_m(void *block, const puna_fields *f) {
    puna_block_iq1_m *b = block;
    for (int i = 0; i < 4; i++) b->groups[i] = (uint16_t)(f->scale >> 4 * i << 12);
    for (int g = 0; g < 16; g++) b->groups[g / 4] |= (uint16_t)(f->group_scales[g] << g % 4 * 3);
    for (int r = 0; r < RUNS; r++) {
        b->codes[r] = (uint8_t)f->codes[r];
        b->runs[r / 2] |= (uint8_t)((f->codes[r] >> 8 | f->signs[r] << 3) << r % 2 * 4);
    }
}

const puna_scheme puna_scheme_iq1_m = {BLOCK,
                                       16,
                                       .highest_scale = 7,
                                       .book = &puna_book_iq1,
                                       .book_unit = 0.125f,
                                       .shift_weights = PUNA_RUN,
                                       .book_size = 7,
                                       .pack = pack_iq1_m};
