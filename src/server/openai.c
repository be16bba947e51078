/* OpenAI's chat completions and text completions. */
#include "server/routes.h"
#include "tokenizer/utf8.h"

/* Takes the choices. */
static json_t *envelope(const puna_job *job, json_t *choices) {
    const puna_server *server = job->exchange->server;
    const char *chat_kind = job->is_stream ? "chat.completion.chunk" : "chat.completion";
    return json_pack("{s:s, s:s, s:I, s:o, s:o, s:o}", "id", job->id.data, "object",
                     job->choices[0].turn ? chat_kind : "text_completion", "created", (json_int_t)job->created, "model",
                     puna_part_model(server), "system_fingerprint", puna_part_build(server), "choices", choices);
}

static json_t *with_usage(const puna_job *job, json_t *reply) {
    const puna_usage usage = puna_job_usage(job);
    puna_put(&reply, "usage",
             json_pack("{s:I, s:I, s:I, s:{s:I}}", "prompt_tokens", usage.prompt, "completion_tokens", usage.generated,
                       "total_tokens", usage.prompt + usage.generated, "prompt_tokens_details", "cached_tokens",
                       usage.cached));
    puna_put(&reply, "timings", puna_part_timings(&job->choices[0]));
    return reply;
}

/* Takes `value` and `logprobs`. */
static json_t *describe_choice(const puna_delta *delta, const char *key, json_t *value, json_t *logprobs) {
    const puna_choice *choice = delta->choice;
    const char *reason = puna_choice_was_cut(choice) ? "length" : puna_choice_has_call(choice) ? "tool_calls" : "stop";
    return json_pack("{s:i, s:o, s:o, s:s?}", "index", choice->index, key, value, "logprobs", logprobs, "finish_reason",
                     delta->is_last ? reason : NULL);
}

static void send_choice(puna_job *job, const puna_delta *delta, json_t *choice) {
    json_t *event = envelope(job, json_pack("[o]", choice));
    puna_part_add_reports(&event, delta);
    const bool ends_job = delta->is_last && job->n_running == 1;
    if (ends_job && !job->wants_usage) puna_put(&event, "timings", puna_part_timings(delta->choice));
    puna_stream_add(job->exchange, event);
}

static void end(puna_job *job) {
    if (job->wants_usage) puna_stream_add(job->exchange, with_usage(job, envelope(job, json_array())));
    puna_buf_add_text(&job->exchange->pending, "data: [DONE]\n\n");
}

static json_t *gather(puna_job *job, const puna_delta *deltas, json_t *(*describe)(const puna_delta *delta)) {
    json_t *choices = json_array();
    for (size_t i = 0; i < job->n_choices; i++) puna_append(&choices, describe(&deltas[i]));
    return with_usage(job, envelope(job, choices));
}

/* ---- Chats ---- */

static json_t *describe_call(const puna_delta *delta, size_t i) {
    const puna_chat_call *call = &delta->calls[i];
    json_t *arguments = puna_value_text(puna_delta_arguments(delta, i));
    json_t *item =
        i == 0 && delta->continues_call
            ? json_pack("{s:{s:o}}", "function", "arguments", arguments)
            : json_pack("{s:o, s:s, s:{s:o, s:o}}", "id", puna_value_text(puna_buf_str(&call->id)), "type", "function",
                        "function", "name", puna_value_text(call->tool->name), "arguments", arguments);
    if (delta->choice->job->is_stream) puna_put(&item, "index", json_integer((json_int_t)(delta->first_call + i)));
    return item;
}

static json_t *describe_chat(const puna_delta *delta) {
    const bool is_stream = delta->choice->job->is_stream;
    json_t *message = is_stream ? json_object() : json_pack("{s:s}", "role", "assistant");
    if (delta->content.length || !is_stream) puna_put(&message, "content", puna_value_text(delta->content));
    if (delta->reasoning.length) puna_put(&message, "reasoning_content", puna_value_text(delta->reasoning));
    if (delta->n_calls) {
        json_t *calls = json_array();
        for (size_t i = 0; i < delta->n_calls; i++) puna_append(&calls, describe_call(delta, i));
        puna_put(&message, "tool_calls", calls);
    }
    json_t *logprobs = delta->n_scores ? json_pack("{s:o}", "content", puna_part_scores(delta)) : json_null();
    return describe_choice(delta, is_stream ? "delta" : "message", message, logprobs);
}

static void begin_chat(puna_job *job) {
    for (size_t i = 0; i < job->n_choices; i++) {
        const puna_delta delta = {.choice = &job->choices[i]};
        send_choice(job, &delta,
                    describe_choice(&delta, "delta", puna_part_message("assistant", json_null()), json_null()));
    }
}

static void add_to_chat(puna_job *job, const puna_delta *delta) {
    puna_delta piece = *delta;
    piece.is_last = false;
    if (puna_delta_has_output(delta) || piece.is_progress) send_choice(job, &piece, describe_chat(&piece));
    const puna_delta last = {.choice = delta->choice, .is_last = true};
    if (delta->is_last) send_choice(job, &last, describe_chat(&last));
}

static json_t *whole_chat(puna_job *job, const puna_delta *deltas) { return gather(job, deltas, describe_chat); }

puna_status puna_openai_chat(puna_exchange *x, json_t *body, puna_error *err) {
    static const puna_dialect dialect = {"chatcmpl-", begin_chat, add_to_chat, end, whole_chat, true, true};
    PUNA_TRY(puna_fields_refuse(body, (const char *const[]){"echo", "response_fields", NULL}, err));
    return puna_job_for_chat(x, &dialect, body, err);
}

puna_status puna_openai_control(puna_exchange *x, json_t *body, puna_error *err) {
    const puna_str id = puna_field_text(body, "id");
    if (!id.length) return puna_field_refuse("id", "that of a running chat", err);
    if (!puna_field_equals(body, "action", "reasoning_end"))
        return puna_field_refuse("action", "\"reasoning_end\"", err);
    puna_buf_add(&x->hurried_id, id.data, id.length);
    return x->hurried_id.failed ? puna_fail_memory(err) : PUNA_OK;
}

/* ---- Text ---- */

static size_t characters_in(puna_str text) {
    size_t count = 0;
    for (size_t i = 0; i < text.length; i++) count += !puna_utf8_continues(text.data[i]);
    return count;
}

static json_t *describe_rivals(const puna_server *server, const puna_score *score) {
    if (!score->has_logprob) return json_null();
    json_t *rivals = json_object();
    for (size_t i = 0; i < score->n_top; i++) {
        json_t *piece = puna_part_piece(server, score->top[i].token);
        const puna_str key = puna_json_str(piece);
        /* Tokens may read alike, and the likeliest comes first. */
        if (!piece ||
            (!json_object_getn(rivals, key.data, key.length) &&
             json_object_setn_new(rivals, key.data, key.length, puna_value_float(score->top[i].logprob)) != 0))
            puna_put(&rivals, "", NULL);
        json_decref(piece);
    }
    return rivals;
}

/* Both OpenAI's lists and llama.cpp's "content". */
static json_t *describe_text_scores(const puna_delta *delta) {
    if (delta->n_scores == 0) return json_null();
    puna_choice *choice = delta->choice;
    const puna_server *server = choice->job->exchange->server;
    json_t *tokens = json_array(), *logprobs = json_array(), *rivals = json_array(), *offsets = json_array();
    for (const puna_score *score = delta->scores; score < delta->scores + delta->n_scores; score++) {
        puna_append(&tokens, puna_part_piece(server, score->token));
        puna_append(&logprobs, score->has_logprob ? puna_value_float(score->logprob) : json_null());
        puna_append(&rivals, describe_rivals(server, score));
        puna_append(&offsets, json_integer((json_int_t)choice->text_offset));
        choice->text_offset += characters_in(puna_tokenizer_piece(server->served.model->tokenizer, score->token));
    }
    return json_pack("{s:o, s:o, s:o, s:o, s:o}", "tokens", tokens, "token_logprobs", logprobs, "top_logprobs", rivals,
                     "text_offset", offsets, "content", puna_part_scores(delta));
}

static json_t *describe_text(const puna_delta *delta) {
    puna_choice *choice = delta->choice;
    puna_buf text = {0};
    if (choice->job->echoes && !choice->has_echoed)
        puna_buf_add(&text, choice->prompt->text.data, choice->prompt->text.length);
    choice->has_echoed = true;
    puna_buf_add(&text, delta->content.data, delta->content.length);
    json_t *value = text.failed ? NULL : puna_value_text(puna_buf_str(&text));
    puna_buf_free(&text);
    return describe_choice(delta, "text", value, describe_text_scores(delta));
}

static void add_to_text(puna_job *job, const puna_delta *delta) {
    if (puna_delta_has_output(delta) || delta->is_progress || delta->is_last)
        send_choice(job, delta, describe_text(delta));
}

static json_t *whole_text(puna_job *job, const puna_delta *deltas) { return gather(job, deltas, describe_text); }

puna_status puna_openai_completions(puna_exchange *x, json_t *body, puna_error *err) {
    static const puna_dialect dialect = {"cmpl-", NULL, add_to_text, end, whole_text, true, false};
    PUNA_TRY(puna_fields_refuse(body, (const char *const[]){"response_fields", NULL}, err));
    PUNA_TRY(puna_field_expect(body, "suffix", JSON_STRING, err));
    if (puna_field_text(body, "suffix").length)
        PUNA_TRY(puna_infill_prepare_suffix(x, body, puna_field(body, "suffix"), err));
    PUNA_TRY(puna_job_for_text(x, &dialect, body, err));

    puna_job *job = x->job;
    int32_t best_of = 1;
    PUNA_TRY(puna_field_int(body, "best_of", 1, INT32_MAX, &best_of, err));
    if (best_of > job->copies)
        return puna_fail(err, PUNA_ERR_UNSUPPORTED, "\"best_of\" above \"n\" is not implemented");
    PUNA_TRY(puna_field_flag(body, "echo", &job->echoes, err));
    if (!job->echoes || job->top_logprobs < 0) return PUNA_OK;
    job->options.logits = PUNA_LOGITS_ALL;
    return puna_logprobs_init(&job->prompt_logprobs, (int32_t)job->options.n_logprobs) ? PUNA_OK
                                                                                       : puna_fail_memory(err);
}
