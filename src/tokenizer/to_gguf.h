/* Writes a folder's tokenizer as GGUF's keys. */
#pragma once

#include "format/metadata.h"

typedef struct {
    const char *folder;
    size_t rows;  /* of the embedding table: there will be a token for each */
    puna_str pre; /* for tokenizer.ggml.pre; if empty, it is worked out */
    const puna_reporter *reporter;
} puna_tokenizer_export;

/* GGUF can only name one of a few ways to prepare text. The one that treats some awkward texts as the folder does is
 * chosen. If there is none, a byte-level tokenizer is refused, and any other takes the nearest with a warning. */
puna_status puna_tokenizer_to_gguf(const puna_tokenizer_export *request, puna_metadata *keys, puna_error *err);
