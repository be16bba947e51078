#include "base/draft_file.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/disk.h"
#include "base/file.h"
#include "base/system.h"
#include "base/windows/common.h"

struct puna_draft_file {
    char *path, *draft_path;
    HANDLE handle;
    unsigned traits;
    bool is_published;
};

static int folder_length(const char *path) { return (int)(puna_path_name(path) - path); }

static puna_status written(bool ok, const puna_draft_file *file, puna_error *err) {
    return ok ? PUNA_OK : puna_fail_system(err, "write", file->path);
}

puna_status puna_check_disk_room(const char *path, uint64_t size, puna_error *err) {
    char folder[LONGEST_PATH];
    snprintf(folder, sizeof folder, "%.*s", folder_length(path), path);
    const uint64_t room = puna_disk_free_bytes(folder);
    if (size <= room) return PUNA_OK;
    return puna_fail(err, PUNA_ERR_IO, "%s needs %s, but its disk has %s free; make room or choose another", path,
                     puna_size(size).text, puna_size(room).text);
}

/* A doomed file goes when its handle closes, so that even a kill leaves nothing behind. */
static bool set_doomed(const puna_draft_file *file, bool is_doomed) {
    FILE_DISPOSITION_INFO fate = {is_doomed};
    return SetFileInformationByHandle(file->handle, FileDispositionInfo, &fate, sizeof fate);
}

/* Windows does not replace a file that is open, which is better known before the work than after. */
static puna_status check_replaceable(const char *path, puna_error *err) {
    const puna_path_kind kind = puna_path_kind_of(path);
    if (!*puna_path_name(path) || (kind != PUNA_PATH_FILE && kind != PUNA_PATH_MISSING))
        return puna_fail(err, PUNA_ERR_ARGUMENT, "cannot write '%s', which is not a regular file; name one", path);
    const HANDLE old =
        CreateFileW(puna_wide_path_of(path).text, DELETE, 0, NULL, OPEN_EXISTING, FILE_FLAG_OPEN_REPARSE_POINT, NULL);
    if (old != INVALID_HANDLE_VALUE)
        CloseHandle(old);
    else if (GetLastError() == ERROR_SHARING_VIOLATION)
        return puna_fail(err, PUNA_ERR_IO, "cannot replace %s, which is in use; close it or choose another name", path);
    else if (!puna_means_missing(GetLastError()))
        return puna_fail_system(err, "write", path);
    return PUNA_OK;
}

static puna_status start(puna_draft_file *file, const char *path, uint64_t size, puna_error *err) {
    file->path = puna_strdup(path);
    file->draft_path = puna_format("%.*s.puna-%" PRIx64 ".tmp", folder_length(path), path, puna_random_seed());
    if (!file->path || !file->draft_path) return puna_fail_memory(err);
    PUNA_TRY(check_replaceable(path, err));
    PUNA_TRY(puna_check_disk_room(path, size, err));
    file->handle = puna_open_handle(file->draft_path, GENERIC_WRITE | DELETE, CREATE_NEW, 0);
    return written(file->handle != INVALID_HANDLE_VALUE && set_doomed(file, true) && puna_resize(file->handle, size),
                   file, err);
}

puna_status puna_draft_file_create_with(const char *path, uint64_t size, unsigned traits, puna_draft_file **out,
                                        puna_error *err) {
    puna_draft_file *file = *out = puna_malloc(1, sizeof *file);
    if (!file) return puna_fail_memory(err);
    *file = (puna_draft_file){.handle = INVALID_HANDLE_VALUE, .traits = traits};
    const puna_status status = start(file, path, size, err);
    if (status == PUNA_OK) return PUNA_OK;
    puna_draft_file_close(file);
    *out = NULL;
    return status;
}

puna_status puna_draft_file_create(const char *path, uint64_t size, puna_draft_file **out, puna_error *err) {
    return puna_draft_file_create_with(path, size, 0, out, err);
}

puna_status puna_check_writable(const char *path, puna_error *err) {
    puna_draft_file *trial;
    const puna_status status = puna_draft_file_create(path, 0, &trial, err);
    puna_draft_file_close(trial);
    return status;
}

puna_status puna_draft_file_write(puna_draft_file *file, uint64_t offset, const void *bytes, size_t length,
                                  puna_error *err) {
    return written(puna_write_at(file->handle, offset, bytes, length), file, err);
}

puna_status puna_draft_file_flush(puna_draft_file *file, puna_error *err) {
    return written(FlushFileBuffers(file->handle), file, err);
}

puna_status puna_draft_file_publish(puna_draft_file *file, puna_error *err) {
    if (!(file->traits & PUNA_DRAFT_EXPENDABLE)) PUNA_TRY(puna_draft_file_flush(file, err));
    file->is_published = set_doomed(file, false) && puna_replace(file->draft_path, file->path);
    return written(file->is_published, file, err);
}

void puna_draft_file_close(puna_draft_file *file) {
    if (!file) return;
    if (file->handle != INVALID_HANDLE_VALUE) {
        CloseHandle(file->handle);
        if (!file->is_published) puna_disk_remove(file->draft_path);
    }
    puna_free(file->path);
    puna_free(file->draft_path);
    puna_free(file);
}

static bool identify(const char *path, BY_HANDLE_FILE_INFORMATION *info) {
    const HANDLE handle = puna_open_handle(path, 0, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS);
    if (handle == INVALID_HANDLE_VALUE) return false;
    const bool is_known = GetFileInformationByHandle(handle, info);
    CloseHandle(handle);
    return is_known;
}

bool puna_is_same_file(const char *a, const char *b) {
    BY_HANDLE_FILE_INFORMATION first, second;
    return identify(a, &first) && identify(b, &second) && first.dwVolumeSerialNumber == second.dwVolumeSerialNumber &&
           first.nFileIndexHigh == second.nFileIndexHigh && first.nFileIndexLow == second.nFileIndexLow;
}
