/* Encodes rows block by block; search.h describes the search. */
#include <math.h>

#include "quant/blocks.h"
#include "quant/search.h"
#include "quant/type.h"

typedef union {
    puna_grid grid;
    puna_lattice lattice;
} searcher;

static puna_group group_of(const puna_scheme *scheme, puna_group block, int g) {
    return (puna_group){block.weights + g * scheme->group, block.costs + g * scheme->group};
}

static void search_block(const puna_scheme *scheme, const searcher *s, puna_group block, puna_fields *f) {
    const int n_groups = scheme->block / scheme->group;
    puna_trials trials[PUNA_MOST_GROUPS];
    trials[0].total = 0; /* GCC cannot tell that a block has a group */
    float q[PUNA_LARGEST_BLOCK];
    if (scheme->book) memset(f->codes, 0, sizeof f->codes);
    for (int g = 0; g < n_groups; g++) {
        if (scheme->book)
            puna_lattice_try(&s->lattice, group_of(scheme, block, g), g, f, &trials[g]);
        else
            puna_grid_try(&s->grid, group_of(scheme, block, g), &trials[g]);
    }
    puna_choose_scales(scheme, trials, f);
    for (int g = 0, at = 0; g < n_groups; g++, at += scheme->group) {
        const puna_line line = puna_group_line(scheme, f, g);
        if (scheme->book)
            puna_lattice_round(&s->lattice, group_of(scheme, block, g), line.scale, g, f, q + at);
        else
            puna_grid_round(&s->grid, block.weights + at, line, f->levels + at, q + at);
    }
    /* A lone group of many levels already has the line that fits it. */
    if (scheme->highest_scale) puna_refit_scales(scheme, block, q, f);
}

static float error_of(puna_group group, int count, float scale, const float *q) {
    float sums[4] = {0};
    for (const float *x = group.weights, *costs = group.costs; count; count -= 4, x += 4, costs += 4, q += 4)
        for (int i = 0; i < 4; i++) sums[i] += costs[i] * (x[i] - scale * q[i]) * (x[i] - scale * q[i]);
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

/* The FP4 types have so few scales that all the likely ones are tried. */
static int search_float_scale(const puna_grid *grid, puna_group group, uint8_t *levels) {
    const puna_scheme *scheme = grid->scheme;
    const bool powers = scheme->scale_form == PUNA_SCALE_E8M0;
    float (*const scale_of)(uint8_t) = powers ? puna_mxfp4_scale : puna_nvfp4_scale;
    float peak = 0, q[32], least = INFINITY;
    for (int i = 0; i < scheme->group; i++) peak = puna_larger(fabsf(group.weights[i]), peak);

    /* The largest scale that the peak overflows or just fills, and its neighbours. */
    const int last = powers ? 250 : 126, bits = (int)puna_float_bits(peak / 12);
    int middle = powers ? (bits >> 23) + 1 : peak < 12 / 128.0f ? (int)(peak * (1024.0f / 12)) : (bits >> 20) - 119 * 8;
    middle = middle < 1 ? 1 : middle > last ? last : middle;
    int best = middle;
    for (int code = middle - 1; code <= middle + (powers ? 1 : 6) && code <= last; code++) {
        const float scale = scale_of((uint8_t)code);
        uint8_t tried[32];
        puna_grid_round(grid, group.weights, (puna_line){scale, 0}, tried, q);
        const float error = error_of(group, scheme->group, scale, q);
        if (code >= middle && !(error < least)) continue;
        least = error, best = code;
        memcpy(levels, tried, (size_t)scheme->group);
    }
    return best;
}

/* The blocks at one place in each row, which share their costs. */
typedef struct {
    puna_group first;
    bool costs_are_equal;
    size_t rows, cols;
    uint8_t *to;
    size_t row_bytes;
} column;

static puna_group block_of(const column *c, size_t row) {
    return (puna_group){c->first.weights + row * c->cols, c->first.costs};
}

static void encode_in_turn(const puna_scheme *scheme, const searcher *s, const column *c) {
    puna_fields f = {0};
    for (size_t r = 0; r < c->rows; r++) {
        if (scheme->scale_form == PUNA_SCALE_F16) {
            search_block(scheme, s, block_of(c, r), &f);
        } else {
            for (int g = 0; g < scheme->block / scheme->group; g++)
                f.group_scales[g] =
                    search_float_scale(&s->grid, group_of(scheme, block_of(c, r), g), f.levels + g * scheme->group);
        }
        scheme->pack(c->to + r * c->row_bytes, &f);
    }
}

static bool is_lone_group(const puna_scheme *scheme) {
    return scheme->block == scheme->group && (!scheme->table || scheme->highest == 1);
}

static void encode_side_by_side(const puna_scheme *scheme, const searcher *s, const column *c) {
    const float *blocks[PUNA_LONE_GROUPS];
    puna_line lines[PUNA_LONE_GROUPS];
    puna_fields f[PUNA_LONE_GROUPS];
    float q[PUNA_LARGEST_BLOCK];
    for (size_t first = 0; first < c->rows; first += PUNA_LONE_GROUPS) {
        const size_t count = c->rows - first < PUNA_LONE_GROUPS ? c->rows - first : PUNA_LONE_GROUPS;
        for (size_t k = 0; k < PUNA_LONE_GROUPS; k++) blocks[k] = block_of(c, first + (k < count ? k : 0)).weights;
        puna_fit_lone_groups(&s->grid, blocks, c->costs_are_equal ? NULL : c->first.costs, lines);
        for (size_t k = 0; k < count; k++) {
            f[k].scale = puna_f32_to_f16(lines[k].scale), f[k].offset = puna_f32_to_f16(lines[k].offset);
            lines[k] = (puna_line){puna_f16_to_f32(f[k].scale), puna_f16_to_f32(f[k].offset)};
        }
        for (size_t k = 0; k < count; k++) {
            puna_grid_round(&s->grid, blocks[k], lines[k], f[k].levels, q);
            if (scheme->highest <= 2) puna_refit_scales(scheme, block_of(c, first + k), q, &f[k]);
        }
        for (size_t k = 0; k < count; k++) scheme->pack(c->to + (first + k) * c->row_bytes, &f[k]);
    }
}

/* Relative to the block's mean, and never zero: an input that calibration did not see may still occur. */
static void costs_of(float *costs, const float *importance, int count) {
    double total = 0;
    for (int i = 0; importance && i < count; i++) total += importance[i];
    for (int i = 0; i < count; i++)
        costs[i] = importance && total > 0 ? (float)(importance[i] / total * count) + 1e-5f : 1;
}

void puna_encode_rows(const puna_type_info *type, void *blocks, const float *weights, size_t rows, size_t cols,
                      const float *importance) {
    const puna_scheme *scheme = type->scheme;
    if (!scheme) {
        type->encode(blocks, weights, rows * cols);
        return;
    }
    searcher s;
    if (scheme->book)
        puna_lattice_init(&s.lattice, scheme);
    else
        puna_grid_init(&s.grid, scheme);
    const size_t row_bytes = puna_row_bytes(type->type, cols);
    uint8_t *first = memset(blocks, 0, rows * row_bytes);
    float costs[PUNA_LARGEST_BLOCK] = {0};
    for (size_t col = 0; col < cols; col += type->block_weights, first += type->block_bytes) {
        if (importance || !col) costs_of(costs, importance ? importance + col : NULL, scheme->block);
        const column c = {{weights + col, costs}, !importance, rows, cols, first, row_bytes};
        (is_lone_group(scheme) ? encode_side_by_side : encode_in_turn)(scheme, &s, &c);
    }
}
