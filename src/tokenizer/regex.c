#include "tokenizer/regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <ctype.h>
#include <pcre2.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "tokenizer/utf8.h"

/* ---- From Oniguruma's dialect to PCRE2's ---- */

/* PCRE2's own \s includes U+180E, and its \w leaves out marks. */
#define SPACE "\\t-\\r\\x{85}\\p{Z}"
#define WORD "\\p{Alphabetic}\\p{M}\\p{Nd}\\p{Pc}"
/* Outside brackets, Oniguruma also takes Latin-1's raised digits and fractions for letters. */
#define BARE_WORD "[" WORD "\\xb2\\xb3\\xb9\\xbc-\\xbe]"
#define WORD_EDGE "(?<=" BARE_WORD ")(?!" BARE_WORD ")|(?<!" BARE_WORD ")(?=" BARE_WORD ")"

enum { DEEPEST_CLASS = 8, DEEPEST_GROUP = 64, LONGEST_PATTERN = 1 << 16 };

typedef struct {
    puna_str rest;
    const char *unsupported; /* the first such construct */
} reader;

/* A character class, or one side of its "&&". */
typedef struct {
    puna_buf members; /* what PCRE2 takes between brackets */
    puna_buf others;  /* "|X" for each class inside it */
} char_set;

static puna_str take(reader *r, size_t length) {
    const puna_str taken = puna_str_part(r->rest, 0, PUNA_MIN(length, r->rest.length));
    r->rest = puna_str_part(r->rest, taken.length, r->rest.length);
    return taken;
}

static bool skip(reader *r, const char *text) {
    return puna_str_starts(r->rest, text) && take(r, strlen(text)).length > 0;
}

static void copy(reader *r, size_t length, puna_buf *out) {
    const puna_str taken = take(r, length);
    puna_buf_add(out, taken.data, taken.length);
}

static void copy_through(reader *r, const char *closer, puna_buf *out) {
    const size_t at = puna_str_find(r->rest, puna_str_of(closer), 0);
    copy(r, at == SIZE_MAX ? at : at + strlen(closer), out);
}

static void add_buf(puna_buf *out, const puna_buf *part) {
    puna_buf_add(out, puna_buf_str(part).data, part->length);
    out->failed |= part->failed;
}

/* To PCRE2 a script's bare name also covers the punctuation used with it. */
static bool names_script(puna_str name) {
    char pattern[64];
    snprintf(pattern, sizeof pattern, "\\p{sc:%.*s}", PUNA_STR_ARG(name));
    int error;
    size_t offset;
    pcre2_code *code = pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED, PCRE2_UTF, &error, &offset, NULL);
    pcre2_code_free(code);
    return code != NULL;
}

/* Any escape that means the same inside and outside a class. */
static void translate_escape(reader *r, puna_buf *out) {
    if (skip(r, "\\u")) {
        puna_buf_add_text(out, "\\x{");
        copy(r, 4, out);
        puna_buf_add_text(out, "}");
    } else if (puna_str_starts(r->rest, "\\p{") || puna_str_starts(r->rest, "\\P{")) {
        copy(r, 3, out);
        if (skip(r, "^")) puna_buf_add_text(out, "^");
        const size_t end = puna_str_find(r->rest, puna_str_of("}"), 0);
        if (end != SIZE_MAX && names_script(puna_str_part(r->rest, 0, end))) puna_buf_add_text(out, "sc:");
        copy_through(r, "}", out);
    } else if (puna_str_starts(r->rest, "\\x{")) {
        copy_through(r, "}", out);
    } else if (puna_str_starts(r->rest, "\\x")) {
        copy(r, 2, out);
        for (int i = 0; i < 2 && r->rest.length > 0 && isxdigit((uint8_t)r->rest.data[0]); i++) copy(r, 1, out);
    } else if (skip(r, "\\v")) {
        puna_buf_add_text(out, "\\x0b");
    } else {
        copy(r, 2, out);
    }
}

/* Reads \s, \S or the like, and gives the members of that class; else NULL. */
static const char *read_shorthand(reader *r, bool *negated) {
    static const struct {
        const char *name, *opposite, *members;
    } shorthands[] = {{"\\s", "\\S", SPACE}, {"\\w", "\\W", WORD}, {"\\h", "\\H", "0-9A-Fa-f"}};
    for (size_t i = 0; i < PUNA_COUNT(shorthands); i++) {
        *negated = skip(r, shorthands[i].opposite);
        if (*negated || skip(r, shorthands[i].name)) return shorthands[i].members;
    }
    return NULL;
}

static void translate_class(reader *r, int depth, puna_buf *out);

static void read_set(reader *r, int depth, char_set *set) {
    if (skip(r, "]")) puna_buf_add_text(&set->members, "\\]");
    while (r->rest.length > 0 && r->rest.data[0] != ']' && !puna_str_starts(r->rest, "&&")) {
        bool negated;
        const char *members = read_shorthand(r, &negated);
        if (members && negated) {
            puna_buf_printf(&set->others, "|[^%s]", members);
        } else if (members) {
            puna_buf_add_text(&set->members, members);
        } else if (puna_str_starts(r->rest, "[:")) {
            copy_through(r, ":]", &set->members);
        } else if (skip(r, "[")) {
            puna_buf_add_text(&set->others, "|");
            translate_class(r, depth + 1, &set->others);
        } else if (r->rest.data[0] == '\\') {
            translate_escape(r, &set->members);
        } else {
            if (strchr("^.:=", r->rest.data[0])) puna_buf_add_text(&set->members, "\\"); /* special after "[" */
            copy(r, 1, &set->members);
        }
    }
}

/* Follows the "[". PCRE2 can neither nest nor intersect classes, so those become lookaheads. */
static void translate_class(reader *r, int depth, puna_buf *out) {
    if (depth > DEEPEST_CLASS) {
        r->unsupported = "deeply nested classes";
        take(r, SIZE_MAX);
        return;
    }
    const bool negated = skip(r, "^");
    puna_buf tests = {0};
    for (bool more = true; more;) {
        char_set set = {0};
        read_set(r, depth, &set);
        more = skip(r, "&&");
        if (!more && tests.length == 0 && set.others.length == 0) {
            puna_buf_add_text(out, negated ? "[^" : "[");
            add_buf(out, &set.members);
            puna_buf_add_text(out, "]");
            out->failed |= set.others.failed | tests.failed;
        } else {
            puna_buf_add_text(&tests, set.members.length > 0 ? "(?=[" : "(?=(?!)");
            add_buf(&tests, &set.members);
            if (set.members.length > 0) puna_buf_add_text(&tests, "]");
            add_buf(&tests, &set.others);
            puna_buf_add_text(&tests, ")");
        }
        puna_buf_free(&set.members);
        puna_buf_free(&set.others);
    }
    if (tests.length > 0 || tests.failed) {
        puna_buf_add_text(out, negated ? "(?:(?!" : "(?:(?=");
        add_buf(out, &tests);
        puna_buf_add_text(out, ")(?s:.))");
    }
    puna_buf_free(&tests);
    if (!skip(r, "]")) puna_buf_add_text(out, "["); /* left open, for PCRE2 to report */
}

/* A character, an escape or a class. */
static void translate_item(reader *r, puna_buf *out) {
    static const char *const escapes[][2] = {{"\\w", BARE_WORD},
                                             {"\\W", "(?:(?!" BARE_WORD ")(?s:.))"},
                                             {"\\b", "(?:" WORD_EDGE ")"},
                                             {"\\B", "(?!" WORD_EDGE ")"}};
    for (size_t i = 0; i < PUNA_COUNT(escapes); i++) {
        if (!skip(r, escapes[i][0])) continue;
        puna_buf_add_text(out, escapes[i][1]);
        return;
    }
    bool negated;
    const char *members = read_shorthand(r, &negated);
    if (members)
        puna_buf_printf(out, "[%s%s]", negated ? "^" : "", members);
    else if (skip(r, "["))
        translate_class(r, 0, out);
    else if (r->rest.data[0] == '\\')
        translate_escape(r, out);
    else
        copy(r, puna_utf8_width(r->rest.data[0]), out);
}

/* Reads {n}, {n,m} or the like, if it is next. What it repeats starts at `atom` in the output. A "+" after it, or a "?"
 * after {n}, is to Oniguruma a further repetition, and would to PCRE2 be a manner of matching. */
static bool translate_interval(reader *r, size_t atom, puna_buf *out) {
    if (r->rest.data[0] != '{') return false;
    size_t end = 1, commas = 0;
    for (; end < r->rest.length && (isdigit((uint8_t)r->rest.data[end]) || r->rest.data[end] == ','); end++)
        commas += r->rest.data[end] == ',';
    if (end == r->rest.length || r->rest.data[end] != '}' || commas > 1 || end == 1 + commas) return false;

    puna_buf_add_text(out, r->rest.data[1] == ',' ? "{0" : "{");
    take(r, 1);
    copy(r, end, out);
    if (!puna_str_starts(r->rest, "+") && (commas > 0 || !puna_str_starts(r->rest, "?"))) return true;
    puna_buf_add_text(out, ")(?:");
    if (out->failed) return true;
    memmove(out->data + atom + 3, out->data + atom, out->length - atom - 3);
    memcpy(out->data + atom, (char[]){'(', '?', ':'}, 3);
    return true;
}

static void translate(reader *r, puna_buf *out) {
    size_t groups[DEEPEST_GROUP], depth = 0, atom = out->length;
    while (r->rest.length > 0 && !r->unsupported) {
        if (translate_interval(r, atom, out)) continue;
        const char first = r->rest.data[0];
        if (puna_str_starts(r->rest, "(?m")) r->unsupported = "(?m)"; /* it is PCRE2's (?s) */
        if (first == '(' && depth == DEEPEST_GROUP) r->unsupported = "deeply nested groups";
        if (first == '(' && depth < DEEPEST_GROUP) groups[depth++] = out->length;
        atom = first == ')' && depth > 0 ? groups[--depth] : out->length;
        translate_item(r, out);
    }
}

/* ---- Compiling ---- */

static puna_status compile(puna_str source, puna_str pattern, uint32_t options, puna_regex **out, puna_error *err) {
    int error;
    size_t offset;
    pcre2_code *code = pcre2_compile((PCRE2_SPTR)pattern.data, pattern.length, options, &error, &offset, NULL);
    if (!code && error == PCRE2_ERROR_HEAP_FAILED) return puna_fail_memory(err);
    if (!code) {
        PCRE2_UCHAR reason[160];
        pcre2_get_error_message(error, reason, sizeof reason);
        return puna_fail(err, PUNA_ERR_FORMAT, "the regular expression '%.*s' is invalid (%s)", PUNA_STR_ARG(source),
                         (const char *)reason);
    }
    pcre2_jit_compile(code, PCRE2_JIT_COMPLETE); /* where this fails, PCRE2 interprets */
    *out = (puna_regex *)code;
    return PUNA_OK;
}

puna_status puna_regex_compile(puna_str pattern, bool literal, puna_regex **out, puna_error *err) {
    *out = NULL;
    if (pattern.length > LONGEST_PATTERN)
        return puna_fail(err, PUNA_ERR_LIMIT, "a regular expression is longer than %d bytes", LONGEST_PATTERN);
    if (literal) return compile(pattern, pattern, PCRE2_UTF | PCRE2_LITERAL, out, err);

    reader r = {.rest = pattern};
    puna_buf translated = {0};
    puna_buf_add_text(&translated, "(*LF)");
    translate(&r, &translated);

    puna_status status;
    if (translated.failed)
        status = puna_fail_memory(err);
    else if (r.unsupported)
        status = puna_fail(err, PUNA_ERR_UNSUPPORTED, "%s in the regular expression '%.*s' is not implemented",
                           r.unsupported, PUNA_STR_ARG(pattern));
    else
        status = compile(pattern, puna_buf_str(&translated),
                         PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, out, err);
    puna_buf_free(&translated);
    return status;
}

void puna_regex_free(puna_regex *regex) { pcre2_code_free((pcre2_code *)regex); }

/* ---- Matching ---- */

enum { FIRST_STACK = 1 << 20, LARGEST_STACK = 1 << 30, LEAST_WORK = 10000000, WORK_PER_BYTE = 16 };

struct puna_matcher {
    pcre2_match_data *data;
    pcre2_match_context *context;
    pcre2_jit_stack *stack; /* NULL while PCRE2's small default is enough */
    size_t stack_size;
};

void puna_matcher_free(puna_matcher *matcher) {
    if (!matcher) return;
    pcre2_match_data_free(matcher->data);
    pcre2_match_context_free(matcher->context);
    pcre2_jit_stack_free(matcher->stack);
    puna_free(matcher);
}

static puna_matcher *create_matcher(void) {
    puna_matcher *matcher = puna_calloc(1, sizeof *matcher);
    if (!matcher) return NULL;
    matcher->data = pcre2_match_data_create(1, NULL);
    matcher->context = pcre2_match_context_create(NULL);
    if (matcher->data && matcher->context) return matcher;
    puna_matcher_free(matcher);
    return NULL;
}

/* A repeated group takes stack for each repetition. */
static bool grow_stack(puna_matcher *matcher) {
    if (matcher->stack_size >= LARGEST_STACK) return false;
    matcher->stack_size = matcher->stack ? 4 * matcher->stack_size : FIRST_STACK;
    pcre2_jit_stack_free(matcher->stack);
    matcher->stack = pcre2_jit_stack_create(FIRST_STACK, matcher->stack_size, NULL);
    pcre2_jit_stack_assign(matcher->context, NULL, matcher->stack);
    return matcher->stack != NULL;
}

puna_status puna_regex_next(puna_search *search, puna_matcher **matcher, puna_error *err) {
    if (!*matcher) *matcher = create_matcher();
    puna_matcher *m = *matcher;
    if (!m) return puna_fail_memory(err);

    const puna_str text = search->text;
    const uint32_t options = PCRE2_NO_UTF_CHECK | (search->found ? PCRE2_NOTEMPTY_ATSTART : 0);
    pcre2_set_match_limit(m->context, (uint32_t)PUNA_MIN(LEAST_WORK + WORK_PER_BYTE * text.length, UINT32_MAX));
    int result;
    do {
        result = pcre2_match((const pcre2_code *)search->regex, (PCRE2_SPTR)text.data, text.length, search->match.end,
                             options, m->data, m->context);
    } while (result == PCRE2_ERROR_JIT_STACKLIMIT && grow_stack(m));

    search->found = result >= 0;
    if (search->found) {
        const size_t *offsets = pcre2_get_ovector_pointer(m->data);
        search->match = (puna_span){offsets[0], offsets[1]};
    }
    if (search->found || result == PCRE2_ERROR_NOMATCH) return PUNA_OK;
    if (result == PCRE2_ERROR_NOMEMORY) return puna_fail_memory(err);
    return puna_fail(err, PUNA_ERR_LIMIT, "the tokenizer's regular expression needs too much work for this text");
}
