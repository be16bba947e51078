#include "convert/retype.h"

#include "convert/writer.h"
#include "format/gguf.h"

enum { QUANTIZATION_VERSION = 2 };

static puna_status record_type(puna_metadata *keys, uint32_t file_type, puna_error *err) {
    const bool is_set =
        puna_metadata_set(keys, "general.file_type", PUNA_KEY_U32, &file_type) &&
        puna_metadata_set(keys, "general.quantization_version", PUNA_KEY_U32, &(uint32_t){QUANTIZATION_VERSION});
    return is_set ? PUNA_OK : puna_fail_memory(err);
}

static puna_status leave_room_for_header(puna_rewrite *model, uint64_t *bytes, puna_error *err) {
    uint64_t header, alignment;
    PUNA_TRY(record_type(model->keys, 0, err));
    PUNA_TRY(puna_rewrite_header_size(model, &header, err));
    if (header >= *bytes)
        return puna_fail(err, PUNA_ERR_ARGUMENT, "the model's keys alone take %s; allow a larger size",
                         puna_size(header).text);
    /* A mix pads each tensor to the usual alignment, and a file may ask for more. */
    PUNA_TRY(puna_gguf_alignment(model->keys, &alignment, err));
    const uint64_t padding = model->n_tensors * (PUNA_MAX(alignment, PUNA_GGUF_ALIGNMENT) - PUNA_GGUF_ALIGNMENT);
    *bytes -= PUNA_MIN(header + padding, *bytes);
    return PUNA_OK;
}

puna_status puna_rewrite_retype(puna_rewrite *model, puna_mix_options options, puna_importance *importance,
                                puna_error *err) {
    if (!options.mix) PUNA_TRY(leave_room_for_header(model, &options.bytes, err));
    const size_t count = model->n_tensors;
    puna_tensor *shown = puna_arena_alloc(&model->arena, count, sizeof *shown);
    const puna_tensor **list = puna_arena_alloc(&model->arena, count, sizeof *list);
    puna_type *types = puna_arena_alloc(&model->arena, count, sizeof *types);
    if (!shown || !list || !types) return puna_fail_memory(err);
    for (size_t i = 0; i < count; i++) {
        shown[i] = model->tensors[i].view->tensor;
        list[i] = &shown[i];
        if (!model->tensors[i].is_fixed) continue;
        /* A mix counts a vector's bytes, and leaves it alone. */
        shown[i].cols *= shown[i].rows * shown[i].count;
        shown[i].rows = shown[i].count = 1;
    }
    PUNA_TRY(puna_importance_guess(importance, list, count, err));
    options.importance = importance;
    uint32_t file_type;
    PUNA_TRY(puna_mix_choose(&options, list, count, types, &file_type, err));
    for (size_t i = 0; i < count; i++)
        if (!model->tensors[i].is_fixed) model->tensors[i].entry.type = types[i];
    return record_type(model->keys, file_type, err);
}

puna_status puna_rewrite_keep_types(puna_rewrite *model, puna_error *err) {
    const puna_gguf_entry *largest = NULL;
    for (size_t i = 0; i < model->n_tensors; i++) {
        const puna_gguf_entry *entry = &model->tensors[i].entry;
        if (!largest || puna_gguf_entry_bytes(entry) > puna_gguf_entry_bytes(largest)) largest = entry;
    }
    size_t count;
    const puna_mix *mixes = puna_mixes(&count);
    for (size_t i = 0; largest && i < count; i++)
        if (mixes[i].base == largest->type) return record_type(model->keys, mixes[i].file_type, err);
    return PUNA_OK;
}
