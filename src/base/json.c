#include "base/json.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/sniff.h"

enum { LARGEST_FILE = 256 << 20, MOST_HUGE_INTEGERS = 8 };

/* Jansson refuses a NUL in a key, which vocabularies have. So in keys U+0000 and U+0001, which JSON can spell in only
 * one way each, pass through it as U+0001 and a digit. */
static void disguise_keys(puna_str text, puna_buf *out) {
    size_t done = 0;
    for (size_t open = 0, close; (open = puna_str_find(text, puna_str_of("\""), open)) != SIZE_MAX; open = close + 1) {
        for (close = open + 1; close < text.length && text.data[close] != '"';)
            close += text.data[close] == '\\' ? 2 : 1;
        size_t next = close + 1;
        while (next < text.length && (uint8_t)text.data[next] <= ' ') next++;
        if (next >= text.length || text.data[next] != ':') continue;
        for (size_t at = open; at < close; at += text.data[at] == '\\' ? 2 : 1) {
            const puna_str rest = {text.data + at, close - at};
            if (!puna_str_starts(rest, "\\u0000") && !puna_str_starts(rest, "\\u0001")) continue;
            puna_buf_add(out, text.data + done, at - done);
            puna_buf_add_text(out, "\\u0001");
            done = at + strlen("\\u000");
        }
    }
    puna_buf_add(out, text.data + done, text.length - done);
}

/* False when out of memory. */
static bool restore_keys(json_t *node) {
    for (size_t i = 0; i < json_array_size(node); i++)
        if (!restore_keys(json_array_get(node, i))) return false;
    if (!json_is_object(node)) return true;

    json_t *members = json_copy(node), *value; /* all are added anew, to keep their order */
    bool ok = json_object_size(members) == json_object_size(node) && json_object_clear(node) == 0;
    puna_buf plain = {0};
    const char *key;
    json_object_foreach(members, key, value) {
        puna_buf_truncate(&plain, 0);
        for (const char *c = key; *c; c++) puna_buf_add(&plain, *c == 1 ? &(char){*++c == '1'} : c, 1);
        ok = ok && !plain.failed && restore_keys(value) &&
             json_object_setn_nocheck(node, puna_buf_str(&plain).data, plain.length, value) == 0;
    }
    puna_buf_free(&plain);
    json_decref(members);
    return ok;
}

static bool is_huge_integer(const json_error_t *problem) {
    return json_error_code(problem) == json_error_numeric_overflow && strstr(problem->text, "too big");
}

/* transformers saves "no limit" as a 31-digit integer, which Jansson takes only once ".0" follows it. False when out
 * of memory. */
static bool parse_widening(puna_str text, json_t **out, json_error_t *problem) {
    puna_buf widened = {0};
    for (int tries = 0; !widened.failed; tries++) {
        *out = json_loadb(text.length ? text.data : "", text.length, JSON_ALLOW_NUL | JSON_DECODE_ANY, problem);
        if (*out || !is_huge_integer(problem) || tries == MOST_HUGE_INTEGERS) break;
        const size_t end = (size_t)problem->position;
        puna_buf next = {0};
        puna_buf_add(&next, text.data, end);
        puna_buf_add_text(&next, ".0");
        puna_buf_add(&next, text.data + end, text.length - end);
        puna_buf_free(&widened);
        widened = next;
        text = puna_buf_str(&widened);
    }
    const bool had_memory = !widened.failed;
    puna_buf_free(&widened);
    return had_memory;
}

/* False when out of memory. */
static bool parse(puna_str text, json_t **out, json_error_t *problem) {
    if (!parse_widening(text, out, problem)) return false;
    if (*out || json_error_code(problem) != json_error_null_byte_in_key) return true;

    puna_buf disguised = {0};
    disguise_keys(text, &disguised);
    const bool ok = !disguised.failed && parse_widening(puna_buf_str(&disguised), out, problem) && restore_keys(*out);
    puna_buf_free(&disguised);
    if (ok) return true;
    json_decref(*out);
    *out = NULL;
    return false;
}

/* ---- Long strings ---- */

/* Jansson takes far longer over a picture's base64 than decoding it does. So a long string that needs no decoding
 * passes through it as U+0000, its offset and its length. */
enum { LONG_STRING = 4096 };

/* False if there is none, or if the text may have such a stand-in of its own. */
static bool lift_long_strings(puna_str text, puna_buf *out) {
    size_t done = 0;
    for (size_t at = 0; at < text.length; at++) {
        if (text.data[at] != '"') continue;
        const size_t start = ++at;
        if (puna_str_starts((puna_str){text.data + start, text.length - start}, "\\u0000")) return false;
        while (at < text.length && (int8_t)text.data[at] >= ' ' && text.data[at] != '"' && text.data[at] != '\\') at++;
        if (at - start >= LONG_STRING && at < text.length && text.data[at] == '"') {
            puna_buf_add(out, text.data + done, start - done);
            puna_buf_printf(out, "\\u0000%zu %zu", start, at - start);
            done = at;
        }
        while (at < text.length && text.data[at] != '"') at += text.data[at] == '\\' ? 2 : 1;
    }
    if (done) puna_buf_add(out, text.data + done, text.length - done);
    return done > 0;
}

/* False when out of memory. */
static bool restore_long_strings(puna_str text, json_t *node) {
    if (json_string_length(node) > 0 && json_string_value(node)[0] == '\0') {
        char *rest;
        const size_t start = (size_t)strtoull(json_string_value(node) + 1, &rest, 10);
        return json_string_setn_nocheck(node, text.data + start, (size_t)strtoull(rest, NULL, 10)) == 0;
    }
    for (size_t i = 0; i < json_array_size(node); i++)
        if (!restore_long_strings(text, json_array_get(node, i))) return false;
    for (void *member = json_object_iter(node); member; member = json_object_iter_next(node, member))
        if (!restore_long_strings(text, json_object_iter_value(member))) return false;
    return true;
}

/* Leaves `*out` NULL for all that is unusual, mistakes included. False when out of memory. */
static bool parse_around_long_strings(puna_str text, json_t **out) {
    puna_buf rest = {0};
    if (text.length > LONG_STRING && lift_long_strings(text, &rest) && !rest.failed)
        *out = json_loadb(rest.data, rest.length, JSON_ALLOW_NUL | JSON_DECODE_ANY, NULL);
    const bool had_memory = !rest.failed && restore_long_strings(text, *out);
    puna_buf_free(&rest);
    if (had_memory) return true;
    json_decref(*out);
    *out = NULL;
    return false;
}

/* ---- Texts and files ---- */

puna_status puna_json_parse(puna_str text, const char *name, json_t **out, puna_error *err) {
    text = puna_str_without_bom(text);
    *out = NULL;
    if (puna_str_starts(text, "\xff\xfe") || puna_str_starts(text, "\xfe\xff"))
        return puna_fail(err, PUNA_ERR_FORMAT, "%s: the text is UTF-16, but must be saved as UTF-8", name);
    json_error_t problem;
    const bool had_memory = parse_around_long_strings(text, out) && (*out || parse(text, out, &problem));
    if (*out) return PUNA_OK;
    const enum json_error_code code = had_memory ? json_error_code(&problem) : json_error_out_of_memory;
    if (code == json_error_out_of_memory) return puna_fail(err, PUNA_ERR_MEMORY, "out of memory reading %s", name);
    return puna_fail(err, PUNA_ERR_FORMAT, "%s: invalid JSON at line %d, column %d: %s%s", name, problem.line,
                     problem.column, problem.text,
                     code == json_error_premature_end_of_input ? " (it looks cut short)" : "");
}

/* Python saves an unbounded setting as this bare word. A number of the same length keeps the columns of errors right.
 */
static void bound_infinities(puna_buf *text) {
    static const char word[] = "Infinity", number[sizeof word] = "1.0e+308";
    bool in_string = false;
    for (size_t at = 0; at < text->length; at++) {
        char *c = text->data + at;
        if (*c == '\\') at++;
        if (*c == '"') in_string = !in_string;
        if (!in_string && *c == *word && puna_str_starts((puna_str){c, text->length - at}, word))
            memcpy(c, number, sizeof number - 1);
    }
}

puna_status puna_json_load(const char *path, json_t **out, puna_error *err) {
    *out = NULL;
    puna_buf text = {0};
    puna_status status = puna_file_read_all(path, LARGEST_FILE, &text, err);
    if (status == PUNA_OK) status = puna_refuse_placeholder(path, puna_buf_str(&text), err);
    if (status == PUNA_OK) {
        status = puna_json_parse(puna_buf_str(&text), path, out, NULL);
        if (status != PUNA_OK) {
            bound_infinities(&text);
            status = puna_json_parse(puna_buf_str(&text), path, out, err);
        }
        if (status == PUNA_ERR_FORMAT) puna_error_advise(err, "correct the file or download it again");
    }
    puna_buf_free(&text);
    if (status != PUNA_OK || json_is_object(*out)) return status;
    json_decref(*out);
    *out = NULL;
    return puna_fail(err, PUNA_ERR_FORMAT, "%s: expected a JSON object; download it again", path);
}

puna_str puna_json_str(const json_t *value) {
    return json_is_string(value) ? (puna_str){json_string_value(value), json_string_length(value)} : puna_str_of("");
}
