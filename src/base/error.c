#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>

void puna_error_set(puna_error *err, puna_status status, const char *format, ...) {
    if (!err) return;
    puna_error fresh = {.status = status}; /* an argument may be the old message */
    va_list args;
    va_start(args, format);
    vsnprintf(fresh.message, sizeof fresh.message, format, args);
    va_end(args);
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
    reporter->log(reporter->user, level, line);
}

bool puna_progress(const puna_reporter *reporter, const char *what, uint64_t done, uint64_t total) {
    return !reporter || !reporter->progress || reporter->progress(reporter->user, what, done, total);
}
