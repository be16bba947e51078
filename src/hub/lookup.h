/* The state of one search for a model, which the files of this folder share. */
#pragma once

#include "base/alloc.h"
#include "hub/http.h"
#include "hub/hub.h"

typedef struct puna_hub_file {
    const char *path; /* in the repository */
    const char *id;   /* its name among the cache's blobs; NULL until the hub has described it */
    bool id_is_checksum;
    uint64_t size;
    bool is_chosen;
    struct puna_hub_file *next, *next_chosen;
} puna_hub_file;

typedef enum {
    PUNA_FILES_LISTED,  /* by the hub */
    PUNA_FILES_GUESSED, /* the hub lists nothing, so each name is tried */
    PUNA_FILES_CACHED
} puna_hub_origin;

/* One commit of the repository. */
typedef struct {
    puna_hub_origin origin;
    const char *commit;   /* NULL until known */
    const char *revision; /* what addresses call it */
    puna_hub_file *first, *last;
    puna_hub_file *first_chosen, *last_chosen; /* in the order of downloading */
} puna_hub_files;

typedef struct {
    const char *repo, *tag, *file; /* the last two may be NULL */
    const char *endpoint, *token;
    const char *url_start, *url_end; /* around the file's name, if a URL names the model; else NULL */
    const char *cache, *folder;      /* the cache's root, and the repository's name in it */
    bool wants_projector, prefers_predictor;
    const puna_reporter *reporter;
    puna_error *err;

    puna_http *http;
    puna_http_reply refusal; /* the most telling reply to a guess that missed */
    puna_hub_files files;

    puna_arena arena;
    bool out_of_memory;
} puna_lookup;

/* Lasts as long as the lookup. Once memory has run out it is always empty, which as a path or an address fails. */
const char *puna_lookup_text(puna_lookup *lookup, const char *format, ...) PUNA_PRINTF(2);

/* Relative, and without a way out of its folder. */
bool puna_is_inner_path(const char *path);

/* Copies `path`. NULL if it is not an inner path, or memory has run out. */
puna_hub_file *puna_lookup_add(puna_lookup *lookup, const char *path);
puna_hub_file *puna_lookup_find(const puna_lookup *lookup, const char *path);
