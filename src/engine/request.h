/* One request, from its submission to its last event. */
#pragma once

#include "engine/draft_model.h"
#include "engine/embedding.h"
#include "engine/ngrams.h"
#include "grammar/constraint.h"
#include "sample/logprobs.h"
#include "sample/sampler.h"

typedef struct puna_request puna_request;
struct puna_request {
    puna_task task; /* first, so that the scheduler's tasks lead back here */
    puna_request_id id;
    puna_request_options options; /* of its pointers, only `user` lasts */
    float adapter_scales[PUNA_MAX_ADAPTERS];
    puna_sampler sampler;
    puna_constraint *constraint; /* NULL without a grammar */
    puna_logprobs logprobs;      /* of the last token */
    puna_detokenizer detokenizer;
    puna_embedding embedding; /* in place of those four, if the model embeds */

    puna_ngrams ngrams;  /* zeroed unless the engine drafts from them */
    puna_shadow *shadow; /* NULL without a draft model */
    puna_draft draft;
    int32_t n_chosen;    /* of its tokens, for the next step */
    int32_t next_output; /* of the last step, to verify the draft with */
    puna_draft_counts drafts;

    int32_t prompt_tokens;
    int32_t max_length;    /* of prompt and reply together */
    int32_t cached_tokens; /* -1 until its first step */
    int32_t progress;      /* prompt tokens reported as consumed */
    int64_t started_ns, prompt_done_ns, ended_ns;

    puna_end_reason end_reason; /* zero while it lives */
    puna_error error;

    /* The engine's links and flags. */
    puna_request *earlier, *later, *next_ended;
    bool accepted, cancel_asked;
};

/* The tokens that can be drawn. */
puna_vocabulary puna_vocabulary_of(const puna_tokenizer *tokenizer);

/* Checks the prompt and options, and copies them. `options` and `sampling` may be NULL. */
puna_status puna_request_create(const puna_model *model, const puna_prompt *prompt, const puna_request_options *options,
                                const puna_sampling *sampling, int32_t context, puna_request **out, puna_error *err);
/* Makes a new request follow a grammar: this one, or if it is NULL the one in its options. */
puna_status puna_request_constrain(puna_request *request, const puna_model *model, const puna_grammar *grammar,
                                   const puna_token_index *index, puna_error *err);
void puna_request_free(puna_request *request);

static inline puna_request *puna_request_of(puna_task *task) { return (puna_request *)task; }

/* Adds a generated token and gets ready for the next. If the grammar fails, `error` says why. */
puna_status puna_request_append(puna_request *request, puna_token token);
/* Why no more tokens may be added; zero if they may. */
puna_end_reason puna_request_limit_reached(const puna_request *request);

/* The END event, but for its text. */
puna_event puna_request_summary(const puna_request *request);
