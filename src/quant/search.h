/* Encoding a block for the least weighted squared error.
 *
 * Each group is first rounded at several trial scales. With the levels held, the error of a trial is a quadratic in
 * the group's scale and offset, so the block's units and the groups' whole multiples of them are then chosen together
 * without another look at the weights. Last, the weights are rounded to what was chosen, and the units are refitted. */
#pragma once

#include "quant/rounding.h"
#include "quant/scheme.h"

enum { PUNA_TRIALS = 16 };

/* weight = scale * q + offset */
typedef struct {
    float scale, offset;
} puna_line;

/* The weights of one group, and what an error in each costs. */
typedef struct {
    const float *weights, *costs;
} puna_group;

/* On a line that is (a, b) away from that of trial t, the trial's levels q have the error
 * error[t] + qq[t] a^2 + 2 q[t] a b + total b^2. `q`, `qq` and `total` are sums of q, q^2 and 1, times the costs. */
typedef struct {
    float scale[PUNA_TRIALS], offset[PUNA_TRIALS], error[PUNA_TRIALS], q[PUNA_TRIALS], qq[PUNA_TRIALS], total;
} puna_trials;

/* ---- Types with a level for each weight ---- */

enum { PUNA_TABLE_REACH = 256 };

/* Keeps the inverses of the trial scales finite. */
#define PUNA_SMALLEST_RANGE 1e-30f

/* Of a trial's levels q, and what rounding to them missed, m: sums of their products, times the costs. */
typedef struct {
    float total, q, qq, m, mq, mm;
} puna_misses;

/* The move, in steps of the trial's scale, to the line that fits those levels best, and the error that is left. */
static inline float puna_best_move(puna_misses s, bool offsets, puna_line *move) {
    /* Equal levels leave the line undetermined; the small terms then keep it where it is. */
    const float mean = offsets ? s.q / s.total : 0, spread = s.qq * (offsets ? 1.00001f : 1) - mean * s.q + 1e-30f;
    move->scale = (s.mq - mean * s.m) / spread;
    move->offset = offsets ? s.m / s.total - mean * move->scale : 0;
    return s.mm - move->scale * s.mq - move->offset * s.m;
}

typedef struct {
    const puna_scheme *scheme;
    /* For even levels: in trial t, the largest weight, or the range, is reach[t] steps, and the first level lies
     * start[t] steps above the lowest weight. */
    float reach[PUNA_TRIALS], start[PUNA_TRIALS];
    /* For a table: what is nearest to the numbers whose doubles lie from i - PUNA_TABLE_REACH to the next. */
    uint8_t level[2 * PUNA_TABLE_REACH];
    float value[2 * PUNA_TABLE_REACH];
} puna_grid;

void puna_grid_init(puna_grid *grid, const puna_scheme *scheme);
void puna_grid_try(const puna_grid *grid, puna_group group, puna_trials *trials);
/* Writes the nearest levels, and the q that they stand for. */
void puna_grid_round(const puna_grid *grid, const float *weights, puna_line line, uint8_t *levels, float *q);

/* ---- Types whose block is one group of evenly spaced levels, or of signs ---- */

enum { PUNA_LONE_GROUPS = 16 };

/* The best line for each of several blocks that have the same costs, which are NULL if all are equal. */
void puna_fit_lone_groups(const puna_grid *grid, const float *const blocks[PUNA_LONE_GROUPS], const float *costs,
                          puna_line lines[PUNA_LONE_GROUPS]);

/* ---- Types with codewords ---- */

enum { PUNA_LATTICE_POINTS = 6561 /* 3^8, which is more than 8^4 */ };

/* The combinations of a book's values, numbered by their ranks as digits. */
typedef struct {
    const puna_scheme *scheme;
    int n_values, place[PUNA_RUN];
    float values[8];
    int16_t code[PUNA_LATTICE_POINTS]; /* -1: not in the book */
} puna_lattice;

void puna_lattice_init(puna_lattice *lattice, const puna_scheme *scheme);
/* Both take the codes of group `g` as a first guess, and replace them and its signs. The second writes q too. */
void puna_lattice_try(const puna_lattice *lattice, puna_group group, int g, puna_fields *fields, puna_trials *trials);
void puna_lattice_round(const puna_lattice *lattice, puna_group group, float scale, int g, puna_fields *fields,
                        float *q);

/* ---- Scales ---- */

/* Sets the scale, the offset and the groups' multiples of them. */
void puna_choose_scales(const puna_scheme *scheme, const puna_trials *trials, puna_fields *fields);
puna_line puna_group_line(const puna_scheme *scheme, const puna_fields *fields, int g);
/* Moves the scale and the offset to where they suit the final q. */
void puna_refit_scales(const puna_scheme *scheme, puna_group block, const float *q, puna_fields *fields);
