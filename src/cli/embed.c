/* puna embed */
#include <math.h>
#include <string.h>

#include "base/terminal.h"
#include "cli/commands.h"
#include "cli/load.h"
#include "cli/text.h"
#include "engine/embedding.h"
#include "server/values.h"

/* Results are printed as they come, so a large file takes little more memory than its tokens. */
enum { INPUTS_AT_ONCE = 1024 };

typedef struct {
    puna_prompt prompt;
    float *values;
    size_t count;
} input;

typedef struct {
    const puna_args *args;
    puna_buf text, separator, pair_separator, line;
    puna_model *model;
    puna_engine *engine;
    input *inputs;
    size_t n_inputs, capacity, longest, printed_rows;
} embedder;

/* ---- Inputs ---- */

static puna_status read_separator(const char *typed, puna_buf *out, puna_error *err) {
    if (!*typed) return puna_fail(err, PUNA_ERR_ARGUMENT, "a separator cannot be empty");
    puna_buf_add_text(out, typed);
    if (out->failed) return puna_fail_memory(err);
    puna_text_expand_escapes(out);
    return PUNA_OK;
}

static puna_status read_text(embedder *e, puna_error *err) {
    const puna_args *args = e->args;
    if (!args->model.text && !args->model_url)
        return puna_fail(err, PUNA_ERR_ARGUMENT,
                         "name a model with -m, or with -hf, such as sentence-transformers/all-MiniLM-L6-v2");
    if (args->prompt ? args->prompt_file != NULL : !args->prompt_file && puna_is_terminal(stdin))
        return puna_fail(err, PUNA_ERR_ARGUMENT, "give the inputs with one of -p TEXT and -f FILE, or pipe them in");
    PUNA_TRY(read_separator(args->embed.separator, &e->separator, err));
    PUNA_TRY(read_separator(args->embed.pair_separator, &e->pair_separator, err));
    if (args->prompt)
        puna_text_add_valid(&e->text, puna_str_of(args->prompt), "-p", &args->console->reporter);
    else
        PUNA_TRY(puna_text_read(args->prompt_file ? args->prompt_file : "-", &args->console->reporter, &e->text, err));
    if (e->text.failed) return puna_fail_memory(err);
    if (args->prompt && args->expand_escapes) puna_text_expand_escapes(&e->text);
    return e->text.length ? PUNA_OK : puna_fail(err, PUNA_ERR_ARGUMENT, "there is no text to embed");
}

static puna_status add_input(embedder *e, puna_str text, puna_error *err) {
    if (!PUNA_RESERVE(e->inputs, e->capacity, e->n_inputs + 1)) return puna_fail_memory(err);
    e->inputs[e->n_inputs] = (input){0};
    puna_prompt *prompt = &e->inputs[e->n_inputs++].prompt;
    const puna_network *network = e->model->network;
    const size_t cut = puna_str_find(text, puna_buf_str(&e->pair_separator), 0), rest = cut + e->pair_separator.length;
    if (network->pooling.kind == PUNA_POOL_RANK && cut != SIZE_MAX)
        PUNA_TRY(puna_prompt_of_pair(e->model, puna_str_part(text, 0, cut), puna_str_part(text, rest, text.length),
                                     prompt, err));
    else
        PUNA_TRY(puna_prompt_of_input(e->model, text, prompt, err));

    const size_t tokens = prompt->tokens.count;
    const int32_t asked = e->args->context.value;
    const int32_t most = PUNA_MIN(asked ? asked : network->trained_context, network->max_context);
    e->longest = PUNA_MAX(e->longest, tokens);
    if (tokens == 0) return puna_fail(err, PUNA_ERR_ARGUMENT, "input %zu is empty; remove it", e->n_inputs);
    if (tokens <= (size_t)most) return PUNA_OK;
    return puna_fail(err, PUNA_ERR_LIMIT, "input %zu has %zu tokens, but the context holds %d; cut it into parts",
                     e->n_inputs, tokens, most);
}

static puna_status read_inputs(embedder *e, puna_error *err) {
    const puna_str text = puna_buf_str(&e->text);
    for (size_t at = 0; at < text.length;) {
        const size_t found = puna_str_find(text, puna_buf_str(&e->separator), at), end = PUNA_MIN(found, text.length);
        PUNA_TRY(add_input(e, puna_str_part(text, at, end), err));
        at = end + e->separator.length;
    }
    return PUNA_OK;
}

/* ---- Results ---- */

static bool has_format(const embedder *e, const char *name) {
    return e->args->embed.format && strcmp(e->args->embed.format, name) == 0;
}

static bool is_json(const embedder *e) { return has_format(e, "json") || has_format(e, "json+"); }

static puna_status flush_line(embedder *e, puna_error *err) {
    if (e->line.failed) return puna_fail_memory(err);
    fwrite(puna_buf_str(&e->line).data, 1, e->line.length, stdout);
    puna_buf_truncate(&e->line, 0);
    return PUNA_OK;
}

static puna_status print_row(embedder *e, float *values, puna_error *err) {
    const puna_pooling *pooling = &e->model->network->pooling;
    const bool ranks = pooling->kind == PUNA_POOL_RANK, is_list = is_json(e) || has_format(e, "array");
    const size_t index = e->printed_rows++;
    if (!ranks) puna_normalize(values, (size_t)pooling->size, e->args->embed.norm.value);
    if (is_json(e))
        puna_buf_printf(&e->line, "%s\n{\"object\":\"embedding\",\"index\":%zu,\"embedding\":[",
                        index ? "," : "{\"object\":\"list\",\"data\":[", index);
    else if (is_list)
        puna_buf_add_text(&e->line, index ? ",\n[" : "[[");
    else if (!has_format(e, "raw"))
        puna_buf_printf(&e->line, "%s %zu: ", ranks ? "rerank score" : "embedding", index);
    puna_floats_write(values, (size_t)pooling->size, is_list ? ',' : ' ', &e->line);
    puna_buf_add_text(&e->line, is_json(e) ? "]}" : is_list ? "]" : "\n");
    return flush_line(e, err);
}

static float cosine(const input *a, const input *b) {
    double both = 0, first = 0, second = 0;
    for (size_t i = 0; i < a->count; i++) {
        both += (double)a->values[i] * b->values[i];
        first += (double)a->values[i] * a->values[i];
        second += (double)b->values[i] * b->values[i];
    }
    return first > 0 && second > 0 ? (float)(both / sqrt(first * second)) : 0;
}

static puna_status print_ending(embedder *e, puna_error *err) {
    for (size_t i = 0; has_format(e, "json+") && i < e->n_inputs; i++) {
        puna_buf_add_text(&e->line, i ? ",\n" : "],\n\"cosineSimilarity\":[\n");
        for (size_t j = 0; j < e->n_inputs; j++) {
            puna_buf_add_text(&e->line, j ? "," : "[");
            puna_floats_write(&(float){cosine(&e->inputs[i], &e->inputs[j])}, 1, ',', &e->line);
        }
        puna_buf_add_text(&e->line, "]");
        PUNA_TRY(flush_line(e, err));
    }
    puna_buf_add_text(&e->line, is_json(e) ? "]}\n" : has_format(e, "array") ? "]\n" : "");
    return flush_line(e, err);
}

static puna_status compute(embedder *e, input *first, const input *end, puna_error *err) {
    puna_request_options options = PUNA_REQUEST_OPTIONS_INIT;
    for (input *in = first; in < end; in++) {
        options.user = in;
        PUNA_TRY(puna_submit(e->engine, &in->prompt, &options, NULL, err));
    }
    for (const puna_event *event; (event = puna_next_event(e->engine));) {
        if (event->error) return puna_fail(err, event->error->status, "%s", event->error->message);
        if (!event->embedding) continue;
        input *in = event->user;
        in->count = event->embedding_length;
        if (!(in->values = puna_malloc(in->count, sizeof *in->values))) return puna_fail_memory(err);
        memcpy(in->values, event->embedding, in->count * sizeof *in->values);
    }
    for (input *in = first; in < end; in++) {
        for (size_t at = 0; at < in->count; at += (size_t)e->model->network->pooling.size)
            PUNA_TRY(print_row(e, in->values + at, err));
        if (has_format(e, "json+")) continue;
        puna_free(in->values);
        in->values = NULL;
    }
    return PUNA_OK;
}

static puna_status embed(embedder *e, puna_error *err) {
    enum { LEAST_CONTEXT = 4096 }; /* which a decoder's inputs share */
    PUNA_TRY(read_text(e, err));
    PUNA_TRY(puna_load_model(e->args, &e->model, NULL, err));
    const puna_network *network = e->model->network;
    const bool is_pooled = network->pooling.kind != PUNA_POOL_NONE;
    if (!is_pooled && has_format(e, "json+"))
        return puna_fail(err, PUNA_ERR_ARGUMENT, "json+ compares one vector for each input; choose another --pooling");
    PUNA_TRY(read_inputs(e, err));
    const int32_t context = PUNA_MAX((int32_t)e->longest, PUNA_MIN(network->trained_context, LEAST_CONTEXT));
    PUNA_TRY(puna_load_engine(e->args, e->model, context, 1, &e->engine, err));
    const size_t at_once = is_pooled ? INPUTS_AT_ONCE : PUNA_MAX(1, LEAST_CONTEXT / e->longest);
    for (size_t done = 0; done < e->n_inputs; done += at_once)
        PUNA_TRY(compute(e, e->inputs + done, e->inputs + PUNA_MIN(done + at_once, e->n_inputs), err));
    return print_ending(e, err);
}

puna_status puna_embed_main(const puna_args *args, puna_error *err) {
    puna_args embedding = *args;
    embedding.embeddings.value = 1;
    embedder e = {.args = &embedding};
    const puna_status status = embed(&e, err);
    puna_engine_free(e.engine);
    puna_model_free(e.model);
    for (size_t i = 0; i < e.n_inputs; i++) {
        puna_prompt_clear(&e.inputs[i].prompt);
        puna_free(e.inputs[i].values);
    }
    puna_free(e.inputs);
    puna_buf_free(&e.text);
    puna_buf_free(&e.separator);
    puna_buf_free(&e.pair_separator);
    puna_buf_free(&e.line);
    return status;
}
