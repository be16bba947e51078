/* Decides how many drafted tokens each step verifies. It reads no clock, so a request's steps are repeatable. */
#pragma once

#include "engine/layout.h"
#include "engine/request.h"

typedef struct {
    /* Fills the request's draft with at most so many tokens. NULL: none. */
    void (*guess)(puna_request *request, int32_t most);
    puna_draft_model *model; /* or NULL */
    int32_t most, least;     /* tokens in a draft */
    /* In steps of one token: what each further token adds to a step, and what the second adds besides. */
    float token_cost, batch_cost;
    float state_cost; /* of copying a recurrent state */
} puna_speculation;

/* Sets all but `model`. */
void puna_speculation_init(puna_speculation *speculation, const puna_layout *layout);

static inline bool puna_speculation_is_on(const puna_speculation *speculation) {
    return speculation->guess || speculation->model;
}

/* Makes a new request ready for drafts. False when out of memory. Safe from any thread. */
bool puna_speculation_prepare(const puna_speculation *speculation, puna_request *request);

/* Call it after a step has been committed. */
void puna_speculation_observe(const puna_speculation *speculation, puna_executor *executor,
                              const puna_scheduler *scheduler);

/* Gives running tasks the drafts that are likely to save time. Call it before the scheduler plans. */
void puna_speculate(puna_speculation *speculation, puna_scheduler *scheduler);
