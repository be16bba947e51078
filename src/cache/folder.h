/* The folder of the disk tier: cache files named by fingerprints, within a limit on their size. Those used longest ago
 * go first, and a file's time says when that was. Other processes and models may share it, with no lock: a file comes
 * whole or not at all, and may go at any moment. Files with other names or owners are left alone. */
#pragma once

#include "cache/file.h"

typedef struct puna_cache_folder puna_cache_folder;

/* Makes the folder if need be, and checks that it can be written. */
puna_status puna_cache_folder_create(const char *path, uint64_t limit, puna_cache_folder **out, puna_error *err);
void puna_cache_folder_free(puna_cache_folder *folder);

/* ---- For any thread. These two go by a list in memory, and never wait for the disk. ---- */

/* Whether there is such a file. If so, it counts as used at `used_ns`, unless it has been since. */
bool puna_cache_folder_has(puna_cache_folder *folder, puna_fingerprint name, int64_t used_ns);
/* The file is no longer found, and the next review removes it. */
void puna_cache_folder_discard(puna_cache_folder *folder, puna_fingerprint name);

puna_status puna_cache_folder_open(const puna_cache_folder *folder, puna_fingerprint name, puna_cache_file *file,
                                   puna_error *err);

/* ---- For one thread at a time ---- */

/* Writes a planned file, whose blocks lie one after another in `bytes`, unless only newer files could make room. */
puna_status puna_cache_folder_add(puna_cache_folder *folder, puna_fingerprint name, int64_t used_ns,
                                  puna_cache_file *file, const uint8_t *bytes, puna_error *err);
/* Brings the list and the disk into agreement, and the size within the limit. Unless forced, it does so only if
 * something has changed, and spends a small share of the time on it. */
void puna_cache_folder_review(puna_cache_folder *folder, bool is_forced);
