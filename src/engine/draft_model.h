/* Drafts that a smaller model writes, or a predictor: one extra layer that works on the main model's hidden states.
 * Either has an engine of its own, in which a shadow follows each request. */
#pragma once

#include "engine/draft.h"
#include "engine/executor.h"
#include "engine/scheduler.h"

typedef struct puna_draft_model puna_draft_model;
typedef struct puna_shadow puna_shadow;

/* Loads the model that `placement` names, and refuses one with another vocabulary than `target`'s. `claim` gets what
 * it needs of the memory that `target` will be told is free. */
puna_status puna_draft_model_create(const puna_machine *machine, const puna_model *target,
                                    const puna_engine_options *options, const puna_placement_options *placement,
                                    puna_draft_model **out, puna_claim *claim, puna_error *err);
/* The same without loading any weights. `reporter` gets the plan, and may be NULL. */
puna_status puna_draft_model_plan(const puna_machine *machine, const puna_model *target,
                                  const puna_engine_options *options, const puna_placement_options *placement,
                                  const puna_reporter *reporter, puna_claim *claim, puna_error *err);
void puna_draft_model_free(puna_draft_model *drafter);

/* These three take NULL, and do nothing but for a predictor. */
bool puna_draft_model_is_predictor(const puna_draft_model *drafter);
/* Makes room for the steps of the main model. False when out of memory. */
bool puna_draft_model_follow(puna_draft_model *drafter, const puna_limits *main);
/* Copies the hidden states of its last step. If that gives true, show each shadow its run. */
bool puna_draft_model_read_states(puna_draft_model *drafter, puna_executor *main, int32_t n_tokens);
void puna_shadow_show(const puna_draft_model *drafter, puna_shadow *shadow, const puna_batch_run *run);

/* Guesses go to `draft` and to the task's tokens. NULL when out of memory. Safe from any thread. */
puna_shadow *puna_shadow_create(const puna_draft_model *drafter, puna_task *followed, puna_draft *draft,
                                int32_t capacity);
/* Releases its pages, when the request ends. Takes NULL, as does the next. */
void puna_shadow_retire(puna_draft_model *drafter, puna_shadow *shadow);
void puna_shadow_free(puna_shadow *shadow);

/* Learns from the last guesses, and asks for up to `most` new ones to replace the draft, if they seem worth their time.
 * Verifying a token takes as long as generating `price` tokens does. */
void puna_shadow_ask(puna_draft_model *drafter, puna_shadow *shadow, int32_t most, float price);
/* Makes the guesses. Ask every shadow that is not retired first, or it may write over its task's newer tokens. If the
 * model fails, that is reported and it drafts no more. */
void puna_draft_model_run(puna_draft_model *drafter);
