/* Lists the cache. */
#include <string.h>

#include "base/file.h"
#include "hub/choose.h"
#include "hub/settings.h"
#include "hub/store.h"

#define FOLDER_PREFIX "models--"

typedef struct {
    puna_lookup lookup;
    puna_buf *names;
} listing;

/* Several snapshots may hold one model. */
static void add_name(listing *l, const char *tag) {
    const char *line = puna_lookup_text(&l->lookup, "%s%s%s\n", l->lookup.repo, tag ? ":" : "", tag ? tag : "");
    const puna_str names = puna_buf_str(l->names);
    const puna_str later_line = puna_str_of(puna_lookup_text(&l->lookup, "\n%s", line));
    if (l->lookup.out_of_memory) return;
    if (!puna_str_starts(names, line) && puna_str_find(names, later_line, 0) == SIZE_MAX)
        puna_buf_add_text(l->names, line);
}

static bool add_snapshot(puna_lookup *lookup, void *user) {
    for (const puna_hub_file *file = lookup->files.first; file; file = file->next) {
        const char *tag = puna_choose_tag_of(lookup, file->path);
        if (tag) add_name(user, tag);
    }
    puna_hub_choice choice;
    if (puna_choose_model(lookup, &choice) == PUNA_OK && !choice.path) add_name(user, NULL);
    return false; /* on to the next */
}

static puna_status add_repository(void *user, const char *folder) {
    listing *l = user;
    if (!puna_str_starts(puna_str_of(folder), FOLDER_PREFIX)) return PUNA_OK;
    const char *owner = folder + strlen(FOLDER_PREFIX), *dashes = strstr(owner, "--");
    if (!dashes) return PUNA_OK;
    l->lookup.folder = folder;
    l->lookup.repo = puna_lookup_text(&l->lookup, "%.*s/%s", (int)(dashes - owner), owner, dashes + strlen("--"));
    puna_store_search(&l->lookup, add_snapshot, l);
    return PUNA_OK;
}

puna_status puna_hub_list_cached(puna_buf *out, puna_error *err) {
    puna_error why;
    listing l = {.lookup = {.err = &why}, .names = out};
    puna_status status = puna_settings_read_cache(&l.lookup);
    if (status == PUNA_OK && puna_path_kind_of(l.lookup.cache) != PUNA_PATH_MISSING)
        status = puna_folder_list(l.lookup.cache, add_repository, &l, &why);
    if (l.lookup.out_of_memory || out->failed) status = puna_fail_memory(&why);
    puna_arena_free(&l.lookup.arena);
    return status == PUNA_OK ? PUNA_OK : puna_fail(err, status, "%s", why.message);
}
