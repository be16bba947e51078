/* Reading files. Errors name the path. */
#pragma once

#include <string.h>

#include "base/str.h"

typedef enum { PUNA_PATH_MISSING, PUNA_PATH_FILE, PUNA_PATH_FOLDER, PUNA_PATH_OTHER } puna_path_kind;

#if defined(_WIN32)
#define PUNA_PATH_SEPARATORS "/\\"
#else
#define PUNA_PATH_SEPARATORS "/"
#endif

static inline bool puna_is_path_separator(char c) { return c && strchr(PUNA_PATH_SEPARATORS, c); }

/* What follows the last separator. */
static inline const char *puna_path_name(const char *path) {
    const char *name = path + strlen(path);
    while (name > path && !puna_is_path_separator(name[-1])) name--;
    return name;
}

/* As in a shell: *, ? and [...], none of which matches a leading dot. */
bool puna_name_matches(const char *pattern, const char *name);

/* Follows links. */
puna_path_kind puna_path_kind_of(const char *path);

/* Appends a whole file, which may be a pipe. More than `limit` bytes is PUNA_ERR_LIMIT. */
puna_status puna_file_read_all(const char *path, size_t limit, puna_buf *out, puna_error *err);

/* Calls `visit` with each name in the folder, in sorted order, until it fails. */
puna_status puna_folder_list(const char *path, puna_status (*visit)(void *user, const char *name), void *user,
                             puna_error *err);

/* A regular file, open and mapped read-only. */
typedef struct {
    char *path;
    const uint8_t *data; /* NULL for an empty file */
    uint64_t size;
    intptr_t handle;
} puna_file;

puna_status puna_file_open(const char *path, puna_file **out, puna_error *err);
/* Copies without touching the mapping, so the bytes never count as resident. Safe from any thread. */
puna_status puna_file_read(const puna_file *file, uint64_t offset, void *into, size_t length, puna_error *err);
/* Lets the system drop the file from its cache. */
void puna_file_uncache(const puna_file *file);
void puna_file_close(puna_file *file);
