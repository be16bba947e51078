/* Tiny GGUF models with seeded weights, and helpers that drive an engine over them. */
#pragma once

#include "engine/engine.h"
#include "support/test.h"

/* Ids: unknown, BOS, EOS, the 256 bytes, and then words " w259", " w260"... */
enum { TOY_EOS = 2, TOY_FIRST_BYTE = 3, TOY_FIRST_WORD = 259, TOY_VOCAB = 331, TOY_CONTEXT = 1024 };

/* Zeroed: two narrow, dense layers of Q8_0. */
typedef struct {
    int layers, experts;
    int window;     /* of every layer but the last */
    bool recurrent; /* Qwen3.5: every layer but the last is a gated delta net */
    bool fused;     /* the experts' gate and up matrices are one tensor */
    bool wide;      /* wide enough for K-quants, and with a mix of weight types */
    bool outliers;  /* a channel of ffn_norm is so large that some rows, not all, get a remainder */
    bool broken;    /* every logit is NaN */
    const char *chat_template;
    float temperature; /* recommended, unless zero */
} toy_shape;

/* Returns the path of a new file, which the caller removes and frees. */
char *toy_model_write(toy_shape shape);
puna_model *toy_model_load(toy_shape shape);
puna_model *toy_model_load_with(toy_shape shape, const puna_model_options *options);

/* The lines that models from toy_model_load and their engines have logged since the last load. */
extern char toy_log[4096];

/* Seeded tokens. Prompts with the same seed agree as far as both go. */
void toy_tokens(uint64_t seed, puna_token *tokens, int32_t count);

/* All that came of one request. */
typedef struct {
    puna_request_id id;
    puna_token tokens[TOY_CONTEXT];
    int32_t n_tokens, n_rows, progress;
    uint64_t row_hashes[TOY_CONTEXT]; /* of the logits at each position; zero if there were none */
    char text[8 * TOY_CONTEXT];
    puna_event end; /* its pointers are stale */
    puna_error error;
} toy_reply;

/* Seeded sampling of exactly `max_tokens`, with their logits. */
puna_request_options toy_options(int32_t max_tokens);
/* Clears `reply`, which then receives the request's events. */
void toy_submit(puna_engine *engine, const puna_model *model, const puna_token *tokens, int32_t count,
                puna_request_options options, toy_reply *reply);
/* Files one event in its reply, checking the order of events. NULL when no request is left. */
const puna_event *toy_next(puna_engine *engine);
void toy_drain(puna_engine *engine);
/* Submits a seeded prompt and drains the engine. */
void toy_ask(puna_engine *engine, const puna_model *model, uint64_t seed, int32_t count, puna_request_options options,
             toy_reply *reply);

/* The same tokens, and the same bits in every row of logits that `got` has. */
void toy_assert_same(const toy_reply *got, const toy_reply *expected, const char *what);
