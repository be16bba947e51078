#include "base/str.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"

puna_str puna_str_of(const char *text) { return (puna_str){text, strlen(text)}; }

bool puna_str_equal(puna_str a, puna_str b) {
    return a.length == b.length && (a.length == 0 || memcmp(a.data, b.data, a.length) == 0);
}

bool puna_str_is(puna_str s, const char *text) { return puna_str_equal(s, puna_str_of(text)); }

static int lower(char c) { return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c; }

bool puna_str_is_nocase(puna_str s, const char *text) {
    if (s.length != strlen(text)) return false;
    for (size_t i = 0; i < s.length; i++)
        if (lower(s.data[i]) != lower(text[i])) return false;
    return true;
}

bool puna_str_starts(puna_str s, const char *prefix) {
    const size_t length = strlen(prefix);
    return length == 0 || (s.length >= length && memcmp(s.data, prefix, length) == 0);
}

bool puna_str_ends(puna_str s, const char *suffix) {
    const size_t length = strlen(suffix);
    return length == 0 || (s.length >= length && memcmp(s.data + s.length - length, suffix, length) == 0);
}

size_t puna_str_find(puna_str s, puna_str needle, size_t from) {
    if (needle.length > s.length) return SIZE_MAX;
    const size_t last = s.length - needle.length;
    for (size_t at = from; at <= last; at++) {
        if (needle.length == 0) return at;
        const char *start = memchr(s.data + at, needle.data[0], last - at + 1);
        if (!start) break;
        at = (size_t)(start - s.data);
        if (memcmp(start, needle.data, needle.length) == 0) return at;
    }
    return SIZE_MAX;
}

puna_str puna_str_without_bom(puna_str s) {
    return puna_str_starts(s, "\xef\xbb\xbf") ? (puna_str){s.data + 3, s.length - 3} : s;
}

static bool make_room(puna_buf *buf, size_t length) {
    if (length >= SIZE_MAX - buf->length) buf->failed = true;
    if (!buf->failed) buf->failed = !PUNA_RESERVE(buf->data, buf->capacity, buf->length + length + 1);
    return !buf->failed;
}

void puna_buf_add(puna_buf *buf, const void *bytes, size_t length) {
    if (!make_room(buf, length)) return;
    if (length) memcpy(buf->data + buf->length, bytes, length);
    buf->length += length;
    buf->data[buf->length] = '\0';
}

void puna_buf_add_text(puna_buf *buf, const char *text) { puna_buf_add(buf, text, strlen(text)); }

static void add_formatted(puna_buf *buf, const char *format, va_list args) {
    va_list again;
    va_copy(again, args);
    const int length = vsnprintf(NULL, 0, format, args);
    if (length < 0) buf->failed = true;
    if (make_room(buf, (size_t)length))
        buf->length += (size_t)vsnprintf(buf->data + buf->length, (size_t)length + 1, format, again);
    va_end(again);
}

void puna_buf_printf(puna_buf *buf, const char *format, ...) {
    va_list args;
    va_start(args, format);
    add_formatted(buf, format, args);
    va_end(args);
}

void puna_buf_truncate(puna_buf *buf, size_t length) {
    if (length >= buf->length) return;
    buf->length = length;
    buf->data[length] = '\0';
}

puna_str puna_buf_str(const puna_buf *buf) { return (puna_str){buf->data ? buf->data : "", buf->length}; }

void puna_buf_free(puna_buf *buf) {
    puna_free(buf->data);
    *buf = (puna_buf){0};
}

char *puna_format(const char *format, ...) {
    puna_buf buf = {0};
    va_list args;
    va_start(args, format);
    add_formatted(&buf, format, args);
    va_end(args);
    return buf.data;
}

puna_size_text puna_size(uint64_t bytes) {
    static const char *const units[] = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    puna_size_text size;
    if (bytes < 1024) {
        snprintf(size.text, sizeof size.text, "%u byte%s", (unsigned)bytes, bytes == 1 ? "" : "s");
        return size;
    }
    double amount = (double)bytes / 1024;
    size_t unit = 0;
    for (; amount >= 1024; unit++) amount /= 1024;
    snprintf(size.text, sizeof size.text, "%.1f %s", amount, units[unit]);
    return size;
}
