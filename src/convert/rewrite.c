#include "convert/rewrite.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "convert/folder_keys.h"
#include "convert/key_edits.h"
#include "format/gguf.h"

static puna_rewrite_tensor *add_tensor(puna_rewrite *model, puna_view view) {
    puna_view *kept = puna_arena_alloc(&model->arena, 1, sizeof *kept);
    if (!kept) return NULL;
    *kept = view;
    puna_view_finish(kept);
    puna_rewrite_tensor *tensor = &model->tensors[model->n_tensors++];
    *tensor = (puna_rewrite_tensor){.entry = {.name = view.tensor.name, .type = view.tensor.type}, .view = kept};
    memcpy(tensor->entry.dims, view.dims, sizeof view.dims);
    return tensor;
}

static puna_status add_stored(puna_rewrite *model, const puna_stored *stored, puna_error *err) {
    const uint64_t *dims = stored->dims;
    puna_view view = {.tensor = {.name = stored->name,
                                 .type = stored->type->type,
                                 .cols = dims[0],
                                 .rows = dims[1],
                                 .count = dims[2] * dims[3]},
                      .pieces = puna_arena_alloc(&model->arena, 1, sizeof *view.pieces),
                      .n_pieces = 1,
                      .layout = {.stored_rows = dims[1], .stored_cols = dims[0], .scale = 1}};
    if (!view.pieces) return puna_fail_memory(err);
    view.pieces[0] = stored;
    memcpy(view.dims, dims, sizeof view.dims);
    puna_rewrite_tensor *tensor = add_tensor(model, view);
    if (tensor) tensor->is_fixed = view.tensor.type == PUNA_I32;
    return tensor ? PUNA_OK : puna_fail_memory(err);
}

static puna_status open_gguf(const char *path, puna_rewrite *model, puna_error *err) {
    PUNA_TRY(puna_source_open(path, &model->source, err));
    const puna_catalog *catalog = &model->source->catalog;
    model->tensors = puna_arena_alloc(&model->arena, catalog->n_tensors, sizeof *model->tensors);
    if (!model->tensors) return puna_fail_memory(err);
    /* The catalog starts with whichever shard was named. */
    for (size_t shard = 0; shard < catalog->n_files; shard++)
        for (size_t i = 0; i < catalog->n_tensors; i++)
            if (catalog->tensors[i].shard == shard) PUNA_TRY(add_stored(model, &catalog->tensors[i], err));
    puna_metadata_remove(&model->source->metadata, PUNA_SPLIT_INDEX_KEY);
    puna_metadata_remove(&model->source->metadata, PUNA_SPLIT_COUNT_KEY);
    puna_metadata_remove(&model->source->metadata, PUNA_SPLIT_TENSORS_KEY);
    return PUNA_OK;
}

static puna_rewrite_tensor *find_tensor(const puna_rewrite *model, const char *name) {
    for (size_t i = 0; i < model->n_tensors; i++)
        if (strcmp(model->tensors[i].entry.name, name) == 0) return &model->tensors[i];
    return NULL;
}

puna_status puna_rewrite_add_claims(puna_rewrite *model, puna_error *err) {
    const puna_source *source = model->source;
    model->tensors = puna_arena_alloc(&model->arena, source->n_claims, sizeof *model->tensors);
    if (!model->tensors) return puna_fail_memory(err);
    for (size_t i = 0; i < source->n_claims; i++) {
        puna_view view = *source->claims[i];
        if (find_tensor(model, view.tensor.name)) continue;
        const bool is_float = view.tensor.type == PUNA_F32;
        const puna_type_info *exact = puna_view_exact_type(&view);
        if (!is_float || exact->type == PUNA_I32) view.tensor.type = exact->type;
        puna_rewrite_tensor *tensor = add_tensor(model, view);
        if (!tensor) return puna_fail_memory(err);
        tensor->is_fixed = is_float || exact->block_weights > 1;
        if (!tensor->is_fixed && view.pieces[0]->scales) tensor->entry.type = PUNA_BF16;
    }
    return PUNA_OK;
}

static puna_status open_folder(const char *path, const puna_rewrite_options *options, puna_rewrite *model,
                               puna_error *err) {
    const puna_network_options probe = {
        .predictor = PUNA_PREDICTOR_KEEP, .quant = puna_type_of(PUNA_F16), .reporter = options->reporter};
    PUNA_TRY(puna_network_open(path, &probe, &model->network, err));
    model->source = model->network->source;
    PUNA_TRY(puna_rewrite_add_claims(model, err));
    /* A tied model may have saved its one table as the output matrix. */
    puna_rewrite_tensor *output = find_tensor(model, "output.weight");
    if (output && !find_tensor(model, "token_embd.weight"))
        output->entry.name = ((puna_view *)output->view)->tensor.name = "token_embd.weight";
    return puna_folder_keys_add(model->network, options, err);
}

puna_status puna_rewrite_open(const char *path, const puna_rewrite_options *options, puna_rewrite *out,
                              puna_error *err) {
    *out = (puna_rewrite){0};
    PUNA_TRY(puna_path_kind_of(path) == PUNA_PATH_FOLDER ? open_folder(path, options, out, err)
                                                         : open_gguf(path, out, err));
    out->keys = &out->source->metadata;
    return puna_keys_edit(out->keys, options->edits, err);
}

void puna_rewrite_close(puna_rewrite *model) {
    if (model->network)
        puna_network_close(model->network);
    else if (model->projector)
        puna_projector_close(model->projector);
    else
        puna_source_close(model->source);
    puna_arena_free(&model->arena);
    *model = (puna_rewrite){0};
}

/* ---- Pruning ---- */

/* A layer's new number, or -1 if it is dropped. */
static long renumber(long layer, const int32_t *dropped, size_t count) {
    long number = layer;
    for (size_t i = 0; i < count; i++) {
        if (dropped[i] == layer) return -1;
        number -= dropped[i] < layer;
    }
    return number;
}

/* Keys such as the number of heads may list a value for each layer. */
static void prune_list(puna_metadata_entry *list, const int32_t *dropped, size_t count) {
    const size_t size = puna_key_type_size(list->type);
    for (size_t i = 0; i < list->count; i++) {
        const long to = renumber((long)i, dropped, count);
        if (to >= 0) memmove((char *)list->items + (size_t)to * size, (char *)list->items + i * size, size);
    }
    list->count -= count;
}

static puna_status prune_keys(puna_metadata *keys, const int32_t *layers, size_t count, puna_error *err) {
    puna_str arch = puna_str_of("");
    PUNA_TRY(puna_metadata_string(keys, "general.architecture", &arch, err));
    char prefix[224], key[256];
    snprintf(prefix, sizeof prefix, "%.*s.", PUNA_STR_ARG(arch));
    snprintf(key, sizeof key, "%sblock_count", prefix);
    int64_t total = 0;
    PUNA_TRY(puna_metadata_int(keys, key, 0, INT32_MAX, &total, err));
    for (size_t i = 0; i < count; i++)
        if (layers[i] >= total || renumber(layers[i], layers, i) < 0 || (int64_t)count >= total)
            return puna_fail(err, PUNA_ERR_ARGUMENT,
                             "cannot prune layer %d: the model has %lld, counted from 0; name each once, and leave one",
                             layers[i], (long long)total);
    for (size_t i = 0; i < keys->count; i++) {
        puna_metadata_entry *entry = &keys->entries[i];
        if (entry->key.data && entry->is_array && entry->count == (size_t)total &&
            puna_str_starts(entry->key, prefix) && !strstr(entry->key.data, ".rope."))
            prune_list(entry, layers, count);
    }
    return puna_metadata_set(keys, key, PUNA_KEY_U32, &(uint32_t){(uint32_t)((size_t)total - count)})
               ? PUNA_OK
               : puna_fail_memory(err);
}

puna_status puna_rewrite_prune(puna_rewrite *model, const int32_t *layers, size_t count, puna_error *err) {
    if (count == 0) return PUNA_OK;
    PUNA_TRY(prune_keys(model->keys, layers, count, err));
    size_t kept = 0;
    for (size_t i = 0; i < model->n_tensors; i++) {
        puna_rewrite_tensor tensor = model->tensors[i];
        if (puna_str_starts(puna_str_of(tensor.entry.name), "blk.")) {
            char *rest, name[320];
            const long layer = renumber(strtol(tensor.entry.name + strlen("blk."), &rest, 10), layers, count);
            if (layer < 0) continue;
            snprintf(name, sizeof name, "blk.%ld%s", layer, rest);
            tensor.entry.name = puna_arena_text(&model->arena, name, strlen(name));
            if (!tensor.entry.name) return puna_fail_memory(err);
        }
        model->tensors[kept++] = tensor;
    }
    model->n_tensors = kept;
    return PUNA_OK;
}

/* ---- Shards ---- */

void puna_rewrite_split(puna_rewrite *model, puna_shard_limits limits) {
    size_t shard = limits.empty_first && model->n_tensors;
    uint64_t tensors = 0, bytes = 0;
    for (size_t i = 0; i < model->n_tensors; i++) {
        const uint64_t size = PUNA_ROUND_UP(puna_gguf_entry_bytes(&model->tensors[i].entry), PUNA_GGUF_ALIGNMENT);
        if (tensors && (tensors == limits.max_tensors || (limits.max_bytes && bytes + size > limits.max_bytes))) {
            shard++;
            tensors = bytes = 0;
        }
        model->tensors[i].shard = shard;
        tensors++;
        bytes += size;
    }
    model->n_shards = shard + 1;
}

void puna_rewrite_keep_split(puna_rewrite *model) {
    if (model->network || model->source->catalog.n_files < 2) return;
    model->n_shards = model->source->catalog.n_files;
    for (size_t i = 0; i < model->n_tensors; i++) model->tensors[i].shard = model->tensors[i].view->pieces[0]->shard;
}
