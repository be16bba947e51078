#include "cli/ini.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/system.h"
#include "cli/text.h"
#include "cli/words.h"

bool puna_ini_user_path(char *path, size_t capacity) {
    const char *folder = puna_environment("XDG_CONFIG_HOME"), *home = puna_environment("HOME");
    if (!folder && !home) return false;
    const int length =
        snprintf(path, capacity, "%s%s/llama.cpp/config.ini", folder ? folder : home, folder ? "" : "/.config");
    return (size_t)length < capacity;
}

typedef struct {
    puna_arena *arena;
    puna_ini_setting *settings;
    size_t count;
    int line;
    puna_str section;
    bool keeps_all;
} reader;

/* A comment may start anywhere, and quotes mean nothing. */
static puna_str without_comment(puna_str line) {
    size_t length = 0;
    while (length < line.length && line.data[length] != ';' && line.data[length] != '#') length++;
    return puna_trimmed((puna_str){line.data, length});
}

static const char *keep(reader *r, const char *start, const char *end) {
    const puna_str text = puna_trimmed((puna_str){start, (size_t)(end - start)});
    return puna_arena_text(r->arena, text.data, text.length);
}

static puna_status read_line(reader *r, puna_str line, puna_error *err) {
    if (!line.length) return PUNA_OK;
    if (puna_str_starts(line, "[") && puna_str_ends(line, "]")) {
        r->section = puna_trimmed((puna_str){line.data + 1, line.length - 2});
        return PUNA_OK;
    }
    const char *equals = memchr(line.data, '=', line.length);
    if (!equals || equals == line.data || line.data[0] == '-')
        return puna_fail(err, PUNA_ERR_FORMAT, "'%.*s' is not a setting such as ctx-size = 8192", PUNA_STR_ARG(line));
    if (!r->keeps_all && r->section.length && !puna_is_among(r->section, "*|default")) return PUNA_OK;

    const puna_ini_setting setting = {keep(r, line.data, equals), keep(r, equals + 1, line.data + line.length), r->line,
                                      puna_str_is(r->section, "*"),
                                      keep(r, r->section.data, r->section.data + r->section.length)};
    if (!setting.key || !setting.value || !setting.section) return puna_fail_memory(err);
    if (strcmp(setting.key, "version") != 0) r->settings[r->count++] = setting; /* the format's, not the flag */
    return PUNA_OK;
}

static int by_priority(const void *first, const void *second) {
    const puna_ini_setting *a = first, *b = second;
    return a->is_general != b->is_general ? b->is_general - a->is_general : a->line - b->line;
}

static puna_status read_lines(reader *r, const char *path, const char *text, puna_error *err) {
    size_t most = 0;
    for (const char *c = text; *c; c++) most += *c == '=';
    r->settings = puna_arena_alloc(r->arena, most + 1, sizeof *r->settings);
    if (!r->settings) return puna_fail_memory(err);
    for (puna_str line; puna_next_word(&text, '\n', &line); r->line++) {
        const puna_status status = read_line(r, without_comment(line), err);
        if (status == PUNA_OK) continue;
        puna_error_prefix(err, "%s:%d", path, r->line);
        return status;
    }
    qsort(r->settings, r->count, sizeof *r->settings, by_priority);
    return PUNA_OK;
}

static puna_status read_file(const char *path, bool keeps_all, puna_arena *arena, puna_ini_setting **out, size_t *count,
                             puna_error *err) {
    reader r = {.arena = arena, .line = 1, .section = puna_str_of(""), .keeps_all = keeps_all};
    puna_buf text = {0};
    puna_status status =
        puna_path_kind_of(path) == PUNA_PATH_MISSING ? PUNA_OK : puna_text_read(path, NULL, &text, err);
    if (status == PUNA_OK) status = read_lines(&r, path, puna_buf_str(&text).data, err);
    puna_buf_free(&text);
    *out = r.settings;
    *count = r.count;
    return status;
}

puna_status puna_ini_read(const char *path, puna_arena *arena, puna_ini_setting **out, size_t *count, puna_error *err) {
    return read_file(path, false, arena, out, count, err);
}

puna_status puna_ini_read_sections(const char *path, puna_arena *arena, puna_ini_setting **out, size_t *count,
                                   puna_error *err) {
    return read_file(path, true, arena, out, count, err);
}
