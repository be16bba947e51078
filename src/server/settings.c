/* The fields that steer generation. They are the same in every dialect, once it has been translated. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "server/job.h"

typedef struct {
    puna_request_options options;
    puna_sampling sampling;
} settings;

#define REAL(name, member) \
    { (name), offsetof(settings, member), true, 0 }
#define WHOLE(name, member, least) \
    { (name), offsetof(settings, member), false, (least) }

static const struct {
    const char *name;
    size_t offset;
    bool is_real;
    int32_t min;
} numbers[] = {
    WHOLE("max_tokens", options.max_tokens, -2),
    WHOLE("n_predict", options.max_tokens, -2),
    REAL("temperature", options.temperature),
    WHOLE("top_k", options.top_k, -1),
    REAL("top_p", options.top_p),
    REAL("min_p", options.min_p),
    WHOLE("min_keep", sampling.min_keep, 0),
    REAL("repeat_penalty", options.repeat_penalty),
    WHOLE("repeat_last_n", options.penalty_window, -1),
    REAL("presence_penalty", options.presence_penalty),
    REAL("frequency_penalty", options.frequency_penalty),
    REAL("dry_multiplier", sampling.dry_multiplier),
    REAL("dry_base", sampling.dry_base),
    WHOLE("dry_allowed_length", sampling.dry_allowed_length, 0),
    WHOLE("dry_penalty_last_n", sampling.dry_window, -1),
    REAL("top_n_sigma", sampling.top_n_sigma),
    REAL("typical_p", sampling.typical_p),
    REAL("xtc_probability", sampling.xtc_probability),
    REAL("xtc_threshold", sampling.xtc_threshold),
    REAL("dynatemp_range", sampling.dynatemp_range),
    REAL("dynatemp_exponent", sampling.dynatemp_exponent),
    WHOLE("mirostat", sampling.mirostat, 0),
    REAL("mirostat_tau", sampling.mirostat_tau),
    REAL("mirostat_eta", sampling.mirostat_eta),
    REAL("adaptive_target", sampling.adaptive_target),
    REAL("adaptive_decay", sampling.adaptive_decay),
};

json_t *puna_settings_describe(const puna_request_options *options, const puna_sampling *sampling) {
    const settings all = {*options, *sampling};
    const json_int_t seed = options->seed == PUNA_RANDOM_SEED ? UINT32_MAX : (json_int_t)options->seed;
    json_t *object = json_pack("{s:I, s:b}", "seed", seed, "ignore_eos", options->ignore_eos);
    for (size_t i = 0; i < PUNA_COUNT(numbers); i++) {
        const void *value = (const char *)&all + numbers[i].offset;
        puna_put(&object, numbers[i].name,
                 numbers[i].is_real ? puna_value_float(*(const float *)value) : json_integer(*(const int32_t *)value));
    }
    return object;
}

static puna_status read_numbers(puna_job *job, puna_error *err) {
    const puna_served *served = &job->exchange->server->served;
    settings all = {served->options, served->sampling};
    for (size_t i = 0; i < PUNA_COUNT(numbers); i++) {
        void *value = (char *)&all + numbers[i].offset;
        PUNA_TRY(numbers[i].is_real
                     ? puna_field_real(job->request, numbers[i].name, value, err)
                     : puna_field_int(job->request, numbers[i].name, numbers[i].min, INT32_MAX, value, err));
    }
    PUNA_TRY(puna_field_int(job->request, "max_completion_tokens", -2, INT32_MAX, &all.options.max_tokens, err));
    all.options.max_tokens = PUNA_MAX(all.options.max_tokens, -1);
    all.options.top_k = PUNA_MAX(all.options.top_k, 0);
    all.options.temperature = fmaxf(all.options.temperature, 0);
    job->options = all.options;
    job->sampling = all.sampling;

    const json_t *seed = puna_field(job->request, "seed");
    if (seed && !json_is_integer(seed)) return puna_field_refuse("seed", "a whole number", err);
    if (seed)
        job->options.seed =
            json_integer_value(seed) == UINT32_MAX ? PUNA_RANDOM_SEED : (uint64_t)json_integer_value(seed);
    return PUNA_OK;
}

/* `*out` stays NULL if the field is absent. One string counts as a list. */
static puna_status read_strings(puna_job *job, const char *key, size_t limit, const puna_str **out, size_t *count,
                                puna_error *err) {
    const json_t *value = puna_field(job->request, key);
    if (!value) return PUNA_OK;
    const size_t size = json_is_array(value) ? json_array_size(value) : 1;
    if (size > limit) return puna_fail(err, PUNA_ERR_LIMIT, "\"%s\" may have %zu strings at most", key, limit);
    puna_str *items = puna_arena_alloc(&job->arena, size + 1, sizeof *items);
    if (!(*out = items)) return puna_fail_memory(err);
    for (size_t i = 0; i < size; i++) {
        const json_t *item = json_is_array(value) ? json_array_get(value, i) : value;
        if (!json_is_string(item) || json_string_length(item) > PUNA_MAX_STOP_BYTES)
            return puna_fail(err, PUNA_ERR_ARGUMENT, "\"%s\" must be a list of strings of up to %d bytes", key,
                             PUNA_MAX_STOP_BYTES);
        if (json_string_length(item)) items[(*count)++] = puna_json_str(item);
    }
    return PUNA_OK;
}

static puna_status read_breakers(puna_job *job, puna_error *err) {
    const puna_str *given = NULL;
    size_t count = 0;
    PUNA_TRY(read_strings(job, "dry_sequence_breakers", PUNA_MAX_DRY_BREAKERS, &given, &count, err));
    if (!given) return PUNA_OK;
    const char **breakers = puna_arena_alloc(&job->arena, count + 1, sizeof *breakers);
    if (!breakers) return puna_fail_memory(err);
    for (size_t i = 0; i < count; i++) breakers[i] = given[i].data;
    job->sampling.dry_breakers = breakers;
    job->sampling.n_dry_breakers = count;
    return PUNA_OK;
}

static puna_status read_order(puna_job *job, puna_error *err) {
    const puna_str *names = NULL;
    size_t count = 0;
    PUNA_TRY(read_strings(job, "samplers", 2 * PUNA_STAGES, &names, &count, err));
    if (!names) return PUNA_OK;
    puna_buf joined = {0};
    bool has_infill = false;
    for (size_t i = 0; i < count; i++) {
        has_infill |= puna_str_is(names[i], "infill");
        if (!puna_str_is(names[i], "infill")) puna_buf_printf(&joined, "%s%s", joined.length ? ";" : "", names[i].data);
    }
    if (has_infill) puna_note_ignored(job->exchange, "samplers.infill");
    const bool are_letters = json_is_string(puna_field(job->request, "samplers"));
    const puna_status status =
        joined.failed ? puna_fail_memory(err)
                      : puna_stage_order_parse(puna_buf_str(&joined), are_letters, &job->sampling.order, err);
    puna_buf_free(&joined);
    if (status != PUNA_OK) puna_error_prefix(err, "\"samplers\"");
    return status;
}

/* ---- Logit bias ---- */

typedef struct {
    const puna_model *model;
    puna_tokens tokens; /* scratch */
    puna_logit_bias *items;
    size_t count, capacity;
} bias_list;

/* Takes `target`: an id, or text that stands for all of its tokens. */
static puna_status add_bias(bias_list *list, json_t *target, const json_t *bias, puna_error *err) {
    json_t *pieces = json_pack("[o]", target);
    list->tokens.count = 0;
    const puna_status status = puna_tokens_read(list->model, pieces, 0, &list->tokens, err);
    json_decref(pieces);
    PUNA_TRY(status);
    if (!json_is_number(bias) && !json_is_false(bias))
        return puna_fail(err, PUNA_ERR_ARGUMENT, "each bias must be a number, or false to ban the token");
    if (!PUNA_RESERVE(list->items, list->capacity, list->count + list->tokens.count + 1)) return puna_fail_memory(err);
    const float amount = json_is_false(bias) ? -INFINITY : (float)fmax(fmin(json_number_value(bias), 1e30), -1e30);
    for (size_t i = 0; i < list->tokens.count; i++)
        list->items[list->count++] = (puna_logit_bias){list->tokens.ids[i], amount};
    return PUNA_OK;
}

static puna_status collect_biases(json_t *given, bias_list *list, puna_error *err) {
    if (!json_is_object(given) && !json_is_array(given))
        return puna_fail(err, PUNA_ERR_ARGUMENT, "must be an object, or a list of [token, bias]");
    for (size_t i = 0; i < json_array_size(given); i++) {
        const json_t *pair = json_array_get(given, i);
        PUNA_TRY(add_bias(list, json_incref(json_array_get(pair, 0)), json_array_get(pair, 1), err));
    }
    const char *key;
    json_t *bias;
    json_object_foreach(given, key, bias) {
        char *end;
        const json_int_t id = strtoll(key, &end, 10);
        PUNA_TRY(add_bias(list, end != key && !*end ? json_integer(id) : json_string(key), bias, err));
    }
    return PUNA_OK;
}

static puna_status read_biases(puna_job *job, puna_error *err) {
    json_t *given = puna_field(job->request, "logit_bias");
    if (!given) return PUNA_OK;
    bias_list list = {.model = job->exchange->server->served.model};
    puna_status status = collect_biases(given, &list, err);
    puna_logit_bias *kept = puna_arena_alloc(&job->arena, list.count + 1, sizeof *kept);
    if (!kept) status = puna_fail_memory(err);
    if (kept && list.count) memcpy(kept, list.items, list.count * sizeof *kept);
    job->options.logit_bias = kept;
    job->options.n_logit_bias = list.count;
    puna_free(list.items);
    puna_free(list.tokens.ids);
    if (status != PUNA_OK) puna_error_prefix(err, "\"logit_bias\"");
    return status;
}

/* ---- The rest ---- */

/* "logprobs" is a switch in OpenAI's chats, and a count in its completions. */
static puna_status read_logprobs(puna_job *job, puna_error *err) {
    const json_t *request = job->request, *logprobs = puna_field(request, "logprobs");
    int32_t native = 0, top = -1;
    PUNA_TRY(puna_field_int(request, "n_probs", 0, PUNA_MAX_LOGPROBS, &native, err));
    PUNA_TRY(puna_field_int(request, "top_logprobs", 0, PUNA_MAX_LOGPROBS, &top, err));
    if (top > 0 && !json_is_true(logprobs))
        return puna_fail(err, PUNA_ERR_ARGUMENT, "\"top_logprobs\" needs \"logprobs\": true");
    job->top_logprobs = json_is_true(logprobs) ? (top < 0 ? 20 : top) : native ? native : -1;
    if (!json_is_boolean(logprobs))
        PUNA_TRY(puna_field_int(request, "logprobs", 0, PUNA_MAX_LOGPROBS, &job->top_logprobs, err));
    job->options.n_logprobs = job->top_logprobs < 0 ? 0 : (size_t)PUNA_MAX(job->top_logprobs, 1);
    return puna_field_flag(request, "post_sampling_probs", &job->sampling.final_logprobs, err);
}

static puna_status read_controls(puna_job *job, puna_error *err) {
    const json_t *request = job->request;
    const struct {
        const char *name;
        bool *out;
    } flags[] = {{"stream", &job->is_stream},
                 {"cache_prompt", &job->options.reuse_prefix},
                 {"ignore_eos", &job->options.ignore_eos},
                 {"grammar_lazy", &job->has_lazy_grammar},
                 {"return_progress", &job->wants_progress},
                 {"return_tokens", &job->wants_tokens},
                 {"timings_per_token", &job->wants_timings}};
    for (size_t i = 0; i < PUNA_COUNT(flags); i++) PUNA_TRY(puna_field_flag(request, flags[i].name, flags[i].out, err));
    PUNA_TRY(puna_field_expect(request, "stream_options", JSON_OBJECT, err));
    PUNA_TRY(puna_field_flag(puna_field(request, "stream_options"), "include_usage", &job->wants_usage, err));
    PUNA_TRY(puna_field_expect(request, "grammar", JSON_STRING, err));
    PUNA_TRY(puna_field_expect(request, "model", JSON_STRING, err));

    if (job->has_lazy_grammar && !json_array_size(puna_field(request, "grammar_triggers")))
        return puna_field_refuse("grammar_triggers", "a list of one or more, for \"grammar_lazy\"", err);
    if (job->has_lazy_grammar && !puna_field_text(request, "grammar").length)
        return puna_field_refuse("grammar", "given, for \"grammar_lazy\"", err);
    PUNA_TRY(puna_field_int(request, "sse_ping_interval", -1, INT32_MAX, &job->exchange->ping_seconds, err));

    job->copies = 1;
    job->kept_tokens = job->exchange->server->config->kept_tokens;
    PUNA_TRY(puna_field_int(request, "n", 1, PUNA_MAX_CHOICES, &job->copies, err));
    PUNA_TRY(puna_field_int(request, "n_cmpl", 1, PUNA_MAX_CHOICES, &job->copies, err));
    PUNA_TRY(puna_field_int(request, "n_keep", -1, INT32_MAX, &job->kept_tokens, err));
    PUNA_TRY(puna_field_int(request, "n_indent", 0, INT32_MAX, &job->min_indent, err));
    return puna_field_int(request, "t_max_predict_ms", -1, INT32_MAX, &job->max_generation_ms, err);
}

static puna_status account_for_the_rest(puna_job *job, puna_error *err) {
    static const char *const refused[] = {"image_data", "functions",          "function_call",
                                          "audio",      "web_search_options", NULL};
    static const char *const ignored[] = {"t_max_prompt_ms",
                                          "n_discard",
                                          "n_cache_reuse",
                                          "backend_sampling",
                                          "prediction",
                                          "verbosity",
                                          "verbose",
                                          "chat_format",
                                          "chat_parser",
                                          "generation_prompt",
                                          "parse_tool_calls",
                                          "reasoning_budget_start_tag",
                                          "reasoning_budget_end_tag",
                                          "reasoning_budget_end_tags",
                                          NULL};
    int32_t slot = -1;
    PUNA_TRY(puna_field_int(job->request, "id_slot", -1, INT32_MAX, &slot, err));
    job->slot = slot < 0 ? -1 : slot % job->exchange->server->n_slots;
    if (json_is_true(puna_field(job->request, "store"))) puna_note_ignored(job->exchange, "store");
    if (!job->has_lazy_grammar && json_array_size(puna_field(job->request, "grammar_triggers")))
        puna_note_ignored(job->exchange, "grammar_triggers");
    bool speculates = false;
    for (void *at = json_object_iter(job->request); at; at = json_object_iter_next(job->request, at))
        speculates |= puna_str_starts(puna_str_of(json_object_iter_key(at)), "speculative");
    if (speculates) puna_note_ignored(job->exchange, "speculative");
    puna_note_ignored_among(job->exchange, job->request, ignored);
    return puna_fields_refuse(job->request, refused, err);
}

puna_status puna_job_read_settings(puna_job *job, puna_error *err) {
    PUNA_TRY(read_numbers(job, err));
    PUNA_TRY(read_controls(job, err));
    PUNA_TRY(read_strings(job, "stop", PUNA_MAX_STOPS, &job->stops, &job->n_stops, err));
    if (job->n_stops == 0) {
        job->stops = job->exchange->server->config->stops;
        job->n_stops = job->exchange->server->config->n_stops;
    }
    PUNA_TRY(read_strings(job, "preserved_tokens", PUNA_MAX_STOPS, &job->preserved, &job->n_preserved, err));
    PUNA_TRY(read_breakers(job, err));
    PUNA_TRY(read_order(job, err));
    PUNA_TRY(read_biases(job, err));
    PUNA_TRY(read_logprobs(job, err));
    PUNA_TRY(puna_job_read_adapters(job, err));
    PUNA_TRY(account_for_the_rest(job, err));
    return puna_sampling_check(&job->options, &job->sampling, err);
}
