/* Gathers the sums. */
#include <math.h>
#include <string.h>

#include "convert/importance_entry.h"
#include "quant/directions.h"

puna_importance *puna_importance_create(void) { return puna_calloc(1, sizeof(puna_importance)); }

void puna_importance_free(puna_importance *importance) {
    if (!importance) return;
    puna_free(importance->entries);
    puna_free(importance->datasets);
    puna_free(importance->scratch);
    puna_map_free(&importance->by_name);
    puna_arena_free(&importance->arena);
    puna_free(importance);
}

const puna_importance_entry *puna_importance_find(const puna_importance *importance, const char *name) {
    const int32_t index = importance ? puna_map_get(&importance->by_name, puna_str_of(name)) : -1;
    return index >= 0 && importance->entries[index].squares ? &importance->entries[index] : NULL;
}

bool puna_importance_knows(const puna_importance *importance, const char *name) {
    const puna_importance_entry *entry = puna_importance_find(importance, name);
    return entry && !entry->is_guess;
}

static puna_status reshape(puna_importance *importance, puna_importance_entry *entry, size_t cols, size_t matrices,
                           puna_error *err) {
    if (entry->cols * entry->matrices != cols * matrices ||
        (matrices > 1 && entry->matrices > 1 && entry->matrices != matrices))
        return puna_fail(
            err, PUNA_ERR_ARGUMENT,
            "the importance of '%.100s' has %zu values in one place and %zu in another; they must come from one model",
            entry->name, entry->cols * entry->matrices, cols * matrices);
    if (matrices <= entry->matrices) return PUNA_OK;
    double *counts = puna_arena_alloc(&importance->arena, matrices, sizeof *counts);
    if (!counts) return puna_fail_memory(err);
    for (size_t m = 0; m < matrices; m++) counts[m] = entry->counts[0];
    *entry = (puna_importance_entry){entry->name, cols, matrices, entry->squares, counts, NULL, false};
    return PUNA_OK;
}

puna_status puna_importance_entry_for(puna_importance *importance, puna_str name, size_t cols, size_t matrices,
                                      puna_importance_entry **out, puna_error *err) {
    const int32_t index = puna_map_get(&importance->by_name, name);
    if (index >= 0 && importance->entries[index].squares) {
        *out = &importance->entries[index];
        return reshape(importance, *out, cols, matrices, err);
    }
    const puna_importance_entry entry = {.name = puna_arena_text(&importance->arena, name.data, name.length),
                                         .cols = cols,
                                         .matrices = matrices,
                                         .squares =
                                             puna_arena_alloc(&importance->arena, cols * matrices, sizeof(double)),
                                         .counts = puna_arena_alloc(&importance->arena, matrices, sizeof(double))};
    if (!entry.name || !entry.squares || !entry.counts ||
        !PUNA_RESERVE(importance->entries, importance->capacity, importance->count + 1) ||
        !puna_map_set(&importance->by_name, (puna_str){entry.name, name.length}, (int32_t)importance->count))
        return puna_fail_memory(err);
    *out = &importance->entries[importance->count++];
    **out = entry;
    return PUNA_OK;
}

puna_status puna_importance_track(puna_importance *importance, puna_importance_entry *entry, const float *rows,
                                  size_t n_rows, size_t stride, float times, puna_error *err) {
    const size_t size = PUNA_DIRECTIONS * entry->cols;
    if (!entry->directions) entry->directions = puna_arena_alloc(&importance->arena, size, sizeof(float));
    if (!entry->directions || !PUNA_RESERVE(importance->scratch, importance->scratch_capacity, size))
        return puna_fail_memory(err);
    for (size_t r = 0; r < n_rows; r += PUNA_DIRECTION_BATCH)
        puna_track_directions(entry->directions, entry->squares, entry->cols, rows + r * stride,
                              PUNA_MIN(PUNA_DIRECTION_BATCH, n_rows - r), stride, times, importance->scratch);
    return PUNA_OK;
}

puna_status puna_importance_add(puna_importance *importance, const puna_tensor *tensor, size_t matrix,
                                const float *rows, size_t n_rows, size_t stride, puna_error *err) {
    puna_importance_entry *entry;
    PUNA_TRY(
        puna_importance_entry_for(importance, puna_str_of(tensor->name), tensor->cols, tensor->count, &entry, err));
    double *squares = entry->squares + matrix * tensor->cols;
    for (const float *row = rows; row < rows + n_rows * stride; row += stride)
        for (size_t c = 0; c < tensor->cols; c++) squares[c] += row[c] * row[c];
    for (size_t c = 0; c < tensor->cols; c++)
        if (!isfinite(squares[c]))
            return puna_fail(err, PUNA_ERR_FORMAT, "the inputs of '%s' are not finite; the model may be damaged",
                             tensor->name);
    entry->counts[matrix] += (double)n_rows;
    if (tensor->count > 1) return PUNA_OK;

    /* The directions settle early, so ever fewer rows are looked at. The first of a chunk is unlike the others. */
    enum { ROWS_IN_FULL = 4096, SPARSEST = 16 };
    const size_t every = PUNA_MIN(1 + (size_t)entry->counts[0] / ROWS_IN_FULL, SPARSEST);
    return n_rows < every ? PUNA_OK
                          : puna_importance_track(importance, entry, rows + (every - 1) * stride, n_rows / every,
                                                  every * stride, (float)every, err);
}

puna_status puna_importance_note(puna_importance *importance, const char *dataset, uint32_t chunks, uint32_t chunk_size,
                                 puna_error *err) {
    importance->chunks += chunks;
    if (chunk_size) importance->chunk_size = chunk_size;
    for (size_t i = 0; i < importance->n_datasets; i++)
        if (puna_str_is(importance->datasets[i], dataset)) return PUNA_OK;
    if (!*dataset) return PUNA_OK;
    const char *copy = puna_arena_text(&importance->arena, dataset, strlen(dataset));
    if (!copy || !PUNA_RESERVE(importance->datasets, importance->dataset_capacity, importance->n_datasets + 1))
        return puna_fail_memory(err);
    importance->datasets[importance->n_datasets++] = puna_str_of(copy);
    return PUNA_OK;
}

puna_importance_origin puna_importance_origin_of(const puna_importance *importance) {
    puna_importance_origin origin = {importance->n_datasets ? importance->datasets[0].data : "", importance->chunks,
                                     importance->chunk_size, 0};
    for (size_t i = 0; i < importance->count; i++)
        origin.entries += importance->entries[i].squares && !importance->entries[i].is_guess;
    return origin;
}

void puna_importance_filter(puna_importance *importance, const char *const *parts, size_t n_parts, bool keep) {
    for (size_t i = 0; i < importance->count; i++) {
        bool matches = false;
        for (size_t p = 0; p < n_parts; p++) matches |= strstr(importance->entries[i].name, parts[p]) != NULL;
        if (matches != keep) importance->entries[i].squares = NULL;
    }
}
