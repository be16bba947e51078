/* The system's SHA-1 and SHA-256. */
#pragma once

#include "base/str.h"

/* NULL on failure. */
void *puna_hash_create(bool is_sha1);
bool puna_hash_add(void *hash, puna_str bytes);
/* `length` must be the hash's own. */
bool puna_hash_finish(void *hash, uint8_t *bytes, size_t length);
void puna_hash_free(void *hash);
