/* What the files for Windows share: paths, handles and the system's messages. */
#pragma once

#include <windows.h>

#include "base/str.h"

enum { LONGEST_PATH = 4096 };

typedef struct {
    wchar_t text[LONGEST_PATH];
} puna_wide_path;

/* Absolute, and free of the limit of 260 characters. Empty, which names nothing, if it is too long or not UTF-8. */
puna_wide_path puna_wide_path_of(const char *path);
void puna_buf_add_wide(puna_buf *buf, const wchar_t *text, size_t length);

/* As on other systems, the file may be written, renamed and removed while it is open. */
HANDLE puna_open_handle(const char *path, DWORD access, DWORD disposition, DWORD flags);
/* UINT64_MAX stands for the file's end. */
bool puna_write_at(HANDLE handle, uint64_t offset, const void *bytes, size_t length);
bool puna_resize(HANDLE handle, uint64_t size);
bool puna_replace(const char *from, const char *path);

static inline OVERLAPPED puna_position(uint64_t offset) {
    return (OVERLAPPED){.Offset = (DWORD)offset, .OffsetHigh = (DWORD)(offset >> 32)};
}

/* How much of `length` one call may move. */
static inline DWORD puna_portion(size_t length) { return length < 1u << 30 ? (DWORD)length : 1u << 30; }

static inline bool puna_means_missing(DWORD code) {
    return code == ERROR_FILE_NOT_FOUND || code == ERROR_PATH_NOT_FOUND;
}

typedef struct {
    char text[400];
} puna_cause;
puna_cause puna_cause_of(DWORD code);
/* "cannot ACTION PATH: CAUSE", for the call that failed last. */
puna_status puna_fail_system(puna_error *err, const char *action, const char *path);
