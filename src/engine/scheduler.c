#include "engine/scheduler.h"

#include <string.h>

bool puna_scheduler_init(puna_scheduler *s, puna_cache *cache, const puna_limits *limits) {
    *s = (puna_scheduler){.cache = cache, .limits = *limits};
    s->tasks = puna_malloc((size_t)limits->runs, sizeof *s->tasks);
    s->batch.runs = s->runs = puna_malloc((size_t)limits->runs, sizeof *s->runs);
    s->batch.tokens = s->tokens = puna_malloc((size_t)limits->tokens, sizeof *s->tokens);
    s->batch.positions = s->positions = puna_malloc((size_t)limits->tokens, sizeof *s->positions);
    s->batch.outputs = s->outputs = puna_malloc((size_t)limits->outputs, sizeof *s->outputs);
    s->batch.picks = s->picks = puna_malloc((size_t)limits->outputs, sizeof *s->picks);
    s->last_visible = puna_malloc((size_t)limits->tokens, sizeof *s->last_visible);
    return s->last_visible && s->tasks && s->runs && s->tokens && s->positions && s->outputs && s->picks;
}

void puna_scheduler_free(puna_scheduler *s) {
    puna_free(s->tasks);
    puna_free(s->runs);
    puna_free(s->tokens);
    puna_free(s->positions);
    puna_free(s->outputs);
    puna_free(s->picks);
    puna_free(s->last_visible);
    puna_batch_embeddings_free(&s->embeddings);
}

bool puna_task_init(puna_task *task, int n_groups, int32_t capacity) {
    *task = (puna_task){.tokens = puna_malloc((size_t)capacity, sizeof *task->tokens), .first_output = PUNA_NO_OUTPUT};
    return task->tokens && puna_sequence_init(&task->sequence, n_groups, capacity);
}

void puna_task_free(puna_task *task) {
    puna_free(task->tokens);
    puna_task_media_free(&task->media);
    puna_free(task->checkpoints.wanted);
    puna_sequence_free(&task->sequence);
}

/* A `next` of NULL appends. */
static void insert_before(puna_task_list *list, puna_task *task, puna_task *next) {
    task->next = next;
    task->previous = next ? next->previous : list->last;
    *(task->previous ? &task->previous->next : &list->first) = task;
    *(next ? &next->previous : &list->last) = task;
    list->count++;
}

static void take_out(puna_task_list *list, puna_task *task) {
    *(task->previous ? &task->previous->next : &list->first) = task->next;
    *(task->next ? &task->next->previous : &list->last) = task->previous;
    list->count--;
}

static void release_pages(puna_scheduler *s, puna_task *task) {
    const puna_sequence *sequence = &task->sequence;
    if (task->reuse_prefix) {
        puna_cache_publish(s->cache, sequence, task->tokens);
        puna_cache_mark_turn(s->cache, sequence->variant, task->tokens, task->checkpoints.turn);
        puna_cache_keep_window(s->cache, sequence, sequence->length);
        if (sequence->length > s->policy.slack) puna_cache_keep_state(s->cache, sequence, task->tokens, true);
    }
    puna_cache_rollback(s->cache, &task->sequence, 0);
}

void puna_scheduler_add(puna_scheduler *s, puna_task *task) { insert_before(&s->waiting, task, NULL); }

void puna_scheduler_remove(puna_scheduler *s, puna_task *task) {
    take_out(task->running ? &s->running : &s->waiting, task);
    puna_scheduler_settle(s, task);
    if (task->running) task->n_computed = task->sequence.length;
    task->running = task->has_fetched = false;
    release_pages(s, task);
    if (task->reuse_prefix)
        puna_store_keep(s->store, (puna_cache_text){task->sequence.variant, task->tokens, task->n_computed});
}

void puna_scheduler_put_last(puna_scheduler *s, puna_task *task) {
    take_out(&s->running, task);
    insert_before(&s->running, task, NULL);
}

static void pause_task(puna_scheduler *s, puna_task *task) {
    puna_scheduler_remove(s, task);
    insert_before(&s->waiting, task, s->waiting.first);
    s->pauses++;
}

static int32_t free_tokens(const puna_scheduler *s) {
    const bool is_shared = s->shared_tokens > 0 && s->batch.n_outputs > 0;
    const int32_t most = is_shared ? PUNA_MIN(s->shared_tokens + s->batch.n_runs, s->limits.tokens) : s->limits.tokens;
    return PUNA_MAX(most - s->batch.n_tokens, 0);
}

static bool keeps_states(const puna_scheduler *s, const puna_task *task) {
    return task->reuse_prefix && s->policy.is_on && puna_cache_is_recurrent(s->cache);
}

static int32_t next_start(const puna_task *task) { return task->sequence.length + task->n_ahead; }

/* Where the task's run must end at the latest. */
static int32_t next_stop(const puna_scheduler *s, const puna_task *task) {
    if (task->n_drafted > 0) return task->n_tokens + task->n_drafted;
    if (!keeps_states(s, task)) return task->n_tokens;
    return PUNA_MIN(puna_checkpoint_after(&task->checkpoints, &s->policy, task->sequence.length), task->n_tokens);
}

/* As many of the task's tokens as the batch has room for. */
static int32_t tokens_that_fit(const puna_scheduler *s, const puna_task *task) {
    const int32_t start = next_start(task);
    const int32_t count = PUNA_MIN(next_stop(s, task) - start, free_tokens(s));
    const int32_t n_outputs = start + count - task->first_output, free_outputs = s->limits.outputs - s->batch.n_outputs;
    const int32_t room = free_outputs > 0 ? s->limits.tokens - s->batch.n_tokens : 0;
    return puna_task_media_run(&task->media, start,
                               n_outputs > free_outputs ? count - (n_outputs - free_outputs) : count, room);
}

static void add_token(puna_scheduler *s, const puna_task *task, int32_t index) {
    puna_batch *batch = &s->batch;
    const puna_media_token_place place = puna_task_media_place(&task->media, index);
    s->tokens[batch->n_tokens] = place.source.encoded ? -1 - batch->n_embeddings : task->tokens[index];
    if (place.source.encoded) s->embeddings.sources[batch->n_embeddings++] = place.source;
    s->positions[batch->n_tokens] = place.position;
    s->last_visible[batch->n_tokens] = place.last_visible;
    if (place.last_visible > index) batch->last_visible = s->last_visible;
}

static void add_run(puna_scheduler *s, puna_task *task, int32_t count) {
    puna_batch *batch = &s->batch;
    const int32_t start = next_start(task);
    s->tasks[batch->n_runs] = task;
    puna_batch_run *run = &s->runs[batch->n_runs++];
    *run = (puna_batch_run){.first_token = batch->n_tokens, .n_tokens = count, .cache_index = start};
    run->adapter_scales = task->adapter_scales;
    puna_cache_describe(s->cache, &task->sequence, run);

    for (int32_t i = start; i < start + count; i++, batch->n_tokens++) {
        add_token(s, task, i);
        if (s->packed_tokens) {
            s->positions[batch->n_tokens].axis[1] = task->second_text && i >= task->second_text;
            s->last_visible[batch->n_tokens] = start + count - 1;
        }
        if (i < task->first_output || (task->has_one_output && i > 0)) continue;
        const bool has_pick = i == task->n_tokens - 1 || (i >= task->n_tokens && task->pick_is_fixed);
        s->picks[batch->n_outputs] = has_pick ? task->pick : (puna_pick){0};
        s->outputs[batch->n_outputs++] = batch->n_tokens;
    }
}

/* Returns whether the next task may have its turn. */
static bool serve(puna_scheduler *s, puna_task *task) {
    const int32_t count = tokens_that_fit(s, task);
    if (count > 0) {
        while (!puna_cache_reserve(s->cache, &task->sequence, task->n_ahead + count)) {
            pause_task(s, s->running.last);
            if (!task->running) return false;
        }
        add_run(s, task, count);
    }
    const int32_t end = next_start(task) + count;
    if (puna_task_media_awaits(&task->media, end)) return true;
    return end == next_stop(s, task) && task->n_tokens - end <= PUNA_PROMPT_TAIL;
}

/* Whether this step computes enough of what the task would have to that it had better share it a step later: the next
 * page, or what is worth a checkpoint. */
static bool is_being_computed(const puna_scheduler *s, const puna_task *task, int32_t reusable) {
    const int32_t length = task->sequence.length;
    const int32_t end =
        keeps_states(s, task) ? length + s->policy.slack + 1 : (length / PUNA_PAGE_TOKENS + 1) * PUNA_PAGE_TOKENS;
    if (end > reusable) return false;
    for (int32_t r = 0; r < s->batch.n_runs; r++) {
        const puna_batch_run *run = &s->runs[r];
        const int32_t shared = keeps_states(s, task) ? PUNA_MAX(end, run->cache_index + 1) : end;
        if (s->tasks[r]->reuse_prefix && run->cache_index < shared &&
            puna_fingerprint_equal(s->tasks[r]->sequence.variant, task->sequence.variant) &&
            shared <= PUNA_MIN(run->cache_index + run->n_tokens, reusable) &&
            memcmp(s->tasks[r]->tokens, task->tokens, (size_t)shared * sizeof *task->tokens) == 0)
            return true;
    }
    return false;
}

static int32_t reuse_prefix(puna_scheduler *s, puna_task *task, int32_t count) {
    for (;;) {
        const int32_t known = puna_cache_reuse(s->cache, &task->sequence, task->tokens, count);
        count = puna_task_media_trusted(&task->media, task->sequence.length);
        if (count == task->sequence.length) return known;
        puna_cache_rollback(s->cache, &task->sequence, 0);
    }
}

/* The page of a prompt's last token serves too, but no state that has seen it. */
static bool waits_for_disk(puna_scheduler *s, puna_task *task, int32_t reusable) {
    if (task->has_fetched) return false;
    const puna_cache_text text = {task->sequence.variant, task->tokens, reusable + !puna_cache_is_recurrent(s->cache)};
    const puna_fetch fetch = puna_store_fetch(s->store, text, task->sequence.length);
    task->has_fetched = fetch == PUNA_FETCH_STARTED;
    return fetch != PUNA_FETCH_NOTHING;
}

/* Starts the first waiting task if all of its tokens fit in the cache; less would only get it paused. */
static puna_task *admit(puna_scheduler *s) {
    puna_task *task = s->waiting.first;
    if (!task || s->running.count == s->limits.runs) return NULL;
    if (task->has_fetched && puna_store_is_fetching(s->store)) return NULL;
    if (free_tokens(s) == 0 || s->batch.n_outputs == s->limits.outputs) return NULL;
    if (s->packed_tokens && s->batch.n_tokens > 0 && s->batch.n_tokens + task->n_tokens > s->packed_tokens) return NULL;

    const int32_t reusable = task->reuse_prefix ? PUNA_MIN(task->first_output, task->n_tokens - 1) : 0;
    const int32_t known = reuse_prefix(s, task, reusable);
    task->checkpoints.branch = known < reusable - PUNA_PROMPT_TAIL ? known : 0;
    task->checkpoints.last = task->sequence.length;
    const bool is_alone = s->running.count == 0 && !puna_store_is_busy(s->store);
    const bool must_wait =
        !is_alone && (is_being_computed(s, task, reusable) ||
                      !puna_cache_has_room(s->cache, &task->sequence, task->n_tokens, s->limits.tokens));
    if (must_wait || waits_for_disk(s, task, reusable)) {
        release_pages(s, task);
        return NULL;
    }
    take_out(&s->waiting, task);
    insert_before(&s->running, task, NULL);
    task->running = true;
    return task;
}

bool puna_scheduler_plan(puna_scheduler *s) {
    s->batch.n_tokens = s->batch.n_runs = s->batch.n_outputs = s->batch.n_embeddings = 0;
    s->batch.last_visible = s->packed_tokens ? s->last_visible : NULL;
    puna_task *task = s->running.first ? s->running.first : admit(s);
    while (task && serve(s, task)) task = task->next ? task->next : admit(s);
    puna_batch_embeddings_gather(&s->embeddings, &s->batch);
    return s->batch.n_tokens > 0;
}

static void advance(puna_scheduler *s, puna_task *task, int32_t count, bool is_generating) {
    puna_sequence *sequence = &task->sequence;
    if (!task->reuse_prefix) {
        puna_cache_advance(s->cache, sequence, count, NULL);
        return;
    }
    puna_checkpoints *checkpoints = &task->checkpoints;
    const int32_t end = sequence->length + count;
    for (int32_t at = sequence->length; (at = puna_checkpoint_after(checkpoints, &s->policy, at)) <= end;) {
        checkpoints->last = at;
        puna_cache_keep_window(s->cache, sequence, at);
    }
    if (!is_generating && puna_checkpoint_is_overdue(checkpoints, &s->policy, end)) {
        checkpoints->last = end;
        puna_cache_keep_window(s->cache, sequence, end);
    }
    puna_cache_advance(s->cache, sequence, count, task->tokens);
    if (keeps_states(s, task) && (checkpoints->last == end || (is_generating && end % PUNA_PASSING_STEP == 0)))
        puna_cache_keep_state(s->cache, sequence, task->tokens, checkpoints->last == end);
}

void puna_scheduler_commit(puna_scheduler *s) {
    for (int32_t r = 0; r < s->batch.n_runs; r++) {
        puna_task *task = s->tasks[r];
        const int32_t count = s->runs[r].n_tokens, end = next_start(task) + count;
        if (task->n_drafted > 0) {
            task->n_ahead += count;
            continue;
        }
        advance(s, task, count, end == task->n_tokens && (count == 1 || task->has_drafted));
        task->first_output = PUNA_MAX(task->first_output, end);
    }
}

/* ---- Drafts ---- */

/* A recurrent state catches up before it is drafted for again, and a draft ends where a passing checkpoint is due. */
int32_t puna_scheduler_draft_room(const puna_scheduler *s, const puna_task *task) {
    if (task->n_tokens - task->sequence.length != 1) return 0;
    return keeps_states(s, task) ? PUNA_PASSING_STEP - 1 - task->sequence.length % PUNA_PASSING_STEP : INT32_MAX;
}

static bool reserve_draft(puna_scheduler *s, puna_task *task, int32_t n_drafted) {
    return puna_cache_reserve(s->cache, &task->sequence, task->n_tokens + n_drafted - task->sequence.length);
}

bool puna_scheduler_reserve_all(puna_scheduler *s) {
    for (puna_task *task = s->running.first; task; task = task->next)
        if (!reserve_draft(s, task, 0)) return false;
    return true;
}

bool puna_scheduler_draft(puna_scheduler *s, puna_task *task, int32_t count) {
    puna_cache_save_state(s->cache, &task->sequence);
    if (reserve_draft(s, task, count)) {
        task->n_drafted = count;
        return task->has_drafted = true;
    }
    /* The failure released the pages past the sequence's end, and with them whatever was computed ahead. */
    puna_cache_settle_state(s->cache, &task->sequence, true);
    task->n_drafted = task->n_ahead = 0;
    reserve_draft(s, task, 0);
    return false;
}

void puna_scheduler_settle(puna_scheduler *s, puna_task *task) {
    if (task->n_drafted == 0) return;
    puna_sequence *sequence = &task->sequence;
    const bool is_whole = task->n_confirmed > 0 && task->n_confirmed == task->n_ahead;
    const int32_t kept = is_whole || !puna_cache_is_recurrent(s->cache) ? task->n_confirmed : 0;
    puna_cache_settle_state(s->cache, sequence, !is_whole);
    if (kept > 0) advance(s, task, kept, true);
    puna_cache_rollback(s->cache, sequence, sequence->length);
    task->n_drafted = task->n_ahead = task->n_confirmed = 0;
}
