/* Products with F32, F16 and BF16 weights, for every Arm level. Expanded weights are packed F32. */
#include "backend/cpu/neon/layout.h"
#include "base/alloc.h"

enum {
    MOST_CELLS = 4,    /* sixteen sums keep four multiply-add units busy */
    COLS_AT_ONCE = 4,  /* a register of each token's inputs */
    LEAD_BYTES = 1024, /* prefetched ahead in each packed panel */
};

/* What a kernel is specialised for. A cell is a token of a panel. */
typedef struct {
    puna_type type;
    int panels, tokens;
} tile_kind;

#define EACH_CELL \
    UNROLL \
    for (int c = 0; c < tile.panels * tile.tokens; c++)

PUNA_INLINE size_t column_bytes(puna_type type) { return type == PUNA_F32 ? LINE_BYTES : HALF_LINE_BYTES; }

PUNA_INLINE float32x4_t read_weights(puna_type type, const uint8_t *column, int quarter) {
    if (type == PUNA_F32) return vreinterpretq_f32_u8(line_quarter(column, 0, quarter));
    const uint16x8_t bits = vreinterpretq_u16_u8(line_quarter(column, 0, quarter / 2)), zero = vdupq_n_u16(0);
    if (type == PUNA_F16) return quarter % 2 ? neon_cvtph_ps(bits).high : neon_cvtph_ps(bits).low;
    return vreinterpretq_f32_u16(quarter % 2 ? vzip2q_u16(zero, bits) : vzip1q_u16(zero, bits));
}

/* The column's inputs are in `lane`. */
PUNA_INLINE void add_column(tile_kind tile, float32x4_t sums[MOST_CELLS][QUARTERS], const uint8_t *column,
                            size_t panel_bytes, const float32x4_t *x, int lane) {
    EACH_CELL
        EACH_QUARTER {
            const float32x4_t w = read_weights(tile.type, column + (size_t)(c / tile.tokens) * panel_bytes, quarter);
            sums[c][quarter] = vfmaq_n_f32(sums[c][quarter], w, x[c % tile.tokens][lane]);
        }
}

PUNA_INLINE void multiply_tile(tile_kind tile, const puna_panel_product *product, size_t panel, size_t token) {
    const size_t cols = product->cols, step = column_bytes(tile.type), panel_bytes = cols * step;
    const uint8_t *column = product->weights + panel * panel_bytes;
    const float *inputs[MOST_CELLS];
    float *out[MOST_CELLS];
    float32x4_t sums[MOST_CELLS][QUARTERS], x[MOST_CELLS];
    EACH_CELL {
        const size_t t = token + (size_t)(c % tile.tokens);
        inputs[c] = (const float *)(product->inputs[t] + product->input_offset);
        out[c] = product->out + t * product->out_stride + (panel + (size_t)(c / tile.tokens)) * PANEL_ROWS;
        EACH_QUARTER
            sums[c][quarter] = vld1q_f32(out[c] + quarter * QUARTER_ROWS);
    }
    /* Beside expanded weights, each tile fetches its share of the next ones. */
    const uintptr_t ahead_step = PUNA_CEIL_DIV(product->ahead_bytes * (size_t)tile.tokens * COLS_AT_ONCE,
                                               product->tokens * PUNA_MAX(cols, COLS_AT_ONCE));
    uintptr_t ahead = (uintptr_t)product->ahead + product->ahead_bytes * token / product->tokens;
    size_t col = 0;
    for (; col + COLS_AT_ONCE <= cols; col += COLS_AT_ONCE) {
        if (ahead_step) prefetch_stretch(&ahead, ahead_step);
        UNROLL
        for (int t = 0; t < tile.tokens; t++) x[t] = vld1q_f32(inputs[t] + col);
        UNROLL
        for (int lane = 0; lane < COLS_AT_ONCE; lane++, column += step) {
            UNROLL
            for (int p = 0; p < tile.panels; p++)
                if (tile.panels > 1 && (size_t)lane * step % LINE_BYTES == 0)
                    prefetch((uintptr_t)column + (size_t)p * panel_bytes + LEAD_BYTES);
            add_column(tile, sums, column, panel_bytes, x, lane);
        }
    }
    NO_UNROLL
    for (; col < cols; col++, column += step) {
        UNROLL
        for (int t = 0; t < tile.tokens; t++) x[t] = vld1q_dup_f32(inputs[t] + col);
        add_column(tile, sums, column, panel_bytes, x, 0);
    }
    EACH_CELL
        EACH_QUARTER
            vst1q_f32(out[c] + quarter * QUARTER_ROWS, sums[c][quarter]);
}

PUNA_INLINE void multiply(puna_type type, const puna_panel_product *product) {
    size_t panel = 0;
    for (; product->tokens == 1 && panel + MOST_CELLS <= product->panels; panel += MOST_CELLS)
        multiply_tile((tile_kind){type, MOST_CELLS, 1}, product, panel, 0);
    for (; panel < product->panels; panel++) {
        size_t token = 0;
        for (; token + MOST_CELLS <= product->tokens; token += MOST_CELLS)
            multiply_tile((tile_kind){type, 1, MOST_CELLS}, product, panel, token);
        if (product->tokens & 2) multiply_tile((tile_kind){type, 1, 2}, product, panel, token);
        if (product->tokens & 1) multiply_tile((tile_kind){type, 1, 1}, product, panel, product->tokens - 1);
    }
}

PUNA_INLINE void expand(puna_type type, uint8_t *expanded, const uint8_t *column, size_t cols) {
    for (size_t col = 0; col < cols; col++, expanded += LINE_BYTES, column += column_bytes(type))
        EACH_QUARTER
            store_quarter(expanded, 0, quarter, vreinterpretq_u8_f32(read_weights(type, column, quarter)));
}

#define EACH_TYPE(X) X(PUNA_F32) X(PUNA_F16) X(PUNA_BF16)
#define DEFINE_KERNELS(type) \
    static void multiply_##type(const puna_panel_product *product) { multiply(type, product); } \
    static void expand_##type(uint8_t *expanded, const puna_piece *piece) { \
        expand(type, expanded, piece->packed, piece->cols); \
    }
EACH_TYPE(DEFINE_KERNELS)

void puna_add_neon_float_products(puna_kernels *kernels) {
#define ADD_KERNELS(type) kernels->types[type] = (puna_type_kernels){expand_##type, multiply_##type, MOST_CELLS};
    EACH_TYPE(ADD_KERNELS)
    kernels->multiply[FORM_FLOATS] = multiply_PUNA_F32;
}
