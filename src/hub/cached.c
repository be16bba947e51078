#include "hub/cached.h"

#include <string.h>

#include "base/disk.h"
#include "base/draft_file.h"
#include "base/file.h"
#include "hub/choose.h"
#include "hub/settings.h"
#include "hub/store.h"

typedef struct {
    const char *path; /* on the disk */
    bool is_named;    /* part of the model that was asked for */
} cached_file;

/* The files of all a repository's snapshots. */
typedef struct {
    puna_lookup lookup;
    const char *folder;
    cached_file *files;
    size_t count, capacity, n_named;
} survey;

/* Of any shard. */
static const char *tag_of(puna_lookup *lookup, const char *path) {
    static const char first[] = "-00001", ending[] = "-00001-of-00001.gguf";
    const size_t length = strlen(path), stem = length - strlen(ending);
    if (length > strlen(ending) && path[stem] == '-' &&
        puna_str_starts(puna_str_of(path + stem + strlen(first)), "-of-"))
        path = puna_lookup_text(lookup, "%.*s%s%s", (int)stem, path, first, path + stem + strlen(first));
    return puna_choose_tag_of(lookup, path);
}

static bool add_snapshot(puna_lookup *lookup, void *user) {
    survey *s = user;
    for (const puna_hub_file *file = lookup->files.first; file; file = file->next) {
        const char *tag = tag_of(lookup, file->path);
        const bool is_named = lookup->tag ? tag && puna_str_is_nocase(puna_str_of(tag), lookup->tag) : !tag;
        const char *path = puna_store_path(lookup, file->path);
        lookup->out_of_memory |= !PUNA_RESERVE(s->files, s->capacity, s->count + 1);
        if (lookup->out_of_memory) break;
        s->files[s->count++] = (cached_file){path, is_named};
        s->n_named += is_named;
    }
    return false; /* on to the next */
}

static puna_status make_survey(const char *name, survey *s) {
    puna_lookup *lookup = &s->lookup;
    PUNA_TRY(puna_settings_read(lookup, &(puna_hub_request){.repo = name}));
    puna_store_find_folder(lookup);
    s->folder = puna_lookup_text(lookup, "%s/%s", lookup->cache, lookup->folder);
    puna_store_search(lookup, add_snapshot, s);
    if (lookup->out_of_memory) return puna_fail_memory(lookup->err);
    /* An empty tag is a slip, and must not be taken for the whole repository. */
    const bool is_there =
        strchr(name, ':') ? lookup->tag && s->n_named : puna_path_kind_of(s->folder) == PUNA_PATH_FOLDER;
    return is_there ? PUNA_OK
                    : puna_fail(lookup->err, PUNA_ERR_IO, "%.200s is not in the cache %s; 'puna list' shows what is",
                                name, lookup->cache);
}

/* Whether one of the first `count` files, among the named or among the others, has the content at `path`. */
static bool is_held(const survey *s, size_t count, bool by_named, const char *path) {
    for (size_t i = 0; i < count; i++)
        if (s->files[i].is_named == by_named && puna_is_same_file(s->files[i].path, path)) return true;
    return false;
}

static puna_status end_survey(survey *s, puna_status status) {
    puna_free(s->files);
    puna_arena_free(&s->lookup.arena);
    return status;
}

puna_status puna_hub_measure(const char *name, uint64_t *bytes, puna_error *err) {
    survey s = {.lookup = {.err = err}};
    const puna_status status = make_survey(name, &s);
    *bytes = 0;
    for (size_t i = 0; status == PUNA_OK && i < s.count; i++) {
        uint64_t size;
        if (s.files[i].is_named && !is_held(&s, i, true, s.files[i].path) && puna_disk_size(s.files[i].path, &size))
            *bytes += size;
    }
    return end_survey(&s, status);
}

static puna_status remove_blob(void *user, const char *id) {
    survey *s = user;
    const char *path = puna_store_blob(&s->lookup, &(puna_hub_file){.id = id});
    if (!is_held(s, s->count, true, path) || is_held(s, s->count, false, path)) return PUNA_OK;
    return puna_disk_remove_all(path, s->lookup.err);
}

static puna_status remove_named(survey *s) {
    if (!s->lookup.tag || s->n_named == s->count) return puna_disk_remove_all(s->folder, s->lookup.err);
    const char *blobs = puna_lookup_text(&s->lookup, "%s/blobs", s->folder);
    if (puna_path_kind_of(blobs) == PUNA_PATH_FOLDER) PUNA_TRY(puna_folder_list(blobs, remove_blob, s, s->lookup.err));
    for (size_t i = 0; i < s->count; i++)
        if (s->files[i].is_named) PUNA_TRY(puna_disk_remove_all(s->files[i].path, s->lookup.err));
    return PUNA_OK;
}

puna_status puna_hub_remove(const char *name, puna_error *err) {
    survey s = {.lookup = {.err = err}};
    const puna_status status = make_survey(name, &s);
    return end_survey(&s, status == PUNA_OK ? remove_named(&s) : status);
}
