#include "hub/store.h"

#include <string.h>

#include "base/disk.h"
#include "base/file.h"
#include "hub/digest.h"

enum { DEEPEST_FOLDER = 8 };

static const char *in_folder(puna_lookup *lookup, const char *part, const char *name) {
    return puna_lookup_text(lookup, "%s/%s/%s%s", lookup->cache, lookup->folder, part, name);
}

static puna_status adopt_spelling(void *user, const char *name) {
    puna_lookup *lookup = user;
    if (puna_str_is_nocase(puna_str_of(name), lookup->folder)) lookup->folder = puna_lookup_text(lookup, "%s", name);
    return PUNA_OK;
}

void puna_store_find_folder(puna_lookup *lookup) {
    if (puna_path_kind_of(in_folder(lookup, "", "")) == PUNA_PATH_MISSING)
        puna_folder_list(lookup->cache, adopt_spelling, lookup, NULL);
}

const char *puna_store_blob(puna_lookup *lookup, const puna_hub_file *file) {
    return in_folder(lookup, "blobs/", file->id);
}

const char *puna_store_partial(puna_lookup *lookup, const puna_hub_file *file) {
    return puna_lookup_text(lookup, "%s.downloadInProgress", puna_store_blob(lookup, file));
}

const char *puna_store_lock(puna_lookup *lookup, const puna_hub_file *file) {
    return puna_lookup_text(lookup, "%s/.locks/%s/%s.lock", lookup->cache, lookup->folder, file->id);
}

const char *puna_store_path(puna_lookup *lookup, const char *path) {
    const char *snapshot = in_folder(lookup, "snapshots/", lookup->files.commit);
    return path ? puna_lookup_text(lookup, "%s/%s", snapshot, path) : snapshot;
}

static bool has_size(const char *path, uint64_t expected) {
    uint64_t size;
    return puna_disk_size(path, &size) && size == expected;
}

/* As on a disk without links, or in a cache that was copied. */
static bool is_held_by_snapshot(puna_lookup *lookup, const puna_hub_file *file) {
    const char *path = puna_store_path(lookup, file->path);
    return !puna_disk_is_link(path) && has_size(path, file->size);
}

bool puna_store_has(puna_lookup *lookup, const puna_hub_file *file) {
    return has_size(puna_store_blob(lookup, file), file->size) || is_held_by_snapshot(lookup, file);
}

puna_status puna_store_publish(puna_lookup *lookup, const puna_hub_file *file) {
    if (is_held_by_snapshot(lookup, file)) return PUNA_OK;
    const char *target = puna_lookup_text(lookup, "../../blobs/%s", file->id);
    for (const char *slash = strchr(file->path, '/'); slash; slash = strchr(slash + 1, '/'))
        target = puna_lookup_text(lookup, "../%s", target);
    const char *path = puna_store_path(lookup, file->path);
    if (puna_disk_link(target, path, NULL) == PUNA_OK) return PUNA_OK;
    return puna_disk_move(puna_store_blob(lookup, file), path, lookup->err);
}

/* Empty if none is recorded. */
static const char *main_commit(puna_lookup *lookup) {
    puna_buf text = {0};
    puna_file_read_all(in_folder(lookup, "refs/", "main"), 256, &text, NULL);
    const char *commit = puna_lookup_text(lookup, "%.*s", PUNA_SHA1_DIGITS, puna_buf_str(&text).data);
    puna_buf_free(&text);
    return puna_is_hex(commit, PUNA_SHA1_DIGITS) ? commit : "";
}

void puna_store_set_main(puna_lookup *lookup) {
    const char *commit = lookup->files.commit;
    puna_error why;
    if (strcmp(main_commit(lookup), commit) != 0 &&
        puna_disk_save(in_folder(lookup, "refs/", "main"), puna_str_of(commit), &why) != PUNA_OK)
        puna_log(lookup->reporter, PUNA_LOG_WARNING, "%s", why.message);
}

typedef struct {
    puna_lookup *lookup;
    const char *prefix; /* the folder being listed, from the snapshot, with its slash */
    int depth;
} walk;

static puna_status add_entry(void *user, const char *name) {
    const walk *w = user;
    const char *path = puna_lookup_text(w->lookup, "%s%s", w->prefix, name);
    const char *on_disk = puna_store_path(w->lookup, path);
    const puna_path_kind kind = puna_path_kind_of(on_disk);
    if (kind == PUNA_PATH_FILE) puna_lookup_add(w->lookup, path);
    if (kind != PUNA_PATH_FOLDER || w->depth == DEEPEST_FOLDER) return PUNA_OK;
    walk inner = {w->lookup, puna_lookup_text(w->lookup, "%s/", path), w->depth + 1};
    puna_folder_list(on_disk, add_entry, &inner, NULL);
    return PUNA_OK;
}

typedef struct {
    puna_lookup *lookup;
    bool (*attempt)(puna_lookup *lookup, void *user);
    void *user;
    bool found;
} search;

static puna_status try_snapshot(void *user, const char *commit) {
    search *s = user;
    if (s->found || !*commit) return PUNA_OK;
    puna_lookup *lookup = s->lookup;
    lookup->files = (puna_hub_files){.origin = PUNA_FILES_CACHED, .commit = puna_lookup_text(lookup, "%s", commit)};
    walk top = {lookup, "", 0};
    puna_folder_list(puna_store_path(lookup, NULL), add_entry, &top, NULL);
    s->found = lookup->files.first && s->attempt(lookup, s->user);
    return PUNA_OK;
}

bool puna_store_search(puna_lookup *lookup, bool (*attempt)(puna_lookup *lookup, void *user), void *user) {
    search s = {lookup, attempt, user, false};
    try_snapshot(&s, main_commit(lookup));
    /* Each quantisation stays in the snapshot of the day it was fetched. */
    if (!s.found) puna_folder_list(in_folder(lookup, "snapshots", ""), try_snapshot, &s, NULL);
    return s.found;
}
