/* A text cut into chunks as llama.cpp's tools cut it, each of which is run from an empty context. */
#pragma once

#include "engine/engine.h"

typedef struct {
    puna_token *tokens; /* n_chunks * chunk_size */
    int32_t n_chunks, chunk_size;
} puna_corpus;

typedef struct {
    int32_t chunk_size, skipped_chunks;
    int32_t most_chunks; /* negative: all */
    bool parse_special;
} puna_corpus_options;

/* Release `out->tokens` with puna_free, even after a failure. */
puna_status puna_corpus_from_text(const puna_model *model, puna_str text, puna_corpus_options options, puna_corpus *out,
                                  puna_error *err);

/* A chunk's first half is only context. Each later token but the last is scored on the one after it. */
static inline int32_t puna_corpus_first_scored(const puna_corpus *corpus) { return corpus->chunk_size / 2; }
static inline size_t puna_corpus_scored(const puna_corpus *corpus) {
    return (size_t)(corpus->chunk_size - 1 - puna_corpus_first_scored(corpus));
}

/* Takes the logits of each scored token in order. */
typedef struct {
    puna_status (*take)(void *user, const float *logits, puna_token next, puna_error *err); /* or NULL */
    void *user;
    bool runs_every_token; /* through every layer, though its logits are not wanted */
} puna_logit_sink;

puna_status puna_corpus_run(const puna_corpus *corpus, int32_t chunk, const puna_model *model, puna_engine *engine,
                            puna_logit_sink sink, puna_error *err);
