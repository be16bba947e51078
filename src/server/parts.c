#include "server/parts.h"

#include <math.h>

json_t *puna_part_model(const puna_server *server) { return puna_value_text(puna_str_of(server->served.name)); }

json_t *puna_part_build(const puna_server *server) {
    return json_sprintf("b%d-puna-%s", server->config->llama_build, puna_version());
}

json_int_t puna_part_width(const puna_network *network) {
    char key[128];
    int64_t width = 0;
    snprintf(key, sizeof key, "%s.embedding_length", network->arch);
    puna_metadata_int(network->metadata, key, 0, INT32_MAX, &width, NULL);
    return width;
}

puna_usage puna_job_usage(const puna_job *job) {
    puna_usage usage = {0};
    for (const puna_choice *choice = job->choices; choice < job->choices + job->n_choices; choice++) {
        usage.generated += (json_int_t)choice->generated.count;
        if (choice->index % job->copies) continue;
        usage.prompt += choice->prompt_tokens;
        usage.cached += choice->cached_tokens;
    }
    return usage;
}

static double rounded(double number) { return round(number * 1000) / 1000; }

static double ratio(double amount, double per) { return amount > 0 && per > 0 ? rounded(amount / per) : 0; }

json_t *puna_part_timings(const puna_choice *choice) {
    const int fresh = choice->read_tokens - choice->cached_tokens, generated = (int)choice->generated.count;
    const int timed = generated - 1; /* the first token comes from the prompt's last step */
    const double reading = choice->prompt_seconds, writing = choice->generation_seconds;
    json_t *timings = json_pack("{s:i, s:i, s:f, s:f, s:f, s:i, s:f, s:f, s:f}", "cache_n", choice->cached_tokens,
                                "prompt_n", fresh, "prompt_ms", rounded(reading * 1000), "prompt_per_token_ms",
                                ratio(reading * 1000, fresh), "prompt_per_second", ratio(fresh, reading), "predicted_n",
                                generated, "predicted_ms", rounded(writing * 1000), "predicted_per_token_ms",
                                ratio(writing * 1000, timed), "predicted_per_second", ratio(timed, writing));
    if (choice->drafts.tokens == 0) return timings;
    puna_put(&timings, "draft_n", json_integer((json_int_t)choice->drafts.tokens));
    puna_put(&timings, "draft_n_accepted", json_integer((json_int_t)choice->drafts.accepted));
    return timings;
}

void puna_part_add_reports(json_t **event, const puna_delta *delta) {
    const puna_choice *choice = delta->choice;
    if (delta->is_progress)
        puna_put(event, "prompt_progress",
                 json_pack("{s:i, s:i, s:i, s:I}", "total", choice->prompt_tokens, "cache", choice->cached_tokens,
                           "processed", choice->read_tokens, "time_ms", (json_int_t)(choice->prompt_seconds * 1000)));
    if (choice->job->wants_timings) puna_put(event, "timings", puna_part_timings(choice));
}

json_t *puna_part_piece(const puna_server *server, puna_token token) {
    return puna_value_text(puna_tokenizer_piece(server->served.model->tokenizer, token));
}

static json_t *describe_token(const puna_job *job, puna_token token, const float *logprob) {
    const puna_server *server = job->exchange->server;
    const bool is_final = job->sampling.final_logprobs;
    return json_pack("{s:i, s:o, s:o, s:o}", "id", token, "token", puna_part_piece(server, token), "bytes",
                     puna_value_bytes(puna_tokenizer_piece(server->served.model->tokenizer, token)),
                     is_final ? "prob" : "logprob",
                     logprob ? puna_value_float(is_final ? expf(*logprob) : *logprob) : json_null());
}

json_t *puna_part_scores(const puna_delta *delta) {
    const puna_job *job = delta->choice->job;
    json_t *list = json_array();
    for (size_t s = 0; s < delta->n_scores; s++) {
        const puna_score *score = &delta->scores[s];
        json_t *item = describe_token(job, score->token, score->has_logprob ? &score->logprob : NULL),
               *top = json_array();
        for (size_t i = 0; i < score->n_top; i++)
            puna_append(&top, describe_token(job, score->top[i].token, &score->top[i].logprob));
        puna_put(&item, job->sampling.final_logprobs ? "top_probs" : "top_logprobs", top);
        puna_append(&list, item);
    }
    return list;
}

json_t *puna_part_arguments(const puna_chat_call *call) {
    json_t *arguments;
    if (puna_json_parse(puna_buf_str(&call->arguments), "", &arguments, NULL) == PUNA_OK) return arguments;
    /* As for a number that no double holds. */
    return json_pack("{s:o}", "raw_arguments", puna_value_text(puna_buf_str(&call->arguments)));
}

json_t *puna_part_call(json_t *id, json_t *name, json_t *arguments) {
    return json_pack("{s:O*, s:s, s:{s:O*, s:O*}}", "id", id, "type", "function", "function", "name", name, "arguments",
                     arguments);
}

json_t *puna_part_tool(const json_t *tool, const char *schema_key) {
    return json_pack("{s:s, s:{s:O*, s:O*, s:O*}}", "type", "function", "function", "name", puna_field(tool, "name"),
                     "description", puna_field(tool, "description"), "parameters", puna_field(tool, schema_key));
}

json_t *puna_part_message(const char *role, json_t *content) {
    return json_pack("{s:s, s:o}", "role", role, "content", content);
}

puna_status puna_part_join_text(void *text, json_t *part, puna_error *err) {
    puna_buf *out = text;
    if (!puna_field(part, "text") && json_is_string(puna_field(part, "type")))
        return puna_fail(err, PUNA_ERR_UNSUPPORTED, "\"%.*s\" has no \"text\", and only text is implemented",
                         PUNA_STR_ARG(puna_field_text(part, "type")));
    PUNA_TRY(puna_field_require(part, "text", JSON_STRING, err));
    const puna_str more = puna_field_text(part, "text");
    if (out->length && more.length) puna_buf_add_text(out, "\n");
    puna_buf_add(out, more.data, more.length);
    return out->failed ? puna_fail_memory(err) : PUNA_OK;
}

puna_status puna_part_read_text(const json_t *object, const char *key, puna_buf *out, puna_error *err) {
    if (!json_is_string(puna_field(object, key))) return puna_field_each(object, key, puna_part_join_text, out, err);
    const puna_str text = puna_field_text(object, key);
    puna_buf_add(out, text.data, text.length);
    return out->failed ? puna_fail_memory(err) : PUNA_OK;
}

static void close_block(puna_job *job, const puna_block_writer *writer, const puna_chat_call *call) {
    if (job->blocks.part == PUNA_PART_NONE) return;
    job->exchange->pending.failed |= job->blocks.text.failed;
    writer->close(job, call);
    puna_buf_truncate(&job->blocks.text, 0);
    job->blocks.part = PUNA_PART_NONE;
    job->blocks.count++;
}

static void write_block(puna_job *job, const puna_block_writer *writer, puna_reply_part part, puna_str text,
                        const puna_chat_call *call) {
    if (!text.length && !call) return;
    if (job->blocks.part != part) {
        close_block(job, writer, NULL);
        job->blocks.part = part;
        writer->open(job, call);
    }
    puna_buf_add(&job->blocks.text, text.data, text.length);
    if (text.length) writer->add(job, text);
    if (call && call->state != PUNA_CALL_OPEN) close_block(job, writer, call);
}

void puna_blocks_write(puna_job *job, const puna_block_writer *writer, const puna_delta *delta) {
    if (job->blocks.count == 0 && !job->blocks.closed) job->blocks.closed = json_array();
    if (delta->continues_call) write_block(job, writer, PUNA_PART_CALLS, puna_delta_arguments(delta, 0), delta->calls);
    write_block(job, writer, PUNA_PART_REASONING, delta->reasoning, NULL);
    write_block(job, writer, PUNA_PART_CONTENT, delta->content, NULL);
    for (size_t i = delta->continues_call; i < delta->n_calls; i++)
        write_block(job, writer, PUNA_PART_CALLS, puna_delta_arguments(delta, i), &delta->calls[i]);
    if (delta->is_last) close_block(job, writer, NULL);
}
