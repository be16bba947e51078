/* Reranking, in Jina's form or, with "texts" in place of "documents", in that of Text Embeddings Inference. */
#include <stdlib.h>

#include "engine/embedding.h"
#include "server/routes.h"

static bool is_tei(const json_t *body) { return puna_field(body, "texts") && !puna_field(body, "documents"); }

static const char *list_key(const json_t *body) { return is_tei(body) ? "texts" : "documents"; }

static json_t *document_at(const json_t *body, size_t index) {
    json_t *document = json_array_get(puna_field(body, list_key(body)), index);
    return json_is_object(document) ? puna_field(document, "text") : document;
}

static int best_first(const void *left, const void *right) {
    const puna_choice *a = left, *b = right;
    return a->embedding[0] > b->embedding[0] ? -1 : a->embedding[0] < b->embedding[0] ? 1 : a->index - b->index;
}

static json_t *describe_result(const json_t *body, const puna_choice *choice) {
    json_t *result = json_pack("{s:i, s:o}", "index", choice->index, is_tei(body) ? "score" : "relevance_score",
                               puna_value_float(choice->embedding[0]));
    json_t *text = document_at(body, (size_t)choice->index);
    if (json_is_true(puna_field(body, "return_text"))) puna_put(&result, "text", json_incref(text));
    if (json_is_true(puna_field(body, "return_documents")))
        puna_put(&result, "document", json_pack("{s:O}", "text", text));
    return result;
}

static puna_status read_top_n(const json_t *body, int32_t *out, puna_error *err) {
    *out = INT32_MAX;
    return puna_field_int(body, "top_n", 0, INT32_MAX, out, err);
}

static void reply(puna_job *job) {
    const json_int_t tokens = puna_job_usage(job).prompt;
    int32_t wanted;
    (void)read_top_n(job->request, &wanted, NULL);
    qsort(job->choices, job->n_choices, sizeof *job->choices, best_first);
    json_t *results = json_array();
    for (size_t i = 0; i < PUNA_MIN(job->n_choices, (size_t)wanted); i++)
        puna_append(&results, describe_result(job->request, &job->choices[i]));
    if (!is_tei(job->request))
        results = json_pack("{s:o, s:s, s:{s:I, s:I}, s:o}", "model", puna_part_model(job->exchange->server), "object",
                            "list", "usage", "prompt_tokens", tokens, "total_tokens", tokens, "results", results);
    puna_reply(job->exchange, results);
}

/* The query is tokenized again with each document, and is never cut. */
static puna_status check_query(puna_job *job, puna_error *err) {
    const puna_server *server = job->exchange->server;
    const puna_str query = puna_field_text(job->request, "query");
    if (query.length > PUNA_MAX_BODY_BYTES / job->n_prompts)
        return puna_fail(err, PUNA_ERR_LIMIT,
                         "\"query\", once for each document, makes over %d MiB; send fewer documents",
                         PUNA_MAX_BODY_BYTES >> 20);
    puna_prompt alone = {0};
    const puna_status status = puna_prompt_of_pair(server->served.model, query, puna_str_of(""), &alone, err);
    const size_t tokens = alone.tokens.count;
    puna_prompt_clear(&alone);
    if (status != PUNA_OK || tokens <= (size_t)server->context) return status;
    job->exchange->prompt_too_long = tokens;
    return puna_fail(err, PUNA_ERR_LIMIT,
                     "\"query\" (%zu tokens) exceeds the available context size (%d tokens); shorten it", tokens,
                     server->context);
}

static puna_status read_pairs(puna_job *job, puna_error *err) {
    PUNA_TRY(check_query(job, err));
    const json_t *body = job->request;
    const puna_server *server = job->exchange->server;
    for (size_t i = 0; i < job->n_prompts; i++) {
        const json_t *document = document_at(body, i);
        if (!json_is_string(document))
            return puna_fail(err, PUNA_ERR_ARGUMENT, "%s[%zu] must be text, or have a \"text\"", list_key(body), i);
        puna_prompt *prompt = job->prompts[i];
        PUNA_TRY(puna_prompt_of_pair(server->served.model, puna_field_text(body, "query"), puna_json_str(document),
                                     prompt, err));
    }
    return puna_job_check_inputs(job, err);
}

puna_status puna_rerank(puna_exchange *x, json_t *body, puna_error *err) {
    static const puna_dialect dialect = {.embedded = reply};
    if (x->server->served.model->network->pooling.kind != PUNA_POOL_RANK)
        return puna_fail(err, PUNA_ERR_ARGUMENT,
                         "this server's model does not rank; serve a reranker, with --reranking");
    if (!puna_field_text(body, "query").length) return puna_field_refuse("query", "text, and not empty", err);
    const size_t count = json_array_size(puna_field(body, list_key(body)));
    if (count == 0) return puna_field_refuse(list_key(body), "a list of texts, and not empty", err);
    PUNA_TRY(read_top_n(body, &(int32_t){0}, err));
    PUNA_TRY(puna_field_flag(body, "return_text", &(bool){0}, err));
    PUNA_TRY(puna_field_flag(body, "return_documents", &(bool){0}, err));
    puna_note_ignored_among(x, body, (const char *const[]){"raw_scores", "truncation_direction", NULL});
    PUNA_TRY(puna_job_for_inputs(x, &dialect, body, count, err));
    PUNA_TRY(puna_field_flag(body, "truncate", &x->job->vectors.truncates, err));
    return read_pairs(x->job, err);
}
