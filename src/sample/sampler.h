/* Chooses tokens: runs the samplers in their order, and then draws by seed and position. The back end applies what
 * comes first (bias, penalties, a grammar's mask), and its candidates nearly always suffice for the rest. */
#pragma once

#include "sample/choices.h"
#include "sample/dry.h"
#include "sample/penalties.h"

typedef struct {
    int32_t n_tokens; /* ids from here on are padding */
    const puna_token *stops;
    size_t n_stops;
    const puna_tokenizer *tokenizer; /* for DRY's breakers */
    const puna_token *suppressed;    /* never chosen */
    size_t n_suppressed;
} puna_vocabulary;

typedef struct {
    uint64_t key;
    float temperature, top_p, min_p;
    int32_t top_k;
    puna_sampling more;     /* without the breakers */
    puna_stage_order chain; /* the stages that have an effect and are not left to the back end */
    puna_penalties penalties;
    puna_dry dry;
    bool early_penalties, early_dry; /* left to the back end */
    puna_adjustment *biases;         /* by rising token */
    int32_t n_biases;
    double most_surprise;      /* Mirostat's, in bits */
    double recent_probability; /* adaptive-p's running mean */

    puna_pick pick;   /* what to ask of the back end for the next token; the caller may set `allowed` */
    int32_t position; /* of that token */

    puna_adjustment *merged; /* scratch, like the next three */
    puna_candidate *top;
    float *block_weights;
    puna_candidate short_list[2 * PUNA_MAX_CANDIDATES];
    puna_choices drawn_from; /* what the last token was drawn from, if `final_logprobs` asks for it */
} puna_sampler;

/* ---- sampler.c ---- */

/* For checked settings, and a sequence of at most `capacity` tokens. False when out of memory; free it either way. */
bool puna_sampler_init(puna_sampler *sampler, const puna_request_options *options, const puna_sampling *sampling,
                       const puna_vocabulary *vocabulary, int32_t capacity);
void puna_sampler_free(puna_sampler *sampler);

/* Sets `pick` for the token that follows these, which continue those of the last call. */
void puna_sampler_prepare(puna_sampler *sampler, const puna_token *tokens, int32_t count);

/* ---- chain.c ---- */

/* Chooses from the answer to `pick`, which must not be empty. -1 if that takes the whole row. */
puna_token puna_sample_candidates(puna_sampler *sampler, const puna_candidates *candidates);
/* For that case. Applies `pick` to `logits` in place. */
puna_token puna_sample_row(puna_sampler *sampler, const puna_candidates *candidates, float *logits);
