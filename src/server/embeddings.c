/* The embedding routes of every dialect. Replies are written as text: a JSON value for each number would cost more than
 * a GPU takes to compute it. */
#include "base/base64.h"
#include "base/system.h"
#include "engine/embedding.h"
#include "server/routes.h"

static const puna_pooling *pooling_of(const puna_exchange *x) { return &x->server->served.model->network->pooling; }

/* ---- Requests ---- */

static puna_status check_model(const puna_exchange *x, bool needs_pooling, puna_error *err) {
    const puna_pooling *pooling = pooling_of(x);
    if (!pooling->size)
        return puna_fail(err, PUNA_ERR_ARGUMENT,
                         "this server's model generates text; for embeddings, serve a model made for them, or start "
                         "this one with --embeddings");
    if (pooling->kind == PUNA_POOL_RANK && needs_pooling)
        return puna_fail(err, PUNA_ERR_ARGUMENT, "this server's model is a reranker; use it through /v1/rerank");
    if (pooling->kind == PUNA_POOL_NONE && needs_pooling)
        return puna_fail(err, PUNA_ERR_ARGUMENT,
                         "pooling 'none' gives a vector for each token; use /embedding, or start the server with "
                         "another --pooling");
    return PUNA_OK;
}

static puna_status read_settings(puna_job *job, bool truncates, puna_error *err) {
    const json_t *body = job->request;
    const puna_pooling *pooling = pooling_of(job->exchange);
    job->vectors.norm = pooling->kind == pooling->tokens && pooling->kind ? job->exchange->server->config->norm : -1;
    job->vectors.truncates = truncates;
    job->vectors.is_base64 = puna_field_equals(body, "encoding_format", "base64");
    if (puna_field(body, "encoding_format") && !job->vectors.is_base64 &&
        !puna_field_equals(body, "encoding_format", "float"))
        return puna_field_refuse("encoding_format", "\"float\" or \"base64\"", err);
    PUNA_TRY(puna_field_flag(body, "truncate", &job->vectors.truncates, err));
    PUNA_TRY(puna_field_int(body, "embd_normalize", -1, PUNA_LARGEST_NORM, &job->vectors.norm, err));
    return puna_field_int(body, "dimensions", 1, pooling->size, &job->vectors.dimensions, err);
}

static puna_status read_input(const puna_model *model, const json_t *value, puna_prompt *prompt, puna_error *err) {
    PUNA_TRY(puna_fields_refuse(value, (const char *const[]){"multimodal_data", NULL}, err));
    if (json_is_object(value)) value = puna_field(value, "prompt_string");
    if (json_is_string(value)) return puna_prompt_of_input(model, puna_json_str(value), prompt, err);
    return puna_tokens_read(model, value, PUNA_ADD_SPECIAL | PUNA_PARSE_SPECIAL, &prompt->tokens, err);
}

/* The field is text, token ids, or a list of either. An empty text within a list is embedded as any other, since one
 * blank chunk should not fail a whole document. */
static puna_status begin(puna_exchange *x, const puna_dialect *dialect, json_t *body, const char *key, bool truncates,
                         puna_error *err) {
    const json_t *given = puna_field(body, key);
    if (!json_array_size(given) && !json_string_length(given) && !json_object_size(given))
        return puna_field_refuse(key, "text, token ids or a list of either, and not empty", err);
    const bool is_list = puna_is_list_of_prompts(given);
    PUNA_TRY(puna_job_for_inputs(x, dialect, body, is_list ? json_array_size(given) : 1, err));
    puna_job *job = x->job;
    PUNA_TRY(read_settings(job, truncates, err));
    for (size_t i = 0; i < job->n_prompts; i++) {
        const json_t *value = is_list ? json_array_get(given, i) : given;
        const puna_status status = read_input(x->server->served.model, value, job->prompts[i], err);
        if (status == PUNA_OK) continue;
        puna_error_prefix(err, "input %zu", i);
        return status;
    }
    return puna_job_check_inputs(job, err);
}

/* ---- Replies ---- */

/* A shortened vector is normalised after the cut, as models trained for that expect. */
static void write_vector(const puna_job *job, float *values, puna_buf *out) {
    const size_t count = (size_t)(job->vectors.dimensions ? job->vectors.dimensions : pooling_of(job->exchange)->size);
    puna_normalize(values, count, job->vectors.norm);
    puna_buf_add_text(out, job->vectors.is_base64 ? "\"" : "[");
    if (job->vectors.is_base64)
        puna_base64_encode((puna_str){(const char *)values, count * sizeof *values}, out);
    else
        puna_floats_write(values, count, ',', out);
    puna_buf_add_text(out, job->vectors.is_base64 ? "\"" : "]");
}

static puna_buf *begin_with_model(puna_job *job) {
    puna_buf *out = puna_reply_begin(job->exchange);
    json_t *name = puna_part_model(job->exchange->server);
    puna_buf_add_text(out, "{\"model\":");
    puna_value_write(name, out);
    json_decref(name);
    return out;
}

static void reply_native(puna_job *job) {
    puna_buf *out = puna_reply_begin(job->exchange);
    const size_t size = (size_t)pooling_of(job->exchange)->size;
    for (size_t i = 0; i < job->n_choices; i++) {
        puna_buf_printf(out, "%c{\"index\":%zu,\"embedding\":", i ? ',' : '[', i);
        for (size_t at = 0; at < job->choices[i].embedding_length; at += size) {
            puna_buf_add_text(out, at ? "," : "[");
            write_vector(job, job->choices[i].embedding + at, out);
        }
        puna_buf_add_text(out, "]}");
    }
    puna_buf_add_text(out, "]");
}

static void reply_openai(puna_job *job) {
    puna_buf *out = begin_with_model(job);
    const long long tokens = puna_job_usage(job).prompt;
    puna_buf_printf(
        out, ",\"object\":\"list\",\"usage\":{\"prompt_tokens\":%lld,\"total_tokens\":%lld},\"data\":", tokens, tokens);
    for (size_t i = 0; i < job->n_choices; i++) {
        puna_buf_printf(out, "%c{\"object\":\"embedding\",\"index\":%zu,\"embedding\":", i ? ',' : '[', i);
        write_vector(job, job->choices[i].embedding, out);
        puna_buf_add_text(out, "}");
    }
    puna_buf_add_text(out, "]}");
}

static void reply_ollama(puna_job *job) {
    puna_buf *out = begin_with_model(job);
    puna_buf_printf(out, ",\"total_duration\":%lld,\"load_duration\":0,\"prompt_eval_count\":%lld,\"embeddings\":",
                    (long long)(puna_now_ns() - job->received_ns), (long long)puna_job_usage(job).prompt);
    for (size_t i = 0; i < job->n_choices; i++) {
        puna_buf_add_text(out, i ? "," : "[");
        write_vector(job, job->choices[i].embedding, out);
    }
    puna_buf_add_text(out, "]}");
}

static void reply_ollama_single(puna_job *job) {
    puna_buf *out = puna_reply_begin(job->exchange);
    puna_buf_add_text(out, "{\"embedding\":");
    write_vector(job, job->choices[0].embedding, out);
    puna_buf_add_text(out, "}");
}

/* ---- Routes ---- */

static const char *input_key(const json_t *body) {
    return puna_field(body, "content") && !puna_field(body, "input") ? "content" : "input";
}

puna_status puna_embeddings_native(puna_exchange *x, json_t *body, puna_error *err) {
    static const puna_dialect dialect = {.embedded = reply_native};
    PUNA_TRY(check_model(x, false, err));
    return begin(x, &dialect, body, input_key(body), false, err);
}

puna_status puna_embeddings_openai(puna_exchange *x, json_t *body, puna_error *err) {
    static const puna_dialect dialect = {.embedded = reply_openai};
    PUNA_TRY(check_model(x, true, err));
    return begin(x, &dialect, body, input_key(body), false, err);
}

puna_status puna_embeddings_ollama(puna_exchange *x, json_t *body, puna_error *err) {
    static const puna_dialect dialect = {.embedded = reply_ollama};
    PUNA_TRY(check_model(x, true, err));
    const json_t *input = puna_field(body, "input");
    /* Clients load a model by sending it nothing. */
    if (!input || (json_is_array(input) && !json_array_size(input)) ||
        (json_is_string(input) && !json_string_length(input)))
        return puna_reply(x, json_pack("{s:o, s:[]}", "model", puna_part_model(x->server), "embeddings"));
    return begin(x, &dialect, body, "input", true, err);
}

puna_status puna_embeddings_ollama_single(puna_exchange *x, json_t *body, puna_error *err) {
    static const puna_dialect dialect = {.embedded = reply_ollama_single};
    PUNA_TRY(check_model(x, true, err));
    PUNA_TRY(puna_field_expect(body, "prompt", JSON_STRING, err));
    if (!puna_field_text(body, "prompt").length) return puna_reply(x, json_pack("{s:[]}", "embedding"));
    PUNA_TRY(begin(x, &dialect, body, "prompt", true, err));
    x->job->vectors.norm = -1; /* as in Ollama */
    return PUNA_OK;
}
