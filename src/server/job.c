/* From a request to its prompts and grammar. */
#include "server/job.h"

#include <time.h>

#include "base/system.h"
#include "engine/embedding.h"
#include "engine/prompt.h"
#include "server/media.h"

static puna_status read_piece(const puna_model *model, const json_t *value, unsigned flags, puna_tokens *out,
                              puna_error *err) {
    if (json_is_string(value))
        return puna_tokenizer_encode(model->tokenizer, &(puna_text){.text = puna_json_str(value), .flags = flags}, out,
                                     err);
    if (!json_is_integer(value))
        return puna_fail(err, PUNA_ERR_ARGUMENT, "must be text, or a list of text and token ids");
    const json_int_t id = json_integer_value(value);
    if (id < 0 || (uint64_t)id >= puna_model_vocab_size(model))
        return puna_fail(err, PUNA_ERR_ARGUMENT, "has token %lld, but the model's ids are 0 to %zu", id,
                         puna_model_vocab_size(model) - 1);
    return puna_tokens_add(out, &(puna_token){(puna_token)id}, 1, err);
}

puna_status puna_tokens_read(const puna_model *model, const json_t *value, unsigned flags, puna_tokens *out,
                             puna_error *err) {
    if (!json_is_array(value)) return read_piece(model, json_is_string(value) ? value : NULL, flags, out, err);
    for (size_t i = 0; i < json_array_size(value); i++)
        PUNA_TRY(
            read_piece(model, json_array_get(value, i), i ? flags & ~(unsigned)PUNA_ADD_SPECIAL : flags, out, err));
    return PUNA_OK;
}

static puna_status check_generates(const puna_exchange *x, puna_error *err) {
    const puna_network *network = x->server->served.model->network;
    if (!puna_network_embeds(network)) return PUNA_OK;
    return puna_fail(err, PUNA_ERR_ARGUMENT, "this server's model generates no text; use it through %s",
                     network->pooling.kind == PUNA_POOL_RANK ? "/v1/rerank" : "/v1/embeddings");
}

static puna_status create(puna_exchange *x, const puna_dialect *dialect, json_t *request, puna_error *err) {
    if (!dialect->embedded) PUNA_TRY(check_generates(x, err));
    puna_job *job = x->job = request ? puna_malloc(1, sizeof *job) : NULL;
    if (!job) return puna_fail_memory(err);
    *job = (puna_job){.exchange = x,
                      .slot = -1,
                      .dialect = dialect,
                      .request = json_incref(request),
                      .created = time(NULL),
                      .received_ns = puna_now_ns()};
    if (dialect->embedded) return PUNA_OK;
    puna_buf_printf(&job->id, "%s%016llx%016llx", dialect->id_prefix, (unsigned long long)puna_random_seed(),
                    (unsigned long long)puna_random_seed());
    return job->id.failed ? puna_fail_memory(err) : puna_job_read_settings(job, err);
}

static puna_status create_choices(puna_job *job, size_t n_prompts, puna_error *err) {
    const size_t count = n_prompts * (size_t)job->copies;
    if (count > PUNA_MAX_CHOICES && !job->dialect->embedded)
        return puna_fail(err, PUNA_ERR_LIMIT, "\"prompt\" and \"n\" ask for %zu replies, but the limit is %d", count,
                         PUNA_MAX_CHOICES);
    job->choices = puna_malloc(count, sizeof *job->choices);
    if (!job->choices) return puna_fail_memory(err);
    for (; job->n_choices < count; job->n_choices++)
        job->choices[job->n_choices] =
            (puna_choice){.job = job, .index = (int)job->n_choices, .slot = -1, .indent = -1};
    return PUNA_OK;
}

static puna_status set_prompt(puna_choice *choice, const puna_prompt *prompt, puna_error *err) {
    puna_exchange *x = choice->job->exchange;
    choice->prompt = prompt;
    choice->prompt_tokens = (int32_t)prompt->tokens.count;
    if (prompt->tokens.count <= (size_t)x->server->context) return PUNA_OK;
    x->prompt_too_long = prompt->tokens.count;
    /* Clients match on these words. */
    return puna_fail(err, PUNA_ERR_LIMIT,
                     "request (%zu tokens) exceeds the available context size (%d tokens), try increasing it",
                     prompt->tokens.count, x->server->context);
}

static bool has_schema(const json_t *request) {
    const json_t *format = puna_field(request, "response_format");
    return puna_field(request, "json_schema") || (format && !puna_field_equals(format, "type", "text"));
}

static bool uses_server_grammar(const puna_server *server, const json_t *request) {
    return server->served.grammar && !puna_field_text(request, "grammar").length && !has_schema(request);
}

static puna_status add_trigger(void *builder, json_t *trigger, puna_error *err) {
    enum { TOKEN, WORD, PATTERN, WHOLE_PATTERN }; /* llama.cpp's numbers */
    int32_t type = WORD;
    PUNA_TRY(puna_field_int(trigger, "type", TOKEN, WHOLE_PATTERN, &type, err));
    if (type >= PATTERN) return puna_fail(err, PUNA_ERR_UNSUPPORTED, "patterns are not implemented; give words");
    const puna_str word = puna_field_text(trigger, "value");
    if (!word.length) return puna_field_refuse("value", "the text of a word or a token", err);
    if (builder) puna_grammar_add_trigger(builder, word);
    return PUNA_OK;
}

static puna_status compile_gbnf(puna_job *job, puna_str gbnf, puna_error *err) {
    puna_grammar_builder *builder = puna_grammar_begin(job->exchange->server->served.model->tokenizer, NULL);
    puna_grammar_add_gbnf(builder, gbnf);
    if (job->has_lazy_grammar) puna_field_each(job->request, "grammar_triggers", add_trigger, builder, NULL);
    return puna_grammar_finish(builder, &job->own_grammar, err);
}

static puna_status read_gbnf(puna_job *job, puna_error *err) {
    const puna_served *served = &job->exchange->server->served;
    const puna_str gbnf = puna_field_text(job->request, "grammar");
    if (uses_server_grammar(job->exchange->server, job->request)) job->grammar = served->grammar;
    if (!gbnf.length) return PUNA_OK;
    if (job->has_lazy_grammar) PUNA_TRY(puna_field_each(job->request, "grammar_triggers", add_trigger, NULL, err));
    const puna_status status = compile_gbnf(job, gbnf, err);
    if (status != PUNA_OK) puna_error_prefix(err, "\"grammar\"");
    job->grammar = job->own_grammar;
    return status;
}

/* ---- Chats ---- */

static bool has_gbnf(const puna_server *server, const json_t *request) {
    return puna_field_text(request, "grammar").length ||
           (uses_server_grammar(server, request) && !server->served.schema);
}

static puna_status begin_turn(puna_exchange *x, json_t *request, const puna_attachments *files, puna_chat_turn **out,
                              puna_error *err) {
    puna_server *server = x->server;
    const puna_model *model = server->served.model;
    if (!model->chat_template) return puna_fail_with(x, 501, err, "%s", model->template_error.message);
    puna_chat_settings settings = server->config->chat;
    settings.attachments = files;
    settings.reporter = &server->reporter;
    settings.streams_calls = x->job && x->job->is_stream && x->job->dialect->streams_calls;
    PUNA_TRY(puna_field_expect(request, "reasoning_budget_message", JSON_STRING, err));
    if (puna_field(request, "reasoning_budget_message"))
        settings.budget_message = puna_field_text(request, "reasoning_budget_message").data;
    /* GBNF describes the whole reply, reasoning included. */
    settings.skip_parsing |= has_gbnf(server, request);
    if (has_gbnf(server, request) && json_array_size(puna_field(request, "tools")))
        return puna_fail(err, PUNA_ERR_ARGUMENT, "\"tools\" cannot be combined with a \"grammar\"");
    if (uses_server_grammar(server, request) && server->served.schema &&
        json_object_set(request, "json_schema", server->served.schema) != 0)
        return puna_fail_memory(err);
    return puna_chat_turn_begin(model->chat_template, &settings, request, out, err);
}

/* The caller clears the files, even after a failure. */
static puna_status read_files(puna_exchange *x, json_t *request, puna_request_media *media, puna_error *err) {
    puna_request_media_begin(x, media);
    if (!request) return puna_fail_memory(err);
    PUNA_TRY(check_generates(x, err));
    return puna_media_read_messages(&media->reader, puna_field(request, "messages"), err);
}

puna_status puna_chat_begin(puna_exchange *x, json_t *request, puna_chat_turn **out, puna_error *err) {
    *out = NULL;
    puna_request_media media;
    puna_status status = read_files(x, request, &media, err);
    if (status == PUNA_OK) status = begin_turn(x, request, &media.reader.files, out, err);
    puna_attachments_clear(&media.reader.files);
    return status;
}

puna_status puna_chat_count_tokens(puna_exchange *x, json_t *request, puna_error *err) {
    puna_chat_turn *turn;
    PUNA_TRY(puna_chat_begin(x, request, &turn, err));
    const size_t count = puna_chat_turn_prompt(turn)->tokens.count;
    puna_chat_turn_free(turn);
    return puna_reply(x, json_pack("{s:I}", "input_tokens", (json_int_t)count));
}

static puna_status fill_chat(puna_job *job, const puna_attachments *files, puna_error *err) {
    puna_exchange *x = job->exchange;
    json_t *request = job->request;
    PUNA_TRY(create_choices(job, 1, err));
    for (puna_choice *choice = job->choices; choice < job->choices + job->n_choices; choice++) {
        PUNA_TRY(begin_turn(x, request, files, &choice->turn, err));
        PUNA_TRY(set_prompt(choice, puna_chat_turn_prompt(choice->turn), err));
    }
    if (job->n_preserved) puna_note_ignored(x, "preserved_tokens");
    if (has_gbnf(x->server, request)) {
        const bool is_asked =
            puna_field(request, "reasoning_budget_tokens") || puna_field(request, "thinking_budget_tokens");
        if (is_asked || x->server->config->chat.budget > 0) puna_note_ignored(x, "reasoning_budget_tokens");
        job->has_gbnf = true;
        return read_gbnf(job, err);
    }
    const puna_status status = puna_chat_turn_grammar(job->choices[0].turn, &job->own_grammar, err);
    job->grammar = job->own_grammar;
    return status;
}

puna_status puna_job_for_chat(puna_exchange *x, const puna_dialect *dialect, json_t *request, puna_error *err) {
    PUNA_TRY(create(x, dialect, request, err));
    puna_request_media media;
    puna_status status = read_files(x, request, &media, err);
    if (status == PUNA_OK) status = fill_chat(x->job, &media.reader.files, err);
    puna_attachments_clear(&media.reader.files);
    return status;
}

/* ---- Plain text ---- */

static puna_status read_schema(puna_job *job, puna_error *err) {
    const json_t *format = puna_field(job->request, "response_format");
    const json_t *schema = puna_field(puna_field(format, "json_schema"), "schema");
    if (!schema) schema = puna_field(format, "schema");
    if (!schema) schema = puna_field(job->request, "json_schema");
    if (!schema && !puna_field_equals(format, "type", "json_object"))
        return puna_field_refuse("response_format", "of type \"text\" or \"json_object\", or hold a schema", err);
    if (puna_field_text(job->request, "grammar").length)
        return puna_fail(err, PUNA_ERR_ARGUMENT, "\"grammar\" cannot be combined with a JSON Schema");

    /* In llama.cpp, {} asks for any object. */
    const bool is_open = !schema || (json_is_object(schema) && json_object_size(schema) == 0);
    json_t *any_object = json_pack("{s:s, s:b}", "type", "object", "additionalProperties", true);
    if (!any_object) return puna_fail_memory(err);
    const puna_status status = puna_grammar_from_schema(is_open ? any_object : schema, &job->exchange->server->reporter,
                                                        &job->own_grammar, err);
    json_decref(any_object);
    if (status != PUNA_OK) puna_error_prefix(err, "\"json_schema\"");
    job->grammar = job->own_grammar;
    return status;
}

static puna_status place_files(const puna_model *model, const json_t *text, const puna_attachments *files,
                               puna_prompt **out, puna_error *err) {
    if (!json_is_string(text)) return puna_field_refuse("prompt_string", "a string", err);
    return puna_prompt_with_files(model, puna_json_str(text), files, out, err);
}

/* The limits on files hold for all of a request's prompts together, but the context for each. */
static puna_status read_prompt(puna_request_media *media, const json_t *value, puna_prompt **out, puna_error *err) {
    const puna_model *model = media->exchange->server->served.model;
    const unsigned flags = PUNA_ADD_SPECIAL | PUNA_PARSE_SPECIAL;
    puna_attachments_clear(&media->reader.files);
    media->reader.tokens = 0;
    PUNA_TRY(puna_request_media_read_list(media, value, err));
    if (json_is_object(value)) value = puna_field(value, "prompt_string");
    if (media->reader.files.count) return place_files(model, value, &media->reader.files, out, err);
    if (json_is_string(value))
        return puna_prompt_from_text(model, json_string_value(value), json_string_length(value), flags, out, err);
    puna_tokens tokens = {0};
    puna_status status = puna_tokens_read(model, value, flags, &tokens, err);
    if (status == PUNA_OK) status = puna_prompt_from_tokens(model, tokens.ids, tokens.count, out, err);
    puna_free(tokens.ids);
    return status;
}

bool puna_is_list_of_prompts(const json_t *value) {
    for (size_t i = 0; i < json_array_size(value); i++)
        if (json_is_number(json_array_get(value, i))) return false;
    return json_array_size(value) > 0;
}

static puna_status create_prompts(puna_job *job, size_t count, puna_error *err) {
    PUNA_TRY(create_choices(job, count, err));
    job->prompts = puna_arena_alloc(&job->arena, count, sizeof *job->prompts);
    if (!job->prompts) return puna_fail_memory(err);
    job->n_prompts = count;
    return PUNA_OK;
}

static puna_status finish_text(puna_job *job, puna_error *err) {
    for (size_t i = 0; i < job->n_choices; i++)
        PUNA_TRY(set_prompt(&job->choices[i], job->prompts[i / (size_t)job->copies], err));
    return has_schema(job->request) ? read_schema(job, err) : read_gbnf(job, err);
}

puna_status puna_job_for_text(puna_exchange *x, const puna_dialect *dialect, json_t *request, puna_error *err) {
    PUNA_TRY(create(x, dialect, request, err));
    puna_job *job = x->job;
    const json_t *given = puna_field(request, "prompt");
    const bool is_list = puna_is_list_of_prompts(given);
    PUNA_TRY(create_prompts(job, is_list ? json_array_size(given) : 1, err));
    puna_request_media media;
    puna_request_media_begin(x, &media);
    puna_status status = PUNA_OK;
    for (size_t i = 0; status == PUNA_OK && i < job->n_prompts; i++)
        status = read_prompt(&media, is_list ? json_array_get(given, i) : given, &job->prompts[i], err);
    puna_attachments_clear(&media.reader.files);
    if (status == PUNA_OK) return finish_text(job, err);
    puna_error_prefix(err, "\"prompt\"");
    return status;
}

puna_status puna_job_for_files(puna_exchange *x, const puna_dialect *dialect, json_t *request,
                               const puna_attachments *files, puna_error *err) {
    PUNA_TRY(create(x, dialect, request, err));
    if (puna_field(request, "messages")) return fill_chat(x->job, files, err);
    PUNA_TRY(create_prompts(x->job, 1, err));
    PUNA_TRY(place_files(x->server->served.model, puna_field(request, "prompt"), files, x->job->prompts, err));
    return finish_text(x->job, err);
}

/* ---- Inputs to embed or rank ---- */

puna_status puna_job_for_inputs(puna_exchange *x, const puna_dialect *dialect, json_t *request, size_t count,
                                puna_error *err) {
    if (count > PUNA_MAX_INPUTS)
        return puna_fail(err, PUNA_ERR_LIMIT, "the request has %zu inputs, but the limit is %d; send them in parts",
                         count, PUNA_MAX_INPUTS);
    PUNA_TRY(create(x, dialect, request, err));
    puna_job *job = x->job;
    job->copies = 1;
    job->options = (puna_request_options)PUNA_REQUEST_OPTIONS_INIT;
    job->options.reuse_prefix = x->server->served.options.reuse_prefix;
    job->sampling = puna_sampling_defaults;
    PUNA_TRY(puna_job_read_adapters(job, err));
    PUNA_TRY(create_choices(job, count, err));
    job->prompts = puna_arena_alloc(&job->arena, count, sizeof *job->prompts);
    for (; job->prompts && job->n_prompts < count; job->n_prompts++)
        if (!(job->prompts[job->n_prompts] = puna_calloc(1, sizeof **job->prompts))) break;
    return job->n_prompts == count ? PUNA_OK : puna_fail_memory(err);
}

puna_status puna_job_check_inputs(puna_job *job, puna_error *err) {
    puna_exchange *x = job->exchange;
    const puna_pooling *pooling = &x->server->served.model->network->pooling;
    size_t values = 0;
    for (size_t i = 0; i < job->n_choices; i++) {
        puna_prompt *prompt = job->prompts[i];
        if (job->vectors.truncates) puna_prompt_truncate(prompt, (size_t)x->server->context);
        const size_t tokens = prompt->tokens.count;
        if (tokens == 0) return puna_fail(err, PUNA_ERR_ARGUMENT, "input %zu is empty", i);
        if (set_prompt(&job->choices[i], prompt, NULL) != PUNA_OK)
            return puna_fail(err, PUNA_ERR_LIMIT,
                             "input %zu (%zu tokens) exceeds the available context size (%d tokens); shorten it, or "
                             "set \"truncate\"",
                             i, tokens, x->server->context);
        values += (size_t)pooling->size * (pooling->kind == PUNA_POOL_NONE ? tokens : 1);
    }
    if (values <= PUNA_MAX_VALUES) return PUNA_OK;
    return puna_fail(err, PUNA_ERR_LIMIT, "the reply would have %zu numbers, but the limit is %d; send fewer inputs",
                     values, PUNA_MAX_VALUES);
}

void puna_job_free(puna_job *job) {
    if (!job) return;
    for (size_t i = 0; i < job->n_choices; i++) puna_choice_clear(&job->choices[i]);
    for (size_t i = 0; i < job->n_prompts; i++) puna_prompt_free(job->prompts[i]);
    puna_free(job->choices);
    puna_grammar_free(job->own_grammar);
    puna_logprobs_free(&job->prompt_logprobs);
    puna_arena_free(&job->arena);
    puna_buf_free(&job->id);
    puna_buf_free(&job->blocks.text);
    json_decref(job->blocks.closed);
    json_decref(job->request);
    json_decref(job->source);
    puna_free(job);
}
