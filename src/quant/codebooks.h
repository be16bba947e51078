/* The value tables and codebooks of the IQ and FP4 types. The lists are macros, so that a device can hold a copy. */
#pragma once

#include <stdint.h>

#include "quant/codewords.h"

#define PUNA_IQ4_VALUES -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113
/* Twice the values of E2M1, which makes them whole. */
#define PUNA_FP4_VALUES 0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12

#define PUNA_IQ1_VALUES -1, 0, 1
#define PUNA_IQ2_VALUES 8, 25, 43
#define PUNA_IQ3_XXS_VALUES 4, 12, 20, 28, 36, 44, 52, 62
#define PUNA_IQ3_S_VALUES 1, 3, 5, 7, 9, 11, 13, 15

extern const int8_t puna_iq4_values[16], puna_fp4_values[16];

/* A codeword is 16 bits: for each of its `width` weights, an index into `values`, the first in the lowest bits.
 * That is 2 bits a weight in the IQ1 and IQ2 books, and 4 in the IQ3 books. */
typedef struct {
    const uint16_t *words;
    int count, width;
    int8_t values[8];
} puna_codebook;

/* IQ1_S and IQ1_M share the first. */
extern const puna_codebook puna_book_iq1, puna_book_iq2_xxs, puna_book_iq2_xs, puna_book_iq2_s, puna_book_iq3_xxs,
    puna_book_iq3_s;

static inline int puna_codeword_rank(const puna_codebook *book, int code, int i) {
    const int bits = book->width == 8 ? 2 : 4;
    return book->words[code] >> bits * i & ((1 << bits) - 1);
}

/* Weight i of codeword `code`. */
static inline int puna_codeword_value(const puna_codebook *book, int code, int i) {
    return book->values[puna_codeword_rank(book, code, i)];
}
