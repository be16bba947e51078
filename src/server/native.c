/* llama.cpp's own routes. */
#include <string.h>

#include "server/routes.h"
#include "tokenizer/utf8.h"

static json_t *list_of_ids(const puna_token *tokens, size_t count) {
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++) puna_append(&list, json_integer(tokens[i]));
    return list;
}

static json_t *describe_piece(const puna_job *job, const puna_delta *delta) {
    const puna_choice *choice = delta->choice;
    const size_t n_tokens = job->is_stream || job->wants_tokens ? delta->n_tokens : 0;
    json_t *reply = json_pack("{s:i, s:o, s:o, s:i, s:b, s:I, s:i}", "index", choice->index, "content",
                              puna_value_text(delta->content), "tokens", list_of_ids(delta->tokens, n_tokens),
                              "id_slot", choice->slot, "stop", delta->is_last, "tokens_predicted",
                              (json_int_t)choice->generated.count, "tokens_evaluated", choice->prompt_tokens);
    if (delta->n_scores) puna_put(&reply, "completion_probabilities", puna_part_scores(delta));
    return reply;
}

/* A path has slashes between its keys. */
static json_t *value_at(json_t *object, const char *path) {
    const size_t length = strcspn(path, "/");
    json_t *value = json_object_getn(object, path, length);
    return value && path[length] ? value_at(value, path + length + 1) : value;
}

/* Takes the reply. */
static json_t *keep_fields(json_t *reply, const json_t *paths) {
    if (!reply || json_array_size(paths) == 0) return reply;
    json_t *kept = json_object();
    for (size_t i = 0; i < json_array_size(paths); i++) {
        const char *path = json_string_value(json_array_get(paths, i));
        json_t *value = value_at(reply, path);
        if (value) puna_put(&kept, path, json_incref(value));
    }
    json_decref(reply);
    return kept;
}

static json_t *describe_result(const puna_job *job, const puna_delta *delta) {
    static const char *const stop_types[] = {[PUNA_STOP_NONE] = "none",
                                             [PUNA_STOP_EOS] = "eos",
                                             [PUNA_STOP_WORD] = "word",
                                             [PUNA_STOP_LIMIT] = "limit",
                                             [PUNA_STOP_CONTEXT] = "limit"};
    const puna_choice *choice = delta->choice;
    json_t *reply = describe_piece(job, delta), *stops = json_array();
    json_t *settings = puna_settings_describe(&job->options, &job->sampling);
    for (size_t i = 0; i < job->n_stops; i++) puna_append(&stops, puna_value_text(job->stops[i]));
    puna_put(&settings, "stop", stops);
    puna_put(&reply, "model", puna_part_model(job->exchange->server));
    puna_put(&reply, "generation_settings", settings);
    puna_put(&reply, "prompt", puna_value_text(puna_buf_str(&choice->prompt->text)));
    puna_put(&reply, "has_new_line", json_boolean(choice->has_new_line));
    puna_put(&reply, "truncated", json_boolean(choice->was_shifted || choice->stop == PUNA_STOP_CONTEXT));
    puna_put(&reply, "stop_type", json_string(stop_types[choice->stop]));
    puna_put(&reply, "stopping_word", puna_value_text(choice->stop_word));
    /* The last token is never computed. */
    const json_int_t computed = choice->prompt_tokens + PUNA_MAX((json_int_t)choice->generated.count - 1, 0);
    puna_put(&reply, "tokens_cached", json_integer(PUNA_MIN(computed, job->exchange->server->context)));
    puna_put(&reply, "timings", puna_part_timings(choice));
    return keep_fields(reply, puna_field(job->request, "response_fields"));
}

static void add(puna_job *job, const puna_delta *delta) {
    if (delta->content.length || delta->n_tokens || delta->is_progress) {
        puna_delta piece = *delta;
        piece.is_last = false;
        json_t *event = describe_piece(job, &piece);
        puna_part_add_reports(&event, delta);
        puna_stream_add(job->exchange, event);
    }
    if (delta->is_last)
        puna_stream_add(job->exchange, describe_result(job, &(puna_delta){.choice = delta->choice, .is_last = true}));
}

static json_t *whole(puna_job *job, const puna_delta *deltas) {
    if (job->n_choices == 1) return describe_result(job, deltas);
    json_t *list = json_array();
    for (size_t i = 0; i < job->n_choices; i++) puna_append(&list, describe_result(job, &deltas[i]));
    return list;
}

puna_status puna_native_completion(puna_exchange *x, json_t *body, puna_error *err) {
    static const puna_dialect dialect = {.id_prefix = "", .add = add, .whole = whole, .shows_progress = true};
    const json_t *paths = puna_field(body, "response_fields");
    PUNA_TRY(puna_field_expect(body, "response_fields", JSON_ARRAY, err));
    for (size_t i = 0; i < json_array_size(paths); i++)
        if (!json_is_string(json_array_get(paths, i))) return puna_field_refuse("response_fields", "strings", err);
    return puna_job_for_text(x, &dialect, body, err);
}

puna_status puna_native_infill(puna_exchange *x, json_t *body, puna_error *err) {
    PUNA_TRY(puna_infill_prepare(x, body, err));
    return puna_native_completion(x, body, err);
}

static json_t *list_of_pieces(const puna_tokenizer *tokenizer, const puna_tokens *tokens) {
    json_t *list = json_array();
    for (size_t i = 0; i < tokens->count; i++) {
        const puna_str piece = puna_tokenizer_piece(tokenizer, tokens->ids[i]);
        const bool is_text = puna_utf8_valid_length(piece) == piece.length;
        puna_append(&list, json_pack("{s:i, s:o}", "id", tokens->ids[i], "piece",
                                     is_text ? puna_value_text(piece) : puna_value_bytes(piece)));
    }
    return list;
}

/* Leaves no tokens after a failure. */
static puna_status read_tokens(const puna_model *model, const json_t *body, const char *key, unsigned flags,
                               puna_tokens *out, puna_error *err) {
    const puna_status status = puna_tokens_read(model, puna_field(body, key), flags, out, err);
    if (status == PUNA_OK) return PUNA_OK;
    puna_free(out->ids);
    puna_error_prefix(err, "\"%s\"", key);
    return status;
}

puna_status puna_native_tokenize(puna_exchange *x, json_t *body, puna_error *err) {
    const puna_model *model = x->server->served.model;
    bool add_special = false, parse_special = true, with_pieces = false;
    PUNA_TRY(puna_field_flag(body, "add_special", &add_special, err));
    PUNA_TRY(puna_field_flag(body, "parse_special", &parse_special, err));
    PUNA_TRY(puna_field_flag(body, "with_pieces", &with_pieces, err));
    const unsigned flags = (add_special ? PUNA_ADD_SPECIAL : 0u) | (parse_special ? PUNA_PARSE_SPECIAL : 0u);
    puna_tokens tokens = {0};
    PUNA_TRY(read_tokens(model, body, "content", flags, &tokens, err));
    json_t *list = with_pieces ? list_of_pieces(model->tokenizer, &tokens) : list_of_ids(tokens.ids, tokens.count);
    puna_free(tokens.ids);
    return puna_reply(x, json_pack("{s:o}", "tokens", list));
}

puna_status puna_native_detokenize(puna_exchange *x, json_t *body, puna_error *err) {
    const puna_model *model = x->server->served.model;
    PUNA_TRY(puna_field_require(body, "tokens", JSON_ARRAY, err));
    puna_tokens tokens = {0};
    PUNA_TRY(read_tokens(model, body, "tokens", 0, &tokens, err));
    puna_detokenizer state = {.show_control = true};
    puna_buf text = {0};
    for (size_t i = 0; i < tokens.count; i++) puna_detokenize(model->tokenizer, &state, tokens.ids[i], &text);
    puna_detokenize_end(&state, &text);
    json_t *content = text.failed ? NULL : puna_value_text(puna_buf_str(&text));
    puna_buf_free(&text);
    puna_free(tokens.ids);
    return puna_reply(x, json_pack("{s:o}", "content", content));
}

puna_status puna_native_apply_template(puna_exchange *x, json_t *body, puna_error *err) {
    puna_chat_turn *turn;
    PUNA_TRY(puna_chat_begin(x, body, &turn, err));
    json_t *prompt = puna_value_text(puna_buf_str(&puna_chat_turn_prompt(turn)->text));
    puna_chat_turn_free(turn);
    return puna_reply(x, json_pack("{s:o}", "prompt", prompt));
}
