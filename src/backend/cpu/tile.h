/* A tile of tokens times a range of panels: the unit of work in dense layers and in experts. */
#pragma once

#include "backend/cpu/inputs.h"

typedef struct {
    size_t expert; /* which of the tensor's matrices */
    size_t first_panel, panels;
    /* The rows of the inputs to use are picks[i] / picks_per_row; or, without picks, those from `first_token`. */
    const int32_t *picks;
    size_t picks_per_row, first_token;
    size_t tokens; /* at most TILE_TOKENS_MOST */
} puna_tile;

/* Divides panels among the threads, in ranges that fit in a tile of so many tokens. */
static inline puna_share puna_share_panels(const puna_worker *worker, size_t panels, size_t tokens) {
    const puna_kernels *kernels = &worker->program->kernels;
    /* NOLINTNEXTLINE(clang-analyzer-core.DivideZero): a step has at least one token */
    const size_t most = puna_tile_floats(kernels) / PANEL_ROWS / PUNA_MIN(tokens, TILE_TOKENS_MOST) - 1;
    const size_t each = panels / worker->program->threads;
    size_t grain = tokens >= kernels->many_tokens ? PUNA_MAX(1, PUNA_MIN(kernels->least_panels, each / 2)) : 1;
    if (tokens <= 2 && each >= 2 * MEMORY_STREAMS) grain = MEMORY_STREAMS;
    return (puna_share){.total = panels, .most = most / grain * grain, .grain = grain};
}

/* Floats from one token's results to the next. */
static inline size_t puna_tile_stride(const puna_tile *tile) { return (tile->panels | 1) * PANEL_ROWS; }

/* Results of a token, less the padding of a last panel. */
static inline size_t puna_tile_width(const puna_tile *tile, const puna_matrix *matrix) {
    return PUNA_MIN(tile->panels * PANEL_ROWS, matrix->tensor->rows - tile->first_panel * PANEL_ROWS);
}

/* The matrices that make one result: act(first + bias), times (second + bias) if there is a second. */
typedef struct {
    const puna_matrix *matrices;
    const puna_inputs *inputs;
    const float *biases[2]; /* [expert][row] */
    const float *scales[2]; /* by expert; may be NULL */
    bool gated;
    puna_activation act;
    float limit;
} puna_tile_terms;

/* The results lie in the worker's memory until its next tile. */
const float *puna_compute_tile(puna_worker *worker, const puna_tile_terms *terms, const puna_tile *tile);
