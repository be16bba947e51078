#define _GNU_SOURCE
#include "base/draft_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/disk.h"
#include "base/system.h"

struct puna_draft_file {
    char *path, *folder, *draft_path;
    char handle_path[48]; /* by which a file without a name gets one */
    int handle;
    unsigned traits;
    bool is_named; /* as `draft_path` */
};

static puna_status fail(const puna_draft_file *file, puna_error *err) {
    return puna_fail(err, PUNA_ERR_IO, "cannot write %s: %s", file->path, strerror(errno));
}

puna_status puna_check_disk_room(const char *path, uint64_t size, puna_error *err) {
    char folder[PATH_MAX];
    const char *slash = strrchr(path, '/'); /* the name itself may be a link to another disk, which gets replaced */
    snprintf(folder, sizeof folder, "%.*s", slash ? (int)(slash - path + 1) : 0, path);
    const uint64_t room = puna_disk_free_bytes(folder);
    if (size <= room) return PUNA_OK;
    return puna_fail(err, PUNA_ERR_IO, "%s needs %s, but its disk has %s free; make room or choose another", path,
                     puna_size(size).text, puna_size(room).text);
}

/* Where the system allows, the draft has no name, so that even a kill leaves nothing behind. */
static void open_draft(puna_draft_file *file) {
    const mode_t mode = file->traits & PUNA_DRAFT_PRIVATE ? 0600 : 0666;
#ifdef O_TMPFILE
    file->handle = open(file->folder, O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
    snprintf(file->handle_path, sizeof file->handle_path, "/proc/self/fd/%d", file->handle);
    if (file->handle >= 0 && access(file->handle_path, F_OK) == 0) return;
    if (file->handle >= 0) close(file->handle);
#endif
    file->handle = open(file->draft_path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    file->is_named = file->handle >= 0;
}

static puna_status start(puna_draft_file *file, const char *path, uint64_t size, puna_error *err) {
    const char *slash = strrchr(path, '/');
    file->path = puna_strdup(path);
    file->folder = slash ? puna_format("%.*s", (int)(slash - path + 1), path) : puna_strdup("./");
    file->draft_path = file->folder ? puna_format("%s.puna-%" PRIx64 ".tmp", file->folder, puna_random_seed()) : NULL;
    if (!file->path || !file->draft_path) return puna_fail_memory(err);

    struct stat old;
    const bool exists = stat(path, &old) == 0;
    if (!exists && errno != ENOENT) return fail(file, err);
    if (!*(slash ? slash + 1 : path) || (exists && !S_ISREG(old.st_mode)))
        return puna_fail(err, PUNA_ERR_ARGUMENT, "cannot write '%s', which is not a regular file; name one", path);
    PUNA_TRY(puna_check_disk_room(path, size, err));
    open_draft(file);
    if (file->handle < 0 || ftruncate(file->handle, (off_t)size) != 0) return fail(file, err);
    if (exists && !(file->traits & PUNA_DRAFT_PRIVATE)) (void)fchmod(file->handle, old.st_mode & 0777);
    return PUNA_OK;
}

puna_status puna_draft_file_create_with(const char *path, uint64_t size, unsigned traits, puna_draft_file **out,
                                        puna_error *err) {
    *out = NULL;
    puna_draft_file *file = puna_calloc(1, sizeof *file);
    if (!file) return puna_fail_memory(err);
    file->handle = -1;
    file->traits = traits;
    const puna_status status = start(file, path, size, err);
    if (status == PUNA_OK)
        *out = file;
    else
        puna_draft_file_close(file);
    return status;
}

puna_status puna_draft_file_create(const char *path, uint64_t size, puna_draft_file **out, puna_error *err) {
    return puna_draft_file_create_with(path, size, 0, out, err);
}

puna_status puna_check_writable(const char *path, puna_error *err) {
    puna_draft_file *trial;
    PUNA_TRY(puna_draft_file_create(path, 0, &trial, err));
    puna_draft_file_close(trial);
    return PUNA_OK;
}

puna_status puna_draft_file_write(puna_draft_file *file, uint64_t offset, const void *bytes, size_t length,
                                  puna_error *err) {
    for (size_t done = 0; done < length;) {
        const ssize_t written = pwrite(file->handle, (const char *)bytes + done, length - done, (off_t)(offset + done));
        if (written < 0 && errno != EINTR) return fail(file, err);
        if (written > 0) done += (size_t)written;
    }
    return PUNA_OK;
}

puna_status puna_draft_file_flush(puna_draft_file *file, puna_error *err) {
#if defined(F_FULLFSYNC) /* on macOS, fsync stops at the drive's cache */
    if (fcntl(file->handle, F_FULLFSYNC) == 0) return PUNA_OK;
#endif
    return fsync(file->handle) == 0 || errno == EINVAL ? PUNA_OK : fail(file, err);
}

puna_status puna_draft_file_publish(puna_draft_file *file, puna_error *err) {
    const bool must_last = !(file->traits & PUNA_DRAFT_EXPENDABLE);
    if (must_last) PUNA_TRY(puna_draft_file_flush(file, err));
    if (!file->is_named && linkat(AT_FDCWD, file->handle_path, AT_FDCWD, file->draft_path, AT_SYMLINK_FOLLOW) != 0)
        return fail(file, err);
    file->is_named = true;
    if (rename(file->draft_path, file->path) != 0) return fail(file, err);
    file->is_named = false;
    const int folder = must_last ? open(file->folder, O_RDONLY | O_CLOEXEC) : -1;
    if (folder >= 0) {
        (void)fsync(folder); /* without it, a power cut may bring the old file back, which is whole too */
        close(folder);
    }
    return PUNA_OK;
}

void puna_draft_file_close(puna_draft_file *file) {
    if (!file) return;
    if (file->handle >= 0) close(file->handle);
    if (file->is_named && file->draft_path) unlink(file->draft_path);
    puna_free(file->path);
    puna_free(file->folder);
    puna_free(file->draft_path);
    puna_free(file);
}

bool puna_is_same_file(const char *a, const char *b) {
    struct stat first, second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}
