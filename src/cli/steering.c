#include "cli/steering.h"

#include <stdlib.h>
#include <string.h>

#include "cli/text.h"

static void take_real(puna_real_arg arg, float *setting) { *setting = arg.given ? arg.value : *setting; }
static void take_int(puna_int_arg arg, int32_t *setting) { *setting = arg.given ? arg.value : *setting; }

static void read_options(const puna_args *args, puna_request_options *options) {
    options->seed = args->seed;
    options->ignore_eos = args->ignore_eos;
    if (args->max_tokens.given) options->max_tokens = PUNA_MAX(args->max_tokens.value, -1);
    if (args->temperature.given) options->temperature = PUNA_MAX(args->temperature.value, 0);
    if (args->top_k.given) options->top_k = PUNA_MAX(args->top_k.value, 0);
    take_real(args->top_p, &options->top_p);
    take_real(args->min_p, &options->min_p);
    take_real(args->repeat_penalty, &options->repeat_penalty);
    take_real(args->presence_penalty, &options->presence_penalty);
    take_real(args->frequency_penalty, &options->frequency_penalty);
    take_int(args->penalty_window, &options->penalty_window);
}

static puna_status read_sampling(const puna_args *args, puna_sampling *sampling, puna_error *err) {
    take_real(args->dry.multiplier, &sampling->dry_multiplier);
    take_real(args->dry.base, &sampling->dry_base);
    take_int(args->dry.allowed_length, &sampling->dry_allowed_length);
    take_int(args->dry.window, &sampling->dry_window);
    take_real(args->top_n_sigma, &sampling->top_n_sigma);
    take_real(args->typical_p, &sampling->typical_p);
    take_real(args->xtc_probability, &sampling->xtc_probability);
    take_real(args->xtc_threshold, &sampling->xtc_threshold);
    take_real(args->dynatemp_range, &sampling->dynatemp_range);
    take_real(args->dynatemp_exponent, &sampling->dynatemp_exponent);
    take_int(args->mirostat, &sampling->mirostat);
    take_real(args->mirostat_tau, &sampling->mirostat_tau);
    take_real(args->mirostat_eta, &sampling->mirostat_eta);
    take_real(args->adaptive_target, &sampling->adaptive_target);
    take_real(args->adaptive_decay, &sampling->adaptive_decay);
    const puna_source_arg order = args->samplers;
    return order.text ? puna_stage_order_parse(puna_str_of(order.text), order.is_reference, &sampling->order, err)
                      : PUNA_OK;
}

/* NULL when out of memory. */
static const char *expanded(const puna_args *args, const char *typed) {
    puna_buf text = {0};
    puna_buf_add_text(&text, typed);
    puna_text_expand_escapes(&text);
    const char *copy = text.failed ? NULL : puna_arena_text(args->arena, text.data, text.length);
    puna_buf_free(&text);
    return copy;
}

puna_status puna_steering_read_stops(const puna_args *args, const puna_str **out, size_t *count, puna_error *err) {
    puna_str *stops = puna_arena_alloc(args->arena, args->stops.count + 1, sizeof *stops);
    if (!(*out = stops)) return puna_fail_memory(err);
    for (*count = 0; *count < args->stops.count; ++*count) {
        const char *text = expanded(args, args->stops.items[*count]);
        if (!text) return puna_fail_memory(err);
        if (!*text) return puna_fail(err, PUNA_ERR_ARGUMENT, "--reverse-prompt: the text is empty");
        stops[*count] = puna_str_of(text);
    }
    return PUNA_OK;
}

static puna_status read_breakers(const puna_args *args, puna_sampling *sampling, puna_error *err) {
    const puna_text_list *given = &args->dry.breakers;
    if (given->count == 0) return PUNA_OK;
    const char **breakers = puna_arena_alloc(args->arena, given->count, sizeof *breakers);
    if (!breakers) return puna_fail_memory(err);
    sampling->dry_breakers = breakers;
    sampling->n_dry_breakers = 0;
    for (size_t i = 0; i < given->count; i++) {
        if (strcmp(given->items[i], "none") == 0) {
            sampling->n_dry_breakers = 0;
            continue;
        }
        if (!(breakers[sampling->n_dry_breakers++] = expanded(args, given->items[i]))) return puna_fail_memory(err);
    }
    return PUNA_OK;
}

static puna_status read_biases(const puna_args *args, puna_request_options *options, puna_error *err) {
    if (!args->logit_bias) return PUNA_OK;
    puna_logit_bias *biases = puna_arena_alloc(args->arena, strlen(args->logit_bias) / 3, sizeof *biases);
    if (!biases) return puna_fail_memory(err);
    options->logit_bias = biases;
    for (const char *item = args->logit_bias;; item++) {
        char *sign, *end;
        const long long token = strtoll(item, &sign, 10);
        const float bias = strtof(sign, &end);
        const size_t length = strcspn(item, ",");
        if (sign == item || token < 0 || token > INT32_MAX || (*sign != '+' && *sign != '-') || end != item + length)
            return puna_fail(err, PUNA_ERR_ARGUMENT,
                             "--logit-bias: '%.*s' is not a token's id and a signed bias, such as 15043+1 or 15043-inf",
                             PUNA_STR_ARG(((puna_str){item, length})));
        biases[options->n_logit_bias++] = (puna_logit_bias){(puna_token)token, bias};
        if (!*(item = end)) return PUNA_OK;
    }
}

static puna_status compile_schema(puna_steering *steering, const puna_args *args, puna_str text, const char *name,
                                  puna_error *err) {
    PUNA_TRY(puna_json_parse(text, name, &steering->schema, err));
    /* In llama.cpp, {} asks for any object. */
    if (json_is_object(steering->schema) && json_object_size(steering->schema) == 0 &&
        json_object_set_new(steering->schema, "type", json_string("object")) != 0)
        return puna_fail_memory(err);
    const puna_status status =
        puna_grammar_from_schema(steering->schema, &args->console->reporter, &steering->grammar, err);
    if (status != PUNA_OK && args->json_schema.is_reference) puna_error_prefix(err, "%s", name);
    return status;
}

static bool is_given(puna_source_arg source) { return source.text && source.text[0]; }

static puna_status read_grammar(puna_steering *steering, const puna_args *args, const puna_model *model,
                                puna_error *err) {
    const bool is_schema = is_given(args->json_schema);
    if (is_schema && is_given(args->grammar))
        return puna_fail(err, PUNA_ERR_ARGUMENT, "give either a grammar or a JSON Schema, not both");
    const puna_source_arg source = is_schema ? args->json_schema : args->grammar;
    if (!is_given(source)) return PUNA_OK;

    puna_buf file = {0};
    puna_status status =
        source.is_reference ? puna_text_read(source.text, &args->console->reporter, &file, err) : PUNA_OK;
    const puna_str text = source.is_reference ? puna_buf_str(&file) : puna_str_of(source.text);
    if (status == PUNA_OK && is_schema) {
        status = compile_schema(steering, args, text, source.is_reference ? source.text : "--json-schema", err);
    } else if (status == PUNA_OK) {
        status = puna_grammar_from_gbnf(text, model->tokenizer, &steering->grammar, err);
        if (status != PUNA_OK && source.is_reference) puna_error_prefix(err, "%s", source.text);
    }
    puna_buf_free(&file);
    return status;
}

puna_status puna_steering_read(puna_steering *steering, const puna_args *args, const puna_model *model,
                               puna_request_options *options, puna_error *err) {
    *options = model->request_defaults;
    steering->sampling = model->sampling_defaults;
    read_options(args, options);
    PUNA_TRY(read_sampling(args, &steering->sampling, err));
    PUNA_TRY(read_breakers(args, &steering->sampling, err));
    PUNA_TRY(read_biases(args, options, err));
    return read_grammar(steering, args, model, err);
}

void puna_steering_free(puna_steering *steering) {
    puna_grammar_free(steering->grammar);
    json_decref(steering->schema);
}
