/* Wording failures, and reporting through the caller's puna_reporter. */
#pragma once

#include "puna.h"

#if defined(__MINGW32__) && !defined(__clang__) /* where plain printf means the formats of Microsoft's old library */
#define PUNA_PRINTF(format_index) __attribute__((format(gnu_printf, format_index, (format_index) + 1)))
#elif defined(__GNUC__)
#define PUNA_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#else
#define PUNA_PRINTF(format_index)
#endif

/* Returns from the calling function if `call` fails. Only where nothing needs releasing. */
#define PUNA_TRY(call) \
    do { \
        const puna_status try_status = (call); \
        if (try_status != PUNA_OK) return try_status; \
    } while (0)

void puna_error_set(puna_error *err, puna_status status, const char *format, ...) PUNA_PRINTF(3);

/* Fills `err`, which may be NULL, and yields `status`. A macro, so that analysers see the result. */
#define puna_fail(err, status, ...) (puna_error_set((err), (status), __VA_ARGS__), (puna_status)(status))
#define puna_fail_memory(err) puna_fail((err), PUNA_ERR_MEMORY, "out of memory")

/* Puts "CONTEXT: " before the message, for a caller that knows which file was being read. */
void puna_error_prefix(puna_error *err, const char *format, ...) PUNA_PRINTF(2);

/* Puts "; CURE" after the message. */
void puna_error_advise(puna_error *err, const char *cure);

/* `reporter` may be NULL. */
void puna_log(const puna_reporter *reporter, puna_log_level level, const char *format, ...) PUNA_PRINTF(3);

/* Returns false if the user asks to cancel. */
bool puna_progress(const puna_reporter *reporter, const char *what, uint64_t done, uint64_t total);
