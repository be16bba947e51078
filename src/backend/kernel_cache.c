#include "backend/kernel_cache.h"

#include <stdio.h>

#include "base/disk.h"
#include "base/file.h"
#include "base/fingerprint.h"
#include "base/system.h"

/* Drivers only ever add to their caches. A larger file is ignored, and so starts afresh. */
enum { MOST_BYTES = 64 << 20, PATH_BYTES = 4096 };

static bool find_path(const char *name, char path[PATH_BYTES]) {
    const char *folder = puna_environment("XDG_CACHE_HOME"), *below = "";
    if (!folder) folder = puna_environment("LOCALAPPDATA");
    if (!folder) folder = puna_environment("HOME"), below = "/.cache";
    return folder && snprintf(path, PATH_BYTES, "%s%s/puna/kernels/%s", folder, below, name) < PATH_BYTES;
}

/* A file ends with the fingerprint of the rest. */
void puna_kernel_cache_read(const char *name, puna_buf *out) {
    char path[PATH_BYTES];
    size_t length = 0;
    if (find_path(name, path) && puna_path_kind_of(path) == PUNA_PATH_FILE &&
        puna_file_read_all(path, MOST_BYTES, out, NULL) == PUNA_OK && out->length > sizeof(puna_fingerprint)) {
        length = out->length - sizeof(puna_fingerprint);
        const puna_fingerprint print = puna_fingerprint_of(out->data, length);
        if (memcmp(&print, out->data + length, sizeof print) != 0) length = 0;
    }
    puna_buf_truncate(out, length);
}

void puna_kernel_cache_write(const char *name, puna_str bytes) {
    char path[PATH_BYTES];
    const puna_fingerprint print = puna_fingerprint_of(bytes.data, bytes.length);
    puna_buf content = {0};
    puna_buf_add(&content, bytes.data, bytes.length);
    puna_buf_add(&content, &print, sizeof print);
    if (!content.failed && find_path(name, path)) puna_disk_save(path, puna_buf_str(&content), NULL);
    puna_buf_free(&content);
}
