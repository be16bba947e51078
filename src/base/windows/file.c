#include "base/file.h"

#include <stdio.h>
#include <stdlib.h>
#include <wchar.h>

#include "base/alloc.h"
#include "base/windows/common.h"

/* Steps over one character of UTF-8, and gives its bytes as a number that sorts as it does. */
static uint32_t take_character(const char **text) {
    uint32_t bytes = (uint8_t) * (*text)++;
    while ((**text & 0xc0) == 0x80) bytes = bytes << 8 | (uint8_t) * (*text)++;
    return bytes;
}

/* Steps over one element of the pattern, other than a star. */
static bool take_match(const char **pattern, uint32_t c) {
    const uint32_t first = take_character(pattern);
    const bool is_negated = first == '[' && (**pattern == '!' || **pattern == '^');
    const char *at = *pattern + is_negated, *end = first == '[' && *at ? strchr(at + 1, ']') : NULL;
    if (!end) return first == '?' || first == c;
    bool is_listed = false;
    while (at < end) {
        uint32_t low = take_character(&at), high = low;
        if (*at == '-' && at + 1 < end) {
            at++;
            high = take_character(&at);
        }
        is_listed |= low <= c && c <= high;
    }
    *pattern = end + 1;
    return is_listed != is_negated;
}

bool puna_name_matches(const char *pattern, const char *name) {
    if (*name == '.' && *pattern != '.') return false;
    for (const char *after_star = NULL, *resume = NULL; *name;) {
        if (*pattern == '*') {
            after_star = ++pattern;
            resume = name;
        } else if (!*pattern || !take_match(&pattern, take_character(&name))) {
            if (!after_star) return false;
            take_character(&resume);
            pattern = after_star;
            name = resume;
        }
    }
    return !pattern[strspn(pattern, "*")];
}

static puna_path_kind kind_of_handle(HANDLE handle) {
    BY_HANDLE_FILE_INFORMATION info;
    if (GetFileType(handle) != FILE_TYPE_DISK || !GetFileInformationByHandle(handle, &info)) return PUNA_PATH_OTHER;
    return info.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY ? PUNA_PATH_FOLDER : PUNA_PATH_FILE;
}

puna_path_kind puna_path_kind_of(const char *path) {
    const HANDLE handle = puna_open_handle(path, 0, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS);
    if (handle == INVALID_HANDLE_VALUE) return PUNA_PATH_MISSING;
    const puna_path_kind kind = kind_of_handle(handle);
    CloseHandle(handle);
    return kind;
}

static puna_status read_to_end(HANDLE handle, const char *path, size_t limit, puna_buf *out, puna_error *err) {
    char chunk[16384];
    for (size_t total = 0;;) {
        DWORD got = 0;
        if (!ReadFile(handle, chunk, sizeof chunk, &got, NULL) && GetLastError() != ERROR_BROKEN_PIPE)
            return puna_fail_system(err, "read", path);
        total += got;
        if (total > limit)
            return puna_fail(err, PUNA_ERR_LIMIT, "%s is larger than the limit of %s", path, puna_size(limit).text);
        puna_buf_add(out, chunk, got);
        if (out->failed) return puna_fail(err, PUNA_ERR_MEMORY, "out of memory reading %s", path);
        if (got == 0) return PUNA_OK;
    }
}

puna_status puna_file_read_all(const char *path, size_t limit, puna_buf *out, puna_error *err) {
    const HANDLE handle = puna_open_handle(path, GENERIC_READ, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS);
    if (handle == INVALID_HANDLE_VALUE) return puna_fail_system(err, "open", path);
    const puna_status status = kind_of_handle(handle) == PUNA_PATH_FOLDER
                                   ? puna_fail(err, PUNA_ERR_IO, "cannot read %s: it is a folder", path)
                                   : read_to_end(handle, path, limit, out, err);
    CloseHandle(handle);
    return status;
}

/* Each name is followed by a NUL. */
static puna_status read_names(const char *path, puna_buf *names, size_t *count, puna_error *err) {
    char pattern[LONGEST_PATH];
    WIN32_FIND_DATAW entry;
    const bool fits = *path && snprintf(pattern, sizeof pattern, "%s/*", path) < LONGEST_PATH;
    const HANDLE search = FindFirstFileW(puna_wide_path_of(fits ? pattern : "").text, &entry);
    if (search == INVALID_HANDLE_VALUE) return puna_fail_system(err, "list", path);
    do {
        if (wcscmp(entry.cFileName, L".") == 0 || wcscmp(entry.cFileName, L"..") == 0) continue;
        puna_buf_add_wide(names, entry.cFileName, wcslen(entry.cFileName) + 1);
        ++*count;
    } while (FindNextFileW(search, &entry));
    const puna_status status = GetLastError() == ERROR_NO_MORE_FILES ? PUNA_OK : puna_fail_system(err, "list", path);
    FindClose(search);
    return status;
}

static int by_name(const void *a, const void *b) { return strcmp(*(char *const *)a, *(char *const *)b); }

puna_status puna_folder_list(const char *path, puna_status (*visit)(void *user, const char *name), void *user,
                             puna_error *err) {
    puna_buf names = {0};
    size_t count = 0;
    puna_status status = read_names(path, &names, &count, err);
    char **sorted = puna_malloc(count, sizeof *sorted);
    if (status == PUNA_OK && (names.failed || !sorted)) status = puna_fail_memory(err);
    if (status == PUNA_OK) {
        for (size_t i = 0; i < count; i++) sorted[i] = i ? strchr(sorted[i - 1], '\0') + 1 : names.data;
        qsort(sorted, count, sizeof *sorted, by_name);
    }
    for (size_t i = 0; status == PUNA_OK && i < count; i++) status = visit(user, sorted[i]);
    puna_free(sorted);
    puna_buf_free(&names);
    return status;
}

static puna_status open_and_map(puna_file *file, puna_error *err) {
    const HANDLE handle = puna_open_handle(file->path, GENERIC_READ, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS);
    file->handle = (intptr_t)handle;
    if (handle == INVALID_HANDLE_VALUE) return puna_fail_system(err, "open", file->path);
    LARGE_INTEGER size;
    if (kind_of_handle(handle) != PUNA_PATH_FILE || !GetFileSizeEx(handle, &size))
        return puna_fail(err, PUNA_ERR_IO, "%s is not a regular file", file->path);
    file->size = (uint64_t)size.QuadPart;
    if (file->size == 0) return PUNA_OK;
    const HANDLE mapping = CreateFileMappingW(handle, NULL, PAGE_READONLY, 0, 0, NULL);
    if (mapping) file->data = MapViewOfFile(mapping, FILE_MAP_READ, 0, 0, file->size);
    const puna_status status = file->data ? PUNA_OK : puna_fail_system(err, "map", file->path);
    if (mapping) CloseHandle(mapping);
    return status;
}

puna_status puna_file_open(const char *path, puna_file **out, puna_error *err) {
    puna_file *file = *out = puna_malloc(1, sizeof *file);
    if (!file) return puna_fail_memory(err);
    *file = (puna_file){.path = puna_strdup(path), .handle = (intptr_t)INVALID_HANDLE_VALUE};
    const puna_status status = file->path ? open_and_map(file, err) : puna_fail_memory(err);
    if (status == PUNA_OK) return PUNA_OK;
    puna_file_close(file);
    *out = NULL;
    return status;
}

puna_status puna_file_read(const puna_file *file, uint64_t offset, void *into, size_t length, puna_error *err) {
    for (size_t done = 0; done < length;) {
        OVERLAPPED position = puna_position(offset + done);
        DWORD got = 0;
        if (!ReadFile((HANDLE)file->handle, (char *)into + done, puna_portion(length - done), &got, &position) &&
            GetLastError() != ERROR_HANDLE_EOF)
            return puna_fail_system(err, "read", file->path);
        if (got == 0) return puna_fail(err, PUNA_ERR_IO, "%s became shorter while it was being read", file->path);
        done += got;
    }
    return PUNA_OK;
}

/* Windows takes no such advice. */
void puna_file_uncache(const puna_file *file) { (void)file; }

void puna_file_close(puna_file *file) {
    if (!file) return;
    if (file->data) UnmapViewOfFile(file->data);
    if ((HANDLE)file->handle != INVALID_HANDLE_VALUE) CloseHandle((HANDLE)file->handle);
    puna_free(file->path);
    puna_free(file);
}
