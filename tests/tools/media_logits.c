/* Runs the JSON job on standard input, and prints its rounds with the results added.
 *
 * The job has "model", "mmproj", "device", settings of the engine, and "rounds". Those are lists of requests, which are
 * submitted together. A request has "text" with a marker for each of its "files", which are in base64. */
#include <stdio.h>
#include <string.h>

#include "engine/state.h"
#include "media/reader.h"

static int32_t number(const json_t *object, const char *key) {
    return (int32_t)json_integer_value(json_object_get(object, key));
}
static bool flag(const json_t *object, const char *key) { return json_is_true(json_object_get(object, key)); }
static const char *text(const json_t *object, const char *key) {
    return json_string_value(json_object_get(object, key));
}

static void print_log(void *user, puna_log_level level, const char *line) {
    (void)user;
    fprintf(stderr, "%s%s\n", level == PUNA_LOG_WARNING ? "warning: " : "", line);
}

static puna_status make_prompt(const puna_model *model, const json_t *request, puna_prompt *prompt, puna_error *err) {
    const json_t *files = json_object_get(request, "files");
    const puna_text source = {puna_json_str(json_object_get(request, "text")), PUNA_PARSE_SPECIAL};
    if (json_array_size(files) == 0) return puna_tokenizer_encode(model->tokenizer, &source, &prompt->tokens, err);
    puna_media_reader reader = {.specs = model->media};
    puna_status status = PUNA_OK;
    for (size_t i = 0; status == PUNA_OK && i < json_array_size(files); i++)
        status = puna_media_read_source(&reader, PUNA_MEDIA_KINDS, puna_json_str(json_array_get(files, i)), err);
    if (status == PUNA_OK) status = puna_attachments_encode(&reader.files, model->tokenizer, &source, prompt, err);
    puna_attachments_clear(&reader.files);
    return status;
}

/* The request's own object collects its results. */
static puna_status submit(puna_engine *engine, json_t *request, puna_error *err) {
    const puna_logit_bias forced = {number(request, "forced"), 1000};
    puna_request_options options = PUNA_REQUEST_OPTIONS_INIT;
    options.temperature = 0;
    options.ignore_eos = true;
    options.max_tokens = number(request, "new_tokens");
    options.logits = flag(request, "all_logits") ? PUNA_LOGITS_ALL : PUNA_LOGITS_GENERATED;
    options.reuse_prefix = !flag(request, "fresh");
    options.frequency_penalty = (float)number(request, "penalty");
    options.logit_bias = &forced;
    options.n_logit_bias = forced.token != 0;
    options.user = request;
    puna_sampling sampling = puna_sampling_defaults;
    sampling.dry_multiplier = options.frequency_penalty;

    puna_prompt prompt = {0};
    puna_status status = make_prompt(engine->model, request, &prompt, err);
    prompt.tokens.count -= status == PUNA_OK ? (size_t)number(request, "cut") : 0;
    if (status == PUNA_OK)
        status = puna_submit_with(engine, &prompt, &options, (puna_request_extras){.sampling = &sampling}, NULL, err);
    puna_prompt_clear(&prompt);
    json_object_del(request, "files");
    json_object_set_new(request, "logits", json_object());
    json_object_set_new(request, "tokens", json_array());
    json_object_set_new(request, "encoded_by_token", json_array());
    return status;
}

static void take_event(puna_engine *engine, const puna_event *event) {
    json_t *request = event->user;
    const json_int_t encoded = (json_int_t)engine->encoders.n_encoded;
    if (event->kind == PUNA_EVENT_PROGRESS && flag(request, "cancel") && engine->encoders.item)
        puna_cancel(engine, event->request);
    if (event->kind == PUNA_EVENT_TOKEN) {
        json_array_append_new(json_object_get(request, "tokens"), json_integer(event->token));
        json_array_append_new(json_object_get(request, "encoded_by_token"), json_integer(encoded));
    }
    if (event->kind == PUNA_EVENT_LOGITS) {
        json_t *row = json_array();
        for (size_t i = 0; i < puna_model_vocab_size(engine->model); i++)
            json_array_append_new(row, json_real(event->logits[i]));
        char position[16];
        snprintf(position, sizeof position, "%d", event->position);
        json_object_set_new(json_object_get(request, "logits"), position, row);
    }
    if (event->kind != PUNA_EVENT_END) return;
    json_object_update_new(request, json_pack("{s:i, s:i, s:I, s:I, s:s?}", "prompt_tokens", event->prompt_tokens,
                                              "cached", event->cached_tokens, "encoded", encoded, "drafted",
                                              (json_int_t)engine->record.event_drafts.tokens, "error",
                                              event->error ? event->error->message : NULL));
}

static puna_status run_rounds(puna_engine *engine, json_t *rounds, puna_error *err) {
    for (size_t r = 0; r < json_array_size(rounds); r++) {
        json_t *round = json_array_get(rounds, r);
        for (size_t i = 0; i < json_array_size(round); i++) PUNA_TRY(submit(engine, json_array_get(round, i), err));
        for (const puna_event *event; (event = puna_next_event(engine));) take_event(engine, event);
    }
    json_dumpf(rounds, stdout, JSON_REAL_PRECISION(9));
    return PUNA_OK;
}

static puna_status run_job(const json_t *job, puna_model **model, puna_engine **engine, puna_error *err) {
    puna_model_options files = PUNA_MODEL_OPTIONS_INIT;
    files.quant = text(job, "quant");
    files.mmproj = text(job, "mmproj");
    files.image_min_tokens = number(job, "min_tokens");
    files.image_max_tokens = number(job, "max_tokens");
    files.reporter.log = print_log;
    PUNA_TRY(puna_model_load(text(job, "model"), &files, model, err));

    puna_engine_options options = PUNA_ENGINE_OPTIONS_INIT;
    options.device = text(job, "device");
    options.threads = PUNA_MAX(number(job, "threads"), 1);
    options.context = number(job, "context");
    options.chunk_tokens = number(job, "chunk");
    const puna_placement_options placement = {.encoders_on_host = flag(job, "encoders_on_host"),
                                              .split.mode = flag(job, "tensor") ? PUNA_SPLIT_TENSOR : PUNA_SPLIT_UNSET,
                                              .speculation = {.uses_ngrams = flag(job, "ngrams"),
                                                              .uses_predictor = flag(job, "predictor"),
                                                              .least = number(job, "least_draft"),
                                                              .model_path = text(job, "draft"),
                                                              .model_quant = files.quant}};
    PUNA_TRY(puna_engine_create_placed(*model, &options, &placement, engine, err));
    return run_rounds(*engine, json_object_get(job, "rounds"), err);
}

int main(void) {
    json_t *job = json_loadf(stdin, 0, NULL);
    puna_model *model = NULL;
    puna_engine *engine = NULL;
    puna_error err;
    const puna_status status = run_job(job, &model, &engine, &err);
    if (status != PUNA_OK) fprintf(stderr, "%s\n", err.message);
    puna_engine_free(engine);
    puna_model_free(model);
    json_decref(job);
    return status != PUNA_OK;
}
