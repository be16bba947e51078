/* The cache's way to the disk and back: the disk tier, and files that the user names.
 *
 * Pages move to and from the devices only between steps, a few at a time. Two couriers do all that touches the disk:
 * one writes what ended sequences leave in the prefix tree, and the other serves a single transfer, which is a fetch
 * from the disk tier or a task of the user's. Every call is for the engine's thread. */
#pragma once

#include "cache/cache.h"

typedef struct puna_store puna_store;

typedef struct {
    const char *folder; /* of the disk tier, or NULL */
    uint64_t folder_limit;
    puna_fingerprint stamp, arithmetic;       /* as in puna_cache_key */
    size_t page_bytes[PUNA_MAX_CACHE_GROUPS]; /* in canonical form, with all layers */
    /* Fingerprints the weights, on another thread. It is slow, so files remember the answer. */
    puna_status (*identify)(void *user, puna_fingerprint *weights, puna_error *err);
    /* Of a page, only the first `n_tokens` matter. False if the device has failed. */
    bool (*export_page)(void *user, int group, int32_t page, int32_t n_tokens, void *bytes);
    bool (*import_page)(void *user, int group, int32_t page, const void *bytes);
    void *user;
    const puna_reporter *reporter;
} puna_store_options;

/* Starts to look at the folder and the weights, which goes on until the store is attached. */
puna_status puna_store_create(const puna_store_options *options, puna_store **out, puna_error *err);
puna_status puna_store_attach(puna_store *store, puna_cache *cache, puna_error *err);
/* First writes all that is due, so the cache and the devices must still be there. NULL does nothing. */
void puna_store_free(puna_store *store);

/* Does a little of what is due, and returns whether more is. If `is_idle`, no sequence is waiting for a step, so it may
 * wait a few milliseconds for the disk. */
bool puna_store_work(puna_store *store, bool is_idle);
/* Whether a transfer is under way, and so may hold pages. */
bool puna_store_is_busy(const puna_store *store);
/* The same, and it is a fetch. Both take NULL. */
bool puna_store_is_fetching(const puna_store *store);

/* Borrowed. */
typedef struct {
    puna_fingerprint variant;
    const puna_token *tokens;
    int32_t count;
} puna_cache_text;

/* ---- The disk tier. Without a folder, these do nothing. ---- */

/* Has what the prefix tree holds of this text written, soon. */
void puna_store_keep(puna_store *store, puna_cache_text text);

typedef enum { PUNA_FETCH_NOTHING, PUNA_FETCH_STARTED, PUNA_FETCH_LATER } puna_fetch;

/* Starts to bring a prefix of the text into the prefix tree, if the disk has much more than the `cached` tokens. */
puna_fetch puna_store_fetch(puna_store *store, puna_cache_text text, int32_t cached);

/* ---- Named files ---- */

typedef enum { PUNA_STORE_SAVE, PUNA_STORE_RESTORE, PUNA_STORE_ERASE } puna_store_task;

typedef struct {
    /* To restore, PUNA_ERR_ARGUMENT means another model's file; see also puna_cache_file_open. */
    puna_error error;
    uint64_t bytes;       /* of the file */
    puna_cache_text text; /* that a restored file holds; valid until the next task begins */
    int32_t cached;       /* of those tokens, how many need not be computed now */
    bool is_whole;        /* its pages were all of use */
} puna_store_result;

/* Saves the text with what the prefix tree holds of it; or restores a file, needing no text; or erases from every tier
 * the end that no other text shares, needing no path. The last task's result must have been taken. */
puna_status puna_store_begin(puna_store *store, puna_store_task task, const char *path, puna_cache_text text,
                             puna_error *err);
/* NULL until the task is done. */
const puna_store_result *puna_store_take_result(puna_store *store);
