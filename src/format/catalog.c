#include "format/catalog.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/sniff.h"

enum { LONGEST_NAME = 255, SNIFFED_BYTES = 512 };

puna_status puna_catalog_open(puna_catalog *catalog, const char *path, const puna_file **out, puna_error *err) {
    if (!PUNA_RESERVE(catalog->files, catalog->file_capacity, catalog->n_files + 1)) return puna_fail_memory(err);
    PUNA_TRY(puna_file_open(path, &catalog->files[catalog->n_files], err));
    const puna_file *file = *out = catalog->files[catalog->n_files++];
    return puna_refuse_placeholder(path, (puna_str){(const char *)file->data, PUNA_MIN(file->size, SNIFFED_BYTES)},
                                   err);
}

puna_status puna_stored_measure(puna_stored *tensor, puna_str name, puna_error *err) {
    uint64_t weights = 1;
    for (int i = 0; i < PUNA_MAX_RANK; i++) {
        if (tensor->dims[i] > PUNA_MAX_FILE_BYTES / PUNA_MAX(weights, 1))
            return puna_fail(err, PUNA_ERR_FORMAT, "tensor '%.*s' has impossibly large dimensions" PUNA_DAMAGED,
                             PUNA_STR_ARG(name));
        weights *= tensor->dims[i];
    }
    if (tensor->dims[0] % tensor->type->block_weights)
        return puna_fail(err, PUNA_ERR_FORMAT,
                         "tensor '%.*s' has rows of %" PRIu64 " weights, which %s blocks do not divide" PUNA_DAMAGED,
                         PUNA_STR_ARG(name), tensor->dims[0], tensor->type->name);
    tensor->bytes = weights / tensor->type->block_weights * tensor->type->block_bytes;
    return PUNA_OK;
}

puna_status puna_catalog_add(puna_catalog *catalog, puna_str name, puna_stored tensor, puna_error *err) {
    if (name.length == 0 || name.length > LONGEST_NAME || memchr(name.data, 0, name.length))
        return puna_fail(err, PUNA_ERR_FORMAT, "a tensor has an invalid name of %zu bytes" PUNA_DAMAGED, name.length);
    if (puna_map_get(&catalog->by_name, name) >= 0)
        return puna_fail(err, PUNA_ERR_FORMAT, "tensor '%.*s' appears twice" PUNA_DAMAGED, PUNA_STR_ARG(name));
    if (tensor.offset > PUNA_MAX_FILE_BYTES)
        return puna_fail(err, PUNA_ERR_FORMAT, "tensor '%.*s' has an impossibly large offset" PUNA_DAMAGED,
                         PUNA_STR_ARG(name));
    if (catalog->n_tensors == PUNA_MAX_TENSORS)
        return puna_fail(err, PUNA_ERR_LIMIT, "there are more than %d tensors", PUNA_MAX_TENSORS);

    tensor.name = name.data = puna_arena_text(&catalog->text, name.data, name.length);
    tensor.type_name = puna_arena_text(&catalog->text, tensor.type_name, strlen(tensor.type_name));
    if (!tensor.name || !tensor.type_name ||
        !PUNA_RESERVE(catalog->tensors, catalog->tensor_capacity, catalog->n_tensors + 1) ||
        !puna_map_set(&catalog->by_name, name, (int32_t)catalog->n_tensors))
        return puna_fail_memory(err);
    catalog->tensors[catalog->n_tensors++] = tensor;
    return PUNA_OK;
}

static int by_extent(const void *left, const void *right) {
    const puna_stored *a = *(const puna_stored *const *)left, *b = *(const puna_stored *const *)right;
    if (a->offset != b->offset) return a->offset < b->offset ? -1 : 1;
    return (a->bytes > b->bytes) - (a->bytes < b->bytes);
}

static puna_status check_extents(const puna_stored *const *sorted, size_t count, puna_error *err) {
    for (size_t i = 1; i < count; i++)
        if (sorted[i - 1]->offset + sorted[i - 1]->bytes > sorted[i]->offset)
            return puna_fail(err, PUNA_ERR_FORMAT, "tensors '%s' and '%s' overlap" PUNA_DAMAGED, sorted[i - 1]->name,
                             sorted[i]->name);
    const puna_stored *last = sorted[count - 1];
    const uint64_t end = last->offset + last->bytes;
    if (end > last->file->size)
        return puna_fail(err, PUNA_ERR_FORMAT, "the download is %s short of its %s; resume it or download it again",
                         puna_size(end - last->file->size).text, puna_size(end).text);
    return PUNA_OK;
}

puna_status puna_catalog_place(puna_catalog *catalog, size_t first, uint64_t data_start, puna_error *err) {
    const size_t count = catalog->n_tensors - first;
    if (count == 0) return PUNA_OK;
    const puna_stored **sorted = puna_malloc(count, sizeof *sorted);
    if (!sorted) return puna_fail_memory(err);
    for (size_t i = 0; i < count; i++) {
        catalog->tensors[first + i].offset += data_start;
        sorted[i] = &catalog->tensors[first + i];
    }
    qsort(sorted, count, sizeof *sorted, by_extent);
    const puna_status status = check_extents(sorted, count, err);
    puna_free(sorted);
    return status;
}

bool puna_catalog_alias(puna_catalog *catalog, const char *name, size_t index) {
    if (puna_catalog_find(catalog, name)) return true;
    const char *copy = puna_arena_text(&catalog->text, name, strlen(name));
    return copy && puna_map_set(&catalog->by_name, puna_str_of(copy), (int32_t)index);
}

puna_stored *puna_catalog_find(const puna_catalog *catalog, const char *name) {
    const int32_t index = puna_map_get(&catalog->by_name, puna_str_of(name));
    return index < 0 ? NULL : &catalog->tensors[index];
}

void puna_catalog_free(puna_catalog *catalog) {
    for (size_t i = 0; i < catalog->n_files; i++) puna_file_close(catalog->files[i]);
    puna_free(catalog->files);
    puna_free(catalog->tensors);
    puna_map_free(&catalog->by_name);
    puna_arena_free(&catalog->text);
    *catalog = (puna_catalog){0};
}
