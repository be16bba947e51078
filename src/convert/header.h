/* Writes the part of a GGUF file that comes before the tensors' bytes. */
#pragma once

#include "format/catalog.h"
#include "format/metadata.h"

typedef struct {
    const char *name;
    uint64_t dims[PUNA_MAX_RANK]; /* fastest first, padded with ones */
    puna_type type;
    uint64_t offset; /* in the file; set by puna_gguf_header */
} puna_gguf_entry;

uint64_t puna_gguf_entry_bytes(const puna_gguf_entry *entry);

/* Fills the empty `out`, places the tensors after it, and gives the size of the whole file. Gaps are to be zeros. */
puna_status puna_gguf_header(const puna_metadata *keys, puna_gguf_entry *entries, size_t count, puna_buf *out,
                             uint64_t *file_size, puna_error *err);
