#define _DARWIN_C_SOURCE
#define _DEFAULT_SOURCE
#define _XOPEN_SOURCE 700
#include "base/disk.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/system.h"

static puna_status fail_to_write(const char *path, puna_error *err) {
    return puna_fail(err, PUNA_ERR_IO, "cannot write %s: %s", path, strerror(errno));
}

bool puna_disk_size(const char *path, uint64_t *size) {
    struct stat info;
    if (stat(path, &info) != 0 || !S_ISREG(info.st_mode)) return false;
    *size = (uint64_t)info.st_size;
    return true;
}

bool puna_disk_is_link(const char *path) {
    struct stat info;
    return lstat(path, &info) == 0 && S_ISLNK(info.st_mode);
}

uint64_t puna_disk_free_bytes(const char *path) {
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s%s", path[0] == '/' ? "/." : "./", path);
    struct statvfs disk;
    while (statvfs(folder, &disk) != 0) {
        char *slash = strrchr(folder, '/');
        if (!slash) return UINT64_MAX;
        *slash = '\0';
    }
    return disk.f_blocks ? (uint64_t)disk.f_bavail * disk.f_frsize : UINT64_MAX;
}

/* A failure shows when the file itself is made. */
static void make_parents(const char *path) {
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s", path);
    for (char *slash = strchr(folder, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(folder, 0777);
        *slash = '/';
    }
}

puna_status puna_disk_move(const char *from, const char *path, puna_error *err) {
    make_parents(path);
    return rename(from, path) == 0 ? PUNA_OK : fail_to_write(path, err);
}

static puna_status name_draft(const char *path, char draft[PATH_MAX], puna_error *err) {
    if (snprintf(draft, PATH_MAX, "%s.%" PRIx64 ".tmp", path, puna_random_seed()) < PATH_MAX && *path) return PUNA_OK;
    return puna_fail(err, PUNA_ERR_IO, "cannot write '%.200s': the name is empty or too long", path);
}

static puna_status publish_draft(puna_status status, const char *draft, const char *path, puna_error *err) {
    if (status == PUNA_OK) status = puna_disk_move(draft, path, err);
    if (status != PUNA_OK) puna_disk_remove(draft);
    return status;
}

puna_status puna_disk_link(const char *target, const char *path, puna_error *err) {
    char draft[PATH_MAX];
    const ssize_t length = readlink(path, draft, sizeof draft);
    if (length >= 0 && puna_str_is((puna_str){draft, (size_t)length}, target)) return PUNA_OK;
    PUNA_TRY(name_draft(path, draft, err));
    make_parents(path);
    return publish_draft(symlink(target, draft) == 0 ? PUNA_OK : fail_to_write(path, err), draft, path, err);
}

puna_status puna_disk_save(const char *path, puna_str content, puna_error *err) {
    char draft[PATH_MAX];
    puna_output output;
    PUNA_TRY(name_draft(path, draft, err));
    PUNA_TRY(puna_output_open(draft, &output, err));
    puna_status status = puna_output_add(&output, content, err);
    if (status == PUNA_OK) status = puna_output_flush(&output, err);
    puna_output_close(&output);
    return publish_draft(status, draft, path, err);
}

void puna_disk_remove(const char *path) { unlink(path); }

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *place) {
    (void)info, (void)kind, (void)place;
    return remove(path);
}

puna_status puna_disk_remove_all(const char *path, puna_error *err) {
    enum { OPEN_FOLDERS = 16 };
    if (nftw(path, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS) == 0 || errno == ENOENT) return PUNA_OK;
    return puna_fail(err, PUNA_ERR_IO, "cannot remove %s: %s", path, strerror(errno));
}

puna_status puna_output_open(const char *path, puna_output *out, puna_error *err) {
    make_parents(path);
    const int handle = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    *out = (puna_output){handle < 0 ? NULL : path, handle};
    return handle < 0 ? fail_to_write(path, err) : PUNA_OK;
}

puna_status puna_output_add(puna_output *output, puna_str bytes, puna_error *err) {
    for (size_t done = 0; done < bytes.length;) {
        const ssize_t written = write((int)output->handle, bytes.data + done, bytes.length - done);
        if (written < 0 && errno != EINTR) return fail_to_write(output->path, err);
        if (written > 0) done += (size_t)written;
    }
    return PUNA_OK;
}

puna_status puna_output_clear(puna_output *output, puna_error *err) {
    return ftruncate((int)output->handle, 0) == 0 ? PUNA_OK : fail_to_write(output->path, err);
}

puna_status puna_output_flush(puna_output *output, puna_error *err) {
#if defined(F_FULLFSYNC) /* on macOS, fsync stops at the drive's cache */
    if (fcntl((int)output->handle, F_FULLFSYNC) == 0) return PUNA_OK;
#endif
    return fsync((int)output->handle) == 0 || errno == EINVAL ? PUNA_OK : fail_to_write(output->path, err);
}

bool puna_output_try_lock(puna_output *output) {
    return flock((int)output->handle, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
}

void puna_output_close(puna_output *output) {
    if (output->path) close((int)output->handle);
    output->path = NULL;
}
