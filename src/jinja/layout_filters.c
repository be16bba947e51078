/* Filters that fit text into lines, as Python's textwrap and pprint do. */
#include <string.h>

#include "jinja/builtin.h"
#include "jinja/print.h"

/* ---- wordwrap ---- */

/* A space outside the text. */
static char byte_at(j_text text, size_t at) { return (char)(at < text.length ? text.data[at] : ' '); }
static bool is_blank(char c) { return c == ' ' || (c >= '\t' && c <= '\r'); }
static bool is_word(char c) { return puna_j_digit_value(c) < 36 || c == '_' || (c & 0x80); }
static bool is_letter(j_text text, size_t at) { return is_word(byte_at(text, at)) && !j_is_digit(text.data[at]); }

/* The length of a dash of two or more hyphens between words, or zero. */
static size_t dash_at(j_text text, size_t at) {
    const char before = byte_at(text, at - 1);
    if (!is_word(before) && !(before && strchr("!\"'&.,?", before))) return 0;
    size_t end = at;
    while (byte_at(text, end) == '-') end++;
    return end - at >= 2 && is_word(byte_at(text, end)) ? end - at : 0;
}

static bool breaks_after(j_text text, size_t at) {
    const bool after_word = is_letter(text, at - 2) || (byte_at(text, at - 2) == '-' && is_letter(text, at - 3));
    return text.data[at] == '-' && is_letter(text, at - 1) && after_word && is_letter(text, at + 1) &&
           is_letter(text, at + 2 + (byte_at(text, at + 2) == '-'));
}

/* A chunk is white space, a dash, or a word up to a hyphen. */
static size_t chunk_end(j_text text, size_t start, bool at_hyphens) {
    const bool is_space = is_blank(text.data[start]);
    if (at_hyphens && dash_at(text, start)) return start + dash_at(text, start);
    size_t end = start + 1;
    for (; end < text.length && is_blank(text.data[end]) == is_space; end++) {
        if (at_hyphens && breaks_after(text, end)) return end + 1;
        if (at_hyphens && dash_at(text, end)) break;
    }
    return end;
}

typedef struct {
    size_t width;
    bool breaks_words, at_hyphens;
} wrapping;

/* As much of a word as fits, up to its last hyphen if there is one. */
static size_t part_that_fits(j_vm *vm, j_text word, size_t room, bool at_hyphens) {
    const size_t length = puna_j_char_offset(vm, word, room);
    const size_t hyphen = at_hyphens ? puna_j_find_last(vm, j_sub(word, 0, length), j_literal("-")) : SIZE_MAX;
    for (size_t i = 0; hyphen != SIZE_MAX && i < hyphen; i++)
        if (word.data[i] != '-') return hyphen + 1;
    return length;
}

static void wrap(j_vm *vm, j_text text, wrapping style, j_list *lines) {
    const size_t before = lines->count;
    for (size_t at = 0, end = 0; at < text.length;) {
        if (lines->count > before && is_blank(text.data[at])) at = end > at ? end : chunk_end(text, at, false);
        const size_t start = at;
        size_t used = 0, last = at;
        while (at < text.length) {
            if (end <= at) end = chunk_end(text, at, style.at_hyphens);
            const j_text chunk = j_sub(text, at, end);
            const bool is_long = puna_j_char_offset(vm, chunk, style.width) < chunk.length;
            const bool fits = puna_j_char_offset(vm, chunk, style.width - used) == chunk.length;
            if (!fits && !(is_long && (style.breaks_words || used == 0))) break;
            last = at;
            at += fits || !style.breaks_words ? chunk.length
                                              : part_that_fits(vm, chunk, style.width - used, style.at_hyphens);
            if (!fits) break;
            used += puna_j_count_chars(vm, chunk);
        }
        const size_t line_end = last < at && is_blank(text.data[last]) ? last : at;
        if (line_end > start) puna_j_push(vm, lines, j_string(j_sub(text, start, line_end)));
    }
    if (lines->count == before) puna_j_push(vm, lines, j_word(""));
}

static j_value word_wrap(j_vm *vm, const j_call *call) {
    const int64_t width = j_int_or(vm, call->arg[0], 79);
    if (width < 1) puna_j_fail(vm, "the width must be at least 1");
    const wrapping style = {(size_t)width, puna_j_truth(j_or(call->arg[1], j_bool(true))),
                            puna_j_truth(j_or(call->arg[3], j_bool(true)))};
    const j_list paragraphs = puna_j_split_lines(vm, puna_j_as_text(vm, call->self), false);
    j_list lines = {0};
    j_spend(vm, call->self.text.length);
    for (size_t i = 0; i < paragraphs.count; i++) wrap(vm, paragraphs.items[i].text, style, &lines);
    return j_string(puna_j_join(vm, j_given(call->arg[2]) ? puna_j_as_text(vm, call->arg[2]) : j_literal("\n"), lines));
}

/* ---- pprint ---- */

enum { PAGE_WIDTH = 80 };

static j_value with_sorted_keys(j_vm *vm, j_value value) {
    if (value.kind != J_DICT && value.kind != J_LIST) return value;
    j_list items = puna_j_iterate(vm, value);
    const j_value copy = value.kind == J_DICT ? puna_j_dict(vm) : puna_j_list(vm, items.flavor, items.count);
    if (value.kind == J_DICT) items = puna_j_sorted(vm, items, items, false);
    j_enter(vm);
    for (size_t i = 0; i < items.count; i++) {
        if (value.kind == J_LIST) {
            puna_j_push(vm, copy.list, with_sorted_keys(vm, items.items[i]));
        } else {
            puna_j_store(vm, copy.dict, items.items[i], with_sorted_keys(vm, puna_j_item(vm, value, items.items[i])));
        }
    }
    j_leave(vm);
    return copy;
}

static size_t width_of(j_vm *vm, j_value value) { return puna_j_count_chars(vm, puna_j_repr(vm, value, false)); }

static void new_line(j_vm *vm, size_t indent) {
    j_put(vm, "\n");
    puna_j_write_times(vm, j_literal(" "), (int64_t)indent);
}

/* A long string is written in pieces, which end after a line or after white space. */
static void write_pieces(j_vm *vm, j_text text, size_t indent, size_t trailing, bool is_outermost) {
    j_list pieces = {0};
    size_t start = 0;
    indent += is_outermost;
    for (size_t at = 0, end; at < text.length; at = end) {
        for (end = at; end < text.length && !is_blank(text.data[end]);) end++;
        while (end < text.length && is_blank(text.data[end]) && text.data[end++] != '\n') continue;
        const size_t margin = indent + (end == text.length ? trailing + is_outermost : 0);
        if (at == start ||
            (text.data[at - 1] != '\n' && margin + width_of(vm, j_string(j_sub(text, start, end))) <= PAGE_WIDTH))
            continue;
        puna_j_push(vm, &pieces, j_string(j_sub(text, start, at)));
        start = at;
    }
    puna_j_push(vm, &pieces, j_string(j_from(text, start)));
    if (is_outermost && pieces.count > 1) j_put(vm, "(");
    for (size_t i = 0; i < pieces.count; i++) {
        if (i > 0) new_line(vm, indent);
        puna_j_write(vm, puna_j_repr(vm, pieces.items[i], false));
    }
    if (is_outermost && pieces.count > 1) j_put(vm, ")");
}

/* `trailing` counts the characters that will follow on the last line. */
static void write_pretty(j_vm *vm, j_value value, size_t indent, size_t trailing) {
    const bool is_dict = value.kind == J_DICT, is_tuple = j_is_tuple(value);
    const bool is_list = is_tuple || (value.kind == J_LIST && value.list->flavor == J_PLAIN);
    if (indent + width_of(vm, value) + trailing <= PAGE_WIDTH || !(is_dict || is_list || value.kind == J_STRING)) {
        puna_j_write(vm, puna_j_repr(vm, value, false));
        return;
    }
    if (value.kind == J_STRING) {
        write_pieces(vm, value.text, indent, trailing, indent == 0);
        return;
    }
    const j_list items = puna_j_iterate(vm, value);
    const char *closer = is_dict ? "}" : !is_tuple ? "]" : items.count == 1 ? ",)" : ")";
    j_put(vm, is_dict ? "{" : is_tuple ? "(" : "[");
    j_enter(vm);
    for (size_t i = 0; i < items.count; i++) {
        const j_value item = items.items[i];
        if (i > 0) j_put(vm, ",");
        if (i > 0) new_line(vm, indent + 1);
        if (is_dict) puna_j_write(vm, puna_j_concat(vm, puna_j_repr(vm, item, false), j_literal(": ")));
        write_pretty(vm, is_dict ? puna_j_item(vm, value, item) : item,
                     indent + 1 + (is_dict ? width_of(vm, item) + 2 : 0),
                     i + 1 == items.count ? trailing + strlen(closer) : 1);
    }
    j_leave(vm);
    j_put(vm, closer);
}

static j_value pretty(j_vm *vm, const j_call *call) {
    const size_t start = vm->out.used;
    write_pretty(vm, with_sorted_keys(vm, call->self), 0, 0);
    return j_string(puna_j_take(vm, start));
}

const j_builtin puna_j_layout_filters[] = {
    {"wordwrap", word_wrap, "width? break_long_words? wrapstring? break_on_hyphens?", 0},
    {"pprint", pretty, "", 0},
    {0},
};
