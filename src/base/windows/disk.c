#include "base/disk.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/draft_file.h"
#include "base/file.h"
#include "base/system.h"
#include "base/windows/common.h"

static puna_status written(bool ok, const char *path, puna_error *err) {
    return ok ? PUNA_OK : puna_fail_system(err, "write", path);
}

bool puna_disk_size(const char *path, uint64_t *size) {
    const HANDLE handle = puna_open_handle(path, 0, OPEN_EXISTING, 0); /* which fails for a folder */
    if (handle == INVALID_HANDLE_VALUE) return false;
    LARGE_INTEGER bytes;
    const bool is_file = GetFileType(handle) == FILE_TYPE_DISK && GetFileSizeEx(handle, &bytes);
    if (is_file) *size = (uint64_t)bytes.QuadPart;
    CloseHandle(handle);
    return is_file;
}

/* Symbolic links and junctions. A file that is compressed or kept in the cloud is a reparse point too, but no link. */
bool puna_disk_is_link(const char *path) {
    const HANDLE handle =
        puna_open_handle(path, 0, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS | FILE_FLAG_OPEN_REPARSE_POINT);
    if (handle == INVALID_HANDLE_VALUE) return false;
    FILE_ATTRIBUTE_TAG_INFO info;
    const bool is_link = GetFileInformationByHandleEx(handle, FileAttributeTagInfo, &info, sizeof info) &&
                         info.FileAttributes & FILE_ATTRIBUTE_REPARSE_POINT &&
                         IsReparseTagNameSurrogate(info.ReparseTag);
    CloseHandle(handle);
    return is_link;
}

uint64_t puna_disk_free_bytes(const char *path) {
    puna_wide_path folder = puna_wide_path_of(*path ? path : ".");
    ULARGE_INTEGER room;
    for (size_t length = wcslen(folder.text); length > 0; folder.text[length] = 0) {
        if (GetDiskFreeSpaceExW(folder.text, &room, NULL, NULL)) return room.QuadPart;
        for (length--; length > 0 && folder.text[length - 1] != '\\';) length--;
    }
    return UINT64_MAX;
}

/* A failure shows when the file itself is made. */
static void make_parents(const char *path) {
    puna_wide_path folder = puna_wide_path_of(path);
    for (wchar_t *slash = wcschr(folder.text, '\\'); slash; slash = wcschr(slash + 1, '\\')) {
        *slash = 0;
        CreateDirectoryW(folder.text, NULL);
        *slash = '\\';
    }
}

puna_status puna_disk_move(const char *from, const char *path, puna_error *err) {
    make_parents(path);
    return written(puna_replace(from, path), path, err);
}

/* Only Developer Mode and administrators may make links. */
puna_status puna_disk_link(const char *target, const char *path, puna_error *err) {
    enum { WITHOUT_PRIVILEGE = 2 };
    char draft[LONGEST_PATH];
    wchar_t wide_target[LONGEST_PATH];
    if (snprintf(draft, sizeof draft, "%s.%" PRIx64 ".tmp", path, puna_random_seed()) >= LONGEST_PATH ||
        !MultiByteToWideChar(CP_UTF8, 0, target, -1, wide_target, LONGEST_PATH))
        return puna_fail(err, PUNA_ERR_IO, "cannot write '%.200s': the name is too long", path);
    for (wchar_t *slash = wide_target; (slash = wcschr(slash, '/'));) *slash = '\\';
    make_parents(path);
    const bool is_made = CreateSymbolicLinkW(puna_wide_path_of(draft).text, wide_target, WITHOUT_PRIVILEGE);
    const puna_status status = written(is_made && puna_replace(draft, path), path, err);
    if (status == PUNA_OK) return PUNA_OK;
    puna_disk_remove(draft);
    /* A link that is in use cannot be replaced, but may be the one that is wanted. */
    char *wanted = puna_format("%.*s%s", (int)(puna_path_name(path) - path), path, target);
    const bool is_there = wanted && puna_is_same_file(wanted, path);
    puna_free(wanted);
    return is_there ? PUNA_OK : status;
}

puna_status puna_disk_save(const char *path, puna_str content, puna_error *err) {
    puna_draft_file *draft;
    make_parents(path);
    PUNA_TRY(puna_draft_file_create(path, content.length, &draft, err));
    puna_status status = puna_draft_file_write(draft, 0, content.data, content.length, err);
    if (status == PUNA_OK) status = puna_draft_file_publish(draft, err);
    puna_draft_file_close(draft);
    return status;
}

void puna_disk_remove(const char *path) { DeleteFileW(puna_wide_path_of(path).text); }

typedef struct {
    const char *folder;
    puna_error *err;
} removal;

static puna_status remove_entry(void *user, const char *name) {
    const removal *r = user;
    char *path = puna_format("%s/%s", r->folder, name);
    const puna_status status = path ? puna_disk_remove_all(path, r->err) : puna_fail_memory(r->err);
    puna_free(path);
    return status;
}

puna_status puna_disk_remove_all(const char *path, puna_error *err) {
    const puna_wide_path wide = puna_wide_path_of(path);
    const DWORD attributes = GetFileAttributesW(wide.text);
    if (attributes == INVALID_FILE_ATTRIBUTES)
        return puna_means_missing(GetLastError()) ? PUNA_OK : puna_fail_system(err, "remove", path);
    const bool is_folder = attributes & FILE_ATTRIBUTE_DIRECTORY;
    if (is_folder && !puna_disk_is_link(path))
        PUNA_TRY(puna_folder_list(path, remove_entry, &(removal){path, err}, err));
    const bool is_removed = is_folder ? RemoveDirectoryW(wide.text) : DeleteFileW(wide.text);
    return is_removed ? PUNA_OK : puna_fail_system(err, "remove", path);
}

puna_status puna_output_open(const char *path, puna_output *out, puna_error *err) {
    make_parents(path);
    const HANDLE handle = puna_open_handle(path, GENERIC_WRITE, OPEN_ALWAYS, 0);
    *out = (puna_output){handle == INVALID_HANDLE_VALUE ? NULL : path, (intptr_t)handle};
    return written(out->path != NULL, path, err);
}

puna_status puna_output_add(puna_output *output, puna_str bytes, puna_error *err) {
    return written(puna_write_at((HANDLE)output->handle, UINT64_MAX, bytes.data, bytes.length), output->path, err);
}

puna_status puna_output_clear(puna_output *output, puna_error *err) {
    return written(puna_resize((HANDLE)output->handle, 0), output->path, err);
}

puna_status puna_output_flush(puna_output *output, puna_error *err) {
    const HANDLE handle = (HANDLE)output->handle;
    return written(GetFileType(handle) != FILE_TYPE_DISK || FlushFileBuffers(handle), output->path, err);
}

bool puna_output_try_lock(puna_output *output) {
    OVERLAPPED start = puna_position(0);
    return LockFileEx((HANDLE)output->handle, LOCKFILE_EXCLUSIVE_LOCK | LOCKFILE_FAIL_IMMEDIATELY, 0, 1, 0, &start) ||
           GetLastError() != ERROR_LOCK_VIOLATION;
}

void puna_output_close(puna_output *output) {
    if (output->path) CloseHandle((HANDLE)output->handle);
    output->path = NULL;
}
