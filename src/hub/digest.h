/* The checksums that a hub names its files by. */
#pragma once

#include "base/str.h"

enum { PUNA_SHA1_DIGITS = 40, PUNA_SHA256_DIGITS = 64 };

typedef struct {
    char text[PUNA_SHA256_DIGITS + 1];
} puna_hex;

bool puna_is_hex(const char *text, size_t digits);

typedef struct puna_digest puna_digest;

puna_status puna_digest_create(puna_digest **out, puna_error *err);
/* Begins, or begins again, the checksum of that many `digits` for a file of `size` bytes: its SHA-256, or the SHA-1
 * that Git gives it. */
void puna_digest_start(puna_digest *digest, size_t digits, uint64_t size);
void puna_digest_add(puna_digest *digest, puna_str bytes);
/* Empty if any step failed. */
puna_hex puna_digest_finish(puna_digest *digest);
void puna_digest_free(puna_digest *digest);

/* A name for `text` that has the form of a commit. */
puna_status puna_digest_name(const char *text, puna_hex *out, puna_error *err);
