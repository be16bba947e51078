/* The scanner knows only the usual shapes, and words no errors: at anything else the whole file goes to Jansson. */
#include "tokenizer/json_tables.h"

#include <ctype.h>

#include "tokenizer/utf8.h"

enum { LARGEST_FILE = 256 << 20, MOST_DIGITS = 9 };

typedef struct {
    const char *at, *end;
    const char *copied; /* how far `rest` has come */
    puna_buf rest;      /* the text without the tables */
    puna_json_tables *tables;
    bool out_of_memory;
} scanner;

/* Skips white space. NUL at the end. */
static char peek(scanner *s) {
    while (s->at < s->end && (*s->at == ' ' || *s->at == '\n' || *s->at == '\r' || *s->at == '\t')) s->at++;
    return s->at < s->end ? *s->at : (char)0;
}

static bool take(scanner *s, char wanted) {
    if (peek(s) != wanted) return false;
    s->at++;
    return true;
}

/* What stands between the quotes, as it is written. */
static bool take_quoted(scanner *s, puna_str *out, bool *has_escapes) {
    if (!take(s, '"')) return false;
    const char *start = s->at;
    *has_escapes = false;
    for (; s->at < s->end && *s->at != '"'; s->at++) {
        if ((uint8_t)*s->at < ' ') return false;
        if (*s->at != '\\') continue;
        *has_escapes = true;
        if (++s->at == s->end) return false;
    }
    *out = (puna_str){start, (size_t)(s->at - start)};
    return take(s, '"');
}

static bool take_string(scanner *s, puna_str *out) {
    bool has_escapes;
    if (!take_quoted(s, out, &has_escapes)) return false;
    if (!has_escapes) return puna_utf8_valid_length(*out) == out->length;
    json_t *decoded = json_loadb(out->data - 1, out->length + 2, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
    if (!decoded) return false;
    out->length = json_string_length(decoded);
    out->data = puna_arena_text(&s->tables->arena, json_string_value(decoded), out->length);
    json_decref(decoded);
    s->out_of_memory = !out->data;
    return !s->out_of_memory;
}

static bool take_id(scanner *s, json_int_t *out) {
    const char first = peek(s);
    int digits = 0;
    for (*out = 0; s->at < s->end && isdigit((uint8_t)*s->at) && digits < MOST_DIGITS; digits++)
        *out = *out * 10 + (*s->at++ - '0');
    return digits == 1 || (digits > 1 && first != '0');
}

static bool take_vocab(scanner *s) {
    puna_json_tables *t = s->tables;
    if (t->n_vocab > 0 || !take(s, '{')) return false;
    do {
        s->out_of_memory = !PUNA_RESERVE(t->vocab, t->vocab_capacity, t->n_vocab + 1);
        if (s->out_of_memory) return false;
        puna_json_token *token = &t->vocab[t->n_vocab++];
        if (!take_string(s, &token->spelling) || !take(s, ':') || !take_id(s, &token->id)) return false;
    } while (take(s, ','));
    return take(s, '}');
}

static bool take_merge(scanner *s, puna_json_merge *merge) {
    *merge = (puna_json_merge){0};
    if (!take(s, '[')) return take_string(s, &merge->left);
    return take_string(s, &merge->left) && take(s, ',') && take_string(s, &merge->right) && take(s, ']');
}

static bool take_merges(scanner *s) {
    puna_json_tables *t = s->tables;
    if (t->n_merges > 0 || !take(s, '[')) return false;
    do {
        s->out_of_memory = !PUNA_RESERVE(t->merges, t->merges_capacity, t->n_merges + 1);
        if (s->out_of_memory || !take_merge(s, &t->merges[t->n_merges++])) return false;
    } while (take(s, ','));
    return take(s, ']');
}

/* Leaves the table's brackets in the text. */
static bool cut_out(scanner *s, bool (*take_table)(scanner *s)) {
    puna_buf_add(&s->rest, s->copied, (size_t)(s->at + 1 - s->copied));
    if (!take_table(s)) return false;
    s->copied = s->at - 1;
    return true;
}

/* Moves to the comma or the bracket after a value. Jansson checks what lies between. */
static bool skip_value(scanner *s) {
    size_t depth = 0;
    for (char c; (c = peek(s));) {
        const bool closes = c == '}' || c == ']';
        if (depth == 0 && (closes || c == ',')) return true;
        if (c == '{' || c == '[') depth++;
        if (closes) depth--;
        if (c != '"')
            s->at++;
        else if (!take_quoted(s, &(puna_str){0}, &(bool){false}))
            return false;
    }
    return false;
}

static bool take_object(scanner *s, bool (*take_member)(scanner *s, puna_str key)) {
    if (!take(s, '{')) return false;
    do {
        puna_str key;
        if (!take_string(s, &key) || !take(s, ':') || !take_member(s, key)) return false;
    } while (take(s, ','));
    return take(s, '}');
}

static bool take_model_member(scanner *s, puna_str key) {
    if (puna_str_is(key, "vocab")) return peek(s) == '{' && cut_out(s, take_vocab);
    if (puna_str_is(key, "merges")) return peek(s) == '[' && cut_out(s, take_merges);
    return skip_value(s);
}

static bool take_top_member(scanner *s, puna_str key) {
    if (!puna_str_is(key, "model")) return skip_value(s);
    return s->tables->n_vocab + s->tables->n_merges == 0 && take_object(s, take_model_member);
}

static puna_status scan(puna_json_tables *tables, json_t **out) {
    if (tables->file->size == 0 || tables->file->size > LARGEST_FILE) return PUNA_ERR_FORMAT;
    const puna_str text = puna_str_without_bom((puna_str){(const char *)tables->file->data, tables->file->size});
    scanner s = {.at = text.data, .end = text.data + text.length, .copied = text.data, .tables = tables};
    const bool is_usual = take_object(&s, take_top_member);
    if (is_usual) puna_buf_add(&s.rest, s.copied, (size_t)(s.end - s.copied));
    puna_status status = s.out_of_memory || s.rest.failed ? PUNA_ERR_MEMORY : PUNA_ERR_FORMAT;
    if (is_usual && !s.rest.failed) status = puna_json_parse(puna_buf_str(&s.rest), "", out, NULL);
    puna_buf_free(&s.rest);
    return status;
}

puna_status puna_json_tables_load(const char *path, puna_json_tables *tables, json_t **out, puna_error *err) {
    *out = NULL;
    puna_status status = puna_file_open(path, &tables->file, NULL);
    if (status == PUNA_OK) status = scan(tables, out);
    if (status == PUNA_OK) return PUNA_OK;
    puna_json_tables_free(tables);
    return status == PUNA_ERR_MEMORY ? puna_fail_memory(err) : puna_json_load(path, out, err);
}

void puna_json_tables_free(puna_json_tables *tables) {
    puna_free(tables->vocab);
    puna_free(tables->merges);
    puna_file_close(tables->file);
    puna_arena_free(&tables->arena);
    *tables = (puna_json_tables){0};
}
