#include "engine/checkpoints.h"

enum {
    FIRST_MESSAGES = 2, /* the system prompt ends at one of these */
    LAST_MESSAGES = 2,  /* the last message, and the reply */
    LEAST_INTERVAL = 2048,
};

bool puna_checkpoints_init(puna_checkpoints *c, const puna_prompt *prompt) {
    const int32_t length = (int32_t)prompt->tokens.count;
    *c = (puna_checkpoints){.wanted = puna_malloc(prompt->n_boundaries + 1, sizeof *c->wanted)};
    if (!c->wanted) return false;
    for (size_t i = 0; i < prompt->n_boundaries && prompt->boundaries[i] < length; i++)
        c->wanted[c->count++] = prompt->boundaries[i];
    if (c->count == 0 || c->wanted[c->count - 1] < length - PUNA_PROMPT_TAIL)
        c->wanted[c->count++] = PUNA_MAX(length - PUNA_PROMPT_TAIL / 2, 0);
    if (prompt->opens_turn) c->turn = c->wanted[c->count - 1];
    return true;
}

int32_t puna_checkpoint_after(const puna_checkpoints *c, const puna_checkpoint_policy *policy, int32_t index) {
    if (!policy->is_on) return INT32_MAX;
    const int32_t beyond = PUNA_MAX(index, c->last + policy->slack);
    int32_t next = c->branch > beyond ? c->branch : INT32_MAX;
    for (size_t i = c->count; i > 0 && c->wanted[i - 1] > beyond; i--) {
        const bool is_in_middle = i > FIRST_MESSAGES && i + LAST_MESSAGES <= c->count;
        if (!is_in_middle || c->wanted[i - 1] - c->last >= policy->min_step) next = PUNA_MIN(next, c->wanted[i - 1]);
    }
    return next;
}

bool puna_checkpoint_is_overdue(const puna_checkpoints *c, const puna_checkpoint_policy *policy, int32_t index) {
    return policy->is_on && index - c->last >= PUNA_MAX(policy->min_step, LEAST_INTERVAL);
}
