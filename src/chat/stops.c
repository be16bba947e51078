#include "chat/stops.h"

#include <string.h>

#include "base/alloc.h"

/* Where the end of the text starts to spell `word`, or its length. */
static size_t find_unfinished(puna_str text, size_t from, puna_str word) {
    for (size_t at = text.length - PUNA_MIN(text.length - from, word.length - 1); at < text.length; at++)
        if (memcmp(text.data + at, word.data, text.length - at) == 0) return at;
    return text.length;
}

puna_stop_search puna_stops_find(const puna_str *words, size_t count, puna_str text, size_t from, bool is_last) {
    puna_stop_search first = {NULL, SIZE_MAX};
    size_t held = text.length;
    for (size_t i = 0; i < count; i++) {
        const size_t at = puna_str_find(text, words[i], from);
        if (at < first.clear) first = (puna_stop_search){&words[i], at};
        if (!is_last) held = PUNA_MIN(held, find_unfinished(text, from, words[i]));
    }
    return first.word ? first : (puna_stop_search){NULL, held};
}
