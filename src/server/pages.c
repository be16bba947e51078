#include "server/pages.h"

#include <event2/http.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "server/web_files.h"

static bool find_embedded(puna_exchange *x, const char *path) {
    if (strcmp(path, "/") == 0) path = "/index.html";
    for (const puna_web_file *file = puna_web_files; file < puna_web_files + puna_web_file_count; file++) {
        if (strcmp(path, file->path) != 0) continue;
        x->content_type = file->content_type;
        puna_buf_add(&x->pending, file->bytes, file->size);
        return true;
    }
    return false;
}

static const char *content_type_of(const char *path) {
    static const char *const types[][2] = {
        {".html", "text/html"},     {".htm", "text/html"},         {".css", "text/css"},
        {".js", "text/javascript"}, {".mjs", "text/javascript"},   {".json", "application/json"},
        {".txt", "text/plain"},     {".wasm", "application/wasm"}, {".svg", "image/svg+xml"},
        {".png", "image/png"},      {".jpg", "image/jpeg"},        {".jpeg", "image/jpeg"},
        {".gif", "image/gif"},      {".webp", "image/webp"},       {".ico", "image/x-icon"},
        {".woff", "font/woff"},     {".woff2", "font/woff2"},      {".pdf", "application/pdf"},
    };
    const char *extension = strrchr(path, '.');
    for (size_t i = 0; extension && i < PUNA_COUNT(types); i++)
        if (puna_str_is_nocase(puna_str_of(extension), types[i][0])) return types[i][1];
    return "application/octet-stream";
}

/* Refusing every name that starts with a dot covers ".." as well as .git and .env. */
static bool read_from_folder(puna_exchange *x, const char *name) {
    if (name[0] != '/' || strstr(name, "/.") || strchr(name, '\\')) return false;
    const char *index = puna_str_ends(puna_str_of(name), "/") ? "index.html" : "";
    char *path = puna_format("%s%s%s", x->server->config->page_folder, name, index);
    const bool is_found = path && puna_path_kind_of(path) == PUNA_PATH_FILE &&
                          puna_file_read_all(path, PUNA_MAX_BODY_BYTES, &x->pending, NULL) == PUNA_OK;
    if (is_found) x->content_type = content_type_of(path);
    puna_free(path);
    return is_found;
}

bool puna_pages_find(puna_exchange *x, const char *path) {
    if (!x->server->config->page_folder) return find_embedded(x, path);
    size_t length;
    char *name = evhttp_uridecode(path, false, &length);
    const bool is_found = name && strlen(name) == length && read_from_folder(x, name);
    free(name);
    return is_found;
}
