/* Where in a sequence checkpoints go. A recurrent state can be kept only between steps, so there a checkpoint cuts the
 * prompt; a window can be kept at any token. */
#pragma once

#include "chat/template.h"

enum {
    /* The end of a prompt that the next one may well word differently. The last checkpoint comes before it. */
    PUNA_PROMPT_TAIL = 32,
    /* Generated tokens between passing checkpoints, which serve when a reply comes back cut short or reworded. */
    PUNA_PASSING_STEP = 128,
};

typedef struct {
    bool is_on;
    int32_t slack;    /* computing so many tokens again costs less than a checkpoint */
    int32_t min_step; /* tokens from one checkpoint to the next, among the messages in the middle of a prompt */
} puna_checkpoint_policy;

/* Zeroed: none. */
typedef struct {
    int32_t *wanted; /* rising token indices from which later prompts are likely to differ */
    size_t count;
    int32_t branch; /* where this one parts from those in the cache */
    int32_t turn;   /* where the reply starts, if it answers a user */
    int32_t last;   /* the latest that was taken or resumed from */
} puna_checkpoints;

/* Wants one at the start of each message, and one before the tail. False when out of memory. */
bool puna_checkpoints_init(puna_checkpoints *checkpoints, const puna_prompt *prompt);

/* The first index after `index` that is worth a checkpoint; INT32_MAX if there is none. */
int32_t puna_checkpoint_after(const puna_checkpoints *checkpoints, const puna_checkpoint_policy *policy, int32_t index);

/* Whether so much has passed since the last that a step which ends here anyway should leave one. */
bool puna_checkpoint_is_overdue(const puna_checkpoints *checkpoints, const puna_checkpoint_policy *policy,
                                int32_t index);
