/* A scene is one case of the suite: a graph with random weights, some steps, and how closely results must agree. */
#pragma once

#include <setjmp.h>

#include "backend/backend.h"

enum { PUNA_SCENE_STEPS = 12, PUNA_SCENE_VALUES = 24, PUNA_SCENE_LAYERS = 4 };

/* What an input holds. Unless noted, elements are about normal, with a deviation of one. */
typedef enum {
    PUNA_FILL_NONE, /* not an input */
    PUNA_FILL_NORMAL,
    PUNA_FILL_EXACT,     /* survives rounding to 8-bit blocks and to 16-bit floats, so tolerances can be tight */
    PUNA_FILL_OUTLIERS,  /* a few channels are 100 times the rest */
    PUNA_FILL_EXTREME,   /* rows far past F16's range, next to ordinary and tiny ones */
    PUNA_FILL_SATURATED, /* each row is all 1 or all -1 */
    PUNA_FILL_HOLES,     /* some rows are zero, some have zero blocks, and some hold a NaN */
    PUNA_FILL_SHIFTED,   /* a mean of 30, where a variance taken from raw squares loses its digits */
} puna_fill;

typedef enum { PUNA_JUDGE_NONE, PUNA_JUDGE_READ_ONLY, PUNA_JUDGE_ROWS, PUNA_JUDGE_ROUTES, PUNA_JUDGE_LISTS } puna_judge;

/* A row's error is its largest difference over its root mean square. A narrow row can be small by chance, so that
 * divisor is at least `floor`, times the root mean square of the same row of `floor_input` if there is one.
 * A tolerance of zero asks for the same numbers. Otherwise rows where `ref` has NaN may hold anything. */
typedef struct {
    puna_fill fill;
    puna_judge judge;
    double tolerance, floor;
    puna_value floor_input;
    puna_value router_logits; /* ROUTES: tells near ties, which may fall either way, from mistakes */
} puna_scene_value;

typedef struct {
    puna_batch batch;
    /* The batch's arrays, for cases to alter. */
    puna_token *tokens;
    puna_position *positions;
    puna_pick *picks;
    float *inputs[PUNA_SCENE_VALUES];
    int32_t copy_from, copy_to; /* unless they are equal, this page of each group is copied before the step */
} puna_scene_step;

/* Every page of a cache layer, in canonical form: imported before the first step, and compared after the last. */
typedef struct {
    puna_cache_layer at;
    size_t key_bytes, value_bytes, page_bytes; /* the first two are those of one slot */
    uint8_t *pages;
} puna_scene_layer;

typedef struct {
    puna_graph graph;
    puna_limits limits;
    puna_scene_value values[PUNA_SCENE_VALUES];
    puna_scene_step steps[PUNA_SCENE_STEPS];
    puna_scene_layer layers[PUNA_SCENE_LAYERS];
    int n_steps, n_layers;
    double cache_tolerance; /* on top of the cache types' own rounding */
    bool mapped;            /* tensors made from now on look like a mapped file's */
    bool keep_mapped;
    bool positive_states;
    bool streamed; /* on GPUs, MATMUL and EXPERTS are PUNA_RUNS_STREAMED */
    bool op_by_op; /* a `run` for each op, so nothing can be fused */

    uint64_t random;
    void **allocations;
    size_t n_allocations, allocation_capacity;
    jmp_buf *out_of_memory; /* so that the cases need no checks */
} puna_scene;

/* Zeroed, and freed with the scene. Each is a heap block of its own, so sanitizers see overruns. */
void *puna_scene_alloc(puna_scene *scene, size_t count, size_t size);
void puna_scene_free(puna_scene *scene);

/* ---- Random data ---- */

uint32_t puna_scene_below(puna_scene *scene, size_t bound);
float puna_scene_normal(puna_scene *scene);
float *puna_scene_vector(puna_scene *scene, size_t length, float mean, float deviation);
float *puna_scene_rows(puna_scene *scene, size_t rows, size_t width, puna_fill fill);
puna_norm puna_scene_norm(puna_scene *scene, puna_norm_kind kind, size_t width);
puna_rope puna_scene_rope(puna_scene *scene, puna_rope_pairing pairing, int pairs);

/* Blocks of random bits with scales of both signs, sized so that outputs are about as large as inputs. */
const puna_tensor *puna_scene_tensor(puna_scene *scene, puna_type type, size_t count, size_t rows, size_t cols);
/* The same, with even rows `gain` times as large and odd rows a quarter of that. */
const puna_tensor *puna_scene_scaled_tensor(puna_scene *scene, puna_type type, size_t rows, size_t cols, float gain);
/* Each row repeats one of the type's extreme integers. */
const puna_tensor *puna_scene_saturated_tensor(puna_scene *scene, puna_type type, size_t rows, size_t cols);
/* Rounds a width up to whole blocks. */
size_t puna_whole_blocks(puna_type type, size_t width);

/* ---- The graph, which comes before the steps ---- */

puna_value puna_scene_input(puna_scene *scene, puna_shape shape, puna_fill fill);
/* Adds the op, and returns its new `out` unless the width is zero. */
puna_value puna_scene_op(puna_scene *scene, puna_op op, puna_shape out);
puna_scene_value *puna_scene_expect(puna_scene *scene, puna_value value, double tolerance);

/* ---- Steps ---- */

/* One run from the start of a sequence, for graphs without a cache. */
puna_scene_step *puna_scene_add_step(puna_scene *scene, int32_t n_tokens, int32_t n_outputs);

typedef struct {
    int32_t depth, tokens;
} puna_scene_run;

/* A step of these runs, and then `decodes` steps of one token for each sequence, in changing order. Pages are
 * scattered; they hold random history, and NaN where nothing was written. The last page id stays unused. */
void puna_scene_add_sequences(puna_scene *scene, const puna_scene_run *runs, int32_t n_runs, int decodes);
