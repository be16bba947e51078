/* Reading and writing UTF-8. */
#pragma once

#include "base/str.h"

#define PUNA_REPLACEMENT_CHARACTER "\xef\xbf\xbd"

/* How many bytes a character that starts with `lead` has; 1 if none can. */
static inline size_t puna_utf8_width(char lead) {
    const uint8_t byte = (uint8_t)lead;
    return byte < 0xc2 || byte > 0xf4 ? 1 : byte < 0xe0 ? 2 : byte < 0xf0 ? 3 : 4;
}

static inline bool puna_utf8_continues(char byte) { return ((uint8_t)byte & 0xc0) == 0x80; }

static inline puna_str puna_str_part(puna_str text, size_t start, size_t end) {
    return (puna_str){text.data + start, end - start};
}

/* The length of the longest start of `text` that is valid. */
size_t puna_utf8_valid_length(puna_str text);

/* Appends `text` with U+FFFD for each broken sequence. If `more_follows`, a character that the end cuts short is left
 * out. Returns the number of bytes left out. */
size_t puna_utf8_repair(puna_str text, bool more_follows, puna_buf *out);

/* The character that starts at `*at`, or ends there, moving `*at` across it. An invalid byte gives U+FFFD. */
int32_t puna_utf8_next(puna_str text, size_t *at);
int32_t puna_utf8_previous(puna_str text, size_t *at);

void puna_utf8_append(puna_buf *out, int32_t character);

/* Without Unicode white space at the start, or at the end. */
puna_str puna_utf8_trim_start(puna_str text);
puna_str puna_utf8_trim_end(puna_str text);
