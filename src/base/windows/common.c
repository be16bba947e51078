#include "base/windows/common.h"

#include <stdio.h>
#include <string.h>
#include <wchar.h>

#include "base/alloc.h"

puna_wide_path puna_wide_path_of(const char *path) {
    enum { PREFIX_ROOM = 8, SHORT_PATH = MAX_PATH - 12 };
    puna_wide_path given, full = {{0}};
    if (!MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, path, -1, given.text, LONGEST_PATH)) return full;
    const size_t length = GetFullPathNameW(given.text, LONGEST_PATH - PREFIX_ROOM, full.text, NULL);
    if (length == 0 || length >= LONGEST_PATH - PREFIX_ROOM) return (puna_wide_path){{0}};
    const bool is_remote = full.text[0] == '\\';
    if (length < SHORT_PATH || (is_remote && wcschr(L"?.", full.text[2]))) return full;
    const wchar_t *prefix = is_remote ? L"\\\\?\\UNC" : L"\\\\?\\";
    wmemmove(full.text + wcslen(prefix), full.text + is_remote, length + 1 - is_remote);
    wmemcpy(full.text, prefix, wcslen(prefix));
    return full;
}

void puna_buf_add_wide(puna_buf *buf, const wchar_t *text, size_t length) {
    const int most = 3 * (int)length;
    char *bytes = puna_malloc((size_t)most, 1);
    if (bytes)
        puna_buf_add(buf, bytes, (size_t)WideCharToMultiByte(CP_UTF8, 0, text, (int)length, bytes, most, NULL, NULL));
    else
        buf->failed = true;
    puna_free(bytes);
}

HANDLE puna_open_handle(const char *path, DWORD access, DWORD disposition, DWORD flags) {
    const DWORD sharing = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;
    return CreateFileW(puna_wide_path_of(path).text, access, sharing, NULL, disposition, flags, NULL);
}

bool puna_write_at(HANDLE handle, uint64_t offset, const void *bytes, size_t length) {
    for (size_t done = 0; done < length;) {
        OVERLAPPED position = puna_position(offset == UINT64_MAX ? offset : offset + done);
        DWORD written;
        if (!WriteFile(handle, (const char *)bytes + done, puna_portion(length - done), &written, &position))
            return false;
        done += written;
    }
    return true;
}

bool puna_resize(HANDLE handle, uint64_t size) {
    FILE_END_OF_FILE_INFO end = {.EndOfFile.QuadPart = (LONGLONG)size};
    return SetFileInformationByHandle(handle, FileEndOfFileInfo, &end, sizeof end);
}

bool puna_replace(const char *from, const char *path) {
    return MoveFileExW(puna_wide_path_of(from).text, puna_wide_path_of(path).text,
                       MOVEFILE_REPLACE_EXISTING | MOVEFILE_WRITE_THROUGH);
}

puna_cause puna_cause_of(DWORD code) {
    puna_cause cause = {{0}};
    wchar_t text[sizeof cause.text / 3];
    const DWORD flags = FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS | FORMAT_MESSAGE_MAX_WIDTH_MASK;
    DWORD length = FormatMessageW(flags, NULL, code, 0, text, PUNA_COUNT(text), NULL);
    while (length && wcschr(L" .\r\n", text[length - 1])) length--;
    if (!WideCharToMultiByte(CP_UTF8, 0, text, (int)length, cause.text, sizeof cause.text - 1, NULL, NULL))
        snprintf(cause.text, sizeof cause.text, "Windows error %lu", code);
    return cause;
}

puna_status puna_fail_system(puna_error *err, const char *action, const char *path) {
    const DWORD code = GetLastError();
    const bool lacks_memory = code == ERROR_NOT_ENOUGH_MEMORY || code == ERROR_OUTOFMEMORY;
    return puna_fail(err, lacks_memory ? PUNA_ERR_MEMORY : PUNA_ERR_IO, "cannot %s %s: %s", action, path,
                     puna_cause_of(code).text);
}
