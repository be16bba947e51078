#include "engine/model.h"

#include <float.h>

#include "engine/options.h"

static puna_status open_network(puna_model *model, const char *path, const puna_model_options *wish,
                                puna_model_extras extras, puna_error *err) {
    puna_network_options options = {
        .reporter = &model->reporter, .overrides = extras.overrides, .pooling = wish->pooling};
    options.adapters = wish->adapters, options.n_adapters = wish->n_adapters;
    options.predictor = extras.feeds_predictor ? PUNA_PREDICTOR_FEED : PUNA_PREDICTOR_IGNORE;
    options.takes_media = puna_model_takes_media(model);
    const char *quant = wish->quant;
    if (quant && !(options.quant = puna_type_named(puna_str_of(quant)))) {
        size_t count;
        const puna_type_info *types = puna_types(&count);
        puna_buf names = {0};
        for (size_t i = 0; i < count; i++) puna_buf_printf(&names, " %s", types[i].name);
        puna_error_set(err, PUNA_ERR_ARGUMENT, "unknown weight type '%.40s'; choose from%s", quant,
                       puna_buf_str(&names).data);
        puna_buf_free(&names);
        return PUNA_ERR_ARGUMENT;
    }
    return puna_network_open(path, &options, &model->network, err);
}

static puna_status load_tokenizer(puna_model *model, const char *path, puna_error *err) {
    const puna_network *network = model->network;
    if (network->folder) {
        PUNA_TRY(puna_tokenizer_from_folder(network->folder, &model->tokenizer, err));
    } else {
        const puna_status status = puna_tokenizer_from_gguf(network->metadata, &model->tokenizer, err);
        if (status != PUNA_OK) {
            puna_error_prefix(err, "%s", path);
            return status;
        }
    }
    /* Hugging Face models pad their embeddings; converters to GGUF pad the tokenizer to match. */
    const size_t tokens = puna_tokenizer_size(model->tokenizer);
    if (tokens == network->vocab_size || (network->folder && tokens < network->vocab_size)) return PUNA_OK;
    return puna_fail(err, PUNA_ERR_FORMAT,
                     "%s: the tokenizer has %zu tokens, but the weights have rows for %zu; they are of different "
                     "models, or one is damaged, so download the model again",
                     path, tokens, network->vocab_size);
}

/* A model whose own template is missing or broken still completes raw text. */
static puna_status load_template(puna_model *model, const char *path, const char *override, puna_error *err) {
    const puna_chat_template_origin origin = {.override = override,
                                              .metadata = model->network->metadata,
                                              .folder = model->network->folder,
                                              .tokenizer = model->tokenizer};
    puna_error *why = &model->template_error;
    const puna_status status = puna_chat_template_load(&origin, &model->chat_template, why);
    if (status == PUNA_ERR_MEMORY || (status != PUNA_OK && override)) return puna_fail(err, status, "%s", why->message);
    model->template_is_broken = status != PUNA_OK;
    if (model->template_is_broken)
        puna_error_prefix(why, "%s", path);
    else if (!model->chat_template)
        puna_error_set(why, PUNA_ERR_UNSUPPORTED, "%s has no chat template; supply one, or prompt it with raw text",
                       path);
    return PUNA_OK;
}

/* A bad recommendation is no reason to refuse a model. */
static void recommend_float(const puna_model *model, const char *key, double min, double max, float *option) {
    puna_error why;
    double value = *option;
    if (puna_metadata_float(model->network->metadata, key, min, max, &value, &why) == PUNA_OK)
        *option = (float)value;
    else
        puna_log(&model->reporter, PUNA_LOG_WARNING, "%s; using %g", why.message, (double)*option);
}

static void recommend_int(const puna_model *model, const char *key, int32_t min, int32_t max, int32_t *option) {
    puna_error why;
    int64_t value = *option;
    if (puna_metadata_int(model->network->metadata, key, min, max, &value, &why) == PUNA_OK)
        *option = (int32_t)value;
    else
        puna_log(&model->reporter, PUNA_LOG_WARNING, "%s; using %d", why.message, *option);
}

static void read_request_defaults(puna_model *model) {
    puna_request_options *defaults = &model->request_defaults;
    *defaults = (puna_request_options)PUNA_REQUEST_OPTIONS_INIT;
    recommend_float(model, "general.sampling.temp", 0, FLT_MAX, &defaults->temperature);
    recommend_float(model, "general.sampling.top_p", 0, 1, &defaults->top_p);
    recommend_float(model, "general.sampling.min_p", 0, 1, &defaults->min_p);
    recommend_float(model, "general.sampling.penalty_repeat", FLT_MIN, FLT_MAX, &defaults->repeat_penalty);
    recommend_int(model, "general.sampling.penalty_last_n", -1, INT32_MAX, &defaults->penalty_window);
    recommend_int(model, "general.sampling.top_k", -1, INT32_MAX, &defaults->top_k);
    defaults->top_k = PUNA_MAX(defaults->top_k, 0); /* files say -1 for off too */
}

static void read_sampling_defaults(puna_model *model) {
    puna_sampling *defaults = &model->sampling_defaults;
    *defaults = puna_sampling_defaults;
    recommend_float(model, "general.sampling.xtc_probability", 0, 1, &defaults->xtc_probability);
    recommend_float(model, "general.sampling.xtc_threshold", 0, 1, &defaults->xtc_threshold);
    recommend_int(model, "general.sampling.mirostat", 0, 2, &defaults->mirostat);
    recommend_float(model, "general.sampling.mirostat_tau", 0, FLT_MAX, &defaults->mirostat_tau);
    recommend_float(model, "general.sampling.mirostat_eta", 0, FLT_MAX, &defaults->mirostat_eta);
    puna_error why;
    puna_str order = {0};
    if (puna_metadata_string(model->network->metadata, "general.sampling.sequence", &order, &why) != PUNA_OK ||
        (order.length > 0 && puna_stage_order_parse(order, false, &defaults->order, &why) != PUNA_OK))
        puna_log(&model->reporter, PUNA_LOG_WARNING, "%s; using the usual order of samplers", why.message);
}

static puna_status load(puna_model *model, const char *path, const puna_model_options *options,
                        puna_model_extras extras, puna_error *err) {
    model->reporter = options->reporter;
    PUNA_TRY(puna_model_open_projectors(model, path, options, err));
    PUNA_TRY(open_network(model, path, options, extras, err));
    PUNA_TRY(puna_model_check_projectors(model, err));
    PUNA_TRY(load_tokenizer(model, path, err));
    PUNA_TRY(load_template(model, path, options->chat_template, err));
    read_request_defaults(model);
    read_sampling_defaults(model);
    return PUNA_OK;
}

puna_status puna_model_load(const char *path, const puna_model_options *options, puna_model **out, puna_error *err) {
    return puna_model_load_with(path, options, (puna_model_extras){0}, out, err);
}

puna_status puna_model_load_with(const char *path, const puna_model_options *options, puna_model_extras extras,
                                 puna_model **out, puna_error *err) {
    *out = NULL;
    if (!path) return puna_fail(err, PUNA_ERR_ARGUMENT, "no model path was given");
    puna_model_options settings = PUNA_MODEL_OPTIONS_INIT;
    PUNA_TRY(puna_options_read(&settings, options, "puna_model_options", err));

    puna_model *model = puna_calloc(1, sizeof *model);
    if (!model) return puna_fail_memory(err);
    const puna_status status = load(model, path, &settings, extras, err);
    if (status == PUNA_OK)
        *out = model;
    else
        puna_model_free(model);
    return status;
}

void puna_model_free(puna_model *model) {
    if (!model) return;
    puna_chat_template_free(model->chat_template); /* each borrows from the next */
    puna_tokenizer_free(model->tokenizer);
    puna_network_close(model->network);
    for (int kind = 0; kind < PUNA_MEDIA_KINDS; kind++) puna_projector_close(model->projectors[kind]);
    puna_free(model);
}

size_t puna_model_vocab_size(const puna_model *model) { return model->network->vocab_size; }

puna_status puna_model_check_tokens(const puna_model *model, const puna_token *tokens, size_t count, puna_error *err) {
    const size_t vocab_size = model->network->vocab_size;
    for (size_t i = 0; i < count; i++)
        if (tokens[i] < 0 || (size_t)tokens[i] >= vocab_size)
            return puna_fail(err, PUNA_ERR_ARGUMENT, "token %zu of the prompt is %d, but the model's ids are 0 to %zu",
                             i, tokens[i], vocab_size - 1);
    return PUNA_OK;
}

bool puna_model_is_stop(const puna_model *model, puna_token token) {
    size_t count;
    const puna_token *stops = puna_tokenizer_stops(model->tokenizer, &count);
    for (size_t i = 0; i < count; i++)
        if (stops[i] == token) return true;
    return false;
}
