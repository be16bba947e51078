#include "grammar/schema/classes.h"

#include <string.h>
#include <utf8proc.h>

enum { LAST_CASED = 0x1e943 };

/* Planes 4 to 13 are unassigned, and 15 and 16 are private. */
static bool is_uniform(uint32_t plane) { return plane >= 4 && plane != 14; }

/* `wanted` has a bit for each utf8proc category. */
static void add_categories(puna_exprs *x, puna_chars *set, uint32_t wanted) {
    for (uint32_t low = 0, count; low <= PUNA_LAST_CHARACTER && puna_exprs_spend(x, low % 8 == 0); low += count) {
        count = is_uniform(low >> 16) ? 1 << 16 : 1;
        if (wanted >> utf8proc_category((int32_t)low) & 1) puna_chars_add(x, set, low, low + count - 1);
    }
}

static uint32_t categories_named(puna_str name) {
    static const char names[] = "CnLuLlLtLmLoMnMcMeNdNlNoPcPdPsPePiPfPoSmScSkSoZsZlZpCcCfCsCo"; /* utf8proc's order */
    uint32_t found = 0;
    for (size_t i = 0; name.length >= 1 && name.length <= 2 && names[2 * i]; i++)
        if (memcmp(names + 2 * i, name.data, name.length) == 0) found |= 1u << i;
    return found;
}

bool puna_chars_add_category(puna_exprs *x, puna_chars *set, puna_str name) {
    const uint32_t wanted = categories_named(puna_str_is(name, "Letter") ? puna_str_of("L") : name);
    if (wanted) add_categories(x, set, wanted);
    return wanted != 0;
}

void puna_chars_add_class(puna_exprs *x, puna_chars *set, char letter, bool unicode) {
    static const puna_range word[] = {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
    static const puna_range space[] = {{'\t', '\r'},     {' ', ' '},       {0xa0, 0xa0},
                                       {0x1680, 0x1680}, {0x2000, 0x200a}, {0x2028, 0x2029},
                                       {0x202f, 0x202f}, {0x205f, 0x205f}, {0x3000, 0x3000}};
    static const puna_range ecma_space[] = {{0xfeff, 0xfeff}}, unicode_space[] = {{0x1c, 0x1f}, {0x85, 0x85}};
    if (letter == 's') {
        puna_chars_add_all(x, set, space, PUNA_COUNT(space));
        puna_chars_add_all(x, set, unicode ? unicode_space : ecma_space, unicode ? 2 : 1);
    } else if (!unicode) {
        puna_chars_add_all(x, set, word, letter == 'w' ? PUNA_COUNT(word) : 1);
    } else if (letter == 'd') {
        add_categories(x, set, 1u << UTF8PROC_CATEGORY_ND);
    } else {
        add_categories(x, set,
                       categories_named(puna_str_of("L")) | categories_named(puna_str_of("M")) |
                           categories_named(puna_str_of("N")) | 1u << UTF8PROC_CATEGORY_PC);
    }
}

void puna_chars_add_other_cases(puna_exprs *x, puna_chars *set) {
    puna_chars others = {0};
    for (size_t i = 0; i < set->count; i++) {
        for (uint32_t c = set->ranges[i].low; c <= PUNA_MIN(set->ranges[i].high, LAST_CASED); c++) {
            if (!puna_exprs_spend(x, 1)) break;
            const uint32_t lower = (uint32_t)utf8proc_tolower((int32_t)c),
                           upper = (uint32_t)utf8proc_toupper((int32_t)c);
            const uint32_t other = lower != c ? lower : upper;
            /* Only true pairs: dialects differ on the long s, the dotless i and the like. */
            if (other != c && (uint32_t)(lower != c ? utf8proc_toupper : utf8proc_tolower)((int32_t)other) == c)
                puna_chars_add(x, &others, other, other);
        }
    }
    puna_chars_add_all(x, set, others.ranges, others.count);
    puna_free(others.ranges);
}
