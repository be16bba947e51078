/* A cache file, as docs/cache-files.md lays it out: a text's tokens, and some of the pages that were computed for it.
 */
#pragma once

#include "base/draft_file.h"
#include "base/file.h"
#include "base/fingerprint.h"

typedef struct {
    puna_fingerprint weights;    /* their content */
    puna_fingerprint stamp;      /* of their files: whoever finds the same need not read them to know `weights` */
    puna_fingerprint arithmetic; /* all else that decides what a page holds */
    puna_fingerprint variant;
} puna_cache_key;

enum { PUNA_STATE_TABLE = -1 };

typedef struct {
    int32_t table; /* among the groups that are not recurrent, or PUNA_STATE_TABLE */
    int32_t end;   /* the tokens that it has seen; a page is that of the last */
    uint64_t offset, bytes;
    puna_fingerprint checksum;
} puna_cache_block;

typedef struct {
    char magic[8];
    uint32_t version, n_blocks, n_tokens, extra_bytes;
    puna_cache_key key;
} puna_cache_head;

/* Zeroed, it is closed. Close it even after a failure. */
typedef struct {
    puna_cache_head *head; /* the blocks and the tokens lie behind it */
    puna_cache_block *blocks;
    puna_token *tokens;
    uint64_t size;
    puna_file *source;
    puna_draft_file *draft;
} puna_cache_file;

void puna_cache_file_close(puna_cache_file *file);

/* PUNA_ERR_FORMAT if it is damaged, and PUNA_ERR_UNSUPPORTED if it is something else or of a later version. */
puna_status puna_cache_file_open(puna_cache_file *file, const char *path, puna_error *err);
puna_status puna_cache_file_read(const puna_cache_file *file, const puna_cache_block *block, void *bytes,
                                 puna_error *err);

/* Writing starts in memory. False when out of that. */
bool puna_cache_file_start(puna_cache_file *file, const puna_cache_key *key, int32_t n_tokens, size_t n_blocks);
/* Call it for each block in order. */
void puna_cache_file_plan(puna_cache_file *file, size_t block, int32_t table, int32_t end, uint64_t bytes);
/* Once the tokens are filled in. Nothing is at `path` until it is published. `traits` are a draft file's. */
puna_status puna_cache_file_create(puna_cache_file *file, const char *path, unsigned traits, puna_error *err);
puna_status puna_cache_file_write(puna_cache_file *file, size_t block, const void *bytes, puna_error *err);
puna_status puna_cache_file_publish(puna_cache_file *file, puna_error *err);
