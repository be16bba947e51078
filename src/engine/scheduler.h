/* Decides which tokens of which sequences make up each step. It knows pages, but no tensors and no devices.
 *
 * Tasks are served in order of arrival, and one starts only when those before it have read their prompts, or all
 * but the tail after the last checkpoint. So every step first gives a token to each task that is generating, and fills
 * up with a chunk of prompt. When pages run out, the youngest task gives up its own and goes back to the head of the
 * queue.
 *
 * A task that waits for an image to be encoded lets later ones pass.
 *
 * A task may have a draft: guesses at its next tokens. What a step computes for such a task stays ahead of its
 * sequence, and joins it only as far as it is confirmed. */
#pragma once

#include "cache/store.h"
#include "engine/checkpoints.h"
#include "engine/task_media.h"
#include "graph/plan.h"

enum { PUNA_NO_OUTPUT = INT32_MAX };

typedef struct puna_task puna_task;
struct puna_task {
    puna_token *tokens;
    int32_t n_tokens;     /* those past sequence.length are still to be computed */
    int32_t first_output; /* tokens from this index on want logits; moves on as they are computed */
    bool has_one_output;  /* only the very first token does */
    int32_t second_text;  /* the tokens from here on have an encoder's second token type; zero: none */
    puna_pick pick;       /* for the logits of the last token */
    bool pick_is_fixed;   /* and so serves for drafted tokens too */
    bool reuse_prefix;
    const float *adapter_scales; /* as in puna_batch_run; the sequence's variant must name them */
    puna_task_media media;
    puna_checkpoints checkpoints;
    puna_sequence sequence;
    int32_t n_computed; /* its length when it last stopped running */
    bool has_fetched;   /* from the disk tier, since then */

    int32_t n_drafted;            /* guesses in `tokens`, after `n_tokens` */
    int32_t n_ahead, n_confirmed; /* tokens computed past sequence.length, and how many of them are known to be right */
    bool has_drafted;             /* ever */

    puna_task *previous, *next;
    bool running;
};

typedef struct {
    puna_task *first, *last;
    int32_t count;
} puna_task_list;

typedef struct {
    puna_cache *cache;
    puna_store *store; /* may be NULL */
    puna_limits limits;
    /* If not zero, a step that yields a token reads no more than about so many of prompts, so that it comes soon. */
    int32_t shared_tokens;
    /* Not zero for an encoder, whose tasks are never cut: a step takes them until it has so many tokens. */
    int32_t packed_tokens;
    puna_checkpoint_policy policy;
    puna_task_list running, waiting;
    uint64_t pauses;

    puna_batch batch;
    puna_task **tasks; /* by run of the batch */
    puna_token *tokens;
    puna_position *positions;
    puna_batch_run *runs;
    int32_t *outputs, *last_visible;
    puna_pick *picks;
    puna_batch_embeddings embeddings;
} puna_scheduler;

/* Both return false when out of memory, and must be freed either way. A task may grow to `capacity` tokens. */
bool puna_scheduler_init(puna_scheduler *scheduler, puna_cache *cache, const puna_limits *limits);
void puna_scheduler_free(puna_scheduler *scheduler);
bool puna_task_init(puna_task *task, int n_groups, int32_t capacity);
void puna_task_free(puna_task *task);

void puna_scheduler_add(puna_scheduler *scheduler, puna_task *task);
/* Releases the task's pages, to the prefix tree if it reuses prefixes. Not between `plan` and `commit`, unless the
 * step is given up. */
void puna_scheduler_remove(puna_scheduler *scheduler, puna_task *task);

/* For a running task that has let others pass, so that its prompt holds none of them up. */
void puna_scheduler_put_last(puna_scheduler *scheduler, puna_task *task);

/* Fills `batch` and `tasks`, and reserves the pages. False if no task has anything to compute, or
 * they all wait for a store that is busy. */
bool puna_scheduler_plan(puna_scheduler *scheduler);
/* Records that the batch was computed. */
void puna_scheduler_commit(puna_scheduler *scheduler);

/* ---- Drafts ---- */

/* The longest draft that a running task may have in its next step. */
int32_t puna_scheduler_draft_room(const puna_scheduler *scheduler, const puna_task *task);
/* Reserves the pages for the running tasks' own tokens, pausing none. False if they run out. */
bool puna_scheduler_reserve_all(puna_scheduler *scheduler);
/* Gives a running task a draft of `count` tokens, or lengthens its draft to that. False, leaving it no draft, if pages
 * run out. */
bool puna_scheduler_draft(puna_scheduler *scheduler, puna_task *task, int32_t count);
/* Ends the draft, and keeps the confirmed tokens. A recurrent state can keep only all or none, so the next step may
 * compute them again. */
void puna_scheduler_settle(puna_scheduler *scheduler, puna_task *task);
