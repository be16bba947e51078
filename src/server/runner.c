/* The engine's thread: submits jobs, and turns the engine's events into their replies. */
#include <string.h>

#include "base/system.h"
#include "server/job.h"
#include "server/slots.h"

enum { RETRY_NS = 1000000000 };

typedef struct {
    puna_server *server;
    puna_engine *engine;
    puna_job *jobs;
    int32_t sequences;
    puna_slot_desk desk;
    bool has_chores;  /* to do with cache files */
    bool has_garbage; /* requests have ended since the heap was trimmed */
} runner;

/* ---- Slots and totals ---- */

static int32_t tokens_left(const puna_choice *choice) {
    const int32_t most = choice->job->options.max_tokens;
    return most < 0 ? -1 : most - (int32_t)choice->generated.count;
}

static void update_slot(puna_server *server, puna_choice *choice) {
    puna_mutex_lock(server->lock);
    for (int tried = 0; !choice->holds_slot && tried < server->n_slots; tried++) {
        const int i = (PUNA_MAX(choice->job->slot, 0) + tried) % server->n_slots;
        if (server->slots[i].is_busy) continue;
        server->slots[i] = (puna_slot){.is_busy = true,
                                       .request = choice->request,
                                       .prompt_tokens = choice->prompt_tokens,
                                       .options = choice->job->options,
                                       .sampling = choice->job->sampling};
        choice->slot = i;
        choice->holds_slot = true;
    }
    if (choice->holds_slot) {
        puna_slot *slot = &server->slots[choice->slot];
        slot->generated = (int32_t)choice->generated.count;
        slot->remaining = tokens_left(choice);
        slot->has_new_line = choice->has_new_line;
    }
    puna_mutex_unlock(server->lock);
}

static void retire(runner *r, puna_choice *choice) {
    puna_server *server = r->server;
    puna_totals *totals = &server->totals;
    const int32_t generated = (int32_t)choice->generated.count;
    choice->job->n_running--;
    puna_mutex_lock(server->lock);
    if (choice->holds_slot) server->slots[choice->slot].is_busy = choice->holds_slot = false;
    totals->sequences = --r->sequences;
    totals->prompt_tokens += (uint64_t)(choice->read_tokens - choice->cached_tokens);
    totals->generated_tokens += (uint64_t)generated;
    totals->timed_tokens += (uint64_t)PUNA_MAX(generated - 1, 0);
    totals->prompt_seconds += choice->prompt_seconds;
    totals->generation_seconds += choice->generation_seconds;
    totals->longest_sequence = PUNA_MAX(totals->longest_sequence, choice->read_tokens + generated);
    puna_mutex_unlock(server->lock);
}

static void note_history(const runner *r) {
    puna_server *server = r->server;
    const puna_engine_record *record = puna_engine_history(r->engine);
    puna_mutex_lock(server->lock);
    server->totals.steps = record->steps;
    server->totals.stepped_sequences = record->sequences;
    server->totals.drafts = record->drafts;
    if (record->failure.status != server->fault.status) server->fault = record->failure;
    puna_mutex_unlock(server->lock);
}

/* ---- Jobs ---- */

static bool may_shift(const puna_job *job) {
    for (size_t i = 0; job->exchange->server->config->shifts_context && i < job->n_choices; i++)
        if (job->choices[i].prompt->media.count) return false; /* a shifted window has only tokens */
    return job->exchange->server->config->shifts_context && !job->grammar && !job->dialect->embedded;
}

static puna_status submit(runner *r, puna_choice *choice, const puna_prompt *prompt, const puna_grammar *grammar,
                          puna_error *err) {
    const puna_job *job = choice->job;
    puna_request_options options = job->options;
    options.user = choice;
    options.max_tokens = tokens_left(choice);
    if (choice->generated.count) options.logits = PUNA_LOGITS_NONE;
    if (options.seed != PUNA_RANDOM_SEED) options.seed += (uint64_t)(choice->index % job->copies);
    if (may_shift(job) && !choice->was_shifted) {
        choice->window.count = 0;
        PUNA_TRY(puna_tokens_add(&choice->window, prompt->tokens.ids, prompt->tokens.count, err));
    }
    return puna_submit_with(r->engine, prompt, &options, (puna_request_extras){&job->sampling, grammar},
                            &choice->request, err);
}

/* The job lives on until the engine has ended each of its requests. `error` is NULL if the client has left. */
static void abandon(runner *r, puna_job *job, const puna_error *error) {
    if (job->has_failed) return;
    job->has_failed = true;
    if (error) puna_reply_error(job->exchange, error);
    for (size_t i = 0; i < job->n_choices; i++)
        if (job->choices[i].request) puna_cancel(r->engine, job->choices[i].request);
}

static void reply_whole(puna_job *job) {
    puna_delta deltas[PUNA_MAX_CHOICES];
    for (size_t i = 0; i < job->n_choices; i++) {
        deltas[i] = puna_choice_delta(&job->choices[i]);
        deltas[i].is_last = true;
    }
    if (job->dialect->whole) {
        puna_reply(job->exchange, job->dialect->whole(job, deltas));
        return;
    }
    const puna_str text = puna_choice_delta(job->choices).content;
    puna_buf_add(puna_reply_begin(job->exchange), text.data, text.length);
    job->exchange->content_type = "text/plain; charset=utf-8";
}

static void conclude(runner *r, puna_job *job) {
    if (!job->has_failed && !job->is_stream) (job->dialect->embedded ? job->dialect->embedded : reply_whole)(job);
    if (!job->has_failed && job->is_stream && job->dialect->end) job->dialect->end(job);
    const puna_choice *first = &job->choices[0];
    puna_log(&r->server->reporter, PUNA_LOG_DEBUG, "%s: %d prompt tokens (%d cached), %zu generated, %.3f s%s",
             job->exchange->route->path, first->prompt_tokens, first->cached_tokens, first->generated.count,
             (double)(puna_now_ns() - job->received_ns) * 1e-9, job->has_failed ? ", not completed" : "");
    *(job->previous ? &job->previous->next : &r->jobs) = job->next;
    if (job->next) job->next->previous = job->previous;
    r->has_garbage = true;
    puna_exchange_finish(job->exchange);
}

static void start(runner *r, puna_job *job, bool client_left) {
    job->next = r->jobs;
    if (job->next) job->next->previous = job;
    r->jobs = job;
    if (client_left) abandon(r, job, NULL);
    for (puna_choice *choice = job->choices; !job->has_failed && choice < job->choices + job->n_choices; choice++) {
        puna_error error;
        if (submit(r, choice, choice->prompt, job->grammar, &error) == PUNA_OK)
            job->n_running++;
        else
            abandon(r, job, &error);
    }
    r->sequences += (int32_t)job->n_running;
    if (job->n_running == 0) {
        conclude(r, job);
    } else if (job->is_stream && !job->has_failed) {
        puna_stream_begin(job->exchange);
        puna_exchange_flush(job->exchange);
        puna_exchanges_send(r->server);
    }
}

static void hurry(const runner *r, puna_exchange *x) {
    const puna_job *job = r->jobs;
    while (job && !puna_str_equal(puna_buf_str(&job->id), puna_buf_str(&x->hurried_id))) job = job->next;
    const bool is_possible = job && job->choices[0].turn && !job->has_gbnf;
    for (size_t i = 0; is_possible && i < job->n_choices; i++) puna_chat_turn_spend_budget(job->choices[i].turn);
    puna_reply(x, json_pack("{s:b, s:s*}", "success", is_possible, "message",
                            is_possible ? NULL : "no chat with that id is running free of a grammar"));
    puna_exchange_finish(x);
}

static void stream(puna_choice *choice, bool is_progress, bool is_last) {
    puna_job *job = choice->job;
    if (!job->is_stream) return;
    if (!job->has_begun && job->dialect->begin) job->dialect->begin(job);
    job->has_begun = true;
    if (!is_progress) {
        puna_delta delta = puna_choice_delta(choice);
        delta.is_last = is_last;
        job->dialect->add(job, &delta);
        puna_choice_mark_sent(choice);
    } else if (job->wants_progress && job->dialect->shows_progress) {
        const puna_str none = puna_str_of("");
        job->dialect->add(job,
                          &(puna_delta){.choice = choice, .reasoning = none, .content = none, .is_progress = true});
    }
    if (job->exchange->pending.length) puna_exchange_flush(job->exchange);
}

/* ---- Events ---- */

static void on_progress(puna_choice *choice, const puna_event *event) {
    if (choice->prompt_done_ns) return; /* after a restart */
    choice->cached_tokens = event->cached_tokens;
    choice->read_tokens = event->position;
    choice->prompt_seconds = event->prompt_seconds;
    if (event->position == event->prompt_tokens) choice->prompt_done_ns = puna_now_ns();
    stream(choice, true, false);
}

static puna_status on_token(runner *r, puna_choice *choice, const puna_event *event, puna_error *err) {
    if (may_shift(choice->job)) PUNA_TRY(puna_tokens_add(&choice->window, &event->token, 1, err));
    PUNA_TRY(puna_choice_add_token(choice, event, err));
    choice->is_over_budget =
        !choice->stop && choice->turn && !choice->job->has_gbnf && puna_chat_turn_is_over_budget(choice->turn);
    if (choice->stop || choice->is_over_budget) puna_cancel(r->engine, choice->request);
    stream(choice, false, false);
    return PUNA_OK;
}

/* This and the next leave `request` at zero if the context has no room to go on. */
static puna_status resume_after_reasoning(runner *r, puna_choice *choice, puna_error *err) {
    PUNA_TRY(puna_chat_turn_end_reasoning(choice->turn, err));
    if (choice->prompt->tokens.count >= (size_t)r->server->context) return PUNA_OK;
    puna_grammar *grammar;
    PUNA_TRY(puna_chat_turn_grammar(choice->turn, &grammar, err));
    const puna_status status = submit(r, choice, choice->prompt, grammar, err);
    puna_grammar_free(grammar);
    return status;
}

static puna_status resume_shifted(runner *r, puna_choice *choice, puna_error *err) {
    const int32_t kept = choice->job->kept_tokens < 0 ? choice->prompt_tokens : choice->job->kept_tokens;
    if (!puna_tokens_shift(&choice->window, kept, r->server->served.model->tokenizer)) return PUNA_OK;
    choice->was_shifted = true;
    return submit(r, choice, &(puna_prompt){.tokens = choice->window}, NULL, err);
}

static puna_status on_end(runner *r, puna_choice *choice, const puna_event *event, puna_error *err) {
    if (event->reason == PUNA_END_ERROR) {
        puna_log(&r->server->reporter, PUNA_LOG_WARNING, "%s", event->error->message);
        const bool is_unrestricted = !choice->job->grammar && choice->job->options.n_logit_bias == 0;
        if (is_unrestricted || puna_engine_history(r->engine)->failure.status != PUNA_OK)
            choice->job->exchange->error_status = 500;
        return puna_fail(err, event->error->status, "%s", event->error->message);
    }
    if (event->embedding) {
        choice->embedding = puna_malloc(event->embedding_length, sizeof *choice->embedding);
        if (!choice->embedding) return puna_fail_memory(err);
        choice->embedding_length = event->embedding_length;
        memcpy(choice->embedding, event->embedding, event->embedding_length * sizeof *choice->embedding);
        return PUNA_OK;
    }
    if (event->reason == PUNA_END_CANCELLED && choice->is_over_budget)
        PUNA_TRY(resume_after_reasoning(r, choice, err));
    else if (event->reason == PUNA_END_CONTEXT && !choice->stop && may_shift(choice->job))
        PUNA_TRY(resume_shifted(r, choice, err));
    choice->is_over_budget = false;
    if (choice->request) return PUNA_OK;
    const puna_stop stop = event->reason == PUNA_END_STOP     ? PUNA_STOP_EOS
                           : event->reason == PUNA_END_LENGTH ? PUNA_STOP_LIMIT
                                                              : PUNA_STOP_CONTEXT;
    PUNA_TRY(puna_choice_finish(choice, stop, err));
    stream(choice, false, true);
    return PUNA_OK;
}

static puna_status follow(runner *r, puna_choice *choice, const puna_event *event, puna_error *err) {
    if (event->kind == PUNA_EVENT_END) return on_end(r, choice, event, err);
    if (choice->stop || choice->is_over_budget) return PUNA_OK; /* it has been cancelled */
    if (event->kind == PUNA_EVENT_LOGITS) return puna_choice_add_logits(choice, event, err);
    if (event->kind == PUNA_EVENT_PROGRESS) on_progress(choice, event);
    if (event->kind == PUNA_EVENT_TOKEN) PUNA_TRY(on_token(r, choice, event, err));
    update_slot(r->server, choice);
    return PUNA_OK;
}

static void note_drafts(const runner *r, puna_choice *choice, bool has_ended) {
    const puna_draft_counts now = puna_engine_history(r->engine)->event_drafts;
    choice->drafts.tokens += now.tokens - choice->request_drafts.tokens;
    choice->drafts.accepted += now.accepted - choice->request_drafts.accepted;
    choice->request_drafts = has_ended ? (puna_draft_counts){0} : now;
}

static void on_event(runner *r, const puna_event *event) {
    puna_choice *choice = event->user;
    if (!choice) {
        puna_slot_desk_follow(&r->desk, event);
        return;
    }
    puna_job *job = choice->job;
    if (event->kind == PUNA_EVENT_END && choice->holds_slot)
        puna_slot_desk_note(&r->desk, job->slot >= 0 ? job->slot : choice->slot);
    if (event->kind == PUNA_EVENT_END) choice->request = 0;
    note_drafts(r, choice, !choice->request);
    puna_error error;
    if (!job->has_failed && follow(r, choice, event, &error) != PUNA_OK) abandon(r, job, &error);
    if (choice->request) return;
    retire(r, choice);
    if (job->n_running == 0) conclude(r, job);
}

/* Waits for news, or does a chore. The server's lock is held before and after. */
static void idle(runner *r) {
    puna_server *server = r->server;
    if (r->has_garbage) {
        /* The allocator would keep the memory of the largest burst of requests for ever. */
        r->has_garbage = false;
        puna_mutex_unlock(server->lock);
        puna_trim_heap();
        puna_mutex_lock(server->lock);
    } else if (server->fault.status == PUNA_OK) {
        puna_condition_wait(server->engine_news, server->lock);
    } else {
        /* A balancer sends nothing while /health fails, so no request would show that the fault has passed. */
        puna_condition_wait_until(server->engine_news, server->lock, puna_now_ns() + RETRY_NS);
        if (server->for_engine.first || server->is_stopping) return;
        puna_mutex_unlock(server->lock);
        puna_engine_measure(r->engine, &(puna_workload){.sequences = 1, .generated = 1}, &(puna_timing){0}, NULL);
        note_history(r);
        puna_mutex_lock(server->lock);
    }
}

/* Starts new jobs and cancels deserted ones, waiting while there are none. False when the server stops. */
static bool take_news(runner *r) {
    puna_server *server = r->server;
    puna_mutex_lock(server->lock);
    while (!server->is_stopping && (server->for_engine.first || (!r->jobs && !r->has_chores))) {
        puna_exchange *x = puna_exchanges_pop(&server->for_engine, PUNA_LINK_PRODUCER);
        server->waiting_since_ns = 0;
        if (!x) {
            idle(r);
            continue;
        }
        const bool client_left = x->client_left;
        puna_mutex_unlock(server->lock);
        if (x->job)
            start(r, x->job, client_left);
        else if (x->slot_order)
            puna_slot_desk_add(&r->desk, x);
        else
            hurry(r, x);
        r->has_chores = true;
        puna_mutex_lock(server->lock);
    }
    for (puna_job *job = server->has_departures ? r->jobs : NULL; job; job = job->next)
        if (job->exchange->client_left) abandon(r, job, NULL);
    server->has_departures = false;
    server->totals.sequences = r->sequences;
    server->waiting_since_ns = puna_now_ns();
    const bool goes_on = !server->is_stopping;
    puna_mutex_unlock(server->lock);
    return goes_on;
}

void puna_runner_run(puna_server *server) {
    runner r = {.server = server, .engine = server->served.engine, .desk = {.server = server}};
    while (take_news(&r)) {
        const puna_event *event = puna_next_event(r.engine);
        note_history(&r);
        for (; event; event = puna_engine_has_event(r.engine) ? puna_next_event(r.engine) : NULL) on_event(&r, event);
        note_history(&r);
        const bool has_orders = puna_slot_desk_serve(&r.desk);
        puna_exchanges_send(server);
        r.has_chores = puna_engine_tidy(r.engine) || has_orders;
    }
    puna_slot_desk_free(&r.desk);
}
