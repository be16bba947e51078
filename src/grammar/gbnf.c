/* Reads GBNF. A rule runs until the next "name ::=", so line ends are white space like any other. */
#include <string.h>

#include "grammar/builder.h"
#include "grammar/chars.h"
#include "tokenizer/utf8.h"

typedef struct {
    puna_grammar_builder *builder;
    puna_exprs *x;
    puna_str text;
    size_t at;
    size_t line, line_counted_to;
} parser;

static size_t line_here(parser *p) {
    if (p->at < p->line_counted_to) p->line = p->line_counted_to = 0;
    for (; p->line_counted_to < p->at; p->line_counted_to++) p->line += p->text.data[p->line_counted_to] == '\n';
    return p->line + 1;
}

/* Puts the position before a new error, and stops the parser. */
static puna_expr locate_error(parser *p, size_t at, bool is_new) {
    size_t column = 1;
    for (size_t i = at; i > 0 && p->text.data[i - 1] != '\n'; i--) column += !puna_utf8_continues(p->text.data[i - 1]);
    p->at = at;
    if (is_new) puna_error_prefix(&p->x->error, "grammar, line %zu, column %zu", line_here(p), column);
    p->at = p->text.length;
    return PUNA_NOTHING;
}

#define fail_at(p, at, code, ...) \
    locate_error((p), (at), puna_exprs_ok((p)->x) && !puna_exprs_fail((p)->x, (code), __VA_ARGS__))
#define fail(p, ...) fail_at((p), (p)->at, PUNA_ERR_FORMAT, __VA_ARGS__)

/* -1 at the end. */
static int peek(const parser *p) { return p->at < p->text.length ? (uint8_t)p->text.data[p->at] : -1; }

static bool take(parser *p, const char *word) {
    const bool found = puna_str_starts(puna_str_part(p->text, p->at, p->text.length), word);
    if (found) p->at += strlen(word);
    return found;
}

static void skip_space(parser *p) {
    for (bool comment = false; peek(p) >= 0; p->at++) {
        const int c = peek(p);
        comment = c == '#' || (comment && c != '\n' && c != '\r');
        if (!comment && c != ' ' && c != '\t' && c != '\n' && c != '\r') break;
    }
}

static bool is_digit(int c) { return c >= '0' && c <= '9'; }
static bool is_alphanumeric(int c) { return is_digit(c) || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z'); }

static puna_str read_name(parser *p) {
    const size_t start = p->at;
    while (is_alphanumeric(peek(p)) || peek(p) == '-' || peek(p) == '_') p->at++;
    return puna_str_part(p->text, start, p->at);
}

static bool at_rule(parser ahead) {
    if (read_name(&ahead).length == 0) return false;
    skip_space(&ahead);
    return take(&ahead, "::=");
}

/* PUNA_UNBOUNDED if there are no digits. */
static uint32_t read_number(parser *p) {
    skip_space(p);
    const size_t start = p->at;
    uint64_t number = 0;
    for (; is_digit(peek(p)); p->at++)
        if ((number = number * 10 + (unsigned)(peek(p) - '0')) > INT32_MAX)
            return fail_at(p, start, PUNA_ERR_LIMIT, "the number is larger than %d", INT32_MAX);
    const bool found = p->at > start;
    skip_space(p);
    return found ? (uint32_t)number : PUNA_UNBOUNDED;
}

static uint32_t read_character(parser *p) {
    const size_t start = p->at;
    if (!take(p, "\\") || peek(p) < 0) return peek(p) < 0 ? 0 : (uint32_t)puna_utf8_next(p->text, &p->at);
    const int32_t letter = puna_utf8_next(p->text, &p->at);
    if (letter == 'n' || letter == 'r' || letter == 't') return letter == 'n' ? '\n' : letter == 'r' ? '\r' : '\t';
    if (letter < 0x80 && !is_alphanumeric(letter)) return (uint32_t)letter;
    const size_t digits = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
    if (digits == 0)
        return fail_at(p, start, PUNA_ERR_FORMAT, "unknown escape '%.*s'",
                       PUNA_STR_ARG(puna_str_part(p->text, start, p->at)));
    const int64_t value = puna_read_hex(p->text, &p->at, digits);
    if (value < 0) return fail_at(p, start, PUNA_ERR_FORMAT, "\\%c needs %zu hexadecimal digits", letter, digits);
    return (uint32_t)PUNA_MIN(value, PUNA_LAST_CHARACTER + 1);
}

static puna_expr read_literal(parser *p, size_t start) {
    puna_buf text = {0};
    while (peek(p) >= 0 && peek(p) != '"') {
        const size_t at = p->at;
        const uint32_t character = read_character(p);
        if (character > PUNA_LAST_CHARACTER || (character >= 0xd800 && character <= 0xdfff))
            fail_at(p, at, PUNA_ERR_FORMAT, "the escape is not a Unicode character");
        else
            puna_utf8_append(&text, (int32_t)character);
    }
    const puna_expr literal = text.failed     ? puna_exprs_fail_memory(p->x)
                              : take(p, "\"") ? puna_builder_literal(p->builder, puna_buf_str(&text))
                                              : fail_at(p, start, PUNA_ERR_FORMAT, "the quote is never closed");
    puna_buf_free(&text);
    return literal;
}

static puna_expr read_class(parser *p, size_t start) {
    puna_chars set = {0};
    const bool inverted = take(p, "^");
    while (peek(p) >= 0 && peek(p) != ']') {
        const size_t at = p->at;
        const uint32_t low = read_character(p);
        parser ahead = *p;
        const uint32_t high = !take(&ahead, "-]") && take(p, "-") ? read_character(p) : low;
        if (high < low && peek(p) >= 0) fail_at(p, at, PUNA_ERR_FORMAT, "the range runs backwards");
        if (low <= PUNA_LAST_CHARACTER) puna_chars_add(p->x, &set, low, PUNA_MIN(high, PUNA_LAST_CHARACTER));
    }
    if (inverted) puna_chars_invert(p->x, &set);
    const puna_expr chars = take(p, "]") ? puna_expr_chars(p->x, &set) : PUNA_NOTHING;
    const bool closed = p->text.data[p->at - 1] == ']';
    puna_free(set.ranges);
    return chars ? chars
                 : fail_at(p, start, PUNA_ERR_FORMAT, closed ? "the class holds no character" : "'[' is never closed");
}

static puna_expr read_token(parser *p, size_t start, bool any_other) {
    const size_t name_start = p->at - 1;
    const puna_tokenizer *tokenizer = p->builder->tokenizer;
    if (!tokenizer) return fail_at(p, start, PUNA_ERR_FORMAT, "a token can only be named for a model");
    puna_token token;
    if (take(p, "[")) {
        const uint32_t id = read_number(p);
        if (id == PUNA_UNBOUNDED || !take(p, "]>")) return fail(p, "expected a token's id, as in <[1000]>");
        if (id >= puna_tokenizer_size(tokenizer))
            return fail_at(p, start, PUNA_ERR_FORMAT, "the model has no token %u: it has %zu", id,
                           puna_tokenizer_size(tokenizer));
        token = (puna_token)id;
    } else {
        const size_t end = puna_str_find(p->text, puna_str_of(">"), p->at);
        if (end == SIZE_MAX) return fail_at(p, start, PUNA_ERR_FORMAT, "'<' is never closed");
        const puna_str name = puna_str_part(p->text, name_start, p->at = end + 1);
        if ((token = puna_builder_token(p->builder, name)) < 0)
            return fail_at(p, start, PUNA_ERR_FORMAT, "%.*s is not one token of this model; put it in quotes",
                           PUNA_STR_ARG(name));
    }
    return puna_expr_token(p->x, puna_builder_symbol(p->builder, token), any_other);
}

static puna_expr read_choices(parser *p, int depth);

static puna_expr read_item(parser *p, int depth) {
    const size_t start = p->at;
    if (take(p, "\"")) return read_literal(p, start);
    if (take(p, "[")) return read_class(p, start);
    if (take(p, "<") || take(p, "!<")) return read_token(p, start, p->text.data[start] == '!');
    if (take(p, ".")) return puna_expr_chars(p->x, &(puna_chars){&(puna_range){0, PUNA_LAST_CHARACTER}, 1, 1});
    if (take(p, "(")) {
        if (depth == PUNA_GRAMMAR_MAX_NESTING)
            return fail_at(p, start, PUNA_ERR_LIMIT, "brackets nest more than %d deep", PUNA_GRAMMAR_MAX_NESTING);
        const puna_expr group = read_choices(p, depth + 1);
        return take(p, ")") ? group : fail_at(p, start, PUNA_ERR_FORMAT, "'(' is never closed");
    }
    const puna_str name = read_name(p);
    if (name.length) return puna_builder_rule(p->builder, name, line_here(p));
    puna_utf8_next(p->text, &p->at);
    return fail_at(p, start, PUNA_ERR_FORMAT, "unexpected '%.*s'; text goes in double quotes",
                   PUNA_STR_ARG(puna_str_part(p->text, start, p->at)));
}

static puna_expr read_bounds(parser *p, puna_expr item) {
    const size_t start = p->at - 1;
    const uint32_t first = read_number(p), least = first == PUNA_UNBOUNDED ? 0 : first;
    const uint32_t most = take(p, ",") ? read_number(p) : first;
    if ((first == PUNA_UNBOUNDED && most == PUNA_UNBOUNDED) || !take(p, "}"))
        return fail_at(p, start, PUNA_ERR_FORMAT, "expected {m}, {m,} or {m,n}");
    if (least > most) return fail_at(p, start, PUNA_ERR_FORMAT, "the least count is above the greatest");
    return puna_expr_repeat(p->x, item, least, most);
}

static puna_expr read_repeats(parser *p, puna_expr item) {
    for (;;) {
        skip_space(p);
        if (take(p, "*"))
            item = puna_expr_star(p->x, item);
        else if (take(p, "+"))
            item = puna_expr_repeat(p->x, item, 1, PUNA_UNBOUNDED);
        else if (take(p, "?"))
            item = puna_expr_maybe(p->x, item);
        else if (take(p, "{"))
            item = read_bounds(p, item);
        else
            return item;
    }
}

static puna_expr read_choices(parser *p, int depth) {
    const size_t choices = p->x->n_stack;
    do {
        const size_t items = p->x->n_stack;
        skip_space(p);
        while (peek(p) >= 0 && peek(p) != '|' && peek(p) != ')' && !at_rule(*p) && puna_exprs_spend(p->x, 1))
            puna_expr_push(p->x, read_repeats(p, read_item(p, depth)));
        puna_expr_push(p->x, puna_expr_pop_seq(p->x, items));
    } while (take(p, "|"));
    return puna_expr_pop_alt(p->x, choices);
}

void puna_grammar_add_gbnf(puna_grammar_builder *builder, puna_str gbnf) {
    if (!builder || gbnf.length == 0) return;
    parser p = {.builder = builder, .x = &builder->exprs, .text = puna_str_without_bom(gbnf)};
    const size_t valid = puna_utf8_valid_length(p.text);
    if (valid < p.text.length) fail_at(&p, valid, PUNA_ERR_FORMAT, "the text is not UTF-8; save it as UTF-8");
    for (skip_space(&p); peek(&p) >= 0 && puna_exprs_ok(p.x);) {
        if (!at_rule(p)) {
            fail(&p, peek(&p) == ')' ? "')' closes nothing" : "expected a rule, as in: root ::= \"yes\" | \"no\"");
            return;
        }
        const puna_str name = read_name(&p);
        skip_space(&p);
        take(&p, "::=");
        puna_builder_define(builder, name, read_choices(&p, 0), false);
    }
}

void puna_gbnf_quote(puna_buf *gbnf, puna_str text) {
    puna_buf_add_text(gbnf, "\"");
    for (size_t at = 0; at < text.length;) {
        const int32_t character = puna_utf8_next(text, &at);
        if (character < ' ' || character == '"' || character == '\\')
            puna_buf_printf(gbnf, "\\x%02x", (unsigned)character);
        else
            puna_utf8_append(gbnf, character);
    }
    puna_buf_add_text(gbnf, "\"");
}
