/* Matrix products on AMX. Tiles give a block's exact dot products, and vector instructions then scale them. Tile
 * instructions take long, so the scaling of one block is mixed finely with the products of a later one. */
#include "backend/cpu/amx/operands.h"

enum { PIECE_BYTES = 20 << 10 }; /* of planes; two threads of a core share its first-level cache */

#define LIKELY(condition) __builtin_expect(condition, 1)

/* A panel's results. */
typedef struct {
    float *rows;
    size_t stride, tokens;
} results;

/* The weights that are needed next, and how many bytes of them to fetch for each block of 16 tokens. */
typedef struct {
    uintptr_t address, step;
} pacer;

/* Inputs are streamed, to leave the planes in the cache. */
#define LOAD_INPUTS(tile, from) TILE_STREAM(tile, from, chunk_bytes(form))

/* ---- Small blocks: a step is a block of 16 tokens, whose results stay in registers ---- */

/* A step multiplies one block, stores the sums of the one STORE_LAG steps back, and scales the one LAG steps back. */
enum { STORE_LAG = SUM_TILES - 1, LAG = STORE_LAG + 2, SUM_SLOTS = 4 };

/* Steps are numbered through all of a piece's tokens. */
typedef struct {
    size_t next, count;
    size_t block; /* of the piece, for step `next` */
    uint8_t (*sums)[TILE_BYTES];
} pipeline;

typedef struct {
    const uint8_t *sums, *tails;
    vint header[2];
} small_block;

PUNA_INLINE void scale_small(const puna_form *form, const small_block *done, size_t half, vfloat *out) {
    if (!done) return;
    UNROLL
    for (size_t row = half * TILE_ROWS / 2; row < (half + 1) * TILE_ROWS / 2; row++) {
        const vint dots = load_bytes(done->sums + row * LINE_BYTES);
        out[row] = add_small_part(form, out[row], has_words(form) ? as_floats(dots) : _mm512_cvtepi32_ps(dots),
                                  (const uint8_t *)done->header, 0,
                                  (const puna_input_tail *)(done->tails + row * tail_bytes(form)));
        SETTLE(out[row]);
    }
}

#define SMALL_STEP(turn) \
    do { \
        enum { SUM = SUMS + (turn), WEIGHT = WEIGHTS + (turn) % 2 }; \
        if (LIKELY(line->next < line->count)) { \
            TILE_ZERO(SUM); \
            TILE_LOAD(WEIGHT, plane_of(form, p, line->block, 0)); \
            if (has_words(form)) { \
                LOAD_INPUTS(INPUTS, inputs); \
                TILE_MULTIPLY("tdpbf16ps", SUM, INPUTS, WEIGHT); \
                LOAD_INPUTS(INPUTS + 1, inputs + TILE_BYTES); \
                TILE_MULTIPLY("tdpbf16ps", SUM, INPUTS + 1, WEIGHT); \
            } else { \
                LOAD_INPUTS(INPUTS + (turn) % 2, inputs); \
                TILE_MULTIPLY("tdpbssd", SUM, INPUTS + (turn) % 2, WEIGHT); \
            } \
        } \
        scale_small(form, done, 0, out); \
        TILE_STORE(SUMS + ((turn) + SUM_TILES - STORE_LAG) % SUM_TILES, earlier); \
        scale_small(form, done, 1, out); \
    } while (0)

/* `done` is NULL at the start. */
PUNA_INLINE void small_step(const puna_form *form, const piece *p, pipeline *line, const small_block *done,
                            vfloat *out) {
    const uint8_t *inputs = p->staged + line->next * staged_bytes(form);
    uint8_t *earlier = line->sums[(line->next + SUM_SLOTS - STORE_LAG) % SUM_SLOTS];
    switch (line->next % SUM_TILES) {
    case 0: SMALL_STEP(0); break;
    case 1: SMALL_STEP(1); break;
    case 2: SMALL_STEP(2); break;
    default: SMALL_STEP(3);
    }
    line->next++;
    line->block = line->block + 1 < p->blocks ? line->block + 1 : 0;
}

PUNA_INLINE void multiply_small(const puna_form *form, piece p, results to, pacer ahead) {
    _Alignas(LINE_BYTES) uint8_t sums[SUM_SLOTS][TILE_BYTES];
    pipeline line = {.count = PUNA_CEIL_DIV(to.tokens, TILE_ROWS) * p.blocks, .sums = sums};
    NO_UNROLL
    for (size_t i = 0; i < LAG; i++) small_step(form, &p, &line, NULL, NULL);
    for (size_t step = 0, token = 0; token < to.tokens; token += TILE_ROWS) {
        vfloat out[TILE_ROWS];
        float *first = to.rows + token * to.stride;
        const size_t rows = to.tokens - token;
        UNROLL
        for (size_t row = 0; row < TILE_ROWS; row++)
            out[row] = LIKELY(row < rows) ? _mm512_loadu_ps(first + row * to.stride) : _mm512_setzero_ps();
        for (size_t b = 0; b < p.blocks; b++, step++) {
            const uint8_t *header = header_of(form, &p, b);
            const small_block done = {sums[step % SUM_SLOTS],
                                      p.staged + step * staged_bytes(form) + tails_start(form),
                                      {line_integers(header, 0), line_integers(header, 1)}};
            small_step(form, &p, &line, &done, out);
            prefetch_stretch(&ahead.address, ahead.step);
        }
        UNROLL
        for (size_t row = 0; row < TILE_ROWS; row++)
            if (LIKELY(row < rows)) _mm512_storeu_ps(first + row * to.stride, out[row]);
    }
}

/* ---- Large blocks: a step is a block of 32 tokens, so that each tile that is loaded serves two products ---- */

/* A step stores the sums of the one before. Of its 16 products, all but the first four are mixed with scaling those. */
enum { STEP_ROWS = 2 * TILE_ROWS, ROWS_PER_PRODUCT = 3 };

typedef struct {
    const uint8_t *header, *tails[2]; /* by half of the tokens */
    results to;
} large_block;

PUNA_INLINE void scale_large(const puna_form *form, large_block *done, const vint *header, const uint8_t *sums,
                             size_t product) {
    if (product < SUM_TILES) return;
    const size_t first = (product - SUM_TILES) * ROWS_PER_PRODUCT, end = PUNA_MIN(first + ROWS_PER_PRODUCT, STEP_ROWS);
    UNROLL
    for (size_t row = first; row < end; row++) {
        if (!LIKELY(row < done->to.tokens)) return;
        const size_t half = row / TILE_ROWS, within = row % TILE_ROWS;
        const uint8_t *low = sums + 2 * half * TILE_BYTES + within * LINE_BYTES;
        const vint high = _mm512_slli_epi32(load_bytes(low + TILE_BYTES), form->offsets ? SCALE_SPLIT : 8);
        const vint dots = _mm512_add_epi32(load_bytes(low), high);
        const puna_input_tail *tail = (const void *)(done->tails[half] + within * tail_bytes(form));
        const vfloat out = add_large_block(form, _mm512_loadu_ps(done->to.rows), dots, (const uint8_t *)header, tail);
        _mm512_storeu_ps(done->to.rows, out);
        done->to.rows += done->to.stride;
    }
}

/* The low plane is unsigned, and with offsets so is the high one. */
#define LARGE_PRODUCT(chunk, half, plane) \
    do { \
        enum { TILE = 2 * (half) + (plane) }; \
        const bool exists = LIKELY(rows > (half)*TILE_ROWS); \
        if (exists && (half) == 0) TILE_LOAD(WEIGHTS + (plane), planes[plane] + (chunk)*TILE_BYTES); \
        if (exists && (plane) == 0) LOAD_INPUTS(INPUTS + (half), values[half] + (chunk)*TILE_BYTES); \
        if (exists && ((plane) == 0 || form->offsets)) \
            TILE_MULTIPLY("tdpbsud", SUMS + TILE, INPUTS + (half), WEIGHTS + (plane)); \
        else if (exists) \
            TILE_MULTIPLY("tdpbssd", SUMS + TILE, INPUTS + (half), WEIGHTS + (plane)); \
        scale_large(form, &done, header, sums, (chunk)*SUM_TILES + TILE); \
    } while (0)

#define LARGE_CHUNK(chunk) \
    do { \
        LARGE_PRODUCT(chunk, 0, 0); \
        LARGE_PRODUCT(chunk, 0, 1); \
        LARGE_PRODUCT(chunk, 1, 0); \
        LARGE_PRODUCT(chunk, 1, 1); \
    } while (0)

PUNA_INLINE void take_sums(uint8_t *sums) {
    TILE_STORE(SUMS, sums);
    TILE_STORE(SUMS + 1, sums + TILE_BYTES);
    TILE_STORE(SUMS + 2, sums + 2 * TILE_BYTES);
    TILE_STORE(SUMS + 3, sums + 3 * TILE_BYTES);
    TILE_ZERO(SUMS);
    TILE_ZERO(SUMS + 1);
    TILE_ZERO(SUMS + 2);
    TILE_ZERO(SUMS + 3);
}

/* The first step scales nothing, and the last multiplies nothing. */
PUNA_INLINE void multiply_large(const puna_form *form, piece p, results to, pacer ahead) {
    _Alignas(LINE_BYTES) uint8_t sums[SUM_TILES * TILE_BYTES];
    const size_t group_bytes = p.blocks * staged_bytes(form);
    large_block done = {.header = p.expanded};
    for (size_t token = 0, block = 0;;) {
        const size_t rows = token < to.tokens ? PUNA_MIN(to.tokens - token, STEP_ROWS) : 0;
        const uint8_t *first = p.staged + (rows ? token / TILE_ROWS * group_bytes + block * staged_bytes(form) : 0);
        const uint8_t *const values[] = {first, rows > TILE_ROWS ? first + group_bytes : first};
        const uint8_t *const planes[] = {plane_of(form, &p, block, 0), plane_of(form, &p, block, 1)};
        vint header[2 + MOST_INTEGER_LINES]; /* a copy, so that the lines that scaling reads stay in registers */
#pragma GCC unroll 32
        for (int i = 0; i < puna_header_lines(form); i++) header[i] = line_integers(done.header, i);

        take_sums(sums);
        LARGE_CHUNK(0);
        LARGE_CHUNK(1);
        prefetch_stretch(&ahead.address, ahead.step);
        LARGE_CHUNK(2);
        LARGE_CHUNK(3);
        if (rows == 0) return;
        if (rows > TILE_ROWS) prefetch_stretch(&ahead.address, ahead.step);
        done = (large_block){header_of(form, &p, block),
                             {values[0] + tails_start(form), values[1] + tails_start(form)},
                             {to.rows + token * to.stride, to.stride, rows}};
        block = block + 1 < p.blocks ? block + 1 : 0;
        if (block == 0) token += STEP_ROWS;
    }
}

/* ---- Both ---- */

/* Inputs are staged a piece at a time, and all the panels pass over them. */
PUNA_INLINE void multiply_panels(const puna_form *form, const puna_kernels *kernels, puna_type type,
                                 const puna_panel_product *product, uint8_t *scratch) {
    const puna_layout *layout = puna_layout_of(type);
    const size_t bundle_cols = (size_t)layout->bundle_cols, bundle_blocks = bundle_cols / (size_t)form->block_cols;
    const size_t bundles = product->cols / bundle_cols, bundle_bytes = puna_bundle_bytes(layout);
    const size_t block_bytes = puna_expanded_bytes(form) + (puna_is_large(form) ? plane_bytes(form) : 0);
    const size_t pieces = PUNA_CEIL_DIV(bundles, PIECE_BYTES / (bundle_blocks * block_bytes));
    const size_t piece_bundles = PUNA_CEIL_DIV(bundles, pieces), groups = PUNA_CEIL_DIV(product->tokens, TILE_ROWS);
    /* NOLINTNEXTLINE(clang-analyzer-core.DivideZero): a bundle has a block, and a product a token */
    const size_t ahead_step = PUNA_CEIL_DIV(bundle_bytes, groups * bundle_blocks);

    configure_tiles(chunk_bytes(form));
    for (size_t first = 0; first < bundles; first += piece_bundles) {
        const size_t taken = PUNA_MIN(piece_bundles, bundles - first), blocks = taken * bundle_blocks;
        const piece p = {.blocks = blocks,
                         .expanded = scratch,
                         .high = scratch + blocks * puna_expanded_bytes(form),
                         .staged = scratch + blocks * block_bytes};
        stage_inputs(form, p, product->inputs, product->tokens, first * bundle_blocks);
        for (size_t panel = 0; panel < product->panels; panel++) {
            const uint8_t *packed = product->weights + (panel * bundles + first) * bundle_bytes;
            kernels->types[type].expand(p.expanded, &(puna_piece){type, packed, product->tables, taken * bundle_cols});
            convert_weights(form, p, layout->zero);
            const size_t next = panel + 1 < product->panels ? (panel + 1) * bundles + first : first + taken;
            const pacer ahead = {(uintptr_t)(product->weights + next * bundle_bytes), ahead_step};
            const results to = {product->out + panel * PANEL_ROWS, product->out_stride, product->tokens};
            if (puna_is_large(form))
                multiply_large(form, p, to, ahead);
            else
                multiply_small(form, p, to, ahead);
        }
    }
    release_tiles();
}

/* Not floats, nor the form whose scales cover 16 columns, which is too little for a tile. */
#define EACH_TILED_FORM(X) \
    X(FORM_WORDS) \
    X(FORM_LONG_8) \
    X(FORM_SMALL_16) \
    X(FORM_SMALL_16_OFFSET) \
    X(FORM_SMALL_32_OFFSET) \
    X(FORM_LARGE_16) \
    X(FORM_LARGE_32) X(FORM_LARGE_64) X(FORM_LARGE_16_OFFSET) X(FORM_LARGE_32_OFFSET) X(FORM_FINE_32_OFFSET)

#define DEFINE_KERNEL(id) \
    static void multiply_##id(const puna_kernels *kernels, puna_type type, const puna_panel_product *product, \
                              uint8_t *scratch) { \
        multiply_panels(puna_form_of(id), kernels, type, product, scratch); \
    }
EACH_TILED_FORM(DEFINE_KERNEL)

void puna_add_amx_products(puna_kernels *kernels) {
#define ADD_KERNEL(id) kernels->multiply_many[id] = multiply_##id;
    EACH_TILED_FORM(ADD_KERNEL)
    kernels->many_tokens = 32;
    kernels->tile_panels = 16;
    kernels->least_panels = 8;
    /* A token's staged inputs are at most a sixteenth of a piece, and it may have a remainder. Words take twice as
     * much, but have none. */
    kernels->scratch_bytes = PIECE_BYTES * (1 + 2 * TILE_TOKENS_MOST / 16);
}
