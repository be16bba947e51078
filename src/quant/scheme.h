/* What an encoder may choose in a block of some type, apart from where the bits go. */
#pragma once

#include <stdbool.h>
#include <string.h>

#include "quant/codebooks.h"

enum { PUNA_LARGEST_BLOCK = 256, PUNA_MOST_GROUPS = 16, PUNA_RUN = 8 };

/* A block's fields, each in a place of its own. Levels count from zero, as they are stored. */
typedef struct {
    uint16_t scale, offset;
    int group_scales[PUNA_MOST_GROUPS], group_offsets[PUNA_MOST_GROUPS];
    uint8_t levels[PUNA_LARGEST_BLOCK];
    uint16_t codes[PUNA_LARGEST_BLOCK / 4];
    uint8_t signs[PUNA_LARGEST_BLOCK / PUNA_RUN]; /* of each run's weights; in the IQ1 types, of its shift */
} puna_fields;

typedef struct puna_scheme {
    int block, group;                /* weights that share `scale`, and a group scale */
    int lowest, highest;             /* what the first and last levels stand for */
    const int8_t *table;             /* of 16 values, if the levels are not evenly spaced */
    int lowest_scale, highest_scale; /* of a group; both zero if the block is one group */
    bool has_offset;
    enum { PUNA_SCALE_F16, PUNA_SCALE_E8M0, PUNA_SCALE_E4M3 } scale_form;

    const puna_codebook *book;
    float book_unit;   /* weight = scale * (2s + 1) * book_unit * codeword */
    float book_size;   /* the root mean square of the weights that the book suits best, at a scale of one */
    bool even_signs;   /* each run has an even number of negative weights */
    int shift_weights; /* that share the sign of a shift; zero for a book of magnitudes */

    /* Writes into a zeroed block. */
    void (*pack)(void *block, const puna_fields *fields);
} puna_scheme;

/* One bit of each of eight levels, the first level's lowest. The product moves them all to its top byte. */
static inline uint8_t puna_gather_bits(const uint8_t *levels, int bit) {
    uint64_t bytes;
    memcpy(&bytes, levels, sizeof bytes);
    return (uint8_t)((bytes >> bit & 0x0101010101010101u) * 0x0102040810204080u >> 56);
}

/* The whole numbers that a run of a codeword type stands for. */
void puna_expand_run(const puna_scheme *scheme, const uint16_t *codes, int signs, float *q);
