/* Brings a block of a page into the form that attention's products read, in plain C. */
#include <string.h>

#include "backend/cache_rounding.h"
#include "backend/cpu/float_kernels.h"

static size_t place_of(puna_kv_side side, size_t elements, size_t slot, size_t e) {
    return side == PUNA_KEYS ? (slot / PANEL_ROWS * elements + e) * PANEL_ROWS + slot % PANEL_ROWS
                             : (e / PANEL_ROWS * PUNA_PAGE_TOKENS + slot) * PANEL_ROWS + e % PANEL_ROWS;
}

static void widen(const puna_kv_block *block, puna_kv_side side, int8_t *bytes) {
    int8_t levels[32];
    puna_cache_levels(block->type, levels);
    for (size_t slot = 0; slot < PUNA_PAGE_TOKENS; slot++) {
        for (size_t e = 0; e < block->head_size; e++) {
            const size_t group = e / GROUP_COLS, i = e % GROUP_COLS;
            const uint8_t low = block->data[place_of(side, block->head_size / 2, slot, group * 16 + i % 16)];
            const int high = block->high ? block->high[(group * PUNA_PAGE_TOKENS + slot) * 4 + i / 8] >> i % 8 & 1 : 0;
            bytes[place_of(side, block->head_size, slot, e)] = levels[(i < 16 ? low & 15 : low >> 4) | high << 4];
        }
    }
}

static void transpose(const puna_kv_block *keys, size_t bytes, size_t count, uint8_t *values) {
    for (size_t slot = 0; slot < PUNA_PAGE_TOKENS; slot++)
        for (size_t e = 0; e < count; e++)
            memcpy(values + place_of(PUNA_VALUES, count, slot, e) * bytes,
                   keys->data + place_of(PUNA_KEYS, keys->head_size, slot, e) * bytes, bytes);
}

void puna_add_portable_pages(puna_float_kernels *kernels) {
    kernels->widen = widen;
    kernels->transpose = transpose;
}
