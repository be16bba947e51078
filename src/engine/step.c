/* One step of all running requests. Allocates nothing, but for the new states of a grammar. */
#include "backend/cpu/pick.h"
#include "base/system.h"
#include "engine/state.h"

static void end_request(puna_engine *engine, puna_request *request, puna_end_reason reason) {
    puna_scheduler_remove(&engine->scheduler, &request->task);
    puna_shadow_retire(engine->speculation.model, request->shadow);
    request->end_reason = reason;
    request->ended_ns = puna_now_ns();
    *(engine->first_ended ? &engine->last_ended->next_ended : &engine->first_ended) = request;
    engine->last_ended = request;
}

static void take_news(puna_engine *engine) {
    puna_mutex_lock(engine->lock);
    for (puna_request *r = engine->has_news ? engine->oldest : NULL; r; r = r->later) {
        if (!r->accepted) puna_scheduler_add(&engine->scheduler, &r->task);
        r->accepted = true;
        if (r->cancel_asked && !r->end_reason) end_request(engine, r, PUNA_END_CANCELLED);
    }
    engine->has_news = false;
    puna_mutex_unlock(engine->lock);
}

static void note_start(puna_request *request, int32_t cached_tokens) {
    if (request->cached_tokens >= 0) return;
    request->cached_tokens = cached_tokens;
    request->started_ns = puna_now_ns();
}

static void encode_media(puna_engine *engine) {
    puna_task *client = puna_encoders_client(&engine->scheduler), *failed;
    if (client) note_start(puna_request_of(client), client->sequence.length);
    puna_error why;
    puna_encoders_take_turn(&engine->encoders, &engine->scheduler, &failed, &why);
    if (!failed) return;
    puna_request_of(failed)->error = why;
    end_request(engine, puna_request_of(failed), PUNA_END_ERROR);
}

void puna_step_launch(puna_engine *engine) {
    puna_scheduler *scheduler = &engine->scheduler;
    take_news(engine);
    if (engine->store) puna_store_work(engine->store, false);
    encode_media(engine);
    puna_speculate(&engine->speculation, scheduler);
    engine->in_flight = puna_scheduler_plan(scheduler);
    if (!engine->in_flight) return;
    for (int32_t r = 0; r < scheduler->batch.n_runs; r++)
        note_start(puna_request_of(scheduler->tasks[r]), scheduler->runs[r].cache_index);
    puna_executor_launch(engine->executor, &scheduler->batch);
}

/* No page can be trusted after a device has failed, so the prefix tree goes too. */
static void fail_running_requests(puna_engine *engine, const puna_error *error) {
    while (engine->scheduler.running.first) {
        puna_request *request = puna_request_of(engine->scheduler.running.first);
        request->error = *error;
        end_request(engine, request, PUNA_END_ERROR);
    }
    engine->is_verifying = false;
    puna_cache_forget(engine->cache);
}

static void notify(puna_engine *engine, puna_event_kind kind, puna_request *request, int32_t position,
                   const float *logits) {
    engine->notices[engine->n_notices++] = (puna_notice){kind, request, position, logits};
}

bool puna_step_report_encoding(puna_engine *engine) {
    puna_task *client = puna_encoders_client(&engine->scheduler);
    if (!client) return false;
    puna_request *request = puna_request_of(client);
    note_start(request, client->sequence.length);
    engine->n_notices = engine->next_notice = 0;
    notify(engine, PUNA_EVENT_PROGRESS, request, PUNA_MAX(request->progress, client->sequence.length), NULL);
    return true;
}

static float *logits_row(const puna_engine *engine, int32_t output) {
    return engine->logits + (size_t)output * engine->model->network->vocab_size;
}

static puna_status report_logits(puna_engine *engine, puna_request *request, int32_t first_output, int32_t count,
                                 int32_t first_position, puna_error *err) {
    PUNA_TRY(puna_executor_read_logits(engine->executor, first_output, count, logits_row(engine, first_output), err));
    for (int32_t i = 0; i < count; i++)
        notify(engine, PUNA_EVENT_LOGITS, request, first_position + i, logits_row(engine, first_output + i));
    return PUNA_OK;
}

/* `candidates` is not empty. */
static puna_status sample(puna_engine *engine, puna_request *request, const puna_candidates *candidates, int32_t output,
                          puna_token *token, puna_error *err) {
    puna_sampler *sampler = &request->sampler;
    float *spare = logits_row(engine, engine->layout.limits.outputs), *row = spare;
    if ((*token = puna_sample_candidates(sampler, candidates)) < 0) {
        /* Sampling changes the row, and log-probabilities need it as it was. */
        PUNA_TRY(request->logprobs.wanted > 0 ? puna_executor_read_logits(engine->executor, output, 1, spare, err)
                                              : puna_executor_view_logits(engine->executor, output, spare, &row, err));
        *token = puna_sample_row(sampler, candidates, row);
    }
    if (request->logprobs.wanted == 0) return PUNA_OK;
    if (sampler->more.final_logprobs) {
        puna_logprobs_of_choices(&request->logprobs, sampler->drawn_from, *token);
    } else {
        PUNA_TRY(puna_executor_view_logits(engine->executor, output, spare, &row, err));
        puna_logprobs_of_row(&request->logprobs, row, sampler->pick.n_tokens, *token);
    }
    return PUNA_OK;
}

/* A complete grammar ends the reply even if no token may say so, as when EOS is ignored. */
static void end_without_token(puna_engine *engine, puna_request *request) {
    const bool restricted = request->constraint || request->options.n_logit_bias > 0;
    puna_error_set(&request->error, PUNA_ERR_FORMAT, "every logit after token %d is NaN or ruled out; %s",
                   request->task.n_tokens - 1,
                   restricted ? "the logit bias may ban all the tokens that are allowed"
                              : "the model's weights are probably damaged");
    const bool complete = request->constraint && puna_constraint_is_complete(request->constraint);
    end_request(engine, request, complete ? PUNA_END_STOP : PUNA_END_ERROR);
}

static puna_status generate(puna_engine *engine, puna_request *request, const puna_candidates *candidates,
                            int32_t output, puna_error *err) {
    if (candidates->count == 0) {
        end_without_token(engine, request);
        return PUNA_OK;
    }
    puna_token token;
    PUNA_TRY(sample(engine, request, candidates, output, &token, err));
    notify(engine, PUNA_EVENT_TOKEN, request, request->task.n_tokens, NULL);
    if (puna_request_append(request, token) != PUNA_OK)
        end_request(engine, request, PUNA_END_ERROR);
    else if (puna_model_is_stop(engine->model, token))
        end_request(engine, request, PUNA_END_STOP);
    return PUNA_OK;
}

/* The step's hidden states have been read into `logits`, and the room after them is spare. */
static void pool_rows(puna_engine *engine, puna_request *request, int32_t first_output, int32_t n_outputs) {
    const puna_pooling *pooling = &engine->model->network->pooling;
    const size_t width = (size_t)pooling->width;
    float *spare = engine->logits + (size_t)engine->layout.limits.outputs * width;
    for (int32_t row = first_output; row < first_output + n_outputs; row++)
        puna_embedding_add(&request->embedding, pooling, engine->logits + (size_t)row * width, spare);
    if (request->task.sequence.length < request->task.n_tokens) return;
    const bool is_finite = puna_embedding_finish(&request->embedding, pooling, spare);
    if (!is_finite)
        puna_error_set(&request->error, PUNA_ERR_FORMAT,
                       "the embedding is not finite; the model's weights are probably damaged");
    end_request(engine, request, is_finite ? PUNA_END_STOP : PUNA_END_ERROR);
}

static void end_at_limit(puna_engine *engine, puna_request *request) {
    const puna_end_reason limit = puna_request_limit_reached(request);
    if (limit && !request->end_reason) end_request(engine, request, limit);
}

static void count_drafts(puna_engine *engine, puna_request *request, puna_draft_counts more) {
    puna_draft_counts *const totals[] = {&request->drafts, &engine->record.drafts};
    for (size_t i = 0; i < PUNA_COUNT(totals); i++) {
        totals[i]->drafts += more.drafts;
        totals[i]->tokens += more.tokens;
        totals[i]->accepted += more.accepted;
    }
}

/* Draws the next token as if there were no draft. If the draft has that token, the row after it is valid too. */
static puna_status verify_token(puna_engine *engine, puna_request *request, puna_error *err) {
    puna_task *task = &request->task;
    const int32_t output = request->next_output++, position = task->n_tokens;
    if (request->options.logits != PUNA_LOGITS_NONE)
        PUNA_TRY(report_logits(engine, request, output, 1, position - 1, err));

    const puna_candidates *candidates = &engine->picked[output];
    puna_candidates picked_here;
    if (task->n_confirmed > 0 && !task->pick_is_fixed) {
        /* The mask and the penalties for this row were not known when the step began. */
        float *row;
        PUNA_TRY(puna_executor_view_logits(engine->executor, output, logits_row(engine, output), &row, err));
        puna_cpu_pick(&engine->layout.devices[PUNA_SIDE_HOST], &task->pick, row, &picked_here);
        candidates = &picked_here;
    }
    const puna_token guess = ++task->n_confirmed < task->n_ahead ? task->tokens[position] : -1;
    task->first_output = position;
    PUNA_TRY(generate(engine, request, candidates, output, err));
    const bool is_accepted = task->n_tokens > position && task->tokens[position] == guess;
    count_drafts(engine, request, (puna_draft_counts){.accepted = is_accepted});
    if (!is_accepted) puna_scheduler_settle(&engine->scheduler, task);
    end_at_limit(engine, request);
    engine->is_verifying |= task->n_ahead > 0;
    return PUNA_OK;
}

static puna_status conclude_run(puna_engine *engine, puna_request *request, int32_t first_output, int32_t n_outputs,
                                puna_error *err) {
    if (request->task.n_ahead > 0) {
        count_drafts(engine, request, (puna_draft_counts){.drafts = 1, .tokens = (uint64_t)n_outputs - 1});
        request->next_output = first_output;
        return verify_token(engine, request, err);
    }
    const int32_t length = request->task.sequence.length, consumed = PUNA_MIN(length, request->prompt_tokens);
    if (consumed > request->progress) {
        request->progress = consumed;
        notify(engine, PUNA_EVENT_PROGRESS, request, consumed, NULL);
        if (consumed == request->prompt_tokens) request->prompt_done_ns = puna_now_ns();
    }
    if (puna_network_embeds(engine->model->network)) {
        pool_rows(engine, request, first_output, n_outputs);
        return PUNA_OK;
    }
    if (n_outputs > 0 && request->options.logits != PUNA_LOGITS_NONE)
        PUNA_TRY(report_logits(engine, request, first_output, n_outputs, length - n_outputs, err));
    if (length < request->task.n_tokens) return PUNA_OK;

    const int32_t last = first_output + n_outputs - 1;
    if (!puna_request_limit_reached(request)) PUNA_TRY(generate(engine, request, &engine->picked[last], last, err));
    end_at_limit(engine, request);
    return PUNA_OK;
}

static puna_status conclude_step(puna_engine *engine, puna_error *err) {
    PUNA_TRY(puna_executor_finish(engine->executor, &engine->picked, err));
    puna_scheduler_commit(&engine->scheduler);
    puna_speculation_observe(&engine->speculation, engine->executor, &engine->scheduler);
    take_news(engine); /* a request cancelled during the step gets no token from it */

    const puna_batch *batch = &engine->scheduler.batch;
    if (puna_network_embeds(engine->model->network) && batch->n_outputs > 0)
        PUNA_TRY(puna_executor_read_logits(engine->executor, 0, batch->n_outputs, engine->logits, err));
    for (int32_t r = 0, output = 0; r < batch->n_runs; r++) {
        const int32_t first_output = output, end_token = batch->runs[r].first_token + batch->runs[r].n_tokens;
        while (output < batch->n_outputs && batch->outputs[output] < end_token) output++;
        puna_request *request = puna_request_of(engine->scheduler.tasks[r]);
        if (!request->end_reason) PUNA_TRY(conclude_run(engine, request, first_output, output - first_output, err));
    }
    return PUNA_OK;
}

static puna_status verify_drafts(puna_engine *engine, puna_error *err) {
    take_news(engine);
    for (puna_task *task = engine->scheduler.running.first, *next; task; task = next) {
        next = task->next;
        if (task->n_ahead > 0) PUNA_TRY(verify_token(engine, puna_request_of(task), err));
    }
    return PUNA_OK;
}

static void make_notices(puna_engine *engine, puna_status (*work)(puna_engine *engine, puna_error *err)) {
    engine->in_flight = engine->is_verifying = false;
    engine->n_notices = engine->next_notice = 0;
    puna_error *failure = &engine->record.failure;
    failure->status = work(engine, failure);
    if (failure->status != PUNA_OK) fail_running_requests(engine, failure);
}

void puna_step_finish(puna_engine *engine) {
    engine->record.steps++;
    engine->record.sequences += (uint64_t)engine->scheduler.batch.n_runs;
    make_notices(engine, conclude_step);
}

void puna_step_verify(puna_engine *engine) { make_notices(engine, verify_drafts); }
