/* Kernels for expanded weights: one for each form, shared by its types. */
#define PACKED false
#include "backend/cpu/avx2/products.h"

PUNA_INLINE void multiply_expanded(puna_form_id form, const puna_panel_product *product) {
    const size_t tokens = product->tokens, tiles = tokens / TILE_CELLS + (tokens >> 1 & 1) + (tokens & 1);
    const size_t prefetches = PUNA_CEIL_DIV(product->cols, form == FORM_LONG_8 ? 2 * GROUP_COLS : GROUP_COLS);
    const size_t step = PUNA_CEIL_DIV(product->ahead_bytes, tiles * prefetches);
    tile_state state = {.ahead = (uintptr_t)product->ahead, .ahead_step = step};

    size_t done = 0;
    for (; done + TILE_CELLS <= tokens; done += TILE_CELLS)
        multiply_tile((tile_kind){.form = form, .panels = 1, .tokens = TILE_CELLS}, &state, product, 0, 0, done);
    if (tokens & 2) multiply_tile((tile_kind){.form = form, .panels = 1, .tokens = 2}, &state, product, 0, 0, done);
    if (tokens & 1)
        multiply_tile((tile_kind){.form = form, .panels = 1, .tokens = 1}, &state, product, 0, 0, tokens - 1);
}

#define DEFINE_KERNEL(id, ...) \
    static void multiply_##id(const puna_panel_product *product) { multiply_expanded(id, product); }
PUNA_EACH_FORM(DEFINE_KERNEL)

void puna_add_avx2_expanded(puna_kernels *kernels) {
#define ADD_KERNEL(id, ...) kernels->multiply[id] = multiply_##id;
    PUNA_EACH_FORM(ADD_KERNEL)
}
