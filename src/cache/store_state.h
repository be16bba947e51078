/* The inside of a puna_store. */
#pragma once

#include "base/courier.h"
#include "cache/folder.h"
#include "cache/state.h"
#include "cache/store.h"

/* A file for the disk tier that is not written yet. */
typedef struct {
    puna_fingerprint name;
    int64_t used_ns;
    puna_cache_file file;
    uint8_t *bytes;
} puna_due_file;

typedef struct {
    puna_due_file *parcels;
    size_t count, capacity;
    uint64_t bytes;
    bool wants_review; /* of the folder, afterwards */
    puna_error error;
} puna_shipment;

/* A page or a state that a transfer holds. */
typedef struct {
    int pool;
    int32_t end;  /* as in puna_cache_block */
    int32_t page; /* -1 if there is no room for it, or it is damaged */
    bool must_move, is_damaged;
    puna_fingerprint file; /* that has it, in the disk tier */
} puna_piece;

typedef struct {
    puna_fingerprint variant;
    puna_token *tokens;
    int32_t count;
} puna_owned_text;

typedef struct {
    void (*go_on)(puna_store *store); /* once the courier is free; NULL if there is no transfer */
    bool is_fetch, is_stuck, is_whole;
    int64_t sent_ns;
    uint64_t era; /* the cache's, at the start */
    puna_owned_text text;
    puna_piece *pieces; /* by rising end */
    size_t count, capacity;
    size_t first, next; /* the pieces that `buffer` is for */
    uint8_t *buffer;
    puna_cache_file file;
    puna_error error;
} puna_transfer;

struct puna_store {
    puna_store_options options;
    puna_cache *cache;
    puna_cache_folder *folder;
    puna_cache_key key;
    bool knows_weights;
    size_t pool_bytes[PUNA_POOLS];

    puna_courier *writer; /* NULL without a folder */
    puna_shipment filling, sent;
    bool has_unsaved, has_warned;
    int64_t next_export_ns;

    puna_courier *carrier;
    puna_transfer transfer;
    struct {
        enum { PUNA_TASK_NONE, PUNA_TASK_WAITING, PUNA_TASK_RUNNING, PUNA_TASK_DONE } phase;
        puna_store_task kind;
        char *path;
        puna_owned_text text;
        puna_store_result result;
    } task;
};

static inline int32_t puna_table_of_pool(int pool) { return pool == PUNA_STATE_POOL ? PUNA_STATE_TABLE : pool; }

/* ---- store.c ---- */

/* For a courier. `witness` is the key of a file, which may know the answer, or NULL. */
puna_status puna_store_identify(puna_store *store, const puna_cache_key *witness, puna_error *err);
/* Of the disk tier's file for a page of these tokens, or for the state after them. `before` is as in a node. */
puna_fingerprint puna_store_name(const puna_store *store, puna_fingerprint before, const puna_token *tokens,
                                 int32_t count, int pool);
/* Whether the node has a page in the pool that files should hold. */
bool puna_store_wants(const puna_store *store, const puna_prefix_node *node, int pool);
bool puna_store_export(const puna_store *store, int pool, int32_t page, int32_t end, uint8_t *bytes);
bool puna_store_import(const puna_store *store, int pool, int32_t page, const uint8_t *bytes);

/* ---- spill.c ---- */

/* As the prefix tree wants it; `user` is the store. */
void puna_spill_node(void *user, puna_prefix_node *node);
/* As puna_store_work. */
bool puna_spill_work(puna_store *store, bool is_idle);
/* Hands over what is filled, if the writer is free. Returns whether all that was filled is written. */
bool puna_spill_ship(puna_store *store);

/* ---- transfer.c ---- */

/* False when out of memory. */
bool puna_owned_text_set(puna_owned_text *owned, puna_cache_text text);
/* Holds `page` unless it is -1. False when out of memory. */
bool puna_transfer_add(puna_store *store, puna_piece piece);
void puna_transfer_send(puna_store *store, puna_errand *errand, void (*go_on)(puna_store *store));
/* Reads the pieces that must move, puts all in the prefix tree, and ends the transfer. */
void puna_transfer_load(puna_store *store);
/* Writes the pieces to the task's file, and ends the transfer. */
void puna_transfer_save(puna_store *store);
void puna_transfer_end(puna_store *store);
/* Gives up a fetch that the disk does not answer. */
void puna_transfer_watch(puna_store *store);

/* ---- tasks.c ---- */

void puna_store_start_task(puna_store *store);
