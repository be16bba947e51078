/* Python's str and repr, HTML escapes, and JSON. */
#include "jinja/print.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

typedef enum { REPR, REPR_ASCII, JSON, JSON_ASCII } quoting;

static bool needs_escape(int32_t c, char quote, quoting style) {
    if (c == quote || c == '\\' || c < ' ') return true;
    if (c < 0x7f || style == JSON) return false;
    return style != REPR || !puna_j_is_printable(c);
}

static void write_escape(j_vm *vm, int32_t c, quoting style, uint8_t origin) {
    static const char plain[] = "\\'\"\n\r\t\b\f", letters[] = "\\'\"nrtbf";
    const bool is_json = style == JSON || style == JSON_ASCII;
    const char *found = c < 0x80 ? memchr(plain, c, is_json ? 8 : 6) : NULL;
    const unsigned code = (unsigned)c;
    if (found) {
        puna_j_write_as(vm, (puna_str){(char[]){'\\', letters[found - plain]}, 2}, origin);
    } else if (c > 0xffff && is_json) {
        puna_j_writef(vm, origin, "\\u%04x\\u%04x", 0xd800 + ((code - 0x10000) >> 10), 0xdc00 + (code & 0x3ff));
    } else {
        puna_j_writef(vm, origin, c > 0xffff ? "\\U%08x" : c > 0xff || is_json ? "\\u%04x" : "\\x%02x", code);
    }
}

static void write_quoted(j_vm *vm, j_text text, char quote, quoting style) {
    size_t written = 0;
    puna_j_write_char(vm, quote, 0);
    for (size_t next = 0; next < text.length;) {
        const size_t at = next;
        const int32_t c = puna_j_next_char(vm, text, &next);
        if (!needs_escape(c, quote, style)) continue;
        puna_j_write(vm, j_sub(text, written, at));
        write_escape(vm, c, style, puna_j_origin(text, at));
        written = next;
    }
    puna_j_write(vm, j_from(text, written));
    puna_j_write_char(vm, quote, 0);
}

static void write_repr(j_vm *vm, j_value value, quoting style);

static void write_string_repr(j_vm *vm, j_value string, quoting style) {
    const j_text text = string.text;
    const bool doubled = memchr(text.data, '\'', text.length) && !memchr(text.data, '"', text.length);
    if (string.safe) j_put(vm, "Markup(");
    write_quoted(vm, text, doubled ? '"' : '\'', style);
    if (string.safe) j_put(vm, ")");
}

static void write_bytes_repr(j_vm *vm, const j_list *bytes) {
    const size_t start = vm->out.used;
    for (size_t i = 0; i < bytes->count; i++) puna_j_write_char(vm, (int32_t)bytes->items[i].integer, PUNA_JINJA_INPUT);
    const j_text as_latin_1 = puna_j_take(vm, start);
    j_put(vm, "b");
    write_string_repr(vm, j_string(as_latin_1), REPR_ASCII);
}

static void write_list_repr(j_vm *vm, j_value value, quoting style) {
    static const char *const views[] = {"dict_keys(", "dict_values(", "dict_items("};
    const j_list *list = value.list;
    const bool is_view = list->flavor >= J_KEYS && list->flavor <= J_ITEMS, is_tuple = j_is_tuple(value);
    if (is_view) j_put(vm, views[list->flavor - J_KEYS]);
    const char *brackets = is_tuple ? "()" : list->flavor != J_SET ? "[]" : list->count > 0 ? "{}" : "()";
    if (list->flavor == J_SET && list->count == 0) j_put(vm, "set");
    puna_j_write_char(vm, brackets[0], 0);
    for (size_t i = 0; i < list->count; i++) {
        if (i > 0) j_put(vm, ", ");
        write_repr(vm, list->items[i], style);
    }
    if (is_tuple && list->count == 1) j_put(vm, ",");
    puna_j_write_char(vm, brackets[1], 0);
    if (is_view) j_put(vm, ")");
}

static void write_dict_repr(j_vm *vm, j_value value, quoting style) {
    j_put(vm, value.kind == J_NAMESPACE ? "<Namespace {" : "{");
    for (size_t i = 0; i < value.dict->count; i++) {
        if (i > 0) j_put(vm, ", ");
        write_repr(vm, value.dict->entries[i].key, style);
        j_put(vm, ": ");
        write_repr(vm, value.dict->entries[i].value, style);
    }
    j_put(vm, value.kind == J_NAMESPACE ? "}>" : "}");
}

static void write_repr(j_vm *vm, j_value value, quoting style) {
    j_enter(vm);
    switch (value.kind) {
    case J_UNDEFINED: j_put(vm, "Undefined"); break;
    case J_NONE: j_put(vm, "None"); break;
    case J_BOOL: j_put(vm, value.integer ? "True" : "False"); break;
    case J_INT: puna_j_writef(vm, 0, "%" PRId64, value.integer); break;
    case J_FLOAT: puna_j_write_float(vm, value.real); break;
    case J_STRING: write_string_repr(vm, value, style); break;
    case J_LIST:
        if (value.list->flavor == J_BYTES)
            write_bytes_repr(vm, value.list);
        else
            write_list_repr(vm, value, style);
        break;
    case J_DICT:
    case J_NAMESPACE: write_dict_repr(vm, value, style); break;
    default: puna_j_writef(vm, 0, "<%s>", puna_j_type_name(value));
    }
    j_leave(vm);
}

void puna_j_write_str(j_vm *vm, j_value value) {
    if (value.kind == J_STRING) {
        puna_j_write(vm, value.text);
    } else if (value.kind != J_UNDEFINED) {
        write_repr(vm, value, REPR);
    }
}

j_text puna_j_str(j_vm *vm, j_value value) {
    if (value.kind == J_STRING) return value.text;
    return value.kind == J_UNDEFINED ? j_literal("") : puna_j_repr(vm, value, false);
}

j_text puna_j_repr(j_vm *vm, j_value value, bool ascii_only) {
    const size_t start = vm->out.used;
    write_repr(vm, value, ascii_only ? REPR_ASCII : REPR);
    return puna_j_take(vm, start);
}

j_value puna_j_escape(j_vm *vm, j_value value) {
    static const char special[] = {'&', '<', '>', '"', '\''};
    static const char *const entities[] = {"&amp;", "&lt;", "&gt;", "&#34;", "&#39;"};
    if (value.safe) return value;
    const j_text text = puna_j_str(vm, value);
    const size_t start = vm->out.used;
    size_t written = 0;
    j_spend(vm, text.length);
    for (size_t i = 0; i < text.length; i++) {
        const char *found = memchr(special, text.data[i], sizeof special);
        if (!found) continue;
        puna_j_write(vm, j_sub(text, written, i));
        puna_j_write_as(vm, puna_str_of(entities[found - special]), puna_j_origin(text, i));
        written = i + 1;
    }
    puna_j_write(vm, j_from(text, written));
    return j_markup(puna_j_take(vm, start), true);
}

static void write_json(j_vm *vm, j_value value, const j_json_style *style, int level);

static void break_line(j_vm *vm, const j_json_style *style, int level) {
    if (!style->multiline) return;
    j_put(vm, "\n");
    puna_j_write_times(vm, style->indent, level);
}

static void write_json_key(j_vm *vm, j_value key, const j_json_style *style) {
    if (key.kind != J_STRING && key.kind != J_NONE && !j_is_number(key))
        puna_j_fail(vm, "%s cannot be a key in JSON", puna_j_type_name(key));
    if (key.kind != J_STRING) j_put(vm, "\"");
    write_json(vm, key, style, 0);
    if (key.kind != J_STRING) j_put(vm, "\"");
    puna_j_write(vm, style->colon);
}

static void write_json_container(j_vm *vm, j_value container, const j_json_style *style, int level) {
    const bool is_dict = container.kind == J_DICT;
    j_list items = puna_j_iterate(vm, container);
    if (is_dict && style->sort_keys) items = puna_j_sorted(vm, items, items, false);
    j_put(vm, is_dict ? "{" : "[");
    for (size_t i = 0; i < items.count; i++) {
        if (i > 0) puna_j_write(vm, style->comma);
        break_line(vm, style, level + 1);
        if (is_dict) write_json_key(vm, items.items[i], style);
        write_json(vm, is_dict ? puna_j_item(vm, container, items.items[i]) : items.items[i], style, level + 1);
    }
    if (items.count > 0) break_line(vm, style, level);
    j_put(vm, is_dict ? "}" : "]");
}

static void write_json_float(j_vm *vm, double number) {
    if (isfinite(number)) {
        puna_j_write_float(vm, number);
    } else {
        j_put(vm, isnan(number) ? "NaN" : number < 0 ? "-Infinity" : "Infinity");
    }
}

static void write_json(j_vm *vm, j_value value, const j_json_style *style, int level) {
    j_enter(vm);
    switch (value.kind) {
    case J_NONE: j_put(vm, "null"); break;
    case J_BOOL: j_put(vm, value.integer ? "true" : "false"); break;
    case J_INT: puna_j_write_str(vm, value); break;
    case J_FLOAT: write_json_float(vm, value.real); break;
    case J_STRING: write_quoted(vm, value.text, '"', style->ascii_only ? JSON_ASCII : JSON); break;
    case J_LIST:
    case J_DICT: write_json_container(vm, value, style, level); break;
    default: puna_j_fail_type(vm, value, "a value that JSON can hold");
    }
    j_leave(vm);
}

j_text puna_j_json(j_vm *vm, j_value value, const j_json_style *style) {
    const size_t start = vm->out.used;
    write_json(vm, value, style, 0);
    return puna_j_take(vm, start);
}
