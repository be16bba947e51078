#include "format/arrangement.h"

#include <math.h>
#include <stdio.h>

double puna_arrangement_key(const puna_arrangement *a, const char *name) {
    puna_str arch = puna_str_of("");
    (void)puna_metadata_string(a->metadata, "general.architecture", &arch, NULL);
    char key[160];
    snprintf(key, sizeof key, "%.*s.%s", PUNA_STR_ARG(arch), name);
    const puna_metadata_entry *entry = puna_metadata_find(a->metadata, key);
    const size_t index = entry && entry->is_array ? (size_t)a->layer : 0;
    return entry && entry->type != PUNA_KEY_STRING && index < entry->count ? puna_metadata_number(entry, index) : 0;
}

void puna_arrangement_take_rows(puna_arrangement *a, size_t first, size_t stored_rows) {
    for (size_t r = 0; r < a->rows; r++) a->row_from[r] += first;
    a->stored_rows = stored_rows;
}

void puna_arrangement_interleave(puna_arrangement *a, size_t head_size, size_t first, size_t rotated) {
    for (size_t r = 0; head_size && r < a->rows; r++) {
        const size_t i = r % head_size - first;
        if (i < rotated) a->row_from[r] += i / 2 + i % 2 * (rotated / 2) - i;
    }
}

static float negative_exp(float value) { return -expf(value); }

static void apply_row_steps(puna_arrangement *a, unsigned steps, size_t head_size) {
    if (steps & PUNA_INTERLEAVE_HEADS) puna_arrangement_interleave(a, head_size, 0, head_size);
    if (steps & (PUNA_FIRST_HALF | PUNA_SECOND_HALF))
        puna_arrangement_take_rows(a, steps & PUNA_SECOND_HALF ? a->rows : 0, 2 * a->rows);
    if (steps & (PUNA_EVEN_ROWS | PUNA_ODD_ROWS)) {
        for (size_t r = 0; r < a->rows; r++) a->row_from[r] *= 2;
        puna_arrangement_take_rows(a, steps & PUNA_ODD_ROWS ? 1 : 0, 2 * a->rows);
    }
}

static size_t *identity(puna_arena *arena, size_t count) {
    size_t *map = puna_arena_alloc(arena, count, sizeof *map);
    for (size_t i = 0; map && i < count; i++) map[i] = i;
    return map;
}

/* False if the map leads outside what is stored. */
static bool settle(size_t **map, size_t count, size_t stored) {
    bool moves = false;
    for (size_t i = 0; i < count; i++) {
        if ((*map)[i] >= stored) return false;
        moves |= (*map)[i] != i;
    }
    if (!moves) *map = NULL;
    return true;
}

puna_status puna_arrangement_make(puna_arrangement *a, unsigned steps, size_t head_size,
                                  void (*arrange)(puna_arrangement *), puna_arena *arena, puna_error *err) {
    a->stored_rows = a->rows;
    a->stored_cols = a->cols;
    a->transform = steps & PUNA_NEGATIVE_EXP ? negative_exp : NULL;
    a->scale = 1;
    a->offset = steps & PUNA_PLUS_ONE && !a->is_bias ? 1 : 0;
    if (!arrange && !(steps & ~(unsigned)(PUNA_TRANSPOSE | PUNA_PLUS_ONE | PUNA_NEGATIVE_EXP))) return PUNA_OK;

    a->row_from = identity(arena, a->rows);
    a->col_from = identity(arena, a->cols);
    if (!a->row_from || !a->col_from) return puna_fail_memory(err);
    apply_row_steps(a, steps, head_size);
    if (arrange) arrange(a);
    if (settle(&a->row_from, a->rows, a->stored_rows) && settle(&a->col_from, a->cols, a->stored_cols)) return PUNA_OK;
    return puna_fail(err, PUNA_ERR_FORMAT, "the sizes in config.json do not fit together; download the model again");
}
