/* Times the scheduler and the devices on random tokens, with nothing sampled or detokenised. */
#include "base/system.h"
#include "engine/state.h"
#include "sample/random.h"

typedef struct {
    puna_engine *engine;
    const puna_workload *workload;
    puna_task *tasks;
    int32_t n_added;
    uint64_t n_drawn;
} measurement;

/* A workload that had to be paused would time other work than it claims. */
static puna_status check_workload(const puna_engine *engine, const puna_workload *w, puna_error *err) {
    const puna_limits *limits = &engine->layout.limits;
    if (w->sequences < 1 || w->depth < 0 || w->prompt < 0 || w->generated < 0)
        return puna_fail(err, PUNA_ERR_ARGUMENT, "a test needs at least one sequence, and no negative length");
    if (!engine->model->network->is_causal && (w->depth > 0 || (int64_t)w->generated + (w->prompt > 0) > 1))
        return puna_fail(err, PUNA_ERR_ARGUMENT, "an encoder reads each input at once; test only prompts, at no depth");
    if (w->sequences > limits->runs)
        return puna_fail(err, PUNA_ERR_LIMIT, "the test has %d sequences, but the engine runs %d at once", w->sequences,
                         limits->runs);
    const int64_t length = (int64_t)w->depth + w->prompt + w->generated;
    if (length > limits->context)
        return puna_fail(err, PUNA_ERR_LIMIT, "the test has sequences of %lld tokens, but the context holds %d",
                         (long long)length, limits->context);
    const int64_t shared = w->shared_prompt ? (w->depth + w->prompt) / PUNA_PAGE_TOKENS : 0;
    const int64_t pages = shared + w->sequences * (puna_pages_for((int32_t)length) - shared);
    const int64_t pool = puna_pages_for(engine->layout.fit.context) + engine->layout.settings.max_sequences;
    if (pages > pool)
        return puna_fail(err, PUNA_ERR_LIMIT, "the test needs a cache of %lld tokens, but it holds %lld; raise -c",
                         (long long)pages * PUNA_PAGE_TOKENS, (long long)pool * PUNA_PAGE_TOKENS);
    return PUNA_OK;
}

/* Appends random tokens to some tasks, and computes them. */
static puna_status feed(measurement *m, int32_t first_task, int32_t n_tasks, int32_t n_tokens, bool with_logits,
                        puna_error *err) {
    puna_scheduler *scheduler = &m->engine->scheduler;
    const puna_network *network = m->engine->model->network;
    const size_t vocab_size = network->vocab_size;
    for (int32_t t = first_task; t < first_task + n_tasks; t++) {
        puna_task *task = &m->tasks[t];
        for (int32_t i = 0; i < n_tokens; i++)
            task->tokens[task->n_tokens++] =
                (puna_token)(puna_random_bits(m->workload->seed, m->n_drawn++) % vocab_size);
        task->adapter_scales = network->adapters.scales;
        task->first_output = with_logits && n_tokens > 0 ? task->n_tokens - 1 : PUNA_NO_OUTPUT;
        if (!puna_network_embeds(network))
            task->pick = (puna_pick){.count = 1, .n_tokens = (int32_t)vocab_size};
        else if (with_logits && n_tokens == task->n_tokens)
            puna_embedding_choose_rows(&network->pooling, task);
    }
    for (; m->n_added < first_task + n_tasks; m->n_added++) puna_scheduler_add(scheduler, &m->tasks[m->n_added]);

    while (puna_scheduler_plan(scheduler)) {
        const puna_candidates *picked;
        puna_executor_launch(m->engine->executor, &scheduler->batch);
        puna_error *failure = &m->engine->record.failure;
        failure->status = puna_executor_finish(m->engine->executor, &picked, failure);
        if (failure->status != PUNA_OK) return puna_fail(err, failure->status, "%s", failure->message);
        puna_scheduler_commit(scheduler);
    }
    return PUNA_OK;
}

static void share_first_task(measurement *m) {
    const puna_task *first = &m->tasks[0];
    for (puna_task *task = m->tasks + 1; task < m->tasks + m->workload->sequences; task++, m->n_added++) {
        for (; task->n_tokens < first->n_tokens; task->n_tokens++)
            task->tokens[task->n_tokens] = first->tokens[task->n_tokens];
        puna_cache_fork(m->engine->cache, &task->sequence, &first->sequence);
        puna_scheduler_add(&m->engine->scheduler, task);
    }
}

static puna_status run_workload(measurement *m, puna_timing *out, puna_error *err) {
    const puna_workload *w = m->workload;
    const int32_t readers = w->shared_prompt ? 1 : w->sequences;
    PUNA_TRY(feed(m, 0, readers, w->depth, false, err));

    int64_t start = puna_now_ns();
    PUNA_TRY(feed(m, 0, readers, w->prompt, true, err));
    out->prompt_ns = puna_now_ns() - start;
    if (w->shared_prompt) share_first_task(m);

    start = puna_now_ns();
    const int32_t together = w->generate_singly ? 1 : w->sequences;
    for (int32_t first = 0; first < w->sequences; first += together)
        for (int32_t i = 0; i < w->generated; i++) PUNA_TRY(feed(m, first, together, 1, true, err));
    out->generation_ns = puna_now_ns() - start;
    return PUNA_OK;
}

puna_status puna_engine_measure(puna_engine *engine, const puna_workload *workload, puna_timing *out, puna_error *err) {
    *out = (puna_timing){0};
    if (engine->oldest) return puna_fail(err, PUNA_ERR_ARGUMENT, "an engine cannot be measured while it has requests");
    PUNA_TRY(check_workload(engine, workload, err));
    measurement m = {engine, workload, puna_calloc((size_t)workload->sequences, sizeof *m.tasks), 0, 0};
    if (!m.tasks) return puna_fail_memory(err);

    const int32_t length = workload->depth + workload->prompt + workload->generated;
    bool ok = true;
    for (int32_t t = 0; t < workload->sequences; t++)
        ok = ok && puna_task_init(&m.tasks[t], engine->model->network->graph.n_groups, length);
    puna_cache_forget(engine->cache);
    engine->scheduler.shared_tokens = 0; /* nobody waits for a token */
    const puna_status status = ok ? run_workload(&m, out, err) : puna_fail_memory(err);
    engine->scheduler.shared_tokens = engine->layout.shared_tokens;

    for (int32_t t = 0; t < m.n_added; t++) puna_scheduler_remove(&engine->scheduler, &m.tasks[t]);
    for (int32_t t = 0; t < workload->sequences; t++) puna_task_free(&m.tasks[t]);
    puna_free(m.tasks);
    return status;
}
