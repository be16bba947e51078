/* Borrowed strings and a growing text buffer. Both may hold any bytes. */
#pragma once

#include "base/error.h"

typedef struct {
    const char *data; /* not NUL-terminated */
    size_t length;
} puna_str;

/* For "%.*s". Cut short, since the string may come from a damaged file. */
#define PUNA_STR_ARG(s) (int)((s).length < 200 ? (s).length : 200), (s).data

puna_str puna_str_of(const char *text);
bool puna_str_equal(puna_str a, puna_str b);
bool puna_str_is(puna_str s, const char *text);
bool puna_str_is_nocase(puna_str s, const char *text); /* ASCII letters only */
bool puna_str_starts(puna_str s, const char *prefix);
bool puna_str_ends(puna_str s, const char *suffix);
/* The offset of the first match at or after `from`, or SIZE_MAX. */
size_t puna_str_find(puna_str s, puna_str needle, size_t from);
puna_str puna_str_without_bom(puna_str s);

/* A zeroed buffer is empty. After a failed allocation, appends do nothing: check `failed` once at the end. */
typedef struct {
    char *data; /* NUL-terminated once anything was added */
    size_t length, capacity;
    bool failed;
} puna_buf;

void puna_buf_add(puna_buf *buf, const void *bytes, size_t length);
void puna_buf_add_text(puna_buf *buf, const char *text);
void puna_buf_printf(puna_buf *buf, const char *format, ...) PUNA_PRINTF(2);
void puna_buf_truncate(puna_buf *buf, size_t length);
/* Never NULL, and NUL-terminated. */
puna_str puna_buf_str(const puna_buf *buf);
void puna_buf_free(puna_buf *buf);

/* A new string for puna_free, or NULL. */
char *puna_format(const char *format, ...) PUNA_PRINTF(1);

/* "3.0 MiB", for messages. */
typedef struct {
    char text[24];
} puna_size_text;
puna_size_text puna_size(uint64_t bytes);
