#include "cache/folder.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/disk.h"
#include "base/stamp.h"
#include "base/system.h"
#include "base/thread.h"

#define SUFFIX ".cache"
#define DISCARDED INT64_MIN
#define ABANDONED_NS (3600 * INT64_C(1000000000))

enum {
    HALF_DIGITS = 16,
    LONGEST_NAME = 64,
    LONGEST_FOLDER = 3900,
    LEFT_FREE = 64 << 20, /* on the disk, for everything else */
    REST_PER_REVIEW = 50,
};

typedef struct {
    puna_fingerprint name;
    uint64_t bytes;
    int64_t used_ns; /* or DISCARDED */
    bool is_stale;   /* the file has another time */
} entry;

typedef struct {
    entry *items; /* by name */
    size_t count, capacity;
    uint64_t bytes;
} listing;

struct puna_cache_folder {
    char *path;
    uint64_t limit;
    int64_t seen_change_ns, next_review_ns;
    puna_mutex *lock; /* for what follows. Only the thread that writes adds or removes entries */
    listing files;
    bool has_news;
};

typedef struct {
    char text[LONGEST_FOLDER + LONGEST_NAME + 2];
} path_text;

static path_text path_to(const puna_cache_folder *folder, const char *name) {
    path_text path;
    snprintf(path.text, sizeof path.text, "%s/%.*s", folder->path, LONGEST_NAME, name);
    return path;
}

static path_text path_of(const puna_cache_folder *folder, puna_fingerprint name) {
    char text[LONGEST_NAME];
    snprintf(text, sizeof text, "%016" PRIx64 "%016" PRIx64 SUFFIX, name.high, name.low);
    return path_to(folder, text);
}

static bool read_name(const char *text, puna_fingerprint *name) {
    const size_t digits = strspn(text, "0123456789abcdef");
    if (digits != (size_t)2 * HALF_DIGITS || strcmp(text + digits, SUFFIX) != 0) return false;
    char high[HALF_DIGITS + 1] = {0};
    memcpy(high, text, HALF_DIGITS);
    *name = (puna_fingerprint){.high = strtoull(high, NULL, 16), .low = strtoull(text + HALF_DIGITS, NULL, 16)};
    return true;
}

puna_status puna_cache_folder_create(const char *path, uint64_t limit, puna_cache_folder **out, puna_error *err) {
    *out = NULL;
    if (strlen(path) > LONGEST_FOLDER) return puna_fail(err, PUNA_ERR_ARGUMENT, "'%.200s...' is too long a path", path);
    PUNA_TRY(puna_make_private_folder(path, err));
    puna_cache_folder *folder = puna_malloc(1, sizeof *folder);
    if (!folder) return puna_fail_memory(err);
    *folder = (puna_cache_folder){.path = puna_strdup(path), .limit = limit, .lock = puna_mutex_create()};
    const puna_status status =
        folder->path && folder->lock ? puna_check_writable(path_to(folder, "files").text, err) : puna_fail_memory(err);
    if (status == PUNA_OK)
        *out = folder;
    else
        puna_cache_folder_free(folder);
    return status;
}

void puna_cache_folder_free(puna_cache_folder *folder) {
    if (!folder) return;
    puna_free(folder->path);
    puna_free(folder->files.items);
    puna_mutex_free(folder->lock);
    puna_free(folder);
}

/* ---- The list ---- */

static size_t place_for(const listing *files, puna_fingerprint name) {
    size_t low = 0;
    for (size_t high = files->count; low < high;) {
        const size_t middle = low + (high - low) / 2;
        const puna_fingerprint other = files->items[middle].name;
        if (other.high != name.high ? other.high < name.high : other.low < name.low)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static entry *find(const listing *files, puna_fingerprint name) {
    const size_t at = place_for(files, name);
    return at < files->count && puna_fingerprint_equal(files->items[at].name, name) ? &files->items[at] : NULL;
}

static bool insert(listing *files, entry item) {
    if (!PUNA_RESERVE(files->items, files->capacity, files->count + 1)) return false;
    const size_t at = place_for(files, item.name);
    memmove(files->items + at + 1, files->items + at, (files->count++ - at) * sizeof item);
    files->items[at] = item;
    files->bytes += item.bytes;
    return true;
}

static void take_out(listing *files, entry *item) {
    files->bytes -= item->bytes;
    memmove(item, item + 1, (size_t)(files->items + --files->count - item) * sizeof *item);
}

bool puna_cache_folder_has(puna_cache_folder *folder, puna_fingerprint name, int64_t used_ns) {
    puna_mutex_lock(folder->lock);
    entry *item = find(&folder->files, name);
    const bool is_there = item && item->used_ns != DISCARDED;
    if (is_there && item->used_ns < used_ns) {
        item->used_ns = used_ns;
        item->is_stale = folder->has_news = true;
    }
    puna_mutex_unlock(folder->lock);
    return is_there;
}

void puna_cache_folder_discard(puna_cache_folder *folder, puna_fingerprint name) {
    puna_mutex_lock(folder->lock);
    entry *item = find(&folder->files, name);
    if (item) {
        item->used_ns = DISCARDED;
        folder->has_news = true;
    }
    puna_mutex_unlock(folder->lock);
}

/* ---- The disk ---- */

puna_status puna_cache_folder_open(const puna_cache_folder *folder, puna_fingerprint name, puna_cache_file *file,
                                   puna_error *err) {
    PUNA_TRY(puna_cache_file_open(file, path_of(folder, name).text, err));
    puna_stamp stamp;
    if (puna_stamp_of_file(file->source, &stamp) && stamp.is_mine) return PUNA_OK;
    return puna_fail(err, PUNA_ERR_IO, "%s belongs to another user", file->source->path);
}

/* False if no file was last used before that time. */
static bool remove_oldest(puna_cache_folder *folder, int64_t before_ns) {
    puna_mutex_lock(folder->lock);
    entry *oldest = NULL;
    for (size_t i = 0; i < folder->files.count; i++)
        if (folder->files.items[i].used_ns < (oldest ? oldest->used_ns : before_ns)) oldest = &folder->files.items[i];
    const puna_fingerprint name = oldest ? oldest->name : (puna_fingerprint){0};
    if (oldest) take_out(&folder->files, oldest);
    puna_mutex_unlock(folder->lock);
    if (oldest) puna_disk_remove(path_of(folder, name).text);
    return oldest != NULL;
}

puna_status puna_cache_folder_add(puna_cache_folder *folder, puna_fingerprint name, int64_t used_ns,
                                  puna_cache_file *file, const uint8_t *bytes, puna_error *err) {
    if (file->size > folder->limit || puna_cache_folder_has(folder, name, used_ns)) return PUNA_OK;
    while (folder->files.bytes > folder->limit - file->size)
        if (!remove_oldest(folder, used_ns)) return PUNA_OK;
    while (puna_disk_free_bytes(folder->path) < file->size + LEFT_FREE)
        if (!remove_oldest(folder, used_ns)) return puna_fail(err, PUNA_ERR_IO, "the disk of %s is full", folder->path);

    const path_text path = path_of(folder, name);
    PUNA_TRY(puna_make_private_folder(folder->path, err)); /* someone may have cleared the cache */
    PUNA_TRY(puna_cache_file_create(file, path.text, PUNA_DRAFT_EXPENDABLE, err));
    for (size_t i = 0; i < file->head->n_blocks; bytes += file->blocks[i++].bytes)
        PUNA_TRY(puna_cache_file_write(file, i, bytes, err));
    PUNA_TRY(puna_cache_file_publish(file, err));
    puna_stamp_set_modified(path.text, used_ns);

    puna_mutex_lock(folder->lock);
    entry *old = find(&folder->files, name);
    if (old) take_out(&folder->files, old);
    const bool is_listed = insert(&folder->files, (entry){.name = name, .bytes = file->size, .used_ns = used_ns});
    puna_mutex_unlock(folder->lock);
    return is_listed ? PUNA_OK : puna_fail_memory(err);
}

typedef struct {
    puna_cache_folder *folder;
    listing found;
    int64_t now_ns;
} survey;

/* Does to a file what the list says has happened. */
static void update_file(puna_cache_folder *folder, entry *item, const char *path) {
    puna_mutex_lock(folder->lock);
    const entry *known = find(&folder->files, item->name);
    const bool is_newer = known && known->is_stale && known->used_ns > item->used_ns;
    if (is_newer || (known && known->used_ns == DISCARDED)) item->used_ns = known->used_ns;
    puna_mutex_unlock(folder->lock);
    if (item->used_ns == DISCARDED)
        puna_disk_remove(path);
    else if (is_newer)
        puna_stamp_set_modified(path, item->used_ns);
}

static puna_status visit(void *user, const char *name) {
    survey *s = user;
    entry item = {0};
    puna_stamp stamp;
    const bool is_entry = read_name(name, &item.name);
    if (!is_entry && !puna_name_matches(".puna-*.tmp", name)) return PUNA_OK;
    const path_text path = path_to(s->folder, name);
    if (!puna_stamp_of_path(path.text, &stamp) || !stamp.is_file || !stamp.is_mine) return PUNA_OK;
    if (!is_entry) {
        if (stamp.modified_ns < s->now_ns - ABANDONED_NS) puna_disk_remove(path.text);
        return PUNA_OK;
    }
    item.bytes = stamp.size;
    /* A time that lies far ahead would keep it for ever. */
    item.used_ns = stamp.modified_ns > s->now_ns + ABANDONED_NS ? 0 : stamp.modified_ns;
    update_file(s->folder, &item, path.text);
    return item.used_ns == DISCARDED || insert(&s->found, item) ? PUNA_OK : PUNA_ERR_MEMORY;
}

/* Keeps what other threads have noted during the survey. */
static void adopt(puna_cache_folder *folder, listing *found) {
    puna_mutex_lock(folder->lock);
    for (size_t i = 0; i < found->count; i++) {
        entry *item = &found->items[i];
        const entry *known = find(&folder->files, item->name);
        if (known && (known->used_ns == DISCARDED || known->used_ns > item->used_ns)) *item = *known;
    }
    const listing old = folder->files;
    folder->files = *found;
    *found = old;
    puna_mutex_unlock(folder->lock);
}

void puna_cache_folder_review(puna_cache_folder *folder, bool is_forced) {
    const int64_t start_ns = puna_now_ns();
    if (!is_forced && start_ns < folder->next_review_ns) return;
    puna_stamp stamp = {0};
    puna_stamp_of_path(path_to(folder, ".").text, &stamp);
    puna_mutex_lock(folder->lock);
    const bool is_due = is_forced || folder->has_news || stamp.modified_ns != folder->seen_change_ns;
    folder->has_news = false;
    puna_mutex_unlock(folder->lock);
    if (!is_due) return;

    folder->seen_change_ns = stamp.modified_ns;
    survey s = {.folder = folder, .now_ns = puna_stamp_now()};
    if (puna_folder_list(folder->path, visit, &s, NULL) != PUNA_ERR_MEMORY) adopt(folder, &s.found);
    puna_free(s.found.items);
    while (folder->files.bytes > folder->limit && remove_oldest(folder, INT64_MAX)) continue;
    const int64_t end_ns = puna_now_ns();
    folder->next_review_ns = end_ns + (end_ns - start_ns) * REST_PER_REVIEW;
}
