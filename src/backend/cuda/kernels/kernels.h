/* The kernels, as the C side of the back end launches them. Every pointer is device memory. */
#pragma once

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

#include "backend/packed_batch.h"

/* Launches keep their first error here, so that a run of them needs one check. */
typedef struct {
    cudaStream_t stream;
    cudaError_t error;
    int processors;
    size_t shared_bytes; /* the most that a block may have */
    bool overlap;        /* a kernel may start, and fetch weights, while the one before it runs */
    int architecture;    /* that the code was built for: 90, say */
} puna_cuda_queue;

/* Fails if the module holds no code that the current device can run. */
cudaError_t puna_cuda_queue_describe(puna_cuda_queue *queue);

#ifdef __CUDACC__
#define PUNA_CUDA_INLINE __host__ __device__ inline
#else
#define PUNA_CUDA_INLINE static inline
#endif

typedef struct {
    const puna_packed_run *at;
    int count, tokens;
    const int32_t *page_tables;
} puna_cuda_runs;

/* An op's values. `second` and `residual` may be NULL. */
typedef struct {
    const float *in, *second, *residual;
    float *out;
    int rows, in_width, second_width, out_width;
} puna_cuda_operands;

/* ---- Weights ---- */

/* A matrix is strips of 16 rows, and a strip is tiles of 128 columns. tiles.cuh has the inside of a tile. */
enum { PUNA_CUDA_STRIP_ROWS = 16, PUNA_CUDA_TILE_COLS = 128 };

typedef struct {
    uint8_t *tiles;
    float *longest_rows; /* of a gated matrix: the greatest length of a gate row, and of an up row */
    const uint8_t *codebook;
    puna_type format; /* a quantised type, or PUNA_F16 */
    bool gated;       /* gate and up rows alternate */
    int16_t tile_bytes, header_bytes, codebook_bytes;
    int rows, cols; /* `rows` counts outputs, so a gate and its up row are one */
    int strips;
    size_t strip_bytes; /* experts follow each other, `strips` apart */
} puna_cuda_matrix;

bool puna_cuda_reads_type(puna_type type);
/* Fills in all but the pointers. */
puna_cuda_matrix puna_cuda_matrix_shape(puna_type type, int rows, int cols, bool gated);

enum { PUNA_CUDA_MAX_CODEBOOK_BYTES = 4096 };

/* Writes the matrix's `codebook_bytes` to host memory. */
void puna_cuda_write_codebook(const puna_cuda_matrix *matrix, uint32_t *codebook);

/* Rows in GGUF's form, numbered through all the experts. */
typedef struct {
    const uint8_t *blocks;
    puna_type type;
    size_t row_bytes;
    int first_row, rows;
    int side; /* in a gated matrix: 0 for the gate, 1 for up */
} puna_cuda_source_rows;

/* The matrix must have been zeroed. */
void puna_cuda_repack(puna_cuda_queue *queue, const puna_cuda_source_rows *source, const puna_cuda_matrix *matrix);

/* ---- Rows of activations ---- */

/* Tensor cores read activations as F16, in panels of 64 columns by `slots` rows. Each row has its own unit, so that
 * no magnitude overflows. */
typedef struct {
    uint16_t *halves;
    float *units;
    int slots; /* a multiple of 8 */
} puna_cuda_panels;

enum { PUNA_CUDA_PANEL_COLS = 64 };

/* A panel's row is eight pieces of eight elements, permuted so that eight rows spread over all memory banks. */
PUNA_CUDA_INLINE int puna_cuda_swizzle(int row, int col) { return col ^ (row & 7) << 3; }

/* Rows that have yet to be added up: the splits of a product, or the results of each token's experts. The kernel that
 * wants the rows does that, which saves a kernel. */
typedef struct {
    const float *rows;
    int stride, count;    /* floats in a term, an even number; terms in a sum, or zero */
    int n_rows;           /* without `slots`, term j of row r is row j * n_rows + r, and its weight is weights[r] */
    const int32_t *slots; /* term j of row r is row slots[r * count + j], and `weights` are the routes */
    const float *weights;
    const float *bias, *residual; /* may be NULL */
} puna_cuda_terms;

typedef struct {
    float *data;
    int rows, width;
    puna_norm norm; /* applied by whoever reads the rows */
} puna_cuda_rows;

typedef struct {
    puna_cuda_matrix matrix; /* zeroed: there is no table */
    const float *floats;     /* if set, the table is these plain rows instead */
} puna_cuda_table;

typedef struct {
    puna_cuda_table tokens, positions, segments;
    const puna_token *token_ids;
    const puna_position *token_positions;
    const float *embeddings;
    float *out;
    int rows, width;
    float scale;
} puna_cuda_embed_args;

void puna_cuda_embed(puna_cuda_queue *queue, const puna_cuda_embed_args *args);
void puna_cuda_select_rows(puna_cuda_queue *queue, const float *in, const int32_t *chosen, int rows, int width,
                           float *out);

typedef struct {
    puna_cuda_terms terms; /* if there are any, they are first added up into `in` */
    puna_cuda_rows in, out;
    const float *residual;   /* may be NULL */
    puna_cuda_panels panels; /* unless zeroed, gets `out` under its own norm */
} puna_cuda_norm_args;

void puna_cuda_norm(puna_cuda_queue *queue, const puna_cuda_norm_args *args);
/* As in puna_matmul_op. */
typedef struct {
    puna_activation act;
    float limit;
} puna_cuda_gating;

/* out = act(gate) * up + residual, where a row of `in` is a row of gates and then one of ups. */
void puna_cuda_gate_rows(puna_cuda_queue *queue, const float *in, int rows, int width, puna_cuda_gating gating,
                         const float *residual, float *out);
/* Writes the sums to the rows and, unless `out` is zeroed, the normed rows to the panels. */
void puna_cuda_add_terms(puna_cuda_queue *queue, const puna_cuda_terms *terms, const puna_cuda_rows *rows,
                         const puna_cuda_panels *out);
/* Row r goes to slot r, or with `slots` to each of slots[r * copies...]. */
void puna_cuda_fill_panels(puna_cuda_queue *queue, const puna_cuda_rows *in, const int32_t *slots, int copies,
                           const puna_cuda_panels *out);

/* ---- Products ---- */

typedef struct {
    puna_cuda_matrix matrix;
    const float *bias, *up_bias;                   /* [expert][row]; may be NULL */
    const float *expert_scales, *up_expert_scales; /* may be NULL */
    float scale, up_scale;                         /* as in puna_linear */
    int first_output;
} puna_cuda_part;

PUNA_CUDA_INLINE bool puna_cuda_is_scaled(const puna_cuda_part *part) {
    return part->scale != 0 || part->up_scale != 0 || part->expert_scales || part->up_expert_scales;
}

/* What to multiply by, and what to do with the result. */
typedef struct {
    puna_cuda_part parts[PUNA_MAX_PARTS];
    int n_parts;
    puna_cuda_gating gating;
    const float *residual; /* may be NULL */
    float *out;
    int out_width;
    puna_cuda_panels out_panels; /* if set, takes the place of `out` */
} puna_cuda_product;

/* Whether a product without a residual may have `out_panels`: it must be no larger than that of gate and up rows. */
static inline bool puna_cuda_can_give_panels(const puna_cuda_part *part, puna_activation act) {
    return part->matrix.gated && !part->bias && !part->up_bias && !puna_cuda_is_scaled(part) &&
           act != PUNA_ACT_RELU_SQUARED && act != PUNA_ACT_SIGMOID && act != PUNA_ACT_GPT_OSS;
}

/* Consecutive slots that one block multiplies by one expert. */
typedef struct {
    int32_t expert, first_slot, slots;
} puna_cuda_span;

/* Room for the partial results of kernels that divide a sum among blocks. */
enum { PUNA_CUDA_PARTIAL_FLOATS = 8 << 20 };

typedef struct {
    puna_cuda_panels in;
    int tokens;
    puna_cuda_product product;
    const puna_cuda_span *spans; /* NULL: the tokens in order */
    int n_spans, span_slots;
    int heads; /* if not zero: each has its own matrix, an equal share of the slots, and of the columns of `out` */
    float *partials;
} puna_cuda_gemm_args;

/* For a product with `heads`: the first `matrix.cols` elements of each head go to the panels, and the rest to `out`. */
void puna_cuda_fill_head_panels(puna_cuda_queue *queue, const puna_cuda_operands *io, const puna_cuda_gemm_args *args);

/* The tokens that one block should take, where a matrix has about `tokens` of them. */
int puna_cuda_gemm_span(const puna_cuda_queue *queue, int tokens);
/* If `left` is given, the product may leave terms there in place of writing `out`. */
void puna_cuda_gemm(puna_cuda_queue *queue, const puna_cuda_gemm_args *args, puna_cuda_terms *left);

/* ---- Experts ---- */

/* Whether experts are chosen by their logits alone, and weighed by nothing but a softmax. */
static inline bool puna_cuda_routes_plainly(const puna_route_op *op) {
    return op->scoring == PUNA_SCORE_SOFTMAX && !op->selection_bias && op->groups <= 1 &&
           puna_scale_of(op->scale) == 1 && !op->expert_scales;
}

/* `in` holds the router's outputs, with their bias. */
void puna_cuda_route(puna_cuda_queue *queue, const puna_cuda_operands *io, const puna_route_op *op);

/* Gives each choice of an expert a slot, such that an expert's slots are consecutive. Spans left over are empty. */
typedef struct {
    const float *routes;
    int tokens, experts, used;
    int32_t *slots;
    puna_cuda_span *spans;
    int n_spans, span_slots;
} puna_cuda_grouping;

/* Each expert's slots start at a multiple of 8. */
static inline size_t puna_cuda_expert_slots(int choices, int experts) {
    return PUNA_ROUND_UP((size_t)choices + 7 * (size_t)PUNA_MIN(choices, experts), 8);
}

void puna_cuda_group_by_expert(puna_cuda_queue *queue, const puna_cuda_grouping *grouping);

/* ---- Candidates ---- */

enum { PUNA_CUDA_SLICE_LOGITS = 4096, PUNA_CUDA_MAX_SLICES = 80 };

/* The best of one slice of a row of logits. */
typedef struct {
    uint64_t keys[PUNA_MAX_CANDIDATES];
    float highest, sum;
} puna_cuda_slice_best;

typedef struct {
    const float *logits;
    int rows, width;
    const puna_packed_pick *picks;
    const uint8_t *base; /* of the picks' offsets */
    puna_cuda_slice_best *slices;
    puna_candidates *picked;
} puna_cuda_candidates_args;

void puna_cuda_candidates(puna_cuda_queue *queue, const puna_cuda_candidates_args *args);

#ifdef __cplusplus
}
#endif
