#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <utf8proc.h>

/* Messages go into JSON, but a limit on length may cut a character, and what they quote may be any bytes. */
static void make_valid(char *message) {
    for (utf8proc_ssize_t left = (utf8proc_ssize_t)strlen(message), width; left > 0; left -= width, message += width) {
        width = utf8proc_iterate((const utf8proc_uint8_t *)message, left, &(int32_t){0});
        if (width > 0) continue;
        *message = '?';
        width = 1;
    }
}

void puna_error_set(puna_error *err, puna_status status, const char *format, ...) {
    if (!err) return;
    puna_error fresh = {.status = status}; /* an argument may be the old message */
    va_list args;
    va_start(args, format);
    vsnprintf(fresh.message, sizeof fresh.message, format, args);
    va_end(args);
    make_valid(fresh.message);
    *err = fresh;
}

void puna_error_prefix(puna_error *err, const char *format, ...) {
    if (!err) return;
    char context[sizeof err->message / 2];
    va_list args;
    va_start(args, format);
    vsnprintf(context, sizeof context, format, args);
    va_end(args);
    puna_error_set(err, err->status, "%s: %s", context, err->message);
}

void puna_error_advise(puna_error *err, const char *cure) {
    if (err) puna_error_set(err, err->status, "%s; %s", err->message, cure);
}

void puna_log(const puna_reporter *reporter, puna_log_level level, const char *format, ...) {
    if (!reporter || !reporter->log) return;
    char line[2048];
    va_list args;
    va_start(args, format);
    vsnprintf(line, sizeof line, format, args);
    va_end(args);
    make_valid(line);
    reporter->log(reporter->user, level, line);
}

bool puna_progress(const puna_reporter *reporter, const char *what, uint64_t done, uint64_t total) {
    return !reporter || !reporter->progress || reporter->progress(reporter->user, what, done, total);
}
