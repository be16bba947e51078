#include "chat/literal.h"

#include <string.h>

void puna_literal_write_escaped(puna_buf *json, puna_str text) {
    static const char plain[] = {'"', '\\', '\n', '\r', '\t'}, letters[] = "\"\\nrt";
    size_t written = 0;
    for (size_t i = 0; i < text.length; i++) {
        const char *special = memchr(plain, text.data[i], sizeof plain);
        if (!special && (unsigned char)text.data[i] >= ' ') continue;
        puna_buf_add(json, text.data + written, i - written);
        written = i + 1;
        if (special) {
            puna_buf_printf(json, "\\%c", letters[special - plain]);
        } else {
            puna_buf_printf(json, "\\u%04x", (unsigned)text.data[i]);
        }
    }
    if (written < text.length) puna_buf_add(json, text.data + written, text.length - written);
}

void puna_literal_write_string(puna_buf *json, puna_str text) {
    puna_buf_add_text(json, "\"");
    puna_literal_write_escaped(json, text);
    puna_buf_add_text(json, "\"");
}

static bool take(puna_scanner *s, const char *text) { return puna_scan_exactly(s, puna_str_of(text)); }

static void copy_byte(puna_scanner *s, puna_buf *out) { puna_buf_add(out, s->text.data + s->at++, 1); }

/* The character of an escape such as \u00e9, or -1. */
static int32_t read_code(puna_scanner *s, const char *opener, int digits) {
    const size_t start = s->at;
    uint32_t code = 0;
    bool valid = take(s, opener);
    for (int i = 0; valid && i < digits; i++, s->at++) {
        const int c = puna_scan_peek(s), lower = c | 0x20;
        valid = (c >= '0' && c <= '9') || (lower >= 'a' && lower <= 'f');
        code = code * 16 + (uint32_t)(c <= '9' ? c - '0' : lower - 'a' + 10);
    }
    if (valid && code <= 0x10ffff) return (int32_t)code;
    s->at = start;
    return -1;
}

static bool read_coded_escape(puna_scanner *s, puna_buf *text) {
    int32_t c = read_code(s, "\\u", 4);
    if (c < 0) c = read_code(s, "\\U", 8);
    if (c < 0) c = read_code(s, "\\x", 2);
    if (c < 0) return false;
    if (c >= 0xd800 && c < 0xdc00) {
        const size_t after_first = s->at;
        const int32_t low = read_code(s, "\\u", 4);
        if (low >= 0xdc00 && low < 0xe000) {
            c = 0x10000 + ((c - 0xd800) << 10) + (low - 0xdc00);
        } else {
            s->at = after_first;
        }
    }
    puna_utf8_append(text, c >= 0xd800 && c < 0xe000 ? 0xfffd : c);
    return true;
}

/* A backslash that starts no escape stays, as in Python. */
static void read_escape(puna_scanner *s, puna_buf *text) {
    static const char letters[] = "nrtbf/\\\"'", meanings[] = "\n\r\t\b\f/\\\"'";
    if (read_coded_escape(s, text)) return;
    s->at++;
    const int c = puna_scan_peek(s);
    const char *letter = c > 0 ? strchr(letters, c) : NULL;
    puna_buf_add(text, letter ? &meanings[letter - letters] : "\\", 1);
    s->at += letter != NULL;
}

/* If `json` is given, the text moves there a character at a time, so that an unfinished string can be streamed. */
static bool read_string(puna_scanner *s, puna_buf *text, puna_buf *json) {
    puna_scan_blanks(s);
    puna_str quote = s->format->calls.parameter.quote;
    const bool is_own_quote = quote.length > 1 && puna_scan_exactly(s, quote);
    if (!is_own_quote) {
        if (!take(s, "\"") && !take(s, "'")) return false;
        quote = puna_str_part(s->text, s->at - 1, s->at);
    }
    if (json) puna_buf_add_text(json, "\"");
    while (!puna_scan_exactly(s, quote)) {
        const int c = puna_scan_peek(s);
        if (c == PUNA_SCAN_END) return false;
        if (c == '\\' && !is_own_quote) {
            read_escape(s, text);
        } else {
            copy_byte(s, text);
        }
        if (!json || text->failed) continue;
        puna_literal_write_escaped(json, puna_buf_str(text));
        puna_buf_truncate(text, 0);
    }
    if (json) puna_buf_add_text(json, "\"");
    return true;
}

bool puna_literal_read_string(puna_scanner *s, puna_buf *text) { return read_string(s, text, NULL); }

bool puna_literal_read_key(puna_scanner *s, puna_buf *text) {
    puna_scan_blanks(s);
    const size_t start = s->at;
    for (int c; (c = puna_scan_peek(s)) >= ' ' && !strchr("\"':,{}[]<", c);) s->at++;
    if (s->at == start) return puna_literal_read_string(s, text);
    const puna_str key = puna_pattern_trim_end(puna_str_part(s->text, start, s->at));
    puna_buf_add(text, key.data, key.length);
    return true;
}

static bool copy_string(puna_scanner *s, bool is_key, puna_buf *json) {
    puna_buf text = {0};
    const bool found = is_key ? puna_literal_read_key(s, &text) : read_string(s, &text, json);
    if (is_key && found) puna_literal_write_string(json, puna_buf_str(&text));
    json->failed |= text.failed;
    puna_buf_free(&text);
    return found;
}

static bool take_digits(puna_scanner *s) {
    const size_t start = s->at;
    for (int c; (c = puna_scan_peek(s)) >= '0' && c <= '9';) s->at++;
    return s->at > start;
}

static bool copy_number(puna_scanner *s, puna_buf *json) {
    const size_t start = s->at;
    take(s, "-");
    if (!take(s, "0") && !take_digits(s)) return false;
    if (take(s, ".") && !take_digits(s)) return false;
    if (take(s, "e") || take(s, "E")) {
        if (!take(s, "+")) take(s, "-");
        if (!take_digits(s)) return false;
    }
    puna_buf_add(json, s->text.data + start, s->at - start);
    return true;
}

static unsigned read_value(puna_scanner *s, puna_buf *json, int depth);

/* After the opening bracket. A comma may follow the last item. */
static bool copy_items(puna_scanner *s, char closer, puna_buf *json, int depth) {
    const bool is_object = closer == '}';
    puna_buf_add_text(json, is_object ? "{" : "[");
    for (bool is_first = true; !puna_scan_char(s, closer); is_first = false) {
        if (!is_first && !puna_scan_char(s, ',')) return false;
        if (!is_first && puna_scan_char(s, closer)) break;
        if (!is_first) puna_buf_add_text(json, ",");
        if (is_object && !(copy_string(s, true, json) && puna_scan_char(s, ':'))) return false;
        if (is_object) puna_buf_add_text(json, ":");
        if (!read_value(s, json, depth + 1)) return false;
    }
    puna_buf_add_text(json, is_object ? "}" : "]");
    return true;
}

static unsigned read_value(puna_scanner *s, puna_buf *json, int depth) {
    static const struct {
        const char *json, *python;
        unsigned type;
    } words[] = {
        {"true", "True", PUNA_TYPE_BOOLEAN}, {"false", "False", PUNA_TYPE_BOOLEAN}, {"null", "None", PUNA_TYPE_NULL}};
    if (depth > PUNA_SCAN_MAX_DEPTH) return 0;
    puna_scan_blanks(s);
    if (take(s, "{")) return copy_items(s, '}', json, depth) ? PUNA_TYPE_OBJECT : 0;
    if (take(s, "[")) return copy_items(s, ']', json, depth) ? PUNA_TYPE_ARRAY : 0;
    for (size_t i = 0; i < PUNA_COUNT(words); i++) {
        if (!take(s, words[i].json) && !take(s, words[i].python)) continue;
        puna_buf_add_text(json, words[i].json);
        return words[i].type;
    }
    const int c = puna_scan_peek(s);
    if (c == '-' || (c >= '0' && c <= '9')) return copy_number(s, json) ? PUNA_TYPE_NUMBER : 0;
    return copy_string(s, false, json) ? PUNA_TYPE_STRING : 0;
}

unsigned puna_literal_read(puna_scanner *s, puna_buf *json) { return read_value(s, json, 0); }
