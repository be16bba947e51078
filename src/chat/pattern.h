/* Patterns: the text that a template writes around a reply's parts, with holes where it varies. */
#pragma once

#include "tokenizer/utf8.h"

/* A hole is one byte. */
#define PUNA_HOLE_NAME "\x01"      /* a tool's name */
#define PUNA_HOLE_ID "\x02"        /* a call's id */
#define PUNA_HOLE_INDEX "\x03"     /* a call's number */
#define PUNA_HOLE_KEY "\x04"       /* a parameter's name */
#define PUNA_HOLE_TYPE "\x05"      /* a word for a parameter's type */
#define PUNA_HOLE_ARGUMENTS "\x06" /* only while deriving */

#define PUNA_PATTERN(literal) \
    { (literal), sizeof(literal) - 1 }

static inline bool puna_is_hole(char c) { return c >= PUNA_HOLE_NAME[0] && c <= PUNA_HOLE_ARGUMENTS[0]; }
static inline bool puna_is_blank(char c) { return c == ' ' || c == '\n' || c == '\t' || c == '\r'; }
static inline bool puna_is_digit(char c) { return c >= '0' && c <= '9'; }
static inline bool puna_is_alnum(char c) {
    return puna_is_digit(c) || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z') || c == '_';
}

/* Patterns that mean the same. Templates write the first. */
typedef struct {
    size_t count;
    puna_str items[8];
} puna_marker;

/* Ignores a pattern that is there already. */
void puna_marker_add(puna_marker *marker, puna_str pattern);

/* Both take SIZE_MAX for the end. */
puna_str puna_pattern_head(puna_str text, size_t end);
puna_str puna_pattern_tail(puna_str text, size_t start);
puna_str puna_pattern_trim_start(puna_str text);
puna_str puna_pattern_trim_end(puna_str text);
puna_str puna_pattern_trim(puna_str text);
static inline bool puna_pattern_is_blank(puna_str text) { return puna_pattern_trim_start(text).length == 0; }

/* The offset of the first `needle`, or SIZE_MAX. */
size_t puna_pattern_find(puna_str text, const char *needle);
static inline bool puna_pattern_has(puna_str text, const char *needle) {
    return puna_pattern_find(text, needle) != SIZE_MAX;
}
/* Around the first `needle`. With none, all the text comes before it. */
puna_str puna_pattern_before(puna_str text, const char *needle);
puna_str puna_pattern_after(puna_str text, const char *needle);
bool puna_pattern_starts(puna_str text, puna_str prefix);
bool puna_pattern_ends(puna_str text, puna_str suffix);

/* Patterns are compared in words, so that no marker is cut in half. A word is a tag such as <|end|> or [ARGS], a run
 * of letters and digits, or any other character. */
puna_str puna_pattern_first_word(puna_str text);
puna_str puna_pattern_last_word(puna_str text);
bool puna_pattern_is_tag(puna_str word);
/* Both give a part of `a`. */
puna_str puna_pattern_common_start(puna_str a, puna_str b);
puna_str puna_pattern_common_end(puna_str a, puna_str b);
