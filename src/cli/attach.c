#include "cli/attach.h"

#include <string.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/system.h"
#include "cli/text.h"

enum { MOST_FILES = 100, MOST_NAMES = 100000, MOST_BYTES = 64 << 20 };

char *puna_typed_path(puna_str name) {
    const bool is_quoted = name.length > 1 && strchr("'\"", name.data[0]) && name.data[name.length - 1] == name.data[0];
    if (is_quoted) name = (puna_str){name.data + 1, name.length - 2};
    const char *home = puna_str_starts(name, "~/") ? puna_environment("HOME") : NULL;
    const int skipped = home ? 1 : 0;
    return puna_format("%s%.*s", home ? home : "", (int)name.length - skipped, name.data + skipped);
}

static puna_status add_file(const char *path, const puna_reporter *reporter, puna_buf *out, puna_error *err) {
    const size_t before = out->length;
    puna_buf_add_text(out, "--- File: ");
    puna_text_add_valid(out, puna_str_of(path), "the file's name", reporter);
    puna_buf_add_text(out, " ---\n");
    /* A lone dash would stand for standard input. */
    puna_status status = puna_text_read(strcmp(path, "-") == 0 ? "./-" : path, reporter, out, err);
    puna_buf_add_text(out, "\n\n");
    if (status == PUNA_OK && out->length > MOST_BYTES)
        status = puna_fail(err, PUNA_ERR_LIMIT, "the files add up to more than %s", puna_size(MOST_BYTES).text);
    if (status == PUNA_OK)
        puna_log(reporter, PUNA_LOG_INFO, "[%s goes with your next message]", path);
    else
        puna_buf_truncate(out, before);
    return status;
}

puna_status puna_attach_file(puna_str name, const puna_reporter *reporter, puna_buf *out, puna_error *err) {
    char *path = puna_typed_path(name);
    const puna_status status = path ? add_file(path, reporter, out, err) : puna_fail_memory(err);
    puna_free(path);
    return status;
}

typedef struct {
    char *paths[MOST_FILES];
    size_t n_paths, n_names;
    puna_error *err;
} search;

/* A folder being listed, and what its names must match. */
typedef struct {
    search *search;
    const char *folder; /* empty, or ends in a slash */
    const char *step;   /* the pattern up to its next slash */
    const char *pattern;
} level;

static puna_status descend(search *s, const char *folder, const char *pattern);

static puna_status add_match(search *s, const char *path) {
    if (puna_path_kind_of(path) != PUNA_PATH_FILE) return PUNA_OK;
    if (s->n_paths == MOST_FILES) return puna_fail(s->err, PUNA_ERR_LIMIT, "more than %d files match", MOST_FILES);
    s->paths[s->n_paths] = puna_strdup(path);
    return s->paths[s->n_paths++] ? PUNA_OK : puna_fail_memory(s->err);
}

/* `rest` is the pattern for what lies inside `name`, or NULL if `name` is the file itself. */
static puna_status enter(const level *l, const char *name, const char *rest) {
    char *path = puna_format("%s%s%s", l->folder, name, rest ? "/" : "");
    if (!path) return puna_fail_memory(l->search->err);
    const puna_status status = rest ? descend(l->search, path, rest) : add_match(l->search, path);
    puna_free(path);
    return status;
}

static const char *after_step(const char *pattern) {
    const char *slash = strchr(pattern, '/');
    return slash ? slash + 1 : NULL;
}

static puna_status visit(void *user, const char *name) {
    const level *l = user;
    if (++l->search->n_names > MOST_NAMES)
        return puna_fail(l->search->err, PUNA_ERR_LIMIT, "the pattern covers more than %d names", MOST_NAMES);
    if (!puna_name_matches(l->step, name)) return PUNA_OK;
    return enter(l, name, strcmp(l->step, "**") == 0 ? l->pattern : after_step(l->pattern));
}

static puna_status descend(search *s, const char *folder, const char *pattern) {
    const char *listed = *folder ? folder : ".", *rest = after_step(pattern);
    if (puna_path_kind_of(listed) != PUNA_PATH_FOLDER) return PUNA_OK;
    char *step = puna_format("%.*s", (int)strcspn(pattern, "/"), pattern);
    if (!step) return puna_fail_memory(s->err);
    level l = {s, folder, step, pattern};
    puna_status status = strcmp(step, "**") == 0 ? descend(s, folder, rest ? rest : "*") : PUNA_OK;
    if (status == PUNA_OK)
        status = strpbrk(step, "*?[") ? puna_folder_list(listed, visit, &l, s->err) : enter(&l, step, rest);
    puna_free(step);
    return status;
}

static puna_status add_matches(const search *s, const puna_reporter *reporter, puna_buf *out, puna_error *err) {
    for (size_t i = 0; i < s->n_paths; i++) {
        const puna_status status = add_file(s->paths[i], reporter, out, err);
        if (status == PUNA_ERR_FORMAT)
            puna_log(reporter, PUNA_LOG_WARNING, "leaving out %s, which is not text", s->paths[i]);
        else if (status != PUNA_OK)
            return status;
    }
    return PUNA_OK;
}

puna_status puna_attach_matches(puna_str pattern, const puna_reporter *reporter, puna_buf *out, puna_error *err) {
    const size_t before = out->length;
    search s = {.err = err};
    char *expanded = puna_typed_path(pattern);
    puna_status status = expanded ? descend(&s, "", expanded) : puna_fail_memory(err);
    if (status == PUNA_OK && !s.n_paths) status = puna_fail(err, PUNA_ERR_IO, "no file matches %.200s", expanded);
    if (status == PUNA_OK) status = add_matches(&s, reporter, out, err);
    if (status != PUNA_OK) puna_buf_truncate(out, before);
    for (size_t i = 0; i < s.n_paths; i++) puna_free(s.paths[i]);
    puna_free(expanded);
    return status;
}
