/* 128-bit names for contents: XXH3, so safe from accident but not from forgery. Files hold them, so the way they are
 * made must never change. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Zeroed: of nothing. */
typedef struct {
    uint64_t low, high;
} puna_fingerprint;

puna_fingerprint puna_fingerprint_of(const void *bytes, size_t length);
/* Names what `*print` named, followed by these bytes. It matters how bytes are shared among calls. */
void puna_fingerprint_add(puna_fingerprint *print, const void *bytes, size_t length);

/* For a number, or a struct without padding. */
#define PUNA_FINGERPRINT_ADD(print, value) puna_fingerprint_add(print, &(value), sizeof(value))

static inline bool puna_fingerprint_equal(puna_fingerprint a, puna_fingerprint b) {
    return a.low == b.low && a.high == b.high;
}
