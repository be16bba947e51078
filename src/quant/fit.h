/* Chooses the scale and offset that put a group of weights on a grid with the least squared error. */
#pragma once

#include <stdint.h>

/* `count` weights, a multiple of 8, each to become a whole number from `lowest` to `highest`. */
typedef struct {
    const float *weights;
    int count, lowest, highest;
} puna_group;

/* weight = scale * q + offset */
typedef struct {
    float scale, offset;
} puna_line;

/* The offset is zero. The scale may be negative, which gives the longer side of the grid to the largest weight. */
puna_line puna_fit_scale(const puna_group *group);
/* For a grid that starts at zero. The offset is at most `max_offset`. */
puna_line puna_fit_line(const puna_group *group, float max_offset);

/* The squared error of rounding to `line`, less a term that is the same for every line. */
double puna_line_error(const puna_group *group, puna_line line);
/* Writes q - lowest for each weight. */
void puna_line_round(const puna_group *group, puna_line line, uint8_t *levels);

/* Adding this leaves a small float rounded to a whole number, in the low bits of the sum. */
#define PUNA_ROUNDER 0x1.8p23f

/* The nearest whole number within the bounds; `lowest` for NaN. */
static inline float puna_round_within(float value, float lowest, float highest) {
    const float shifted = value + PUNA_ROUNDER;
    value = shifted - PUNA_ROUNDER;
    value = value > lowest ? value : lowest;
    return value < highest ? value : highest;
}

static inline float puna_inverse(float scale) { return scale != 0 ? 1 / scale : 0; }
