/* Encodes the images and sound that running tasks are about to need, between steps, and keeps the latest results.
 * Nothing is encoded for tokens that a task finds in the cache. */
#pragma once

#include "engine/layout.h"
#include "engine/scheduler.h"

/* Zeroed: there are none. */
typedef struct {
    puna_encoder *by_kind[PUNA_MEDIA_KINDS];
    puna_fingerprint prints[PUNA_MEDIA_KINDS]; /* of their weights and settings */
    double budgets[PUNA_MEDIA_KINDS];          /* multiplications between two steps */
    size_t floats_per_token;

    puna_media_item *item; /* being encoded, or NULL */
    puna_encoded *growing; /* for that item */
    puna_encoded *newest;  /* of those that are done */
    uint64_t n_encoded;    /* ever */
} puna_encoders;

/* Loads the weights, and gives the scheduler room for embeddings. Free them even if this fails, but after the tasks. */
puna_status puna_encoders_init(puna_encoders *encoders, const puna_layout *layout, const puna_reporter *reporter,
                               puna_scheduler *scheduler, puna_error *err);
void puna_encoders_free(puna_encoders *encoders);

/* Checks a prompt's media, and gives it to the task, which has its tokens. Safe from any thread. */
puna_status puna_encoders_accept(const puna_encoders *encoders, const puna_model *model, const puna_prompt *prompt,
                                 puna_task *task, puna_error *err);

/* The first running task that lacks the embeddings of its next item; NULL if there is none. */
puna_task *puna_encoders_client(const puna_scheduler *scheduler);
/* Works for about as long as a step of a prompt takes. If that fails, `*failed` is the task that cannot go on. */
void puna_encoders_take_turn(puna_encoders *encoders, puna_scheduler *scheduler, puna_task **failed, puna_error *err);
