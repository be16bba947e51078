#define _DARWIN_C_SOURCE
#define _POSIX_C_SOURCE 200809L
#include "base/stamp.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#if defined(__APPLE__)
#define st_mtim st_mtimespec
#define st_ctim st_ctimespec
#endif

enum { NS_PER_SECOND = 1000000000 };

/* A date too far off wraps round. */
static int64_t nanoseconds(struct timespec time) {
    return (int64_t)((uint64_t)time.tv_sec * NS_PER_SECOND + (uint64_t)time.tv_nsec);
}

static bool describe(const struct stat *info, puna_stamp *out) {
    *out = (puna_stamp){.size = (uint64_t)info->st_size,
                        .number = info->st_ino,
                        .modified_ns = nanoseconds(info->st_mtim),
                        .changed_ns = nanoseconds(info->st_ctim),
                        .is_file = S_ISREG(info->st_mode),
                        .is_mine = info->st_uid == geteuid()};
    return true;
}

bool puna_stamp_of_path(const char *path, puna_stamp *out) {
    struct stat info;
    return lstat(path, &info) == 0 && describe(&info, out);
}

bool puna_stamp_of_file(const puna_file *file, puna_stamp *out) {
    struct stat info;
    return fstat((int)file->handle, &info) == 0 && describe(&info, out);
}

int64_t puna_stamp_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return nanoseconds(now);
}

void puna_stamp_set_modified(const char *path, int64_t modified_ns) {
    const struct timespec time = {modified_ns / NS_PER_SECOND, modified_ns % NS_PER_SECOND}, both[] = {time, time};
    utimensat(AT_FDCWD, path, both, AT_SYMLINK_NOFOLLOW);
}

puna_status puna_make_private_folder(const char *path, puna_error *err) {
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s/", path);
    int cause = ENOENT;
    for (char *slash = strchr(folder, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdir(folder, 0700) != 0 && (errno != ENOENT || cause == EEXIST)) cause = errno;
        *slash = '/';
    }
    if (puna_path_kind_of(path) == PUNA_PATH_FOLDER) return PUNA_OK;
    return puna_fail(err, PUNA_ERR_IO, "cannot make the folder '%s': %s", path, strerror(cause));
}
