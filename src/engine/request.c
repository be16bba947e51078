#include "engine/request.h"

#include <string.h>

#include "engine/options.h"

static puna_status check_options(const puna_model *model, const puna_request_options *options,
                                 const puna_sampling *sampling, puna_error *err) {
    if (options->max_tokens < -1)
        return puna_fail(err, PUNA_ERR_ARGUMENT, "max_tokens is %d, but must be -1 (no limit) or more",
                         options->max_tokens);
    if ((unsigned)options->logits > PUNA_LOGITS_ALL)
        return puna_fail(err, PUNA_ERR_ARGUMENT, "logits is %d, which is no puna_logits_mode", (int)options->logits);
    if (puna_network_embeds(model->network) && (options->logits || options->grammar || options->json_schema))
        return puna_fail(err, PUNA_ERR_ARGUMENT, "a model that embeds gives no logits and follows no grammar");
    if (options->adapter_scales)
        PUNA_TRY(puna_adapters_check_scales(model->network->adapters.count, options->adapter_scales,
                                            options->n_adapter_scales, err));
    PUNA_TRY(puna_sampling_check(options, sampling, err));
    for (size_t i = 0; i < options->n_logit_bias; i++)
        if (options->logit_bias[i].token < 0 || (size_t)options->logit_bias[i].token >= model->network->vocab_size)
            return puna_fail(err, PUNA_ERR_ARGUMENT, "a logit bias is for token %d, but the model's ids are 0 to %zu",
                             options->logit_bias[i].token, model->network->vocab_size - 1);
    return PUNA_OK;
}

static puna_status check_prompt(const puna_model *model, const puna_tokens *tokens, int32_t context, puna_error *err) {
    if (tokens->count == 0) return puna_fail(err, PUNA_ERR_ARGUMENT, "the prompt is empty");
    if (tokens->count > (size_t)context)
        return puna_fail(err, PUNA_ERR_LIMIT,
                         "the prompt has %zu tokens, but the context holds %d; shorten it or raise the context (-c)",
                         tokens->count, context);
    return puna_model_check_tokens(model, tokens->ids, tokens->count, err);
}

static puna_status prepare_pick(puna_request *request, puna_error *err) {
    puna_task *task = &request->task;
    if (task->n_tokens == request->max_length) return PUNA_OK;
    if (request->constraint) PUNA_TRY(puna_constraint_mask(request->constraint, &request->sampler.pick.allowed, err));
    puna_sampler_prepare(&request->sampler, task->tokens, task->n_tokens);
    task->pick = request->sampler.pick;
    task->pick_is_fixed = !request->constraint && !request->sampler.early_penalties && !request->sampler.early_dry;
    task->first_output = PUNA_MIN(task->first_output, task->n_tokens - 1);
    return PUNA_OK;
}

/* Converters to GGUF fill the tokenizer up to the padded size of the weights, with tokens that have no text. */
puna_vocabulary puna_vocabulary_of(const puna_tokenizer *tokenizer) {
    puna_vocabulary vocabulary = {.n_tokens = (int32_t)puna_tokenizer_size(tokenizer), .tokenizer = tokenizer};
    vocabulary.stops = puna_tokenizer_stops(tokenizer, &vocabulary.n_stops);
    vocabulary.suppressed = puna_tokenizer_suppressed(tokenizer, &vocabulary.n_suppressed);
    const puna_token last_stop = vocabulary.n_stops ? vocabulary.stops[vocabulary.n_stops - 1] : 0;
    while (vocabulary.n_tokens - 1 > last_stop && puna_tokenizer_piece(tokenizer, vocabulary.n_tokens - 1).length == 0)
        vocabulary.n_tokens--;
    return vocabulary;
}

static bool fill_to_embed(puna_request *request, const puna_network *network, const puna_prompt *prompt) {
    puna_task *task = &request->task;
    const int32_t length = request->max_length = request->prompt_tokens;
    if (!puna_task_init(task, network->graph.n_groups, length) ||
        !puna_embedding_init(&request->embedding, &network->pooling, length))
        return false;
    memcpy(task->tokens, prompt->tokens.ids, prompt->tokens.count * sizeof *task->tokens);
    task->n_tokens = length;
    task->second_text = network->pooling.has_segments ? (int32_t)prompt->second_text : 0;
    task->reuse_prefix =
        request->options.reuse_prefix && network->is_causal && network->pooling.tokens == PUNA_POOL_LAST;
    puna_embedding_choose_rows(&network->pooling, task);
    return true;
}

/* So that no penalty counts them. The engine gives them their names later. */
static void hide_placeholders(const puna_media_spans *media, puna_task *task) {
    for (const puna_media_span *span = media->spans; media->count && span < media->spans + media->count; span++)
        for (int32_t i = PUNA_MAX(span->first_token, 0); i < task->n_tokens && i - span->first_token < span->count; i++)
            task->tokens[i] = -1;
}

static bool fill(puna_request *request, const puna_model *model, const puna_prompt *prompt,
                 const puna_sampling *sampling, int32_t context) {
    const puna_request_options *options = &request->options;
    request->prompt_tokens = (int32_t)prompt->tokens.count;
    const int32_t room = context - request->prompt_tokens;
    request->max_length =
        request->prompt_tokens + (options->max_tokens < 0 ? room : PUNA_MIN(options->max_tokens, room));
    request->cached_tokens = -1;
    if (puna_network_embeds(model->network)) return fill_to_embed(request, model->network, prompt);

    const puna_vocabulary vocabulary = puna_vocabulary_of(model->tokenizer);
    puna_task *task = &request->task;
    if (!puna_task_init(task, model->network->graph.n_groups, request->max_length) ||
        !puna_checkpoints_init(&task->checkpoints, prompt) ||
        !puna_sampler_init(&request->sampler, options, sampling, &vocabulary, request->max_length) ||
        !puna_logprobs_init(&request->logprobs, (int32_t)options->n_logprobs))
        return false;

    memcpy(task->tokens, prompt->tokens.ids, prompt->tokens.count * sizeof *task->tokens);
    task->n_tokens = request->prompt_tokens;
    hide_placeholders(&prompt->media, task);
    task->reuse_prefix = options->reuse_prefix;
    if (options->logits == PUNA_LOGITS_ALL) task->first_output = 0;
    return prepare_pick(request, NULL) == PUNA_OK;
}

static void choose_adapters(puna_request *request, const puna_adapter_set *set) {
    const float *given = request->options.adapter_scales;
    for (size_t i = 0; i < (given ? request->options.n_adapter_scales : set->count); i++)
        request->adapter_scales[i] = (given ? given : set->scales)[i];
    request->task.adapter_scales = request->adapter_scales;
    request->task.sequence.variant = puna_adapters_variant(set, request->adapter_scales);
}

puna_status puna_request_create(const puna_model *model, const puna_prompt *prompt, const puna_request_options *options,
                                const puna_sampling *sampling, int32_t context, puna_request **out, puna_error *err) {
    *out = NULL;
    puna_request_options settings = model->request_defaults;
    PUNA_TRY(puna_options_read(&settings, options, "puna_request_options", err));
    if (!sampling) sampling = options ? &puna_sampling_defaults : &model->sampling_defaults;
    PUNA_TRY(check_options(model, &settings, sampling, err));
    PUNA_TRY(check_prompt(model, &prompt->tokens, context, err));

    puna_request *request = puna_calloc(1, sizeof *request);
    if (!request) return puna_fail_memory(err);
    request->options = settings;
    if (!fill(request, model, prompt, sampling, context)) {
        puna_request_free(request);
        return puna_fail_memory(err);
    }
    choose_adapters(request, &model->network->adapters);
    *out = request;
    return PUNA_OK;
}

static puna_status compile_grammar(const puna_request_options *options, const puna_model *model, puna_grammar **out,
                                   puna_error *err) {
    if (options->grammar) return puna_grammar_from_gbnf(puna_str_of(options->grammar), model->tokenizer, out, err);
    json_t *schema;
    PUNA_TRY(puna_json_parse(puna_str_of(options->json_schema), "json_schema", &schema, err));
    const puna_status status = puna_grammar_from_schema(schema, &model->reporter, out, err);
    json_decref(schema);
    return status;
}

puna_status puna_request_constrain(puna_request *request, const puna_model *model, const puna_grammar *grammar,
                                   const puna_token_index *index, puna_error *err) {
    if (!!grammar + !!request->options.grammar + !!request->options.json_schema > 1)
        return puna_fail(err, PUNA_ERR_ARGUMENT, "a request can follow only one grammar or JSON Schema");
    puna_grammar *own = NULL;
    if (!grammar) PUNA_TRY(compile_grammar(&request->options, model, &own, err));
    const puna_status status = puna_constraint_create(grammar ? grammar : own, index, &request->constraint, err);
    puna_grammar_free(own);
    return status == PUNA_OK ? prepare_pick(request, err) : status;
}

void puna_request_free(puna_request *request) {
    if (!request) return;
    puna_task_free(&request->task);
    puna_sampler_free(&request->sampler);
    puna_constraint_free(request->constraint);
    puna_logprobs_free(&request->logprobs);
    puna_embedding_free(&request->embedding);
    puna_ngrams_free(&request->ngrams);
    puna_shadow_free(request->shadow);
    puna_free(request);
}

puna_status puna_request_append(puna_request *request, puna_token token) {
    request->task.tokens[request->task.n_tokens++] = token;
    if (request->constraint) PUNA_TRY(puna_constraint_accept(request->constraint, token, &request->error));
    return prepare_pick(request, &request->error);
}

puna_end_reason puna_request_limit_reached(const puna_request *request) {
    if (request->task.n_tokens < request->max_length) return 0;
    const int32_t generated = request->task.n_tokens - request->prompt_tokens;
    return generated == request->options.max_tokens ? PUNA_END_LENGTH : PUNA_END_CONTEXT;
}

puna_event puna_request_summary(const puna_request *request) {
    const int64_t prompt_done = request->prompt_done_ns ? request->prompt_done_ns : request->ended_ns;
    const int64_t started = request->started_ns ? request->started_ns : prompt_done;
    const bool has_embedding = request->end_reason == PUNA_END_STOP;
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
        .embedding = has_embedding ? request->embedding.values : NULL,
        .embedding_length = has_embedding ? request->embedding.count : 0,
    };
}
