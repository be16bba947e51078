/* Ollama's routes, for the one model that is loaded. */
#include <string.h>
#include <xxhash.h>

#include "base/calendar.h"
#include "base/system.h"
#include "server/media.h"
#include "server/routes.h"

/* Clients turn features on by Ollama's version; this is the first with all the fields that are taken here. */
#define OLLAMA_VERSION "0.12.11"

json_t *puna_ollama_time(int64_t seconds) {
    const struct tm time = puna_universal_time((time_t)seconds);
    char text[32];
    strftime(text, sizeof text, "%Y-%m-%dT%H:%M:%SZ", &time);
    return json_string(text);
}

/* ---- The model ---- */

static const puna_chat_format *format_of(const puna_model *model) {
    return model->chat_template ? puna_chat_template_format(model->chat_template, NULL) : NULL;
}

static json_t *describe_capabilities(const puna_model *model) {
    if (puna_network_embeds(model->network)) return json_pack("[s]", "embedding");
    const puna_chat_format *format = format_of(model);
    const bool sees = model->media[PUNA_MEDIA_IMAGE], hears = model->media[PUNA_MEDIA_AUDIO];
    return json_pack("[s, s*, s*, s*, s*, s*, s*]", "completion", format ? "tools" : NULL,
                     format && format->reply.reasoning_start.length ? "thinking" : NULL,
                     puna_infill_is_possible(model) ? "insert" : NULL, sees ? "vision" : NULL, hears ? "audio" : NULL,
                     sees || hears ? "multimodal" : NULL);
}

static json_t *describe_details(const puna_network *network) {
    const bool is_large = network->parameters >= 1000000000;
    const char *type = strrchr(network->description, ' ');
    return json_pack("{s:s, s:s, s:s, s:[s], s:o, s:s}", "parent_model", "", "format",
                     network->folder ? "safetensors" : "gguf", "family", network->arch, "families", network->arch,
                     "parameter_size",
                     json_sprintf("%.1f%s", (double)network->parameters / (is_large ? 1e9 : 1e6), is_large ? "B" : "M"),
                     "quantization_level", type ? type + 1 : "");
}

json_t *puna_ollama_digest(const char *name, uint64_t size) {
    unsigned long long words[4];
    for (size_t i = 0; i < PUNA_COUNT(words); i++) words[i] = XXH64(name, strlen(name), size + i);
    return json_sprintf("%016llx%016llx%016llx%016llx", words[0], words[1], words[2], words[3]);
}

json_t *puna_ollama_describe(const puna_server *server) {
    const puna_model *model = server->served.model;
    return json_pack("{s:o, s:o, s:o, s:I, s:o, s:o, s:o, s:i}", "name", puna_part_model(server), "model",
                     puna_part_model(server), "modified_at", puna_ollama_time(server->started), "size",
                     (json_int_t)model->network->weight_bytes, "digest",
                     puna_ollama_digest(server->served.path, model->network->weight_bytes), "details",
                     describe_details(model->network), "capabilities", describe_capabilities(model), "context_length",
                     server->context);
}

puna_status puna_ollama_tags(puna_exchange *x, json_t *body, puna_error *err) {
    (void)body, (void)err;
    return puna_reply(x, json_pack("{s:[o]}", "models", puna_ollama_describe(x->server)));
}

puna_status puna_ollama_version(puna_exchange *x, json_t *body, puna_error *err) {
    (void)body, (void)err;
    return puna_reply(x, json_pack("{s:s}", "version", OLLAMA_VERSION));
}

puna_status puna_ollama_show(puna_exchange *x, json_t *body, puna_error *err) {
    (void)body, (void)err;
    const puna_server *server = x->server;
    const puna_model *model = server->served.model;
    const puna_network *network = model->network;
    const puna_chat_format *format = format_of(model);
    /* Clients size their prompts by this length, so it is the one in force. */
    json_t *info =
        json_pack("{s:s, s:o, s:I, s+:i, s+:i, s+:I}", "general.architecture", network->arch, "general.basename",
                  puna_part_model(server), "general.parameter_count", (json_int_t)network->parameters, network->arch,
                  ".context_length", server->context, network->arch, ".block_count", network->layers, network->arch,
                  ".embedding_length", puna_part_width(network));
    return puna_reply(x, json_pack("{s:o, s:o, s:o, s:o, s:o}", "template",
                                   puna_value_text(format ? puna_jinja_source(format->jinja) : puna_str_of("")),
                                   "details", describe_details(network), "model_info", info, "capabilities",
                                   describe_capabilities(model), "modified_at", puna_ollama_time(server->started)));
}

/* ---- Replies ---- */

static json_t *describe_output(const puna_server *server, const puna_delta *delta, bool is_chat) {
    json_t *reply =
        json_pack("{s:o, s:o}", "model", puna_part_model(server), "created_at", puna_ollama_time(time(NULL)));
    json_t *text = puna_value_text(delta->content), *message = is_chat ? puna_part_message("assistant", text) : NULL;
    if (!is_chat) puna_put(&reply, "response", text);
    if (delta->reasoning.length) puna_put(is_chat ? &message : &reply, "thinking", puna_value_text(delta->reasoning));
    if (delta->n_calls) {
        json_t *calls = json_array();
        for (size_t i = 0; i < delta->n_calls; i++) {
            const puna_chat_call *call = &delta->calls[i];
            puna_append(&calls, json_pack("{s:o, s:{s:I, s:o, s:o}}", "id", puna_value_text(puna_buf_str(&call->id)),
                                          "function", "index", (json_int_t)(delta->first_call + i), "name",
                                          puna_value_text(call->tool->name), "arguments", puna_part_arguments(call)));
        }
        puna_put(&message, "tool_calls", calls);
    }
    if (is_chat) puna_put(&reply, "message", message);
    if (delta->n_scores) puna_put(&reply, "logprobs", puna_part_scores(delta));
    puna_put(&reply, "done", json_boolean(delta->is_last));
    return reply;
}

static json_t *nanoseconds(double seconds) { return json_integer((json_int_t)(seconds * 1e9)); }

static json_t *describe(puna_job *job, const puna_delta *delta) {
    const bool is_chat = job->exchange->route->handler == puna_ollama_chat;
    const puna_choice *choice = delta->choice;
    json_t *reply = describe_output(job->exchange->server, delta, is_chat);
    if (!delta->is_last) return reply;
    puna_put(&reply, "done_reason", json_string(puna_choice_was_cut(choice) ? "length" : "stop"));
    puna_put(&reply, "total_duration", json_integer(puna_now_ns() - job->received_ns));
    puna_put(&reply, "load_duration", json_integer(0));
    puna_put(&reply, "prompt_eval_count", json_integer(choice->prompt_tokens));
    puna_put(&reply, "prompt_eval_duration", nanoseconds(choice->prompt_seconds));
    puna_put(&reply, "eval_count", json_integer((json_int_t)choice->generated.count));
    puna_put(&reply, "eval_duration", nanoseconds(choice->generation_seconds));
    return reply;
}

static void add(puna_job *job, const puna_delta *delta) {
    puna_delta piece = *delta;
    piece.is_last = false;
    if (puna_delta_has_output(delta)) puna_stream_add(job->exchange, describe(job, &piece));
    if (delta->is_last)
        puna_stream_add(job->exchange, describe(job, &(puna_delta){.choice = delta->choice, .is_last = true}));
}

static const puna_dialect dialect = {.id_prefix = "", .add = add, .whole = describe};

/* A request with nothing to answer asks Ollama to load the model. */
static puna_status reply_loaded(puna_exchange *x, bool is_chat) {
    json_t *reply = describe_output(x->server, &(puna_delta){.is_last = true}, is_chat);
    puna_put(&reply, "done_reason", json_string("load"));
    puna_reply(x, reply);
    puna_buf_add_text(&x->pending, "\n");
    return PUNA_OK;
}

/* ---- Requests ---- */

static puna_status read_options(puna_exchange *x, const json_t *body, json_t **request, puna_error *err) {
    static const char *const same[] = {"temperature",
                                       "top_k",
                                       "top_p",
                                       "min_p",
                                       "typical_p",
                                       "seed",
                                       "stop",
                                       "repeat_penalty",
                                       "repeat_last_n",
                                       "presence_penalty",
                                       "frequency_penalty",
                                       "mirostat",
                                       "mirostat_tau",
                                       "mirostat_eta"};
    static const char *const ignored[] = {"num_batch",        "num_gpu", "main_gpu", "num_thread", "use_mmap",
                                          "use_mlock",        "numa",    "low_vram", "f16_kv",     "tfs_z",
                                          "penalize_newline", NULL};
    const json_t *options = puna_field(body, "options");
    int32_t context = 0;
    PUNA_TRY(puna_field_expect(body, "options", JSON_OBJECT, err));
    PUNA_TRY(puna_field_int(options, "num_ctx", 0, INT32_MAX, &context, err));
    PUNA_TRY(puna_field_int(options, "num_predict", -2, INT32_MAX, &(int32_t){0}, err));
    PUNA_TRY(puna_field_int(options, "num_keep", -1, INT32_MAX, &(int32_t){0}, err));
    for (size_t i = 0; i < PUNA_COUNT(same); i++) puna_put_field(request, same[i], options, same[i]);
    puna_put_field(request, "max_tokens", options, "num_predict");
    puna_put_field(request, "n_keep", options, "num_keep");
    if (context && context != x->server->context) puna_note_ignored(x, "num_ctx");
    puna_note_ignored_among(x, options, ignored);
    return PUNA_OK;
}

/* What both routes take. */
static puna_status read_controls(puna_exchange *x, const json_t *body, json_t **request, puna_error *err) {
    static const char *const same[] = {"stream", "logprobs", "top_logprobs"};
    PUNA_TRY(puna_fields_refuse(body, (const char *const[]){"template", "context", NULL}, err));
    if (!x->server->config->parent.on_ready && puna_field(body, "keep_alive")) puna_note_ignored(x, "keep_alive");
    puna_note_ignored_among(x, body, (const char *const[]){"truncate", "shift", NULL});
    *request = json_pack("{s:b, s:i}", "stream", true, "top_logprobs", 0);
    for (size_t i = 0; i < PUNA_COUNT(same); i++) puna_put_field(request, same[i], body, same[i]);

    json_t *format = puna_field(body, "format"), *think = puna_field(body, "think");
    if (json_is_object(format))
        puna_put(request, "json_schema", json_incref(format));
    else if (puna_field_equals(body, "format", "json"))
        puna_put(request, "response_format", json_pack("{s:s}", "type", "json_object"));
    else if (format && (!json_is_string(format) || json_string_length(format)))
        return puna_field_refuse("format", "\"json\" or a JSON Schema", err);

    if (think && !json_is_boolean(think) && !json_is_string(think))
        return puna_field_refuse("think", "true, false or a level such as \"low\"", err);
    if (think) puna_put(request, "chat_template_kwargs", json_pack("{s:b}", "enable_thinking", !json_is_false(think)));
    if (json_is_string(think)) puna_put(request, "reasoning_effort", json_incref(think));
    return read_options(x, body, request, err);
}

/* Sets the message's content, if `given` has images. */
static puna_status add_images(const json_t *given, const char *text_key, json_t **message, puna_error *err) {
    puna_content content = {0};
    const puna_status status =
        puna_field(given, "images") ? puna_content_read_with_images(given, text_key, &content, err) : PUNA_OK;
    if (content.parts) puna_put(message, "content", puna_content_take(&content));
    puna_content_clear(&content);
    return status;
}

/* Images go before the text, unless that has markers for them. */
static json_t *raw_prompt(const json_t *body) {
    json_t *images = puna_field(body, "images");
    const puna_str prompt = puna_field_text(body, "prompt");
    const bool has_markers = puna_str_find(prompt, puna_str_of(PUNA_MEDIA_MARKER), 0) != SIZE_MAX;
    puna_buf text = {0};
    for (size_t i = 0; !has_markers && i < json_array_size(images); i++) puna_buf_add_text(&text, PUNA_MEDIA_MARKER);
    puna_buf_add(&text, prompt.data, prompt.length);
    json_t *value = text.failed ? NULL
                                : json_pack("{s:o, s:O}", "prompt_string", puna_value_text(puna_buf_str(&text)),
                                            "multimodal_data", images);
    puna_buf_free(&text);
    return value;
}

static puna_status read_message(void *messages, json_t *given, puna_error *err) {
    json_t *message = json_pack("{s:O?, s:s}", "role", puna_field(given, "role"), "content", "");
    puna_put_field(&message, "content", given, "content");
    puna_put_field(&message, "reasoning_content", given, "thinking");
    puna_put_field(&message, "tool_calls", given, "tool_calls");
    puna_put_field(&message, "tool_call_id", given, "tool_call_id");
    puna_put_field(&message, "name", given, "tool_name");
    const puna_status status = add_images(given, "content", &message, err);
    puna_append(messages, message);
    return status;
}

static puna_status chat(puna_exchange *x, const json_t *body, json_t **request, puna_error *err) {
    PUNA_TRY(read_controls(x, body, request, err));
    json_t *messages = json_array();
    const puna_status status = puna_field_each(body, "messages", read_message, &messages, err);
    puna_put(request, "messages", messages);
    PUNA_TRY(status);
    if (json_array_size(puna_field(body, "messages")) == 0) return reply_loaded(x, true);
    const json_t *tools = puna_field(body, "tools");
    if (!json_is_array(tools) || json_array_size(tools)) puna_put_field(request, "tools", body, "tools");
    return puna_job_for_chat(x, &dialect, *request, err);
}

static puna_status generate(puna_exchange *x, const json_t *body, json_t **request, puna_error *err) {
    static const char *const texts[] = {"prompt", "system", "suffix"};
    bool is_raw = false;
    PUNA_TRY(read_controls(x, body, request, err));
    PUNA_TRY(puna_field_flag(body, "raw", &is_raw, err));
    for (size_t i = 0; i < PUNA_COUNT(texts); i++) PUNA_TRY(puna_field_expect(body, texts[i], JSON_STRING, err));
    const bool has_suffix = puna_field_text(body, "suffix").length, has_system = puna_field_text(body, "system").length;
    PUNA_TRY(puna_field_expect(body, "images", JSON_ARRAY, err));
    const bool has_images = json_array_size(puna_field(body, "images"));
    if (has_images && has_suffix)
        return puna_fail(err, PUNA_ERR_ARGUMENT, "\"images\" cannot be combined with a \"suffix\"");
    if (!puna_field_text(body, "prompt").length && !has_suffix && !has_images) return reply_loaded(x, false);

    if (is_raw || has_suffix || !x->server->served.model->chat_template) {
        if (has_system) puna_note_ignored(x, "system");
        puna_put_field(request, "prompt", body, "prompt");
        if (has_images) puna_put(request, "prompt", raw_prompt(body));
        if (has_suffix) PUNA_TRY(puna_infill_prepare_suffix(x, *request, puna_field(body, "suffix"), err));
        return puna_job_for_text(x, &dialect, *request, err);
    }
    json_t *messages = json_array();
    if (has_system) puna_append(&messages, puna_part_message("system", json_incref(puna_field(body, "system"))));
    json_t *question = puna_part_message("user", puna_value_text(puna_field_text(body, "prompt")));
    const puna_status status = add_images(body, "prompt", &question, err);
    puna_append(&messages, question);
    puna_put(request, "messages", messages);
    PUNA_TRY(status);
    return puna_job_for_chat(x, &dialect, *request, err);
}

puna_status puna_ollama_chat(puna_exchange *x, json_t *body, puna_error *err) {
    json_t *request = NULL;
    const puna_status status = chat(x, body, &request, err);
    json_decref(request);
    return status;
}

puna_status puna_ollama_generate(puna_exchange *x, json_t *body, puna_error *err) {
    json_t *request = NULL;
    const puna_status status = generate(x, body, &request, err);
    json_decref(request);
    return status;
}
