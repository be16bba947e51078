#include "convert/header.h"

#include "format/gguf.h"

enum { VERSION = 3 };

static void add_u32(puna_buf *out, uint32_t value) { puna_buf_add(out, &value, sizeof value); }
static void add_u64(puna_buf *out, uint64_t value) { puna_buf_add(out, &value, sizeof value); }

static void add_string(puna_buf *out, puna_str text) {
    add_u64(out, text.length);
    if (text.length) puna_buf_add(out, text.data, text.length);
}

static void add_key(puna_buf *out, const puna_metadata_entry *entry) {
    add_string(out, entry->key);
    if (entry->is_array) add_u32(out, PUNA_KEY_ARRAY);
    add_u32(out, entry->type);
    if (entry->is_array) add_u64(out, entry->count);
    if (entry->type == PUNA_KEY_STRING)
        for (size_t i = 0; i < entry->count; i++) add_string(out, ((const puna_str *)entry->items)[i]);
    else
        puna_buf_add(out, entry->items, entry->count * puna_key_type_size(entry->type));
}

static void add_entry(puna_buf *out, const puna_gguf_entry *entry) {
    uint32_t rank = PUNA_MAX_RANK;
    while (rank > 1 && entry->dims[rank - 1] == 1) rank--;
    add_string(out, puna_str_of(entry->name));
    add_u32(out, rank);
    for (uint32_t i = 0; i < rank; i++) add_u64(out, entry->dims[i]);
    add_u32(out, entry->type);
    add_u64(out, entry->offset);
}

uint64_t puna_gguf_entry_bytes(const puna_gguf_entry *entry) {
    return puna_row_bytes(entry->type, entry->dims[0]) * entry->dims[1] * entry->dims[2] * entry->dims[3];
}

puna_status puna_gguf_header(const puna_metadata *keys, puna_gguf_entry *entries, size_t count, puna_buf *out,
                             uint64_t *file_size, puna_error *err) {
    uint64_t alignment, n_keys = 0, data_size = 0;
    PUNA_TRY(puna_gguf_alignment(keys, &alignment, err));
    for (size_t i = 0; i < keys->count; i++) n_keys += keys->entries[i].key.data != NULL;
    puna_buf_add_text(out, "GGUF");
    add_u32(out, VERSION);
    add_u64(out, count);
    add_u64(out, n_keys);
    for (size_t i = 0; i < keys->count; i++)
        if (keys->entries[i].key.data) add_key(out, &keys->entries[i]);
    for (size_t i = 0; i < count; i++) {
        entries[i].offset = data_size;
        add_entry(out, &entries[i]);
        data_size += PUNA_ROUND_UP(puna_gguf_entry_bytes(&entries[i]), alignment);
    }
    const uint64_t data_start = PUNA_ROUND_UP(out->length, alignment);
    for (size_t i = 0; i < count; i++) entries[i].offset += data_start;
    *file_size = data_start + data_size;
    return out->failed ? puna_fail_memory(err) : PUNA_OK;
}
