/* Strings as Python sees them: sequences of characters, each with a class and a case. */
#include <utf8proc.h>

#include "jinja/text.h"

enum { REPLACEMENT = 0xfffd, DOTTED_I = 0x130, DOT_ABOVE = 0x307, SIGMA = 0x3a3, FINAL_SIGMA = 0x3c2, MAX_FOLDED = 4 };

static bool starts_char(char byte) { return ((unsigned char)byte & 0xc0) != 0x80; }

int32_t puna_j_next_char(j_vm *vm, j_text text, size_t *offset) {
    j_spend(vm, 1);
    const uint8_t *bytes = (const uint8_t *)text.data + *offset;
    int32_t c = bytes[0];
    const utf8proc_ssize_t length =
        c < 0x80 ? 1 : utf8proc_iterate(bytes, (utf8proc_ssize_t)(text.length - *offset), &c);
    *offset += length > 0 ? (size_t)length : 1;
    return length > 0 ? c : REPLACEMENT;
}

int32_t puna_j_previous_char(j_vm *vm, j_text text, size_t *offset) {
    size_t start = *offset - 1;
    while (start > 0 && !starts_char(text.data[start])) start--;
    *offset = start;
    return puna_j_next_char(vm, text, &start);
}

size_t puna_j_count_chars(j_vm *vm, j_text text) {
    j_spend(vm, text.length / 8);
    size_t count = 0;
    for (size_t i = 0; i < text.length; i++) count += starts_char(text.data[i]);
    return count;
}

size_t puna_j_char_offset(j_vm *vm, j_text text, size_t index) {
    size_t offset = 0;
    for (; offset < text.length; offset++)
        if (starts_char(text.data[offset]) && index-- == 0) break;
    j_spend(vm, offset / 8);
    return offset;
}

void puna_j_write_char(j_vm *vm, int32_t c, uint8_t origin) {
    uint8_t bytes[4];
    const utf8proc_ssize_t length = utf8proc_encode_char(c, bytes);
    puna_j_write_as(vm, (puna_str){(const char *)bytes, (size_t)length}, origin);
}

static bool in_categories(int32_t c, utf8proc_category_t first, utf8proc_category_t last) {
    const utf8proc_category_t category = utf8proc_category(c);
    return category >= first && category <= last;
}

bool puna_j_is_space(int32_t c) {
    if (c < 0x80) return (c >= '\t' && c <= '\r') || (c >= 0x1c && c <= ' ');
    return c == 0x85 || in_categories(c, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool puna_j_is_alpha(int32_t c) { return in_categories(c, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO); }
bool puna_j_is_decimal(int32_t c) { return utf8proc_category(c) == UTF8PROC_CATEGORY_ND; }
bool puna_j_is_numeric(int32_t c) { return in_categories(c, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO); }
bool puna_j_is_word(int32_t c) { return c == '_' || puna_j_is_alpha(c) || puna_j_is_numeric(c); }
bool puna_j_is_lower(int32_t c) { return utf8proc_category(c) == UTF8PROC_CATEGORY_LL; }
bool puna_j_is_upper(int32_t c) { return utf8proc_category(c) == UTF8PROC_CATEGORY_LU; }
bool puna_j_is_printable(int32_t c) { return c == ' ' || in_categories(c, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO); }
static bool is_cased(int32_t c) { return in_categories(c, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LT); }

static bool is_in(j_vm *vm, int32_t c, const j_text *set) {
    if (!set) return puna_j_is_space(c);
    for (size_t i = 0; i < set->length;)
        if (puna_j_next_char(vm, *set, &i) == c) return true;
    return false;
}

j_text puna_j_strip(j_vm *vm, j_text text, const j_text *set, int sides) {
    size_t start = 0, end = text.length;
    for (size_t i = start; (sides & J_LEFT) && i < end && is_in(vm, puna_j_next_char(vm, text, &i), set);) start = i;
    for (size_t i = end; (sides & J_RIGHT) && i > start && is_in(vm, puna_j_previous_char(vm, text, &i), set);) end = i;
    return j_sub(text, start, PUNA_MAX(start, end));
}

/* utf8proc maps one character to one. Its case folding shows which become several, as "ß" becomes "SS". */
static void write_in_case(j_vm *vm, int32_t c, j_case style, uint8_t origin) {
    int32_t parts[MAX_FOLDED] = {c};
    utf8proc_ssize_t count = 1;
    if (style == J_LOWER && c == DOTTED_I) {
        parts[count++] = DOT_ABOVE;
    } else if (style == J_FOLD || (style != J_LOWER && c >= 0x80 && puna_j_is_lower(c))) {
        count = utf8proc_decompose_char(c, parts, MAX_FOLDED, UTF8PROC_CASEFOLD, NULL);
    }
    for (utf8proc_ssize_t i = 0; i < count; i++) {
        int32_t part = parts[i];
        if (style == J_LOWER) part = utf8proc_tolower(part);
        if (style == J_UPPER) part = utf8proc_toupper(part);
        if (style == J_TITLE && i == 0) part = utf8proc_totitle(part);
        puna_j_write_char(vm, part, origin);
    }
}

static j_case case_for(j_case style, int32_t c, bool is_first, bool after_cased) {
    switch (style) {
    case J_SWAP: return puna_j_is_upper(c) ? J_LOWER : J_UPPER;
    case J_CAPITALIZE: return is_first ? J_TITLE : J_LOWER;
    case J_TITLE: return after_cased ? J_LOWER : J_TITLE;
    default: return style;
    }
}

j_text puna_j_recase(j_vm *vm, j_text text, j_case style) {
    const size_t start = vm->out.used;
    bool after_cased = false;
    for (size_t next = 0; next < text.length;) {
        const size_t at = next;
        int32_t c = puna_j_next_char(vm, text, &next);
        const j_case wanted = case_for(style, c, at == 0, after_cased);
        if (c == SIGMA && wanted == J_LOWER && after_cased) {
            size_t ahead = next;
            if (next == text.length || !is_cased(puna_j_next_char(vm, text, &ahead))) c = FINAL_SIGMA;
        }
        j_spend(vm, 2);
        if (style == J_SWAP && !puna_j_is_upper(c) && !puna_j_is_lower(c)) {
            puna_j_write(vm, j_sub(text, at, next));
        } else {
            write_in_case(vm, c, wanted, puna_j_origin(text, at));
        }
        after_cased = is_cased(c);
    }
    return puna_j_take(vm, start);
}
