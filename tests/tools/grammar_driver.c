/* Drives grammars. The argument, if any, is a GGUF file or a folder with a tokenizer. Standard input is a JSON list of
 * requests, and standard output the list of their answers.
 *
 * A request composes a grammar from "gbnf": TEXT, "schemas": {RULE: SCHEMA}, "until" and "without": {RULE: MARKERS}
 * and "triggers": MARKERS, with "document" and "python" for the schemas. It may then ask for:
 *   "accepts": TEXTS     whether each matches
 *   "masks": IDS         the allowed ids before each of these tokens and after the last, as a hexadecimal number
 *   "sample": N          N random replies, each drawn through the masks of a new constraint
 *   "replay": TEXT       the seconds that each of its tokens takes to mask and accept, in a new constraint
 * An answer has the same keys, and "warnings", "seconds" (to compile) and perhaps "error". */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/system.h"
#include "format/gguf.h"
#include "grammar/index.h"
#include "sample/random.h"

enum { MOST_MARKERS = 8, HURRY_AFTER = 60, LONGEST_REPLY = 4000 };

typedef struct {
    puna_tokenizer *tokenizer;
    puna_token_index *index;
    puna_grammar *grammar;
    puna_constraint *constraint;
    uint64_t n_draws;
    puna_error err;
} driver;

static double seconds_since(int64_t start) { return (double)(puna_now_ns() - start) / 1e9; }

static void keep_warning(void *user, puna_log_level level, const char *line) {
    if (level == PUNA_LOG_WARNING) json_array_append_new(user, json_string(line));
}

static void add_free_text(puna_grammar_builder *builder, json_t *rules,
                          void (*add)(puna_grammar_builder *, const char *, const puna_str *, size_t)) {
    for (void *it = json_object_iter(rules); it; it = json_object_iter_next(rules, it)) {
        const json_t *list = json_object_iter_value(it);
        puna_str markers[MOST_MARKERS];
        for (size_t i = 0; i < MOST_MARKERS; i++) markers[i] = puna_json_str(json_array_get(list, i));
        add(builder, json_object_iter_key(it), markers, PUNA_MIN(json_array_size(list), MOST_MARKERS));
    }
}

static puna_status compose(driver *d, const json_t *request, json_t *warnings) {
    const puna_reporter reporter = {.log = keep_warning, .user = warnings};
    puna_grammar_builder *builder = puna_grammar_begin(d->tokenizer, &reporter);
    puna_grammar_add_gbnf(builder, puna_json_str(json_object_get(request, "gbnf")));
    json_t *schemas = json_object_get(request, "schemas");
    for (void *it = json_object_iter(schemas); it; it = json_object_iter_next(schemas, it))
        puna_grammar_add_schema(builder, json_object_iter_key(it),
                                (puna_schema_source){json_object_iter_value(it), json_object_get(request, "document"),
                                                     json_is_true(json_object_get(request, "python"))});
    add_free_text(builder, json_object_get(request, "until"), puna_grammar_add_until);
    add_free_text(builder, json_object_get(request, "without"), puna_grammar_add_without);
    const json_t *triggers = json_object_get(request, "triggers");
    for (size_t i = 0; i < json_array_size(triggers); i++)
        puna_grammar_add_trigger(builder, puna_json_str(json_array_get(triggers, i)));
    return puna_grammar_finish(builder, &d->grammar, &d->err);
}

static puna_status restart(driver *d) {
    puna_constraint_free(d->constraint);
    return puna_constraint_create(d->grammar, d->index, &d->constraint, &d->err);
}

static puna_status accepts(driver *d, const json_t *texts, json_t *out) {
    for (size_t i = 0; i < json_array_size(texts); i++) {
        bool accepted;
        PUNA_TRY(puna_grammar_accepts(d->grammar, puna_json_str(json_array_get(texts, i)), &accepted, &d->err));
        json_array_append_new(out, json_boolean(accepted));
    }
    return PUNA_OK;
}

static puna_status masks(driver *d, const json_t *ids, json_t *out) {
    PUNA_TRY(restart(d));
    for (size_t i = 0;; i++) {
        const uint32_t *mask;
        PUNA_TRY(puna_constraint_mask(d->constraint, &mask, &d->err));
        puna_buf hex = {0};
        for (size_t word = d->index->n_words; word-- > 0;) puna_buf_printf(&hex, "%08x", mask[word]);
        json_array_append_new(out, json_string(hex.data));
        puna_buf_free(&hex);
        if (i == json_array_size(ids)) return PUNA_OK;
        PUNA_TRY(
            puna_constraint_accept(d->constraint, (puna_token)json_integer_value(json_array_get(ids, i)), &d->err));
    }
}

/* Tokens that close something get more weight as a reply grows, so that it ends. -1: none is allowed. */
static puna_token draw(driver *d, const uint32_t *mask, int position) {
    const double hurry = position < HURRY_AFTER ? 1 : 1 + position / 8.0;
    puna_token chosen = -1;
    double total = 0;
    for (puna_token token = 0; (size_t)token < puna_tokenizer_size(d->tokenizer); token++) {
        if (!puna_mask_has(mask, (uint32_t)token)) continue;
        const puna_str piece = puna_tokenizer_piece(d->tokenizer, token);
        const double weight = puna_tokenizer_is_control(d->tokenizer, token)  ? hurry
                              : piece.data[0] == '"'                          ? 8 * hurry
                              : piece.data[0] && strchr("]}@", *piece.data)   ? hurry
                              : piece.data[0] && strchr(" \t\n", *piece.data) ? 0.2
                                                                              : 1;
        if (puna_random_unit(1, d->n_draws++) * (total += weight) < weight) chosen = token;
    }
    return chosen;
}

/* Leaves `text` empty if the reply grows too long. */
static puna_status write_reply(driver *d, puna_buf *text) {
    PUNA_TRY(restart(d));
    for (int position = 0; position < LONGEST_REPLY; position++) {
        const uint32_t *mask;
        PUNA_TRY(puna_constraint_mask(d->constraint, &mask, &d->err));
        const puna_token token = draw(d, mask, position);
        if (token < 0 || token == puna_tokenizer_eos(d->tokenizer)) return PUNA_OK;
        PUNA_TRY(puna_constraint_accept(d->constraint, token, &d->err));
        const puna_str piece = puna_tokenizer_piece(d->tokenizer, token);
        puna_buf_add(text, piece.data, piece.length);
    }
    puna_buf_truncate(text, 0);
    return PUNA_OK;
}

static puna_status sample(driver *d, const json_t *count, json_t *out) {
    puna_status status = PUNA_OK;
    for (json_int_t i = 0; i < json_integer_value(count) && status == PUNA_OK; i++) {
        puna_buf text = {0};
        status = write_reply(d, &text);
        json_t *reply = json_stringn(puna_buf_str(&text).data, text.length);
        json_array_append_new(out, reply ? reply : json_null()); /* null: not UTF-8 */
        puna_buf_free(&text);
    }
    return status;
}

static puna_status replay(driver *d, const json_t *text, json_t *out) {
    puna_tokens tokens = {0};
    const puna_text source = {.text = puna_json_str(text), .flags = PUNA_PARSE_SPECIAL};
    puna_status status = puna_tokenizer_encode(d->tokenizer, &source, &tokens, &d->err);
    for (size_t i = 0; i < tokens.count && status == PUNA_OK; i++) {
        const int64_t start = puna_now_ns();
        const uint32_t *mask = NULL;
        if (i == 0) status = restart(d);
        if (status == PUNA_OK) status = puna_constraint_mask(d->constraint, &mask, &d->err);
        if (status == PUNA_OK) status = puna_constraint_accept(d->constraint, tokens.ids[i], &d->err);
        json_array_append_new(out, json_real(seconds_since(start)));
        if (status == PUNA_OK && !puna_mask_has(mask, (uint32_t)tokens.ids[i]))
            status = puna_fail(&d->err, PUNA_ERR_FORMAT, "token %zu is accepted but masked", i);
    }
    puna_free(tokens.ids);
    return status;
}

static json_t *serve(driver *d, const json_t *request) {
    static const struct {
        const char *key;
        puna_status (*run)(driver *d, const json_t *argument, json_t *out);
    } questions[] = {{"accepts", accepts}, {"masks", masks}, {"sample", sample}, {"replay", replay}};
    json_t *warnings = json_array();
    const int64_t start = puna_now_ns();
    puna_status status = compose(d, request, warnings);
    json_t *answer = json_pack("{sosf}", "warnings", warnings, "seconds", seconds_since(start));
    for (size_t i = 0; i < PUNA_COUNT(questions) && status == PUNA_OK; i++) {
        const json_t *argument = json_object_get(request, questions[i].key);
        if (!argument) continue;
        json_object_set_new(answer, questions[i].key, json_array());
        status = questions[i].run(d, argument, json_object_get(answer, questions[i].key));
    }
    if (status != PUNA_OK) json_object_set_new(answer, "error", json_string(d->err.message));
    puna_grammar_free(d->grammar);
    return answer;
}

static puna_status open_vocabulary(driver *d, const char *path, puna_gguf **gguf) {
    if (puna_path_kind_of(path) == PUNA_PATH_FOLDER) {
        PUNA_TRY(puna_tokenizer_from_folder(path, &d->tokenizer, &d->err));
    } else {
        PUNA_TRY(puna_gguf_open(path, gguf, &d->err));
        PUNA_TRY(puna_tokenizer_from_gguf(puna_gguf_metadata(*gguf), &d->tokenizer, &d->err));
    }
    return puna_token_index_create(d->tokenizer, &d->index, &d->err);
}

int main(int argc, char **argv) {
    driver d = {0};
    puna_gguf *gguf = NULL;
    json_t *requests = json_loadf(stdin, JSON_ALLOW_NUL, NULL), *answers = json_array();
    const bool ready = requests && (argc < 2 || open_vocabulary(&d, argv[1], &gguf) == PUNA_OK);
    if (!ready) fprintf(stderr, "%s\n", requests ? d.err.message : "the requests are not JSON");
    for (size_t i = 0; ready && i < json_array_size(requests); i++)
        json_array_append_new(answers, serve(&d, json_array_get(requests, i)));
    json_dumpf(answers, stdout, JSON_COMPACT);
    puna_constraint_free(d.constraint);
    puna_token_index_free(d.index);
    puna_tokenizer_free(d.tokenizer);
    puna_gguf_close(gguf);
    json_decref(answers);
    json_decref(requests);
    return !ready;
}
