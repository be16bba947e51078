/* Kernels for expanded weights: one for each form, shared by its types. */
#define PACKED false
#include "backend/cpu/avx2/products.h"

/* Takes `tiles` tiles of `tokens` tokens, from `token` on. Returns the next token. */
PUNA_INLINE size_t multiply_tiles(puna_form_id form, int tokens, size_t tiles, tile_state *state,
                                  const puna_panel_product *product, size_t token) {
    for (size_t i = 0; i < tiles; i++, token += (size_t)tokens)
        multiply_tile((tile_kind){.form = form, .panels = 1, .tokens = tokens}, state, product, 0, 0, token);
    return token;
}

PUNA_INLINE void multiply_expanded(puna_form_id form, const puna_panel_product *product) {
    size_t wide = form == FORM_FLOATS ? product->tokens / FLOAT_TILE_CELLS : 0;
    if (wide && (product->tokens - wide * FLOAT_TILE_CELLS) & 2) wide--; /* four and four beat six and two */
    const size_t rest = product->tokens - wide * FLOAT_TILE_CELLS;
    const size_t tiles = wide + rest / TILE_CELLS + (rest >> 1 & 1) + (rest & 1);
    const size_t prefetches = PUNA_CEIL_DIV(product->cols, form == FORM_LONG_8 ? 2 * GROUP_COLS : GROUP_COLS);
    tile_state state = {.ahead = (uintptr_t)product->ahead,
                        .ahead_step = PUNA_CEIL_DIV(product->ahead_bytes, tiles * prefetches)};

    size_t token = form == FORM_FLOATS ? multiply_tiles(form, FLOAT_TILE_CELLS, wide, &state, product, 0) : 0;
    token = multiply_tiles(form, TILE_CELLS, rest / TILE_CELLS, &state, product, token);
    token = multiply_tiles(form, 2, rest >> 1 & 1, &state, product, token);
    multiply_tiles(form, 1, rest & 1, &state, product, token);
}

#define DEFINE_KERNEL(id, ...) \
    static void multiply_##id(const puna_panel_product *product) { multiply_expanded(id, product); }
PUNA_EACH_FORM(DEFINE_KERNEL)

void puna_add_avx2_expanded(puna_kernels *kernels) {
#define ADD_KERNEL(id, ...) kernels->multiply[id] = multiply_##id;
    PUNA_EACH_FORM(ADD_KERNEL)
}
