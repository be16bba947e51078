#include "quant/codebooks.h"

const int8_t puna_iq4_values[16] = {PUNA_IQ4_VALUES}, puna_fp4_values[16] = {PUNA_FP4_VALUES};

static const uint16_t iq1[] = {PUNA_IQ1_S_CODEWORDS}, iq2_xxs[] = {PUNA_IQ2_XXS_CODEWORDS},
                      iq2_xs[] = {PUNA_IQ2_XS_CODEWORDS}, iq2_s[] = {PUNA_IQ2_S_CODEWORDS},
                      iq3_xxs[] = {PUNA_IQ3_XXS_CODEWORDS}, iq3_s[] = {PUNA_IQ3_S_CODEWORDS};

const puna_codebook puna_book_iq1 = {iq1, 2048, 8, {PUNA_IQ1_VALUES}};
const puna_codebook puna_book_iq2_xxs = {iq2_xxs, 256, 8, {PUNA_IQ2_VALUES}};
const puna_codebook puna_book_iq2_xs = {iq2_xs, 512, 8, {PUNA_IQ2_VALUES}};
const puna_codebook puna_book_iq2_s = {iq2_s, 1024, 8, {PUNA_IQ2_VALUES}};
const puna_codebook puna_book_iq3_xxs = {iq3_xxs, 256, 4, {PUNA_IQ3_XXS_VALUES}};
const puna_codebook puna_book_iq3_s = {iq3_s, 512, 4, {PUNA_IQ3_S_VALUES}};
