/* Importance files. In GGUF an entry is the tensors NAME.in_sum2 and NAME.counts. Puna adds NAME.in_dirs, which
 * llama.cpp passes over: the directions in F16, each column divided by the root of its sum. */
#include <math.h>
#include <string.h>

#include "base/draft_file.h"
#include "base/half.h"
#include "convert/header.h"
#include "convert/importance_entry.h"
#include "format/gguf.h"
#include "format/stored.h"
#include "quant/directions.h"

#define SUMS ".in_sum2"
#define COUNTS ".counts"
#define DIRECTIONS ".in_dirs"
#define CURE "make one with `puna imatrix`"

static puna_status add_sums(puna_importance *importance, puna_str name, size_t size, size_t matrices, const float *sums,
                            const float *counts, puna_importance_entry **out, puna_error *err) {
    for (size_t i = 0; i < size; i++)
        if (!(isfinite(sums[i]) && sums[i] >= 0 && isfinite(counts[i % matrices]) && counts[i % matrices] >= 0))
            return puna_fail(err, PUNA_ERR_FORMAT, "the entry '%.*s' has a value that is negative or not finite; " CURE,
                             PUNA_STR_ARG(name));
    PUNA_TRY(puna_importance_entry_for(importance, name, size / matrices, matrices, out, err));
    for (size_t i = 0; i < size; i++) (*out)->squares[i] += sums[i];
    for (size_t m = 0; m < (*out)->matrices; m++) (*out)->counts[m] += counts[m % matrices];
    return PUNA_OK;
}

static puna_status note(puna_importance *importance, puna_str dataset, uint32_t chunks, uint32_t chunk_size,
                        puna_error *err) {
    const char *name = puna_arena_text(&importance->arena, dataset.data, dataset.length);
    return name ? puna_importance_note(importance, name, chunks, chunk_size, err) : puna_fail_memory(err);
}

/* ---- The older form: a count; for each entry its name, a count of calls, and its means times that count ---- */

static bool take_count(puna_str *rest, uint32_t *count) {
    if (rest->length < sizeof *count) return false;
    memcpy(count, rest->data, sizeof *count);
    *rest = (puna_str){rest->data + sizeof *count, rest->length - sizeof *count};
    return true;
}

static bool take_items(puna_str *rest, size_t item_size, puna_str *items) {
    uint32_t count;
    if (!take_count(rest, &count) || count > rest->length / item_size) return false;
    *items = (puna_str){rest->data, count * item_size};
    *rest = (puna_str){rest->data + items->length, rest->length - items->length};
    return true;
}

static puna_status read_old_entry(puna_importance *importance, puna_str *rest, puna_error *err) {
    const float rows_per_call = 512; /* the usual chunk; it matters only when files of both forms are added up */
    puna_str name, values;
    uint32_t calls;
    if (!take_items(rest, 1, &name) || !take_count(rest, &calls) || !take_items(rest, sizeof(float), &values) ||
        !name.length || !values.length)
        return puna_fail(err, PUNA_ERR_FORMAT, "this is not an importance file, or it is cut short; " CURE);
    const size_t size = values.length / sizeof(float);
    if (!PUNA_RESERVE(importance->scratch, importance->scratch_capacity, size)) return puna_fail_memory(err);
    float *sums = memcpy(importance->scratch, values.data, values.length);
    for (size_t i = 0; i < size; i++) sums[i] *= rows_per_call;
    puna_importance_entry *entry;
    return add_sums(importance, name, size, 1, sums, &(float){(float)PUNA_MAX(calls, 1) * rows_per_call}, &entry, err);
}

static puna_status read_old_form(puna_importance *importance, puna_str rest, puna_error *err) {
    uint32_t entries = 0, chunks = 0;
    if (!take_count(&rest, &entries) || !entries)
        return puna_fail(err, PUNA_ERR_FORMAT, "this is not an importance file; " CURE);
    for (uint32_t i = 0; i < entries; i++) PUNA_TRY(read_old_entry(importance, &rest, err));
    puna_str dataset = {"", 0};
    if (take_count(&rest, &chunks)) take_items(&rest, 1, &dataset);
    return note(importance, dataset, chunks, 0, err);
}

/* ---- GGUF ---- */

static size_t size_of(const puna_stored *t) { return (size_t)(t->dims[0] * t->dims[1] * t->dims[2] * t->dims[3]); }

/* NULL unless it is there, and holds plain floats. */
static const puna_stored *find_part(const puna_catalog *catalog, puna_str name, const char *suffix) {
    char *whole = puna_format("%.*s%s", (int)name.length, name.data, suffix);
    const puna_stored *part = whole ? puna_catalog_find(catalog, whole) : NULL;
    puna_free(whole);
    return part && part->type && part->type->block_weights == 1 && size_of(part) ? part : NULL;
}

static puna_status add_directions(puna_importance *importance, puna_importance_entry *entry, const float *sums,
                                  float *directions, puna_error *err) {
    const size_t size = PUNA_DIRECTIONS * entry->cols;
    for (size_t i = 0; i < size; i++) {
        if (!isfinite(directions[i]))
            return puna_fail(err, PUNA_ERR_FORMAT, "the entry '%.100s' has a direction that is not finite; " CURE,
                             entry->name);
        directions[i] *= sqrtf(sums[i % entry->cols]);
    }
    if (entry->directions)
        return puna_importance_track(importance, entry, directions, PUNA_DIRECTIONS, entry->cols, 1, err);
    if (!(entry->directions = puna_arena_alloc(&importance->arena, size, sizeof *directions)))
        return puna_fail_memory(err);
    memcpy(entry->directions, directions, size * sizeof *directions);
    return PUNA_OK;
}

static puna_status read_entry(puna_importance *importance, const puna_catalog *catalog, puna_str name,
                              puna_error *err) {
    const puna_stored *sums = find_part(catalog, name, SUMS), *counts = find_part(catalog, name, COUNTS);
    const puna_stored *directions = find_part(catalog, name, DIRECTIONS);
    if (!sums || !counts || size_of(sums) % size_of(counts))
        return puna_fail(err, PUNA_ERR_FORMAT, "the sums and counts of '%.*s' do not match; " CURE, PUNA_STR_ARG(name));
    const size_t size = size_of(sums), matrices = size_of(counts);
    const size_t extra =
        directions && matrices == 1 && size_of(directions) == PUNA_DIRECTIONS * size ? size_of(directions) : 0;
    float *values = puna_malloc(size + matrices + extra, sizeof *values);
    if (!values) return puna_fail_memory(err);
    puna_importance_entry *entry = NULL;
    puna_status status = puna_stored_floats(sums, 0, size, values, err);
    if (status == PUNA_OK) status = puna_stored_floats(counts, 0, matrices, values + size, err);
    if (status == PUNA_OK && extra) status = puna_stored_floats(directions, 0, extra, values + size + 1, err);
    if (status == PUNA_OK) status = add_sums(importance, name, size, matrices, values, values + size, &entry, err);
    if (status == PUNA_OK && extra && entry->matrices == 1)
        status = add_directions(importance, entry, values, values + size + 1, err);
    puna_free(values);
    return status;
}

static puna_status read_contents(puna_importance *importance, const puna_metadata *keys, const puna_catalog *catalog,
                                 puna_error *err) {
    size_t entries = 0, n_datasets = 0;
    for (size_t i = 0; i < catalog->n_tensors; i++) {
        const puna_str name = puna_str_of(catalog->tensors[i].name);
        if (!puna_str_ends(name, SUMS)) continue;
        PUNA_TRY(read_entry(importance, catalog, (puna_str){name.data, name.length - strlen(SUMS)}, err));
        entries++;
    }
    if (!entries) return puna_fail(err, PUNA_ERR_FORMAT, "this GGUF file is not an importance file; " CURE);
    int64_t chunks = 0, chunk_size = 0;
    const puna_str *datasets = NULL;
    PUNA_TRY(puna_metadata_int(keys, "imatrix.chunk_count", 0, UINT32_MAX, &chunks, err));
    PUNA_TRY(puna_metadata_int(keys, "imatrix.chunk_size", 0, UINT32_MAX, &chunk_size, err));
    PUNA_TRY(puna_metadata_strings(keys, "imatrix.datasets", &datasets, &n_datasets, err));
    for (size_t i = 0; i < n_datasets; i++) PUNA_TRY(note(importance, datasets[i], 0, 0, err));
    return puna_importance_note(importance, "", (uint32_t)chunks, (uint32_t)chunk_size, err);
}

puna_status puna_importance_read(puna_importance *importance, const char *path, puna_error *err) {
    puna_file *file;
    PUNA_TRY(puna_file_open(path, &file, err));
    const puna_str content = {file->data ? (const char *)file->data : "", (size_t)file->size};
    puna_metadata keys = {0};
    puna_catalog catalog = {0};
    const bool is_gguf = puna_str_starts(content, "GGUF");
    puna_status status = is_gguf ? puna_gguf_read(path, &keys, &catalog, err) : PUNA_OK;
    if (status == PUNA_OK) {
        status = is_gguf ? read_contents(importance, &keys, &catalog, err) : read_old_form(importance, content, err);
        if (status != PUNA_OK) puna_error_prefix(err, "%s", path);
    }
    puna_metadata_free(&keys);
    puna_catalog_free(&catalog);
    puna_file_close(file);
    return status;
}

/* ---- Writing ---- */

typedef struct {
    puna_gguf_entry *tensors;
    const void **bytes; /* of each tensor */
    size_t count;
    puna_metadata keys;
    puna_buf header;
    puna_arena arena;
} outline;

/* Returns the room for the tensor's values, or NULL. */
static void *add_part(outline *o, const char *name, const char *suffix, puna_type type, size_t cols, size_t rows) {
    char *whole = puna_arena_alloc(&o->arena, strlen(name) + strlen(suffix) + 1, 1);
    void *bytes = puna_arena_alloc(&o->arena, rows, puna_row_bytes(type, cols));
    if (!whole || !bytes) return NULL;
    memcpy(whole, name, strlen(name) + 1);
    memcpy(whole + strlen(name), suffix, strlen(suffix) + 1);
    o->tensors[o->count] = (puna_gguf_entry){whole, {cols, rows, 1, 1}, type, 0};
    o->bytes[o->count++] = bytes;
    return bytes;
}

static bool add_parts(outline *o, const puna_importance_entry *e) {
    float *sums = add_part(o, e->name, SUMS, PUNA_F32, e->cols, e->matrices);
    float *counts = add_part(o, e->name, COUNTS, PUNA_F32, 1, e->matrices);
    if (!sums || !counts) return false;
    for (size_t i = 0; i < e->cols * e->matrices; i++) sums[i] = (float)e->squares[i];
    for (size_t m = 0; m < e->matrices; m++) counts[m] = (float)e->counts[m];
    if (!e->directions) return true;
    uint16_t *directions = add_part(o, e->name, DIRECTIONS, PUNA_F16, e->cols, PUNA_DIRECTIONS);
    for (size_t i = 0; directions && i < PUNA_DIRECTIONS * e->cols; i++)
        directions[i] = sums[i % e->cols] > 0 ? puna_f32_to_f16(e->directions[i] / sqrtf(sums[i % e->cols])) : 0;
    return directions;
}

static bool make_outline(outline *o, const puna_importance *importance) {
    o->tensors = puna_arena_alloc(&o->arena, 3 * importance->count, sizeof *o->tensors);
    o->bytes = puna_arena_alloc(&o->arena, 3 * importance->count, sizeof *o->bytes);
    if (!o->tensors || !o->bytes || !puna_metadata_set_text(&o->keys, "general.type", puna_str_of("imatrix")))
        return false;
    puna_str *datasets =
        puna_metadata_add_array(&o->keys, puna_str_of("imatrix.datasets"), PUNA_KEY_STRING, importance->n_datasets);
    if (!datasets) return false;
    for (size_t i = 0; i < importance->n_datasets; i++) datasets[i] = importance->datasets[i];
    for (const puna_importance_entry *e = importance->entries; e < importance->entries + importance->count; e++)
        if (e->squares && !e->is_guess && !add_parts(o, e)) return false;
    return puna_metadata_set(&o->keys, "imatrix.chunk_count", PUNA_KEY_U32, &importance->chunks) &&
           puna_metadata_set(&o->keys, "imatrix.chunk_size", PUNA_KEY_U32, &importance->chunk_size);
}

static puna_status write_outline(outline *o, const char *path, puna_draft_file **file, puna_error *err) {
    uint64_t size;
    PUNA_TRY(puna_gguf_header(&o->keys, o->tensors, o->count, &o->header, &size, err));
    PUNA_TRY(puna_draft_file_create(path, size, file, err));
    PUNA_TRY(puna_draft_file_write(*file, 0, o->header.data, o->header.length, err));
    for (size_t i = 0; i < o->count; i++)
        PUNA_TRY(puna_draft_file_write(*file, o->tensors[i].offset, o->bytes[i],
                                       (size_t)puna_gguf_entry_bytes(&o->tensors[i]), err));
    return puna_draft_file_publish(*file, err);
}

puna_status puna_importance_write(const puna_importance *importance, const char *path, puna_error *err) {
    if (!puna_importance_origin_of(importance).entries)
        return puna_fail(err, PUNA_ERR_ARGUMENT, "%s: there is nothing to write", path);
    outline o = {0};
    puna_draft_file *file = NULL;
    const puna_status status =
        make_outline(&o, importance) ? write_outline(&o, path, &file, err) : puna_fail_memory(err);
    puna_draft_file_close(file);
    puna_buf_free(&o.header);
    puna_metadata_free(&o.keys);
    puna_arena_free(&o.arena);
    return status;
}
