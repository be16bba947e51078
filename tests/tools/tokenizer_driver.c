/* Drives the tokenizer. Standard input is a JSON list of requests, and standard output the list of their answers:
 *   {"load": PATH}                                       a GGUF file or a folder; gives its special ids
 *   {"encode": HEX, "flags": N, "literal": [[A, B]...]}  gives the ids
 *   {"decode": IDS, "show_control": B, "at_start": B}    gives the text that each token adds, and then the end
 *   {"memory": true}                                     gives the anonymous resident KiB of the process (Linux)
 * An answer is {"result": ..., "seconds": ...} or {"error": MESSAGE}. Loading and encoding are timed. */
#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/json.h"
#include "base/system.h"
#include "format/gguf.h"
#include "tokenizer/tokenizer.h"

typedef struct {
    puna_gguf *gguf;
    puna_tokenizer *tokenizer;
    puna_error err;
    int64_t nanoseconds;
} driver;

static json_t *id_list(const puna_token *ids, size_t count) {
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++) json_array_append_new(list, json_integer(ids[i]));
    return list;
}

static size_t number_at(const json_t *list, size_t i) { return (size_t)json_integer_value(json_array_get(list, i)); }

static void unload(driver *d) {
    puna_tokenizer_free(d->tokenizer);
    puna_gguf_close(d->gguf);
    *d = (driver){0};
}

static puna_status open_tokenizer(driver *d, const char *path) {
    if (puna_path_kind_of(path) == PUNA_PATH_FOLDER) return puna_tokenizer_from_folder(path, &d->tokenizer, &d->err);
    PUNA_TRY(puna_gguf_open(path, &d->gguf, &d->err));
    return puna_tokenizer_from_gguf(puna_gguf_metadata(d->gguf), &d->tokenizer, &d->err);
}

static json_t *load(driver *d, const char *path) {
    unload(d);
    const int64_t start = puna_now_ns();
    if (open_tokenizer(d, path) != PUNA_OK) return NULL;
    d->nanoseconds = puna_now_ns() - start;
    size_t n_stops, n_suppressed;
    const puna_token *suppressed = puna_tokenizer_suppressed(d->tokenizer, &n_suppressed);
    const puna_token *stops = puna_tokenizer_stops(d->tokenizer, &n_stops);
    return json_pack("{sIsisisoso}", "size", (json_int_t)puna_tokenizer_size(d->tokenizer), "bos",
                     puna_tokenizer_bos(d->tokenizer), "eos", puna_tokenizer_eos(d->tokenizer), "stops",
                     id_list(stops, n_stops), "suppressed", id_list(suppressed, n_suppressed));
}

static json_t *encode(driver *d, const json_t *request) {
    const puna_str hex = puna_json_str(json_object_get(request, "encode"));
    const json_t *spans = json_object_get(request, "literal");
    char *bytes = puna_malloc(hex.length / 2, 1); /* exact, so that a sanitizer sees any read past the end */
    puna_span *literal = puna_malloc(json_array_size(spans), sizeof *literal);
    if (!bytes || !literal) abort();
    for (size_t i = 0; i < hex.length / 2; i++)
        bytes[i] = (char)strtol((char[]){hex.data[2 * i], hex.data[2 * i + 1], '\0'}, NULL, 16);
    for (size_t i = 0; i < json_array_size(spans); i++)
        literal[i] = (puna_span){number_at(json_array_get(spans, i), 0), number_at(json_array_get(spans, i), 1)};

    const unsigned flags = (unsigned)json_integer_value(json_object_get(request, "flags"));
    const puna_text text = {{bytes, hex.length / 2}, flags, literal, json_array_size(spans)};
    puna_tokens tokens = {0};
    const int64_t start = puna_now_ns();
    const puna_status status = puna_tokenizer_encode(d->tokenizer, &text, &tokens, &d->err);
    d->nanoseconds = puna_now_ns() - start;
    json_t *ids = status == PUNA_OK ? id_list(tokens.ids, tokens.count) : NULL;
    puna_free(tokens.ids);
    puna_free(literal);
    puna_free(bytes);
    return ids;
}

static json_t *decode(const driver *d, const json_t *request) {
    const json_t *ids = json_object_get(request, "decode");
    puna_detokenizer state = {.show_control = json_is_true(json_object_get(request, "show_control")),
                              .at_start = json_is_true(json_object_get(request, "at_start"))};
    json_t *texts = json_array();
    for (size_t i = 0; i <= json_array_size(ids); i++) {
        puna_buf text = {0};
        if (i < json_array_size(ids))
            puna_detokenize(d->tokenizer, &state, (puna_token)number_at(ids, i), &text);
        else
            puna_detokenize_end(&state, &text);
        /* Jansson refuses a string that is not valid UTF-8. */
        if (json_array_append_new(texts, json_stringn(puna_buf_str(&text).data, text.length)) != 0) abort();
        puna_buf_free(&text);
    }
    return texts;
}

static json_t *memory(void) {
    FILE *status = fopen("/proc/self/status", "r");
    json_t *kib = json_null();
    for (char line[256]; status && fgets(line, sizeof line, status);)
        if (puna_str_starts(puna_str_of(line), "RssAnon:")) kib = json_integer(atoll(line + sizeof "RssAnon:"));
    if (status) fclose(status);
    return kib;
}

/* NULL on failure. After a failed load, every request repeats its error. */
static json_t *serve(driver *d, const json_t *request) {
    d->nanoseconds = 0;
    if (json_object_get(request, "memory")) return memory();
    if (json_object_get(request, "load")) return load(d, json_string_value(json_object_get(request, "load")));
    if (!d->tokenizer) return NULL;
    return json_object_get(request, "encode") ? encode(d, request) : decode(d, request);
}

/* A message may quote bytes from a damaged file. */
static json_t *describe(puna_error *err) {
    for (char *c = err->message; *c; c++)
        if ((uint8_t)*c >= 0x80) *c = '?';
    return json_pack("{ss}", "error", err->message);
}

int main(void) {
    json_t *requests = json_loadf(stdin, 0, NULL);
    if (!requests) return 2;
    json_t *answers = json_array();
    driver d = {0};
    for (size_t i = 0; i < json_array_size(requests); i++) {
        json_t *result = serve(&d, json_array_get(requests, i));
        const double seconds = (double)d.nanoseconds / 1e9;
        json_array_append_new(answers,
                              result ? json_pack("{sosf}", "result", result, "seconds", seconds) : describe(&d.err));
    }
    json_dumpf(answers, stdout, JSON_COMPACT);
    unload(&d);
    json_decref(answers);
    json_decref(requests);
    return 0;
}
