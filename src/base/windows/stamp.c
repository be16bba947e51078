#include "base/stamp.h"

#include <stdio.h>

#include "base/windows/common.h"

/* Windows counts ticks since 1601. */
#define TICKS_BEFORE_1970 UINT64_C(116444736000000000)
enum { NS_PER_TICK = 100 };

static int64_t nanoseconds(uint64_t ticks) { return (int64_t)((ticks - TICKS_BEFORE_1970) * NS_PER_TICK); }

static uint64_t joined(DWORD high, DWORD low) { return (uint64_t)high << 32 | low; }

static bool describe(HANDLE handle, puna_stamp *out) {
    BY_HANDLE_FILE_INFORMATION info;
    FILE_BASIC_INFO times;
    if (!GetFileInformationByHandle(handle, &info) ||
        !GetFileInformationByHandleEx(handle, FileBasicInfo, &times, sizeof times))
        return false;
    *out = (puna_stamp){.size = joined(info.nFileSizeHigh, info.nFileSizeLow),
                        .number = joined(info.nFileIndexHigh, info.nFileIndexLow),
                        .modified_ns = nanoseconds((uint64_t)times.LastWriteTime.QuadPart),
                        .changed_ns = nanoseconds((uint64_t)times.ChangeTime.QuadPart),
                        .is_file = !(info.dwFileAttributes & (FILE_ATTRIBUTE_DIRECTORY | FILE_ATTRIBUTE_REPARSE_POINT)),
                        .is_mine = true};
    return true;
}

static HANDLE open_itself(const char *path, DWORD access) {
    return puna_open_handle(path, access, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS | FILE_FLAG_OPEN_REPARSE_POINT);
}

bool puna_stamp_of_path(const char *path, puna_stamp *out) {
    const HANDLE handle = open_itself(path, FILE_READ_ATTRIBUTES);
    if (handle == INVALID_HANDLE_VALUE) return false;
    const bool is_known = describe(handle, out);
    CloseHandle(handle);
    return is_known;
}

bool puna_stamp_of_file(const puna_file *file, puna_stamp *out) { return describe((HANDLE)file->handle, out); }

int64_t puna_stamp_now(void) {
    FILETIME now;
    GetSystemTimeAsFileTime(&now);
    return nanoseconds(joined(now.dwHighDateTime, now.dwLowDateTime));
}

void puna_stamp_set_modified(const char *path, int64_t modified_ns) {
    const uint64_t ticks = (uint64_t)modified_ns / NS_PER_TICK + TICKS_BEFORE_1970;
    const HANDLE handle = open_itself(path, FILE_WRITE_ATTRIBUTES);
    if (handle == INVALID_HANDLE_VALUE) return;
    SetFileTime(handle, NULL, NULL, &(FILETIME){(DWORD)ticks, (DWORD)(ticks >> 32)});
    CloseHandle(handle);
}

/* Who may read it follows from the folder above. */
puna_status puna_make_private_folder(const char *path, puna_error *err) {
    char above[LONGEST_PATH];
    for (const char *c = path; *c; c++) {
        if (!puna_is_path_separator(*c)) continue;
        snprintf(above, sizeof above, "%.*s", (int)(c - path), path);
        CreateDirectoryW(puna_wide_path_of(above).text, NULL);
    }
    if (puna_path_kind_of(path) == PUNA_PATH_FOLDER || CreateDirectoryW(puna_wide_path_of(path).text, NULL))
        return PUNA_OK;
    return puna_fail_system(err, "make the folder", path);
}
