#include "hub/lookup.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static void *allocate(puna_lookup *lookup, size_t size) {
    void *memory = lookup->out_of_memory ? NULL : puna_arena_alloc(&lookup->arena, 1, size);
    lookup->out_of_memory = !memory;
    return memory;
}

const char *puna_lookup_text(puna_lookup *lookup, const char *format, ...) {
    va_list args;
    va_start(args, format);
    const size_t size = (size_t)vsnprintf(NULL, 0, format, args) + 1;
    va_end(args);
    char *text = allocate(lookup, size);
    if (!text) return "";
    va_start(args, format);
    vsnprintf(text, size, format, args);
    va_end(args);
    return text;
}

bool puna_is_inner_path(const char *path) {
    for (const char *part = path;; part++) {
        const puna_str name = {part, strcspn(part, "/")};
        if (name.length == 0 || puna_str_is(name, ".") || puna_str_is(name, "..")) return false;
        part += name.length;
        if (!*part) return !strchr(path, '\\');
    }
}

puna_hub_file *puna_lookup_add(puna_lookup *lookup, const char *path) {
    if (!path || !puna_is_inner_path(path)) return NULL;
    const char *copy = puna_lookup_text(lookup, "%s", path);
    puna_hub_file *file = allocate(lookup, sizeof *file);
    if (!file) return NULL;
    file->path = copy;
    puna_hub_files *files = &lookup->files;
    *(files->last ? &files->last->next : &files->first) = file;
    return files->last = file;
}

puna_hub_file *puna_lookup_find(const puna_lookup *lookup, const char *path) {
    puna_hub_file *file = lookup->files.first;
    while (file && strcmp(file->path, path) != 0) file = file->next;
    return file;
}
