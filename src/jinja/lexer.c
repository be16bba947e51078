#include "jinja/lexer.h"

#include <string.h>

#include "jinja/print.h"

static j_text source(const j_lexer *lexer) { return j_own(lexer->vm->source); }

/* NUL past the end. */
static char byte_at(const j_lexer *lexer, size_t at) {
    return at < source(lexer).length ? source(lexer).data[at] : '\0';
}

static bool is_one_of(char c, const char *set) { return c && strchr(set, c); }

static bool skip(j_lexer *lexer, const char *text) {
    if (!puna_str_starts(j_bytes(j_from(source(lexer), lexer->at)), text)) return false;
    lexer->at += strlen(text);
    return true;
}

static void skip_while(j_lexer *lexer, bool (*wanted)(int32_t c)) {
    const j_text text = source(lexer);
    for (size_t next = lexer->at; next < text.length && wanted(puna_j_next_char(lexer->vm, text, &next));)
        lexer->at = next;
}

/* ---- Between tags ---- */

/* Skips the end of a tag, and the white space that it swallows. */
static bool skip_closer(j_lexer *lexer, const char *closer, bool trims_line) {
    j_lexer ahead = *lexer;
    const bool strips = skip(&ahead, "-"), keeps = !strips && trims_line && skip(&ahead, "+");
    if (!skip(&ahead, closer)) return false;
    if (strips) skip_while(&ahead, puna_j_is_space);
    if (trims_line && !strips && !keeps) skip(&ahead, "\n");
    *lexer = ahead;
    return true;
}

static void skip_opener(j_lexer *lexer) { lexer->at += is_one_of(byte_at(lexer, lexer->at + 2), "-+") ? 3 : 2; }

/* Skips a statement that is one word alone. */
static bool skip_statement(j_lexer *lexer, const char *word, bool trims_line) {
    if (byte_at(lexer, lexer->at + 1) != '%') return false;
    j_lexer ahead = *lexer;
    skip_opener(&ahead);
    skip_while(&ahead, puna_j_is_space);
    if (!skip(&ahead, word)) return false;
    skip_while(&ahead, puna_j_is_space);
    if (!skip_closer(&ahead, "%}", trims_line)) return false;
    *lexer = ahead;
    return true;
}

static size_t find_tag(const j_lexer *lexer, size_t from) {
    for (size_t at = from; at < source(lexer).length; at++)
        if (byte_at(lexer, at) == '{' && is_one_of(byte_at(lexer, at + 1), "{%#")) return at;
    return source(lexer).length;
}

/* The text from `start` to the tag at `tag`, less the white space that the tag swallows. */
static j_token text_before(const j_lexer *lexer, size_t start, size_t tag) {
    j_text text = j_sub(source(lexer), start, tag);
    const char sign = byte_at(lexer, tag + 2);
    if (sign == '-') {
        text = puna_j_strip(lexer->vm, text, NULL, J_RIGHT);
    } else if (sign != '+' && is_one_of(byte_at(lexer, tag + 1), "%#")) {
        size_t line = tag;
        while (line > start && byte_at(lexer, line - 1) != '\n') line--;
        const bool starts_line = line == 0 || byte_at(lexer, line - 1) == '\n';
        if (starts_line && puna_j_strip(lexer->vm, j_sub(source(lexer), line, tag), NULL, J_LEFT).length == 0)
            text.length = line - start;
    }
    return (j_token){.kind = J_TOKEN_TEXT, .value = j_string(text)};
}

static j_token lex_raw(j_lexer *lexer) {
    const size_t start = lexer->at;
    for (size_t tag = find_tag(lexer, start); tag < source(lexer).length; tag = find_tag(lexer, tag + 1)) {
        lexer->at = tag;
        if (skip_statement(lexer, "endraw", true)) return text_before(lexer, start, tag);
    }
    puna_j_fail(lexer->vm, "this 'raw' has no 'endraw'");
}

static j_token lex_comment(j_lexer *lexer) {
    skip_opener(lexer);
    for (; !skip_closer(lexer, "#}", true); lexer->at++)
        if (lexer->at >= source(lexer).length) puna_j_fail(lexer->vm, "this comment is never closed");
    return (j_token){.kind = J_TOKEN_TEXT, .value = j_word("")};
}

static j_token lex_outside(j_lexer *lexer) {
    const size_t start = lexer->at, tag = find_tag(lexer, start);
    if (tag > start) {
        lexer->at = tag;
        return text_before(lexer, start, tag);
    }
    const char kind = byte_at(lexer, tag + 1);
    if (kind == '#') return lex_comment(lexer);
    if (skip_statement(lexer, "raw", false)) return lex_raw(lexer);
    skip_opener(lexer);
    lexer->closer = kind == '%' ? "%}" : "}}";
    return (j_token){.kind = kind == '%' ? J_TOKEN_OPEN_STATEMENT : J_TOKEN_OPEN_OUTPUT};
}

/* ---- Inside a tag ---- */

static int32_t lex_code_point(j_lexer *lexer, int base, int least_digits, int most_digits) {
    int64_t c = 0;
    int count = 0;
    for (; count < most_digits && puna_j_digit_value(byte_at(lexer, lexer->at)) < base; count++)
        c = c * base + puna_j_digit_value(byte_at(lexer, lexer->at++));
    if (count < least_digits || c > 0x10ffff || (c >= 0xd800 && c <= 0xdfff))
        puna_j_fail(lexer->vm, "an escape in this string is not a character");
    return (int32_t)c;
}

/* What follows a backslash. One that starts no escape stands for itself. */
static int32_t lex_escape(j_lexer *lexer) {
    static const char letters[] = "\\'\"abfnrtv", meanings[] = "\\'\"\a\b\f\n\r\t\v";
    const char c = byte_at(lexer, lexer->at);
    if (c >= '0' && c <= '7') return lex_code_point(lexer, 8, 1, 3);
    if (skip(lexer, "x")) return lex_code_point(lexer, 16, 2, 2);
    if (skip(lexer, "u")) return lex_code_point(lexer, 16, 4, 4);
    if (skip(lexer, "U")) return lex_code_point(lexer, 16, 8, 8);
    if (c == 'N') puna_j_fail_as(lexer->vm, PUNA_ERR_UNSUPPORTED, "\\N{name} is not supported; write \\uXXXX");
    if (!is_one_of(c, letters)) return '\\';
    lexer->at++;
    return meanings[strchr(letters, c) - letters];
}

static j_token lex_string(j_lexer *lexer) {
    j_vm *vm = lexer->vm;
    const size_t start = vm->out.used;
    const char quote[] = {byte_at(lexer, lexer->at++), '\0'};
    while (!skip(lexer, quote)) {
        if (lexer->at >= source(lexer).length) puna_j_fail(vm, "this string is never closed");
        if (skip(lexer, "\\\n")) continue;
        puna_j_write_char(vm, skip(lexer, "\\") ? lex_escape(lexer) : puna_j_next_char(vm, source(lexer), &lexer->at),
                          0);
    }
    /* With no store, no render can grow the string in place. */
    return (j_token){.kind = J_TOKEN_STRING, .value = j_string(j_own(j_bytes(puna_j_take(vm, start))))};
}

static bool is_digit_or_gap(int32_t c) { return j_is_digit(c) || c == '_'; }

/* Skips one of `leads`, perhaps a sign, and digits; or nothing. */
static bool skip_number_part(j_lexer *lexer, const char *leads, const char *signs) {
    if (!is_one_of(byte_at(lexer, lexer->at), leads)) return false;
    const size_t digits = lexer->at + (is_one_of(byte_at(lexer, lexer->at + 1), signs) ? 2 : 1);
    if (!j_is_digit(byte_at(lexer, digits))) return false;
    lexer->at = digits;
    skip_while(lexer, is_digit_or_gap);
    return true;
}

static j_token lex_number(j_lexer *lexer) {
    const size_t start = lexer->at;
    const bool has_base = byte_at(lexer, start) == '0' && is_one_of(byte_at(lexer, start + 1), "xXoObB");
    skip_while(lexer, has_base ? puna_j_is_word : is_digit_or_gap);
    j_value value = j_int(0);
    if (!has_base && byte_at(lexer, start - 1) != '.') { /* rows.0.1 is two subscripts */
        const bool has_fraction = skip_number_part(lexer, ".", "");
        if (skip_number_part(lexer, "eE", "+-") || has_fraction) value = j_float(0);
    }
    const j_text text = j_sub(source(lexer), start, lexer->at);
    const bool valid = value.kind == J_FLOAT ? puna_j_read_float(lexer->vm, text, &value.real)
                                             : puna_j_read_int(lexer->vm, text, 0, &value.integer);
    if (!valid) puna_j_fail(lexer->vm, "'%.*s' is not a number", PUNA_STR_ARG(text));
    return (j_token){.kind = J_TOKEN_NUMBER, .value = value};
}

static j_token lex_sign(j_lexer *lexer) {
    static const char *const pairs[] = {"**", "//", "==", "!=", "<=", ">="};
    for (size_t i = 0; i < PUNA_COUNT(pairs); i++)
        if (skip(lexer, pairs[i])) return (j_token){.kind = J_TOKEN_SIGN};
    const char c = byte_at(lexer, lexer->at);
    if (is_one_of(c, "([{")) lexer->open_brackets++;
    if (is_one_of(c, ")]}") && lexer->open_brackets > 0) lexer->open_brackets--;
    puna_j_next_char(lexer->vm, source(lexer), &lexer->at); /* the parser refuses what is no sign */
    return (j_token){.kind = J_TOKEN_SIGN};
}

static j_token lex_inside(j_lexer *lexer) {
    if (lexer->open_brackets == 0 && skip_closer(lexer, lexer->closer, lexer->closer[0] == '%')) {
        lexer->closer = NULL;
        return (j_token){.kind = J_TOKEN_CLOSE};
    }
    const size_t start = lexer->at;
    const char c = byte_at(lexer, start);
    if (c == '"' || c == '\'') return lex_string(lexer);
    if (j_is_digit(c)) return lex_number(lexer);
    skip_while(lexer, puna_j_is_word);
    return lexer->at > start ? (j_token){.kind = J_TOKEN_NAME} : lex_sign(lexer);
}

j_token puna_j_lex(j_lexer *lexer) {
    if (lexer->closer) skip_while(lexer, puna_j_is_space);
    const size_t start = lexer->vm->at = lexer->at;
    j_token token = {.kind = J_TOKEN_END};
    if (start < source(lexer).length) token = lexer->closer ? lex_inside(lexer) : lex_outside(lexer);
    token.at = start;
    token.spelling = j_bytes(j_sub(source(lexer), start, lexer->at));
    return token;
}
