/* Text to tokens and back. A tokenizer is immutable, so threads may share it. */
#pragma once

#include "format/metadata.h"

typedef struct puna_tokenizer puna_tokenizer;

/* Borrows strings from the metadata. */
puna_status puna_tokenizer_from_gguf(const puna_metadata *metadata, puna_tokenizer **out, puna_error *err);
/* From tokenizer.json and the configuration files beside it. */
puna_status puna_tokenizer_from_folder(const char *folder, puna_tokenizer **out, puna_error *err);
void puna_tokenizer_free(puna_tokenizer *tokenizer);

size_t puna_tokenizer_size(const puna_tokenizer *tokenizer);
/* -1 if the model has none. */
puna_token puna_tokenizer_bos(const puna_tokenizer *tokenizer);
puna_token puna_tokenizer_eos(const puna_tokenizer *tokenizer);
/* The tokens that end a reply, in rising order. */
const puna_token *puna_tokenizer_stops(const puna_tokenizer *tokenizer, size_t *count);
/* The tokens that the model's files forbid it to generate. */
const puna_token *puna_tokenizer_suppressed(const puna_tokenizer *tokenizer, size_t *count);

/* A zeroed list is empty. Release `ids` with puna_free. */
typedef struct {
    puna_token *ids;
    size_t count, capacity;
} puna_tokens;

/* What PUNA_ADD_SPECIAL puts after a text. The ids belong to the tokenizer. */
puna_tokens puna_tokenizer_closing(const puna_tokenizer *tokenizer);

typedef struct {
    size_t start, end;
} puna_span;

typedef struct {
    puna_str text;  /* any bytes */
    unsigned flags; /* PUNA_ADD_SPECIAL, PUNA_PARSE_SPECIAL */
    /* Sorted, disjoint spans that a user wrote. No control token that overlaps one is parsed. */
    const puna_span *literal;
    size_t n_literal;
} puna_text;

/* Appends to `out`. */
puna_status puna_tokenizer_encode(const puna_tokenizer *tokenizer, const puna_text *text, puna_tokens *out,
                                  puna_error *err);

/* A token's bytes, which may be part of a character. A control token gives its spelling; an id past the end, nothing.
 */
puna_str puna_tokenizer_piece(const puna_tokenizer *tokenizer, puna_token token);
bool puna_tokenizer_is_control(const puna_tokenizer *tokenizer, puna_token token);

/* Turns a stream of tokens into valid UTF-8: holds back part of a character, and replaces what can never be one
 * with U+FFFD. Zero it, then set the options. */
typedef struct {
    bool show_control;
    bool at_start; /* drop the space that the tokenizer puts before a text; cleared by the first piece */
    uint8_t n_pending, pending[4];
} puna_detokenizer;

void puna_detokenize(const puna_tokenizer *tokenizer, puna_detokenizer *state, puna_token token, puna_buf *out);
void puna_detokenize_end(puna_detokenizer *state, puna_buf *out);
