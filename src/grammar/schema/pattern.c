/* Stretches without anchors or lookaheads become expressions as they are read. The rest is kept as a list, last piece
 * first, and is then put in front of whatever must follow it. */
#include "grammar/schema/pattern.h"

#include <string.h>

#include "grammar/schema/classes.h"
#include "tokenizer/utf8.h"

typedef struct piece {
    enum { PLAIN, START, END, AHEAD, NOT_AHEAD, EITHER } kind;
    puna_expr plain;
    const struct piece *inner, *other; /* lists */
    const struct piece *before;
} piece;

typedef struct {
    puna_exprs *x;
    puna_arena arena;
    puna_str text;
    size_t at;
    int depth;
    bool generous, any_case, dot_takes_all;
    puna_pattern result;
    bool is_plain;
} parser;

static void *refuse(parser *p, bool broken, const char *problem) {
    if (!p->result.problem) p->result = (puna_pattern){PUNA_NOTHING, problem, broken};
    p->at = p->text.length;
    return NULL;
}

static int peek(const parser *p) { return p->at < p->text.length ? (uint8_t)p->text.data[p->at] : -1; }

static bool take(parser *p, const char *word) {
    if (!puna_str_starts(puna_str_part(p->text, p->at, p->text.length), word)) return false;
    p->at += strlen(word);
    return true;
}

static bool is_in(int c, const char *letters) { return c > 0 && c < 0x80 && strchr(letters, c); }

/* The text before `end`, moving past both. */
static puna_str read_until(parser *p, const char *end) {
    const size_t start = p->at, found = puna_str_find(p->text, puna_str_of(end), start);
    if (found == SIZE_MAX) refuse(p, true, "a name is never closed");
    p->at = found == SIZE_MAX ? p->at : found + 1;
    return puna_str_part(p->text, start, found == SIZE_MAX ? start : found);
}

/* ---- Characters ---- */

static int64_t read_code(parser *p, int letter) {
    if (take(p, "{")) {
        const puna_str digits = read_until(p, "}");
        return puna_read_hex(digits, &(size_t){0}, digits.length);
    }
    const int64_t code = puna_read_hex(p->text, &p->at, letter == 'x' ? 2 : letter == 'u' ? 4 : 8);
    size_t after = p->at + 2;
    if (code >> 10 != 0xd800 >> 10 || !puna_str_starts(puna_str_part(p->text, p->at, p->text.length), "\\u"))
        return code;
    const int64_t second = puna_read_hex(p->text, &after, 4);
    if (second >> 10 != 0xdc00 >> 10) return code;
    p->at = after;
    return 0x10000 + ((code & 0x3ff) << 10) + (second & 0x3ff);
}

static void add_named_class(parser *p, puna_chars *set, int letter, bool unicode) {
    puna_chars named = {0};
    if ((letter | 0x20) != 'p') {
        puna_chars_add_class(p->x, &named, (char)(letter | 0x20), unicode);
    } else {
        const size_t start = p->at;
        const puna_str name = take(p, "{") ? read_until(p, "}") : puna_str_part(p->text, start, p->at += peek(p) >= 0);
        if (!puna_chars_add_category(p->x, &named, name)) refuse(p, false, "a property that is no general category");
    }
    if (letter < 'a') puna_chars_invert(p->x, &named);
    puna_chars_add_all(p->x, set, named.ranges, named.count);
    puna_free(named.ranges);
}

/* Returns one character, or adds a class to `set` and returns -1. */
static int32_t read_member(parser *p, puna_chars *set, bool unicode) {
    static const char letters[] = "0abtnvfr", values[] = "\0\a\b\t\n\v\f\r";
    const bool escaped = take(p, "\\");
    if (peek(p) < 0) return refuse(p, true, "it ends too early"), -1;
    const int32_t c = puna_utf8_next(p->text, &p->at);
    if (!escaped || c >= 0x80 || !((c >= '0' && c <= '9') || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z'))) return c;
    if (is_in(c, letters) && !(c == '0' && is_in(peek(p), "01234567"))) return values[strchr(letters, c) - letters];
    if (c == 'c' && (peek(p) | 0x20) >= 'a' && (peek(p) | 0x20) <= 'z') return p->text.data[p->at++] % 32;
    if (is_in(c, "xuU")) {
        const int64_t code = read_code(p, c);
        if (code >= 0 && code <= PUNA_LAST_CHARACTER) return (int32_t)code;
        refuse(p, true, "an escape is not a Unicode character");
    } else if (is_in(c, "dDwWsSpP")) {
        add_named_class(p, set, c, unicode);
    } else {
        refuse(p, false, c == 'k' || c <= '9' ? "a back reference" : "an unknown escape");
    }
    return -1;
}

/* Returns whether the set is to be inverted. */
static bool read_members(parser *p, puna_chars *set, bool unicode) {
    static const puna_range line_ends[] = {{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}};
    if (take(p, ".")) {
        puna_chars_add_all(p->x, set, line_ends, p->dot_takes_all ? 0 : unicode ? 1 : PUNA_COUNT(line_ends));
        return true;
    }
    const bool bracketed = take(p, "["), inverted = bracketed && take(p, "^");
    while (!bracketed || !take(p, "]")) {
        if (bracketed && (take(p, "[:") || take(p, "&&"))) refuse(p, false, "a class within a class");
        const int32_t low = read_member(p, set, unicode);
        parser ahead = *p;
        const bool is_range = bracketed && low >= 0 && !take(&ahead, "-]") && take(p, "-");
        const int32_t high = is_range ? read_member(p, set, unicode) : low;
        if (high >= 0 && high < low) refuse(p, true, "a range runs backwards");
        if (low >= 0) puna_chars_add(p->x, set, (uint32_t)low, (uint32_t)PUNA_MAX(low, high));
        if (is_range && high < 0) puna_chars_add(p->x, set, '-', '-');
        if (!bracketed || p->result.problem) break;
    }
    if (p->any_case) puna_chars_add_other_cases(p->x, set);
    return inverted;
}

/* Whether the Unicode dialects could read the class so as to change the result. Most classes are spared their cost. */
static bool dialects_differ(const parser *p, puna_str spelling, bool inverted) {
    for (size_t i = 0; i + 1 < spelling.length; i++)
        if (spelling.data[i] == '\\' && is_in(spelling.data[++i], p->generous || inverted ? "dwsDWS" : "sDWS"))
            return true;
    return p->generous && puna_str_is(spelling, ".");
}

static puna_expr read_class(parser *p) {
    const size_t start = p->at;
    puna_chars set = {0}, unicode = {0};
    const bool inverted = read_members(p, &set, false);
    if (inverted) puna_chars_invert(p->x, &set);
    if (!p->result.problem && dialects_differ(p, puna_str_part(p->text, start, p->at), inverted)) {
        p->at = start;
        read_members(p, &unicode, true);
        /* The union, or by De Morgan's law the intersection. */
        if (inverted == p->generous) puna_chars_invert(p->x, &unicode);
        if (!p->generous) puna_chars_invert(p->x, &set);
        puna_chars_add_all(p->x, &set, unicode.ranges, unicode.count);
        if (!p->generous) puna_chars_invert(p->x, &set);
    }
    const puna_expr chars = p->is_plain ? puna_expr_chars(p->x, &set) : puna_expr_json_chars(p->x, &set);
    puna_free(set.ranges);
    puna_free(unicode.ranges);
    return chars;
}

/* ---- Structure ---- */

static const piece *add(parser *p, const piece *list, piece added) {
    piece *copy = puna_arena_alloc(&p->arena, 1, sizeof *copy);
    if (!copy) return puna_exprs_fail_memory(p->x) ? NULL : refuse(p, false, "no memory");
    added.before = list;
    *copy = added;
    return copy;
}

/* False if the list holds an anchor or a lookahead. */
static bool as_plain(parser *p, const piece *list, puna_expr *plain) {
    for (*plain = PUNA_EMPTY; list && list->kind == PLAIN; list = list->before)
        *plain = puna_expr_seq(p->x, list->plain, *plain);
    return !list;
}

static const piece *read_choices(parser *p);

static piece read_group(parser *p) {
    piece group = {.kind = take(p, "?=") ? AHEAD : take(p, "?!") ? NOT_AHEAD : EITHER};
    if (take(p, "?<=") || take(p, "?<!")) refuse(p, false, "a lookbehind");
    if (take(p, "?<") || take(p, "?P<")) read_until(p, ">");
    if (!take(p, "?:") && take(p, "?")) refuse(p, false, "a special group");
    if (++p->depth > PUNA_GRAMMAR_MAX_NESTING) refuse(p, true, "its brackets nest too deep");
    p->generous ^= group.kind == NOT_AHEAD;
    group.inner = group.other = read_choices(p);
    p->generous ^= group.kind == NOT_AHEAD;
    p->depth--;
    if (!take(p, ")")) refuse(p, true, "'(' is never closed");
    if (group.kind == EITHER && as_plain(p, group.inner, &group.plain)) group.kind = PLAIN;
    return group;
}

static bool read_count(parser *p, uint32_t *count) {
    const size_t start = p->at;
    for (uint64_t value = 0; is_in(peek(p), "0123456789"); p->at++)
        *count = (uint32_t)(value = PUNA_MIN(value * 10 + (unsigned)(peek(p) - '0'), INT32_MAX));
    return p->at > start;
}

static bool read_quantifier(parser *p, uint32_t *least, uint32_t *most) {
    const size_t start = p->at;
    *least = peek(p) == '+';
    *most = peek(p) == '?' ? 1 : PUNA_UNBOUNDED;
    if (take(p, "*") || take(p, "+") || take(p, "?")) return true;
    if (take(p, "{") && read_count(p, least)) {
        if (take(p, ","))
            read_count(p, most);
        else
            *most = *least;
        if (take(p, "}")) return true;
    }
    p->at = start; /* any other brace is text */
    return false;
}

static piece read_atom(parser *p) {
    uint32_t least, most;
    if (take(p, "^") || take(p, "\\A")) return (piece){.kind = START};
    if (take(p, "$") || take(p, "\\Z") || take(p, "\\z")) return (piece){.kind = END};
    if (take(p, "(")) return read_group(p);
    if (take(p, "\\b") || take(p, "\\B")) refuse(p, false, "a word boundary");
    if (take(p, "{,")) refuse(p, false, "{,n}, which dialects read differently");
    if (read_quantifier(p, &least, &most)) refuse(p, true, "there is nothing to repeat");
    return (piece){.kind = PLAIN, .plain = read_class(p)};
}

static piece read_repeated(parser *p) {
    piece atom = read_atom(p);
    uint32_t least, most;
    if (!read_quantifier(p, &least, &most)) return atom;
    if (!take(p, "?") && take(p, "+")) refuse(p, false, "a possessive repeat");
    if (least > most) refuse(p, true, "a repeat's least count is above its greatest");
    if (atom.kind == PLAIN) return (piece){.kind = PLAIN, .plain = puna_expr_repeat(p->x, atom.plain, least, most)};
    if (most != 1) refuse(p, false, "a repeated anchor or lookahead");
    return least == 0 ? (piece){.kind = EITHER, .inner = add(p, NULL, atom)} : atom;
}

static const piece *read_choices(parser *p) {
    const size_t start = p->x->n_stack;
    const piece *choices = NULL; /* those that are not plain */
    do {
        const piece *list = NULL;
        while (peek(p) >= 0 && peek(p) != '|' && peek(p) != ')' && puna_exprs_ok(p->x))
            list = add(p, list, read_repeated(p));
        puna_expr plain;
        if (as_plain(p, list, &plain))
            puna_expr_push(p->x, plain);
        else
            choices = choices ? add(p, NULL, (piece){.kind = EITHER, .inner = list, .other = choices}) : list;
    } while (take(p, "|"));
    if (p->x->n_stack == start) return choices;
    const piece *plain = add(p, NULL, (piece){.kind = PLAIN, .plain = puna_expr_pop_alt(p->x, start)});
    return choices ? add(p, NULL, (piece){.kind = EITHER, .inner = plain, .other = choices}) : plain;
}

/* What the rest of the string must be: when none of it has been matched yet, and later on. */
typedef struct {
    puna_expr at_start, later;
} sequel;

static sequel put_before(parser *p, const piece *list, sequel rest, puna_expr any) {
    puna_exprs *x = p->x;
    if (++p->depth > 8 * PUNA_GRAMMAR_MAX_NESTING) refuse(p, false, "too many anchored choices");
    for (; list && !p->result.problem && puna_exprs_spend(x, 1); list = list->before) {
        sequel a, b;
        switch (list->kind) {
        case PLAIN:
            rest.later = puna_expr_seq(x, list->plain, rest.later);
            rest.at_start = puna_expr_alt(x, rest.later, x->nodes[list->plain].nullable ? rest.at_start : PUNA_NOTHING);
            break;
        case START: rest.later = PUNA_NOTHING; break;
        case END:
            rest = (sequel){puna_expr_and(x, rest.at_start, PUNA_EMPTY), puna_expr_and(x, rest.later, PUNA_EMPTY)};
            break;
        case EITHER:
            a = put_before(p, list->inner, rest, any);
            b = list->other == list->inner ? a : put_before(p, list->other, rest, any);
            rest = (sequel){puna_expr_alt(x, a.at_start, b.at_start), puna_expr_alt(x, a.later, b.later)};
            break;
        default:
            a = put_before(p, list->inner, (sequel){any, any}, any);
            if (list->kind == NOT_AHEAD) a = (sequel){puna_expr_not(x, a.at_start), puna_expr_not(x, a.later)};
            rest = (sequel){puna_expr_both(x, a.at_start, rest.at_start), puna_expr_both(x, a.later, rest.later)};
        }
    }
    p->depth--;
    return rest;
}

puna_pattern puna_pattern_compile(puna_exprs *x, puna_str pattern, bool generous, bool is_plain) {
    parser p = {.is_plain = is_plain, .x = x, .text = pattern, .generous = generous};
    p.any_case = take(&p, "(?i)");
    p.dot_takes_all = take(&p, "(?s)");
    const piece *list = read_choices(&p);
    if (peek(&p) == ')') refuse(&p, true, "')' closes nothing");
    const puna_expr one = is_plain ? puna_expr_any_char(x) : puna_expr_json_char(x), any = puna_expr_star(x, one);
    const sequel whole = put_before(&p, list, (sequel){any, any}, any);
    if (!p.result.problem) p.result.language = puna_expr_alt(x, whole.at_start, PUNA_SEQ(x, one, any, whole.later));
    puna_arena_free(&p.arena);
    return p.result;
}
