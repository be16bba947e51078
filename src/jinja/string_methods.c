/* The methods of Python's str. */
#include "jinja/builtin.h"
#include "jinja/print.h"

/* What is made from a safe string is safe. */
static j_value like_self(const j_call *call, j_text text) { return j_markup(text, call->self.safe); }

static j_text operand(j_vm *vm, const j_call *call, j_value value) {
    const j_text text = puna_j_as_text(vm, value);
    return call->self.safe ? puna_j_escape(vm, value).text : text;
}

static j_value recase(j_vm *vm, const j_call *call) {
    return like_self(call, puna_j_recase(vm, call->self.text, (j_case)call->variant));
}

static j_value strip(j_vm *vm, const j_call *call) {
    const bool has_set = j_given(call->arg[0]);
    const j_text set = has_set ? puna_j_as_text(vm, call->arg[0]) : j_literal("");
    return like_self(call, puna_j_strip(vm, call->self.text, has_set ? &set : NULL, call->variant));
}

/* ---- Searching ---- */

static bool has_affix(j_vm *vm, j_text text, j_text affix, int side) {
    if (affix.length > text.length) return false;
    const j_text part = side == J_LEFT ? j_sub(text, 0, affix.length) : j_from(text, text.length - affix.length);
    return puna_j_equal(vm, j_string(part), j_string(affix));
}

/* The part of `self` between the second and third arguments. False if it would end before it starts. */
static bool window(j_vm *vm, const j_call *call, j_text *part) {
    *part = call->self.text;
    if (!j_given(call->arg[1]) && !j_given(call->arg[2])) return true;
    const size_t length = puna_j_count_chars(vm, *part), end = puna_j_bound(vm, call->arg[2], length, length);
    *part = puna_j_slice(vm, call->self, call->arg[1], call->arg[2], j_none()).text;
    return puna_j_bound(vm, call->arg[1], length, 0) <= end && j_int_or(vm, call->arg[1], 0) <= (int64_t)length;
}

static j_value affixed(j_vm *vm, const j_call *call) {
    j_text part;
    const j_list affixes = j_is_tuple(call->arg[0]) ? *call->arg[0].list : (j_list){.items = call->arg, .count = 1};
    const bool valid = window(vm, call, &part);
    for (size_t i = 0; i < affixes.count; i++)
        if (has_affix(vm, part, puna_j_as_text(vm, affixes.items[i]), call->variant)) return j_bool(valid);
    return j_bool(false);
}

static j_value remove_affix(j_vm *vm, const j_call *call) {
    const j_text text = call->self.text, affix = puna_j_as_text(vm, call->arg[0]);
    if (!has_affix(vm, text, affix, call->variant)) return call->self;
    const size_t start = call->variant == J_LEFT ? affix.length : 0;
    return like_self(call, j_sub(text, start, start + text.length - affix.length));
}

static size_t find_from(j_vm *vm, j_text text, j_text needle, int side) {
    return side == J_LEFT ? puna_j_find(vm, text, needle, 0) : puna_j_find_last(vm, text, needle);
}

static j_value find(j_vm *vm, const j_call *call) {
    j_text part;
    const j_text text = call->self.text, needle = puna_j_as_text(vm, call->arg[0]);
    const size_t found = window(vm, call, &part) ? find_from(vm, part, needle, call->variant) : SIZE_MAX;
    if (found == SIZE_MAX) return j_int(-1);
    return j_size(puna_j_count_chars(vm, j_sub(text, 0, (size_t)(part.data - text.data) + found)));
}

static j_value find_or_fail(j_vm *vm, const j_call *call) {
    const j_value index = find(vm, call);
    if (index.integer < 0) puna_j_fail(vm, "'%.*s' is not in the string", PUNA_STR_ARG(call->arg[0].text));
    return index;
}

static j_value count_matches(j_vm *vm, const j_call *call) {
    j_text part;
    const j_text needle = puna_j_as_text(vm, call->arg[0]);
    if (!window(vm, call, &part)) return j_int(0);
    if (needle.length == 0) return j_size(puna_j_count_chars(vm, part) + 1);
    size_t count = 0;
    for (size_t at = 0; (at = puna_j_find(vm, part, needle, at)) != SIZE_MAX; at += needle.length) count++;
    return j_size(count);
}

j_text puna_j_replace(j_vm *vm, j_text text, j_text old, j_text replacement, int64_t count) {
    const size_t start = vm->out.used;
    size_t written = 0, from = 0;
    if (puna_j_find(vm, text, old, 0) == SIZE_MAX) return text;
    for (int64_t done = 0; done != count; done++) {
        const size_t found = puna_j_find(vm, text, old, from);
        if (found == SIZE_MAX) break;
        puna_j_write(vm, j_sub(text, written, found));
        puna_j_write(vm, replacement);
        from = written = found + old.length;
        if (old.length > 0) continue;
        if (from == text.length) break;
        puna_j_next_char(vm, text, &from);
    }
    puna_j_write(vm, j_from(text, written));
    return puna_j_take(vm, start);
}

static j_value replace(j_vm *vm, const j_call *call) {
    const j_text old = puna_j_as_text(vm, call->arg[0]), replacement = operand(vm, call, call->arg[1]);
    return like_self(call, puna_j_replace(vm, call->self.text, old, replacement, j_int_or(vm, call->arg[2], -1)));
}

static j_value translate(j_vm *vm, const j_call *call) {
    const j_text text = call->self.text;
    const size_t start = vm->out.used;
    puna_j_length(vm, call->arg[0]); /* refuses what cannot be a table */
    for (size_t next = 0; next < text.length;) {
        const size_t at = next;
        const j_value found = puna_j_only_item(vm, call->arg[0], j_int(puna_j_next_char(vm, text, &next)));
        if (j_is_int(found)) {
            if (found.integer < 0 || found.integer > 0x10ffff || found.integer >> 11 == 0xd800 >> 11)
                puna_j_fail(vm, "the table has a number that is no Unicode character");
            puna_j_write_char(vm, (int32_t)found.integer, puna_j_origin(text, at));
        } else if (found.kind != J_NONE) {
            /* The conversation must not spell a control token by choosing among the table's pieces. */
            const j_text piece = found.kind == J_ABSENT ? j_sub(text, at, next) : puna_j_as_text(vm, found);
            if (puna_j_origin(text, at))
                puna_j_write_as(vm, j_bytes(piece), PUNA_JINJA_INPUT);
            else
                puna_j_write(vm, piece);
        }
    }
    return like_self(call, puna_j_take(vm, start));
}

static j_value code_of(j_vm *vm, j_value character) {
    if (j_is_int(character)) return character;
    const j_text text = puna_j_as_text(vm, character);
    if (puna_j_count_chars(vm, text) != 1) puna_j_fail(vm, "a table's key must be one character");
    return j_int(puna_j_next_char(vm, text, &(size_t){0}));
}

static j_list characters_of(j_vm *vm, j_value text) { return puna_j_iterate(vm, j_string(puna_j_as_text(vm, text))); }

static j_value make_table(j_vm *vm, const j_call *call) {
    const j_value table = puna_j_dict(vm), from = call->arg[0];
    if (call->arg[1].kind == J_ABSENT) {
        if (from.kind != J_DICT) puna_j_fail_type(vm, from, "a dict");
        for (size_t i = 0; i < from.dict->count; i++)
            puna_j_store(vm, table.dict, code_of(vm, from.dict->entries[i].key), from.dict->entries[i].value);
        return table;
    }
    const j_list keys = characters_of(vm, from), values = characters_of(vm, call->arg[1]);
    const j_list dropped = characters_of(vm, j_or(call->arg[2], j_word("")));
    if (keys.count != values.count) puna_j_fail(vm, "the first two strings must have the same length");
    for (size_t i = 0; i < keys.count; i++)
        puna_j_store(vm, table.dict, code_of(vm, keys.items[i]), code_of(vm, values.items[i]));
    for (size_t i = 0; i < dropped.count; i++) puna_j_store(vm, table.dict, code_of(vm, dropped.items[i]), j_none());
    return table;
}

/* ---- Cutting and joining ---- */

/* A string on either side of a separator. `near` is on the side that the search started from. */
typedef struct {
    j_text near, separator, far;
} cut;

static cut cut_at(j_text text, size_t start, size_t end, int side) {
    const j_text left = j_sub(text, 0, start), right = j_from(text, end);
    return (cut){side == J_LEFT ? left : right, j_sub(text, start, end), side == J_LEFT ? right : left};
}

static cut cut_nowhere(j_text text) { return (cut){text, j_literal(""), j_literal("")}; }

static cut cut_at_text(j_vm *vm, j_text text, j_value separator, int side) {
    if (puna_j_as_text(vm, separator).length == 0) puna_j_fail(vm, "the separator is empty");
    const size_t found = find_from(vm, text, separator.text, side);
    return found == SIZE_MAX ? cut_nowhere(text) : cut_at(text, found, found + separator.text.length, side);
}

static cut cut_at_space(j_vm *vm, j_text text, int side) {
    for (size_t next = side == J_LEFT ? 0 : text.length; side == J_LEFT ? next < text.length : next > 0;) {
        const size_t at = next;
        const int32_t c = side == J_LEFT ? puna_j_next_char(vm, text, &next) : puna_j_previous_char(vm, text, &next);
        if (puna_j_is_space(c)) return cut_at(text, PUNA_MIN(at, next), PUNA_MAX(at, next), side);
    }
    return cut_nowhere(text);
}

static j_value in_reading_order(j_vm *vm, j_flavor flavor, j_list parts, int side) {
    return puna_j_list_of(vm, flavor, side == J_LEFT ? parts : puna_j_reversed(vm, parts));
}

static j_value split(j_vm *vm, const j_call *call) {
    const int side = call->variant;
    const bool at_spaces = !j_given(call->arg[0]);
    const int64_t most_cuts = j_int_or(vm, call->arg[1], -1);
    j_list parts = {0};
    for (j_text rest = call->self.text;;) {
        if (at_spaces) rest = puna_j_strip(vm, rest, NULL, side);
        if (at_spaces && rest.length == 0) break;
        cut pieces = at_spaces ? cut_at_space(vm, rest, side) : cut_at_text(vm, rest, call->arg[0], side);
        if ((int64_t)parts.count == most_cuts) pieces = cut_nowhere(rest);
        puna_j_push(vm, &parts, like_self(call, pieces.near));
        if (pieces.separator.length == 0) break;
        rest = pieces.far;
    }
    return in_reading_order(vm, J_PLAIN, parts, side);
}

static j_value partition(j_vm *vm, const j_call *call) {
    const cut pieces = cut_at_text(vm, call->self.text, call->arg[0], call->variant);
    j_list parts = {0};
    puna_j_push(vm, &parts, like_self(call, pieces.near));
    puna_j_push(vm, &parts, like_self(call, pieces.separator));
    puna_j_push(vm, &parts, like_self(call, pieces.far));
    return in_reading_order(vm, J_TUPLE, parts, call->variant);
}

static bool ends_line(int32_t c) {
    return (c >= '\n' && c <= '\r') || (c >= 0x1c && c <= 0x1e) || c == 0x85 || c == 0x2028 || c == 0x2029;
}

j_list puna_j_split_lines(j_vm *vm, j_text text, bool keep_ends) {
    j_list lines = {0};
    size_t start = 0;
    for (size_t next = 0; next < text.length;) {
        const size_t at = next;
        const int32_t c = puna_j_next_char(vm, text, &next);
        if (!ends_line(c)) continue;
        if (c == '\r' && next < text.length && text.data[next] == '\n') next++;
        puna_j_push(vm, &lines, j_string(j_sub(text, start, keep_ends ? next : at)));
        start = next;
    }
    if (start < text.length) puna_j_push(vm, &lines, j_string(j_from(text, start)));
    return lines;
}

static j_value split_lines(j_vm *vm, const j_call *call) {
    return puna_j_list_of(vm, J_PLAIN, puna_j_split_lines(vm, call->self.text, puna_j_truth(call->arg[0])));
}

j_text puna_j_join(j_vm *vm, j_text separator, j_list items) {
    const size_t start = vm->out.used;
    for (size_t i = 0; i < items.count; i++) {
        j_spend(vm, 1);
        if (i > 0) puna_j_write(vm, separator);
        puna_j_write_str(vm, items.items[i]);
    }
    return puna_j_take(vm, start);
}

static j_value join(j_vm *vm, const j_call *call) {
    const j_list items = puna_j_iterate(vm, call->arg[0]);
    j_list texts = {0};
    for (size_t i = 0; i < items.count; i++)
        puna_j_push(vm, &texts,
                    call->self.safe ? puna_j_escape(vm, items.items[i]) : j_string(puna_j_as_text(vm, items.items[i])));
    return like_self(call, puna_j_join(vm, call->self.text, texts));
}

/* ---- Layout ---- */

j_text puna_j_pad(j_vm *vm, j_text text, int64_t width, j_text fill, int sides) {
    const int64_t length = (int64_t)puna_j_count_chars(vm, text);
    if (width <= length) return text;
    const int64_t room = width - length;
    const int64_t left = sides == J_BOTH ? room / 2 + (room & width & 1) : sides == J_LEFT ? room : 0;
    const size_t start = vm->out.used;
    puna_j_write_times(vm, fill, left);
    puna_j_write(vm, text);
    puna_j_write_times(vm, fill, room - left);
    return puna_j_take(vm, start);
}

static j_value pad(j_vm *vm, const j_call *call) {
    const j_text fill = puna_j_as_text(vm, j_or(call->arg[1], j_word(" ")));
    if (puna_j_count_chars(vm, fill) != 1) puna_j_fail(vm, "the filling must be one character");
    return like_self(call, puna_j_pad(vm, call->self.text, puna_j_as_int(vm, call->arg[0]), fill, call->variant));
}

static j_value zero_fill(j_vm *vm, const j_call *call) {
    const j_text text = call->self.text;
    const bool has_sign = text.length > 0 && (text.data[0] == '+' || text.data[0] == '-');
    const int64_t width = PUNA_MAX(puna_j_as_int(vm, call->arg[0]), 0) - has_sign;
    const j_text digits = puna_j_pad(vm, j_from(text, has_sign), width, j_literal("0"), J_LEFT);
    return like_self(call, puna_j_concat(vm, j_sub(text, 0, has_sign), digits));
}

static j_value expand_tabs(j_vm *vm, const j_call *call) {
    const j_text text = call->self.text;
    const int64_t tab = j_int_or(vm, call->arg[0], 8);
    const size_t start = vm->out.used;
    int64_t column = 0;
    for (size_t next = 0; next < text.length;) {
        const size_t at = next;
        const int32_t c = puna_j_next_char(vm, text, &next);
        const int64_t width = c != '\t' ? 1 : tab > 0 ? tab - column % tab : 0;
        puna_j_write_times(vm, c == '\t' ? j_literal(" ") : j_sub(text, at, next), width);
        column = c == '\n' || c == '\r' ? 0 : column + width;
    }
    return like_self(call, puna_j_take(vm, start));
}

static j_value format(j_vm *vm, const j_call *call) {
    return puna_j_braces(vm, call->self, call->rest.values, &call->rest.named);
}

static j_value format_map(j_vm *vm, const j_call *call) {
    if (call->arg[0].kind != J_DICT) puna_j_fail_type(vm, call->arg[0], "a dict");
    return puna_j_braces(vm, call->self, (j_list){0}, call->arg[0].dict);
}

/* ---- Classes ---- */

typedef enum { ALPHA, ALPHANUMERIC, DECIMAL, NUMERIC, SPACE, IDENTIFIER, ASCII, PRINTABLE } char_class;

static bool is_in_class(int32_t c, char_class wanted, bool is_first) {
    switch (wanted) {
    case ALPHA: return puna_j_is_alpha(c);
    case ALPHANUMERIC: return puna_j_is_word(c) && c != '_';
    case DECIMAL: return puna_j_is_decimal(c);
    case NUMERIC: return puna_j_is_numeric(c);
    case SPACE: return puna_j_is_space(c);
    case IDENTIFIER: return c == '_' || puna_j_is_alpha(c) || (!is_first && puna_j_is_decimal(c));
    case ASCII: return c < 0x80;
    default: return puna_j_is_printable(c);
    }
}

static j_value is_all(j_vm *vm, const j_call *call) {
    const j_text text = call->self.text;
    for (size_t next = 0; next < text.length;) {
        const bool is_first = next == 0;
        if (!is_in_class(puna_j_next_char(vm, text, &next), (char_class)call->variant, is_first)) return j_bool(false);
    }
    return j_bool(text.length > 0 || call->variant == ASCII || call->variant == PRINTABLE);
}

bool puna_j_has_case(j_vm *vm, j_text text, j_case wanted) {
    bool any_cased = false, after_cased = false;
    for (size_t next = 0; next < text.length;) {
        const int32_t c = puna_j_next_char(vm, text, &next);
        const bool wants_upper = wanted == J_UPPER || (wanted == J_TITLE && !after_cased);
        if (wants_upper ? puna_j_is_lower(c) : puna_j_is_upper(c)) return false;
        after_cased = puna_j_is_lower(c) || puna_j_is_upper(c);
        any_cased = any_cased || after_cased;
    }
    return any_cased;
}

static j_value has_case(j_vm *vm, const j_call *call) {
    return j_bool(puna_j_has_case(vm, call->self.text, (j_case)call->variant));
}

const j_builtin puna_j_string_methods[] = {
    {"strip", strip, "chars?", J_BOTH},
    {"lstrip", strip, "chars?", J_LEFT},
    {"rstrip", strip, "chars?", J_RIGHT},
    {"startswith", affixed, "prefix start? end?", J_LEFT},
    {"endswith", affixed, "suffix start? end?", J_RIGHT},
    {"removeprefix", remove_affix, "prefix", J_LEFT},
    {"removesuffix", remove_affix, "suffix", J_RIGHT},
    {"find", find, "sub start? end?", J_LEFT},
    {"rfind", find, "sub start? end?", J_RIGHT},
    {"index", find_or_fail, "sub start? end?", J_LEFT},
    {"rindex", find_or_fail, "sub start? end?", J_RIGHT},
    {"count", count_matches, "sub start? end?", 0},
    {"replace", replace, "old new count?", 0},
    {"translate", translate, "table", 0},
    {"maketrans", make_table, "x y? z?", 0},
    {"split", split, "sep? maxsplit?", J_LEFT},
    {"rsplit", split, "sep? maxsplit?", J_RIGHT},
    {"partition", partition, "sep", J_LEFT},
    {"rpartition", partition, "sep", J_RIGHT},
    {"splitlines", split_lines, "keepends?", 0},
    {"join", join, "iterable", 0},
    {"lower", recase, "", J_LOWER},
    {"upper", recase, "", J_UPPER},
    {"casefold", recase, "", J_FOLD},
    {"swapcase", recase, "", J_SWAP},
    {"capitalize", recase, "", J_CAPITALIZE},
    {"title", recase, "", J_TITLE},
    {"center", pad, "width fillchar?", J_BOTH},
    {"ljust", pad, "width fillchar?", J_RIGHT},
    {"rjust", pad, "width fillchar?", J_LEFT},
    {"zfill", zero_fill, "width", 0},
    {"expandtabs", expand_tabs, "tabsize?", 0},
    {"encode", puna_j_encode, "encoding? errors?", 0},
    {"format", format, "*", 0},
    {"format_map", format_map, "mapping", 0},
    {"isalpha", is_all, "", ALPHA},
    {"isalnum", is_all, "", ALPHANUMERIC},
    {"isdecimal", is_all, "", DECIMAL},
    {"isdigit", is_all, "", DECIMAL},
    {"isnumeric", is_all, "", NUMERIC},
    {"isspace", is_all, "", SPACE},
    {"isidentifier", is_all, "", IDENTIFIER},
    {"isascii", is_all, "", ASCII},
    {"isprintable", is_all, "", PRINTABLE},
    {"islower", has_case, "", J_LOWER},
    {"isupper", has_case, "", J_UPPER},
    {"istitle", has_case, "", J_TITLE},
    {0},
};
