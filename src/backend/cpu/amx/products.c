/* Matrix products on AMX: a block of 16 tokens times a block of a panel, whose expanded lines are already the rows that
 * a tile register wants. The dot products are exact, and vector instructions then scale them.
 *
 * Tiles multiply bytes only. A large block's weights times their integer scales, and the inputs of words, have more
 * bits, so those forms have two planes of weights, and the high plane's products are shifted left. */
#include "backend/cpu/x86/dots.h"

enum {
    TILE_ROWS = 16, /* tokens */
    TILE_BYTES = TILE_ROWS * LINE_BYTES,
    /* With offsets, weights have at most 5 bits and scales 6, so a weight times half a scale fits a byte. */
    SCALE_SPLIT = 3,
    LAG = 2, /* blocks between multiplying one and scaling it */
    RESULT_SLOTS = 4,
    PIECE_BYTES = 20 << 10, /* of planes; two threads of a core share its first-level cache */
};

/* GCC's tile intrinsics do not say which memory they touch. */
#define SYNC_MEMORY __asm__ volatile("" ::: "memory")

#define EACH_ROW \
    UNROLL \
    for (size_t row = 0; row < TILE_ROWS; row++)

PUNA_INLINE bool has_two_planes(const puna_form *form) { return puna_is_large(form) || form->shape == PUNA_SHAPE_WORD; }
PUNA_INLINE size_t planes_of(const puna_form *form) { return has_two_planes(form) ? 2 : 1; }

/* Of one token's block. A chunk is what one instruction takes. */
PUNA_INLINE size_t value_bytes(const puna_form *form) { return 4 * (size_t)puna_block_steps(form); }
PUNA_INLINE size_t chunk_bytes(const puna_form *form) { return PUNA_MIN(value_bytes(form), LINE_BYTES); }

/* Planes have no `zero`, so the centres are left out. */
PUNA_INLINE size_t tail_bytes(const puna_form *form) {
    return form->offsets ? puna_input_block_bytes(form) - value_bytes(form) : sizeof(puna_input_tail);
}

PUNA_INLINE size_t staged_bytes(const puna_form *form) { return TILE_ROWS * (value_bytes(form) + tail_bytes(form)); }
PUNA_INLINE size_t plane_bytes(const puna_form *form) { return (size_t)puna_block_steps(form) * LINE_BYTES; }

/* Registers 0 to 3 are sums, 4 and 5 inputs, and 6 and 7 weights. */
static void configure_tiles(size_t chunk) {
    struct {
        uint8_t palette, start_row, reserved[14];
        uint16_t row_bytes[16];
        uint8_t rows[16];
    } config = {.palette = 1};
    for (int tile = 0; tile < 8; tile++) {
        config.row_bytes[tile] = (uint16_t)(tile / 2 == 2 ? chunk : LINE_BYTES);
        config.rows[tile] = (uint8_t)(tile / 2 == 3 ? chunk / 4 : TILE_ROWS);
    }
    __asm__ volatile("" : : "r"(&config) : "memory");
    _tile_loadconfig(&config);
}

/* Some columns of one panel, and of all the tokens. */
typedef struct {
    size_t blocks;
    uint8_t *expanded, *high; /* the low plane takes the place of the expanded steps */
    uint8_t *staged;          /* for each 16 tokens and each block: [chunk][token], then the tails */
    uintptr_t ahead;
    size_t ahead_bytes;
} piece;

/* Tokens lie anywhere, but a tile's rows must be evenly spaced. The last token fills up its tile. */
PUNA_INLINE void stage_inputs(const puna_form *form, const piece *p, const puna_panel_product *product, size_t first) {
    const size_t chunk = chunk_bytes(form), values = value_bytes(form), tail = tail_bytes(form);
    const size_t block_bytes = puna_input_block_bytes(form), last = product->tokens - 1;
    for (size_t t = 0; t < PUNA_ROUND_UP(product->tokens, TILE_ROWS); t++) {
        const uint8_t *from = product->inputs[PUNA_MIN(t, last)] + first * block_bytes;
        uint8_t *to = p->staged + t / TILE_ROWS * p->blocks * staged_bytes(form);
        for (size_t b = 0; b < p->blocks; b++, from += block_bytes, to += staged_bytes(form)) {
            UNROLL
            for (size_t at = 0; at < values; at += chunk)
                memcpy(to + at * TILE_ROWS + t % TILE_ROWS * chunk, from + at, chunk);
            memcpy(to + values * TILE_ROWS + t % TILE_ROWS * tail, from + values, tail);
        }
    }
}

PUNA_INLINE vint interleave_bytes(vint even, vint odd) { return _mm512_mask_blend_epi8(0xaaaaaaaaaaaaaaaa, even, odd); }

/* `scale` matters only in large blocks. */
PUNA_INLINE void split_line(const puna_form *form, vint zero, vint scale, uint8_t *low, uint8_t *high) {
    const vint line = load_bytes(low);
    if (form->shape == PUNA_SHAPE_WORD) { /* each plane meets one byte of the inputs */
        _mm512_store_si512(low, _mm512_and_si512(line, _mm512_set1_epi16(0xff)));
        _mm512_store_si512(high, _mm512_slli_epi16(line, 8));
    } else if (!puna_is_large(form)) {
        _mm512_store_si512(low, _mm512_sub_epi8(line, zero));
    } else if (form->offsets) {
        const vint low_scale = _mm512_and_si512(scale, _mm512_set1_epi16((1 << SCALE_SPLIT) - 1));
        _mm512_store_si512(low, _mm512_mullo_epi16(line, low_scale));
        _mm512_store_si512(high, _mm512_mullo_epi16(line, _mm512_srli_epi16(scale, SCALE_SPLIT)));
    } else {
        const vint weights = _mm512_sub_epi8(line, zero);
        const vint even = _mm512_mullo_epi16(_mm512_maddubs_epi16(_mm512_set1_epi16(1), weights), scale);
        const vint odd = _mm512_mullo_epi16(_mm512_srai_epi16(weights, 8), scale);
        _mm512_store_si512(low, interleave_bytes(even, _mm512_slli_epi16(odd, 8)));
        _mm512_store_si512(high, interleave_bytes(_mm512_srli_epi16(even, 8), odd));
    }
}

PUNA_INLINE void split_planes(const puna_form *form, const piece *p, int zero) {
    if (form->offsets && !puna_is_large(form)) return;
    uint8_t *low = p->expanded, *high = p->high;
    for (size_t b = p->blocks; b > 0; b--) {
        const uint8_t *header = low;
        low += puna_header_lines(form) * LINE_BYTES;
        NO_UNROLL
        for (int s = 0; s < puna_block_scales(form); s++) {
            const vint scale = line_integers(header, puna_float_lines(form) + s);
            UNROLL
            for (int i = 0; i < form->scale_cols / puna_step_cols(form); i++, low += LINE_BYTES, high += LINE_BYTES)
                split_line(form, _mm512_set1_epi8((char)zero), scale, low, high);
        }
    }
}

/* Intrinsics take register numbers only as literals. Inputs are streamed, to leave the planes in the cache. */
#define MULTIPLY_INTO(sums, inputs, weights) \
    do { \
        if (chunk == 0) _tile_zero(sums); \
        if (plane == 0) _tile_stream_loadd(inputs, values, chunk_bytes(form)); \
        _tile_loadd(weights, lines, LINE_BYTES); \
        if (form->shape == PUNA_SHAPE_WORD && plane == 0) \
            _tile_dpbusd(sums, inputs, weights); \
        else if (puna_is_large(form) && (plane == 0 || form->offsets)) \
            _tile_dpbsud(sums, inputs, weights); \
        else \
            _tile_dpbssd(sums, inputs, weights); \
    } while (0)

#define SUMS_CASE(sums, weights) \
    case sums: \
        if ((chunk + odd) % 2) \
            MULTIPLY_INTO(sums, 5, weights); \
        else \
            MULTIPLY_INTO(sums, 4, weights); \
        break;

/* Odd and even blocks have registers of their own for their sums. */
PUNA_INLINE void multiply_chunk(const puna_form *form, size_t odd, size_t chunk, size_t plane, const uint8_t *values,
                                const uint8_t *lines) {
    switch (odd * planes_of(form) + plane) {
        SUMS_CASE(0, 6)
        SUMS_CASE(1, 7)
        SUMS_CASE(2, 6)
        SUMS_CASE(3, 7)
    }
}

PUNA_INLINE void store_sums(size_t tile, uint8_t *to) {
    switch (tile) {
    case 0: _tile_stored(0, to, LINE_BYTES); break;
    case 1: _tile_stored(1, to, LINE_BYTES); break;
    case 2: _tile_stored(2, to, LINE_BYTES); break;
    default: _tile_stored(3, to, LINE_BYTES);
    }
}

/* One block's dot products, and what scales them. */
typedef struct {
    const uint8_t *sums, *header, *tails;
} finished_block;

PUNA_INLINE void scale_rows(const puna_form *form, finished_block block, size_t first, size_t count, vfloat *out) {
    if (!out) return;
    UNROLL
    for (size_t row = first; row < first + count; row++) {
        const puna_input_tail *tail = (const void *)(block.tails + row * tail_bytes(form));
        vint dots = load_bytes(block.sums + row * LINE_BYTES);
        if (has_two_planes(form))
            dots = _mm512_add_epi32(dots, _mm512_slli_epi32(load_bytes(block.sums + TILE_BYTES + row * LINE_BYTES),
                                                            form->offsets ? SCALE_SPLIT : 8));
        out[row] = puna_is_large(form) ? add_large_block(form, out[row], dots, block.header, tail)
                                       : add_small_part(form, out[row], dots, block.header, 0, tail);
        SETTLE(out[row]);
    }
}

/* Tile instructions take long, so several blocks are under way at once: one is multiplied, the sums of the one before
 * are stored, and an earlier one is scaled. Blocks are numbered through all of a piece's tokens. */
typedef struct {
    size_t next, count;
    size_t block; /* of the piece, for number `next` */
    uintptr_t ahead, ahead_step;
    uint8_t (*sums)[2 * TILE_BYTES];
} pipeline;

/* The three kinds of work are mixed finely, which overlaps them a third better. `out` is NULL at the start. */
PUNA_INLINE void advance(const puna_form *form, const piece *p, pipeline *line, finished_block done, vfloat *out) {
    const uint8_t *values = p->staged + line->next * staged_bytes(form);
    const uint8_t *lines[] = {p->expanded + (line->block + 1) * puna_expanded_bytes(form) - plane_bytes(form),
                              p->high + line->block * plane_bytes(form)};
    const size_t planes = planes_of(form), parts = planes * value_bytes(form) / chunk_bytes(form);
    const size_t odd = line->next % 2, rows = TILE_ROWS / parts / 2, first_store = puna_is_large(form);
    SYNC_MEMORY;
    UNROLL
    for (size_t part = 0; part < parts; part++) {
        const size_t chunk = part / planes, plane = part % planes, stored = part - first_store;
        if (line->next < line->count)
            multiply_chunk(form, odd, chunk, plane, values + chunk * TILE_BYTES, lines[plane] + chunk * TILE_BYTES);
        scale_rows(form, done, 2 * part * rows, rows, out);
        if (stored < planes && line->next > 0)
            store_sums((1 - odd) * planes + stored, line->sums[(line->next - 1) % RESULT_SLOTS] + stored * TILE_BYTES);
        scale_rows(form, done, (2 * part + 1) * rows, rows, out);
    }
    SYNC_MEMORY;
    prefetch_stretch(&line->ahead, line->ahead_step);
    line->next++;
    line->block = line->block + 1 < p->blocks ? line->block + 1 : 0;
}

PUNA_INLINE void multiply_piece(const puna_form *form, piece p, float *results, size_t stride, size_t tokens) {
    _Alignas(LINE_BYTES) uint8_t sums[RESULT_SLOTS][2 * TILE_BYTES];
    const size_t count = PUNA_CEIL_DIV(tokens, TILE_ROWS) * p.blocks;
    /* NOLINTNEXTLINE(clang-analyzer-core.DivideZero): a piece has a block, and a product a token */
    pipeline line = {.count = count, .ahead = p.ahead, .ahead_step = PUNA_CEIL_DIV(p.ahead_bytes, count), .sums = sums};
    NO_UNROLL
    for (size_t i = 0; i < LAG; i++) advance(form, &p, &line, (finished_block){0}, NULL);
    for (size_t number = 0, token = 0; token < tokens; token += TILE_ROWS, results += TILE_ROWS * stride) {
        vfloat out[TILE_ROWS];
        const size_t rows = tokens - token;
        EACH_ROW
            out[row] = row < rows ? _mm512_loadu_ps(results + row * stride) : _mm512_setzero_ps();
        for (size_t b = 0; b < p.blocks; b++, number++) {
            const finished_block done = {sums[number % RESULT_SLOTS], p.expanded + b * puna_expanded_bytes(form),
                                         p.staged + number * staged_bytes(form) + TILE_ROWS * value_bytes(form)};
            advance(form, &p, &line, done, out);
        }
        EACH_ROW
            if (row < rows) _mm512_storeu_ps(results + row * stride, out[row]);
    }
}

/* Inputs are staged a piece at a time, and all the panels pass over them. */
PUNA_INLINE void multiply_panels(const puna_form *form, const puna_kernels *kernels, puna_type type,
                                 const puna_panel_product *product, uint8_t *scratch) {
    const puna_layout *layout = puna_layout_of(type);
    const size_t bundle_cols = (size_t)layout->bundle_cols, bundle_blocks = bundle_cols / (size_t)form->block_cols;
    const size_t bundles = product->cols / bundle_cols, bundle_bytes = puna_bundle_bytes(layout);
    const size_t block_bytes = puna_expanded_bytes(form) + (has_two_planes(form) ? plane_bytes(form) : 0);
    const size_t pieces = PUNA_CEIL_DIV(bundles, PIECE_BYTES / (bundle_blocks * block_bytes));
    const size_t piece_bundles = PUNA_CEIL_DIV(bundles, pieces);

    configure_tiles(chunk_bytes(form));
    for (size_t first = 0; first < bundles; first += piece_bundles) {
        const size_t taken = PUNA_MIN(piece_bundles, bundles - first), blocks = taken * bundle_blocks;
        piece p = {.blocks = blocks,
                   .expanded = scratch,
                   .high = scratch + blocks * puna_expanded_bytes(form),
                   .staged = scratch + blocks * block_bytes,
                   .ahead_bytes = taken * bundle_bytes};
        stage_inputs(form, &p, product, first * bundle_blocks);
        for (size_t panel = 0; panel < product->panels; panel++) {
            const uint8_t *packed = product->weights + (panel * bundles + first) * bundle_bytes;
            kernels->types[type].expand(p.expanded, &(puna_piece){type, packed, product->tables, taken * bundle_cols});
            split_planes(form, &p, layout->zero);
            const size_t next = panel + 1 < product->panels ? (panel + 1) * bundles + first : first + taken;
            p.ahead = (uintptr_t)(product->weights + next * bundle_bytes);
            multiply_piece(form, p, product->out + panel * PANEL_ROWS, product->out_stride, product->tokens);
        }
    }
    _tile_release();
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
    kernels->least_panels = 4;
    /* A token's staged inputs are at most a sixteenth of a piece, and each token may have a remainder. */
    kernels->scratch_bytes = PIECE_BYTES * (1 + 2 * TILE_TOKENS_MOST / 16);
}
