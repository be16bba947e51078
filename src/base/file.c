#define _POSIX_C_SOURCE 200809L
#include "base/file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"

static puna_status fail_errno(puna_error *err, const char *action, const char *path) {
    const int code = errno;
    const puna_status status = code == ENOMEM ? PUNA_ERR_MEMORY : PUNA_ERR_IO;
    return puna_fail(err, status, "cannot %s %s: %s", action, path, strerror(code));
}

bool puna_name_matches(const char *pattern, const char *name) { return fnmatch(pattern, name, FNM_PERIOD) == 0; }

puna_path_kind puna_path_kind_of(const char *path) {
    struct stat info;
    if (stat(path, &info) != 0) return PUNA_PATH_MISSING;
    if (S_ISREG(info.st_mode)) return PUNA_PATH_FILE;
    return S_ISDIR(info.st_mode) ? PUNA_PATH_FOLDER : PUNA_PATH_OTHER;
}

static puna_status read_to_end(int handle, const char *path, size_t limit, puna_buf *out, puna_error *err) {
    char chunk[16384];
    for (size_t total = 0;;) {
        const ssize_t got = read(handle, chunk, sizeof chunk);
        if (got < 0 && errno == EINTR) continue;
        if (got < 0) return fail_errno(err, "read", path);
        total += (size_t)got;
        if (total > limit)
            return puna_fail(err, PUNA_ERR_LIMIT, "%s is larger than the limit of %s", path, puna_size(limit).text);
        puna_buf_add(out, chunk, (size_t)got);
        if (out->failed) return puna_fail(err, PUNA_ERR_MEMORY, "out of memory reading %s", path);
        if (got == 0) return PUNA_OK;
    }
}

puna_status puna_file_read_all(const char *path, size_t limit, puna_buf *out, puna_error *err) {
    const int handle = open(path, O_RDONLY | O_CLOEXEC);
    if (handle < 0) return fail_errno(err, "open", path);
    const puna_status status = read_to_end(handle, path, limit, out, err);
    close(handle);
    return status;
}

static int by_name(const struct dirent **a, const struct dirent **b) { return strcmp((*a)->d_name, (*b)->d_name); }

static int is_child(const struct dirent *entry) {
    return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

puna_status puna_folder_list(const char *path, puna_status (*visit)(void *user, const char *name), void *user,
                             puna_error *err) {
    struct dirent **entries;
    const int count = scandir(path, &entries, is_child, by_name);
    if (count < 0) return fail_errno(err, "list", path);
    puna_status status = PUNA_OK;
    for (int i = 0; i < count; i++) {
        if (status == PUNA_OK) status = visit(user, entries[i]->d_name);
        free(entries[i]);
    }
    free(entries);
    return status;
}

static puna_status open_and_map(puna_file *file, puna_error *err) {
    const int handle = open(file->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* opening a pipe must not wait */
    file->handle = handle;
    struct stat info;
    if (handle < 0 || fstat(handle, &info) != 0) return fail_errno(err, "open", file->path);
    if (!S_ISREG(info.st_mode)) return puna_fail(err, PUNA_ERR_IO, "%s is not a regular file", file->path);
    file->size = (uint64_t)info.st_size;
    if (file->size == 0) return PUNA_OK;
    void *data = mmap(NULL, file->size, PROT_READ, MAP_SHARED, handle, 0);
    if (data == MAP_FAILED) return fail_errno(err, "map", file->path);
    file->data = data;
    return PUNA_OK;
}

puna_status puna_file_open(const char *path, puna_file **out, puna_error *err) {
    *out = NULL;
    puna_file *file = puna_calloc(1, sizeof *file);
    if (!file) return puna_fail_memory(err);
    file->handle = -1;
    file->path = puna_strdup(path);
    const puna_status status = file->path ? open_and_map(file, err) : puna_fail_memory(err);
    if (status != PUNA_OK) {
        puna_file_close(file);
        return status;
    }
    *out = file;
    return PUNA_OK;
}

puna_status puna_file_read(const puna_file *file, uint64_t offset, void *into, size_t length, puna_error *err) {
    for (size_t done = 0; done < length;) {
        const ssize_t got = pread((int)file->handle, (char *)into + done, length - done, (off_t)(offset + done));
        if (got < 0 && errno == EINTR) continue;
        if (got < 0) return fail_errno(err, "read", file->path);
        if (got == 0) return puna_fail(err, PUNA_ERR_IO, "%s became shorter while it was being read", file->path);
        done += (size_t)got;
    }
    return PUNA_OK;
}

void puna_file_uncache(const puna_file *file) {
#ifdef POSIX_FADV_DONTNEED
    posix_fadvise((int)file->handle, 0, 0, POSIX_FADV_DONTNEED);
#else
    (void)file;
#endif
}

void puna_file_close(puna_file *file) {
    if (!file) return;
    if (file->data) munmap((void *)file->data, file->size);
    if (file->handle >= 0) close((int)file->handle);
    puna_free(file->path);
    puna_free(file);
}
