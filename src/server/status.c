/* The routes that describe the server. */
#include <string.h>

#include "base/system.h"
#include "server/routes.h"

puna_status puna_status_health(puna_exchange *x, json_t *body, puna_error *err) {
    (void)body;
    puna_server *server = x->server;
    puna_mutex_lock(server->lock);
    const double waited = server->waiting_since_ns ? (double)(puna_now_ns() - server->waiting_since_ns) * 1e-9 : 0;
    const puna_error fault = server->fault;
    puna_mutex_unlock(server->lock);
    if (fault.status != PUNA_OK) return puna_fail_with(x, 503, err, "the engine has failed: %.900s", fault.message);
    if (server->config->stall_seconds > 0 && waited > server->config->stall_seconds)
        return puna_fail_with(x, 503, err, "the engine has stalled: no progress for %.1f s", waited);
    return puna_reply(x, json_pack("{s:s}", "status", "ok"));
}

static json_t *describe_template(const puna_chat_format *format) {
    if (!format) return json_object();
    const puna_template_traits *traits = &format->traits;
    return json_pack("{s:b, s:b, s:b, s:b, s:b, s:b, s:b}", "supports_tools", true, "supports_tool_calls", true,
                     "supports_parallel_tool_calls", format->reply.calls.next.count > 0, "supports_system_role",
                     traits->takes_system, "supports_string_content", !traits->needs_parts, "supports_typed_content",
                     traits->takes_parts, "supports_preserve_reasoning", traits->preserves_reasoning);
}

static json_t *special_piece(const puna_server *server, puna_token token) {
    return token < 0 ? json_string("") : puna_part_piece(server, token);
}

puna_status puna_status_props(puna_exchange *x, json_t *body, puna_error *err) {
    (void)body, (void)err;
    const puna_server *server = x->server;
    const puna_served *served = &server->served;
    const puna_model *model = served->model;
    const puna_chat_format *format =
        model->chat_template ? puna_chat_template_format(model->chat_template, NULL) : NULL;
    const char *type = strrchr(model->network->description, ' ');
    json_t *props =
        json_pack("{s:{s:i, s:o}, s:i, s:{s:b, s:b, s:b}, s:b, s:b, s:b, s:b}", "default_generation_settings", "n_ctx",
                  server->context, "params", puna_settings_describe(&served->options, &served->sampling), "total_slots",
                  server->n_slots, "modalities", "vision", model->media[PUNA_MEDIA_IMAGE] != NULL, "audio",
                  model->media[PUNA_MEDIA_AUDIO] != NULL, "video", false, "is_sleeping", false, "endpoint_slots",
                  server->config->has_slots, "endpoint_props", false, "endpoint_metrics", server->config->has_metrics);
    puna_put(&props, "model_path", puna_value_text(puna_str_of(served->path)));
    puna_put(&props, "model_alias", puna_part_model(server));
    puna_put(&props, "model_ftype", puna_value_text(puna_str_of(type ? type + 1 : "")));
    puna_put(&props, "chat_template", puna_value_text(format ? puna_jinja_source(format->jinja) : puna_str_of("")));
    puna_put(&props, "chat_template_caps", describe_template(format));
    puna_put(&props, "media_marker", json_string(PUNA_MEDIA_MARKER));
    puna_put(&props, "bos_token", special_piece(server, puna_tokenizer_bos(model->tokenizer)));
    puna_put(&props, "eos_token", special_piece(server, puna_tokenizer_eos(model->tokenizer)));
    puna_put(&props, "build_info", puna_part_build(server));
    return puna_reply(x, props);
}

/* llama.cpp's number for the kind of tokenizer. Those that are not listed are byte-pair encodings. */
static int vocabulary_type(const puna_network *network) {
    static const char *const names[] = {"none", "llama", "gpt2", "bert", "t5", "rwkv", "plamo2"};
    puna_str name = {0};
    puna_metadata_string(network->metadata, "tokenizer.ggml.model", &name, NULL);
    for (size_t i = 0; i < PUNA_COUNT(names); i++)
        if (puna_str_is(name, names[i])) return (int)i;
    return 2;
}

puna_status puna_status_models(puna_exchange *x, json_t *body, puna_error *err) {
    (void)body, (void)err;
    const puna_server *server = x->server;
    const puna_network *network = server->served.model->network;
    json_t *aliases = json_array();
    for (size_t i = 0; i < server->config->aliases.count; i++)
        puna_append(&aliases, puna_value_text(puna_str_of(server->config->aliases.items[i])));
    json_t *meta =
        json_pack("{s:i, s:i, s:I, s:I, s:I, s:I}", "n_ctx", server->context, "n_ctx_train", network->trained_context,
                  "n_vocab", (json_int_t)network->vocab_size, "n_embd", puna_part_width(network), "n_params",
                  (json_int_t)network->parameters, "size", (json_int_t)network->weight_bytes);
    puna_put(&meta, "vocab_type", json_integer(vocabulary_type(network)));
    /* Clients turn on llama.cpp's extensions by the owner. */
    json_t *model =
        json_pack("{s:o, s:o, s:s, s:I, s:s, s:o}", "id", puna_part_model(server), "aliases", aliases, "object",
                  "model", "created", (json_int_t)server->started, "owned_by", "llamacpp", "meta", meta);
    return puna_reply(
        x, json_pack("{s:s, s:[o], s:[o]}", "object", "list", "data", model, "models", puna_ollama_describe(server)));
}

static json_t *describe_slot(const puna_server *server, int id, const puna_slot *slot) {
    json_t *object = json_pack("{s:i, s:i, s:b, s:b}", "id", id, "n_ctx", server->context, "speculative",
                               puna_engine_speculates(server->served.engine), "is_processing", slot->is_busy);
    if (!slot->request) return object;
    puna_put(&object, "id_task", json_integer((json_int_t)slot->request));
    puna_put(&object, "n_prompt_tokens", json_integer(slot->prompt_tokens));
    puna_put(&object, "params", puna_settings_describe(&slot->options, &slot->sampling));
    puna_put(&object, "next_token",
             json_pack("[{s:b, s:b, s:i, s:i}]", "has_next_token", slot->is_busy, "has_new_line", slot->has_new_line,
                       "n_remain", slot->remaining, "n_decoded", slot->generated));
    return object;
}

/* Under the server's lock. */
static int busy_slots(const puna_server *server) {
    int count = 0;
    for (int i = 0; i < server->n_slots; i++) count += server->slots[i].is_busy;
    return count;
}

puna_status puna_status_slots(puna_exchange *x, json_t *body, puna_error *err) {
    (void)body;
    puna_server *server = x->server;
    if (!server->config->has_slots) return puna_fail_with(x, 501, err, "/slots is turned off by --no-slots");
    puna_slot *slots = puna_malloc((size_t)server->n_slots, sizeof *slots);
    if (!slots) return puna_fail_memory(err);
    puna_mutex_lock(server->lock);
    memcpy(slots, server->slots, (size_t)server->n_slots * sizeof *slots);
    const bool is_full = busy_slots(server) == server->n_slots;
    puna_mutex_unlock(server->lock);
    json_t *list = json_array();
    for (int i = 0; i < server->n_slots; i++) puna_append(&list, describe_slot(server, i, &slots[i]));
    puna_free(slots);
    puna_reply(x, list);
    const bool minds = x->query && strstr(x->query, "fail_on_no_slot") && !strstr(x->query, "fail_on_no_slot=0");
    return is_full && minds ? puna_fail_with(x, 503, err, "no slot available") : PUNA_OK;
}

static double rate(uint64_t count, double per) { return per > 0 ? (double)count / per : 0; }

puna_status puna_status_metrics(puna_exchange *x, json_t *body, puna_error *err) {
    (void)body;
    puna_server *server = x->server;
    if (!server->config->has_metrics)
        return puna_fail_with(x, 501, err, "/metrics is off; start the server with --metrics");
    puna_mutex_lock(server->lock);
    const puna_totals t = server->totals;
    const int busy = busy_slots(server);
    puna_mutex_unlock(server->lock);
    const struct {
        const char *name, *type, *help;
        double value;
    } rows[] = {
        {"prompt_tokens_total", "counter", "Prompt tokens computed, without cached ones", (double)t.prompt_tokens},
        {"prompt_seconds_total", "counter", "Time that requests spent on prompts", t.prompt_seconds},
        {"tokens_predicted_total", "counter", "Tokens generated", (double)t.generated_tokens},
        {"tokens_predicted_seconds_total", "counter", "Time that requests spent generating", t.generation_seconds},
        {"n_decode_total", "counter", "Steps of the engine", (double)t.steps},
        {"n_tokens_max", "counter", "Tokens in the longest sequence", t.longest_sequence},
        {"prompt_tokens_seconds", "gauge", "Mean prompt speed of a request", rate(t.prompt_tokens, t.prompt_seconds)},
        {"predicted_tokens_seconds", "gauge", "Mean generation speed of a request",
         rate(t.timed_tokens, t.generation_seconds)},
        {"requests_processing", "gauge", "Sequences that are running", busy},
        {"requests_deferred", "gauge", "Sequences that wait", PUNA_MAX(t.sequences - busy, 0)},
        {"n_busy_slots_per_decode", "gauge", "Mean sequences in a step", rate(t.stepped_sequences, (double)t.steps)},
        {"spec_decode_num_drafts_total", "counter", "Drafts; none without speculation", (double)t.drafts.drafts},
        {"spec_decode_num_draft_tokens_total", "counter", "Tokens in those drafts", (double)t.drafts.tokens},
        {"spec_decode_num_accepted_tokens_total", "counter", "Drafted tokens that were accepted",
         (double)t.drafts.accepted},
    };
    for (size_t i = 0; i < PUNA_COUNT(rows); i++)
        puna_buf_printf(&x->pending, "# HELP llamacpp:%s %s\n# TYPE llamacpp:%s %s\nllamacpp:%s %.15g\n", rows[i].name,
                        rows[i].help, rows[i].name, rows[i].type, rows[i].name, rows[i].value);
    x->status = 200;
    x->content_type = "text/plain; version=0.0.4";
    return PUNA_OK;
}
