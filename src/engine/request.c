#include "engine/request.h"

#include <string.h>

#include "engine/options.h"

static puna_status check_options(const puna_request_options *options, puna_error *err) {
    if (options->max_tokens < -1)
        return puna_fail(err, PUNA_ERR_ARGUMENT, "max_tokens is %d, but must be -1 (no limit) or more",
                         options->max_tokens);
    if ((unsigned)options->logits > PUNA_LOGITS_ALL)
        return puna_fail(err, PUNA_ERR_ARGUMENT, "logits is %d, which is no puna_logits_mode", (int)options->logits);
    return puna_sampler_check(options, err);
}

static puna_status check_prompt(const puna_model *model, const puna_tokens *tokens, int32_t context, puna_error *err) {
    if (tokens->count == 0) return puna_fail(err, PUNA_ERR_ARGUMENT, "the prompt is empty");
    if (tokens->count > (size_t)context)
        return puna_fail(err, PUNA_ERR_LIMIT,
                         "the prompt has %zu tokens, but the context holds %d; shorten it or raise the context (-c)",
                         tokens->count, context);
    return puna_model_check_tokens(model, tokens->ids, tokens->count, err);
}

static void prepare_pick(puna_request *request) {
    puna_task *task = &request->task;
    if (task->n_tokens == request->max_length) return;
    puna_sampler_prepare(&request->sampler, task->tokens, task->n_tokens);
    task->pick = request->sampler.pick;
    task->first_output = PUNA_MIN(task->first_output, task->n_tokens - 1);
}

/* At the start of each message, and at the last token, which the same prompt would compute again. */
static bool place_checkpoints(puna_task *task, const puna_prompt *prompt) {
    const int32_t last = (int32_t)prompt->tokens.count - 1;
    task->checkpoints = puna_malloc(prompt->n_boundaries + 1, sizeof *task->checkpoints);
    if (!task->checkpoints) return false;
    for (size_t i = 0; i < prompt->n_boundaries && prompt->boundaries[i] < last; i++)
        task->checkpoints[task->n_checkpoints++] = prompt->boundaries[i];
    task->checkpoints[task->n_checkpoints++] = last;
    return true;
}

static bool fill(puna_request *request, const puna_model *model, const puna_prompt *prompt, int32_t context) {
    const puna_request_options *options = &request->options;
    request->prompt_tokens = (int32_t)prompt->tokens.count;
    const int32_t room = context - request->prompt_tokens;
    request->max_length =
        request->prompt_tokens + (options->max_tokens < 0 ? room : PUNA_MIN(options->max_tokens, room));
    request->cached_tokens = -1;

    puna_vocabulary vocabulary = {.n_tokens = (int32_t)puna_tokenizer_size(model->tokenizer)};
    vocabulary.stops = puna_tokenizer_stops(model->tokenizer, &vocabulary.n_stops);
    puna_task *task = &request->task;
    if (!puna_task_init(task, model->network->graph.n_groups, request->max_length) ||
        !place_checkpoints(task, prompt) ||
        !puna_sampler_init(&request->sampler, options, &vocabulary, request->max_length))
        return false;

    memcpy(task->tokens, prompt->tokens.ids, prompt->tokens.count * sizeof *task->tokens);
    task->n_tokens = request->prompt_tokens;
    task->reuse_prefix = options->reuse_prefix;
    if (options->logits == PUNA_LOGITS_ALL) task->first_output = 0;
    prepare_pick(request);
    return true;
}

puna_status puna_request_create(const puna_model *model, const puna_prompt *prompt, const puna_request_options *options,
                                int32_t context, puna_request **out, puna_error *err) {
    *out = NULL;
    puna_request_options settings = model->request_defaults;
    PUNA_TRY(puna_options_read(&settings, options, "puna_request_options", err));
    PUNA_TRY(check_options(&settings, err));
    PUNA_TRY(check_prompt(model, &prompt->tokens, context, err));

    puna_request *request = puna_calloc(1, sizeof *request);
    if (!request) return puna_fail_memory(err);
    request->options = settings;
    if (!fill(request, model, prompt, context)) {
        puna_request_free(request);
        return puna_fail_memory(err);
    }
    *out = request;
    return PUNA_OK;
}

void puna_request_free(puna_request *request) {
    if (!request) return;
    puna_task_free(&request->task);
    puna_sampler_free(&request->sampler);
    puna_free(request);
}

void puna_request_append(puna_request *request, puna_token token) {
    request->task.tokens[request->task.n_tokens++] = token;
    prepare_pick(request);
}

puna_end_reason puna_request_limit_reached(const puna_request *request) {
    if (request->task.n_tokens < request->max_length) return 0;
    const int32_t generated = request->task.n_tokens - request->prompt_tokens;
    return generated == request->options.max_tokens ? PUNA_END_LENGTH : PUNA_END_CONTEXT;
}

puna_event puna_request_summary(const puna_request *request) {
    const int64_t prompt_done = request->prompt_done_ns ? request->prompt_done_ns : request->ended_ns;
    const int64_t started = request->started_ns ? request->started_ns : prompt_done;
    return (puna_event){
        .kind = PUNA_EVENT_END,
        .request = request->id,
        .user = request->options.user,
        .reason = request->end_reason,
        .error = request->end_reason == PUNA_END_ERROR ? &request->error : NULL,
        .prompt_tokens = request->prompt_tokens,
        .cached_tokens = PUNA_MAX(request->cached_tokens, 0),
        .generated_tokens = request->task.n_tokens - request->prompt_tokens,
        .prompt_seconds = (double)(prompt_done - started) * 1e-9,
        .generation_seconds = (double)(request->ended_ns - prompt_done) * 1e-9,
    };
}
