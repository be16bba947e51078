#include "cli/projector.h"

#include <ctype.h>
#include <string.h>

#include "base/file.h"
#include "cli/words.h"

enum { LONGEST_NAME = 512 };

/* Such as q4_k_m, bf16 or mxfp4. */
static bool is_type(puna_str word) {
    const size_t letters = strspn(word.data, "abcdefghijklmnopqrstuvwxyz");
    return letters < word.length && isdigit((unsigned char)word.data[letters]) &&
           puna_is_among((puna_str){word.data, letters}, "q|iq|tq|f|bf|fp|mxfp|nvfp");
}

static bool is_shard_number(puna_str word) { return word.length == 5 && strspn(word.data, "0123456789") == 5; }

/* The words of a GGUF file's name that say which model it is, whatever its type, shard or part. */
typedef struct {
    char stem[LONGEST_NAME];
    bool is_gguf, is_projector, is_f16;
} label;

static label label_of(const char *name) {
    label l = {0};
    char lower[LONGEST_NAME] = {0};
    for (size_t i = 0; name[i] && i + 1 < sizeof lower; i++) lower[i] = (char)tolower((unsigned char)name[i]);
    l.is_gguf = lower[0] != '.' && puna_str_ends(puna_str_of(lower), ".gguf");
    for (const char *at = lower; *at;) {
        const puna_str word = {at, strcspn(at, "-.")};
        l.is_projector |= puna_str_is(word, "mmproj");
        l.is_f16 |= puna_str_is(word, "f16");
        if (!is_type(word) && !is_shard_number(word) && !puna_is_among(word, "gguf|mmproj|model|of|ud|i1"))
            memcpy(l.stem + strlen(l.stem), word.data, word.length);
        at += word.length + (at[word.length] != '\0');
    }
    return l;
}

typedef struct {
    label model;
    bool has_other_models;
    char namesake[LONGEST_NAME], nameless[LONGEST_NAME]; /* projectors */
} survey;

static puna_status consider(void *user, const char *name) {
    survey *s = user;
    const label l = label_of(name);
    const bool is_namesake = strcmp(l.stem, s->model.stem) == 0;
    s->has_other_models |= l.is_gguf && !l.is_projector && !is_namesake && !strstr(l.stem, "imatrix");
    char *found = !l.stem[0] ? s->nameless : is_namesake ? s->namesake : NULL;
    if (l.is_gguf && l.is_projector && found && (!found[0] || l.is_f16)) snprintf(found, LONGEST_NAME, "%s", name);
    return PUNA_OK;
}

/* Takes the path. */
static puna_status keep(const puna_args *args, char *path, const char **out, puna_error *err) {
    *out = path ? puna_arena_text(args->arena, path, strlen(path)) : NULL;
    puna_free(path);
    return *out ? PUNA_OK : puna_fail_memory(err);
}

/* Another model's projector may fit and give nonsense. So one counts only if it has the model's name, or has none and
 * the folder holds no other model. */
static puna_status find_beside(const puna_args *args, const char *path, const char **out, puna_error *err) {
    const char *name = puna_path_name(path);
    char *folder = puna_format("%.*s", (int)(name - path), path);
    if (!folder) return puna_fail_memory(err);
    survey s = {.model = label_of(name)};
    const bool is_listed = puna_folder_list(folder[0] ? folder : ".", consider, &s, NULL) == PUNA_OK;
    const char *found = s.namesake[0] || s.has_other_models ? s.namesake : s.nameless;
    const bool is_found = is_listed && found[0] && s.model.is_gguf && !s.model.is_projector;
    const puna_status status = is_found ? keep(args, puna_format("%s%s", folder, found), out, err) : PUNA_OK;
    puna_free(folder);
    return status;
}

static puna_status download(const puna_args *args, const char **out, puna_error *err) {
    const puna_hub_request request = {.url = args->media.projector_url,
                                      .token = args->hf_token,
                                      .offline = args->offline,
                                      .reporter = &args->console->reporter};
    puna_hub_model found;
    const puna_status status = puna_hub_resolve(&request, &found, err);
    puna_console_end_progress(args->console);
    return status == PUNA_OK ? keep(args, found.path, out, err) : status;
}

bool puna_projector_is_sought(const puna_args *args) {
    return args->media.seeks_projector && !args->media.projector && !args->media.projector_url;
}

puna_status puna_projector_find(const puna_args *args, const puna_hub_model *model, const char **out, puna_error *err) {
    const char *named = *out = args->media.projector;
    if (args->media.projector_url && !(named && puna_path_kind_of(named) == PUNA_PATH_FILE))
        return download(args, out, err);
    if (!puna_projector_is_sought(args)) return PUNA_OK;
    if (model->projector) return keep(args, puna_strdup(model->projector), out, err);
    if (puna_path_kind_of(model->path) != PUNA_PATH_FOLDER) return find_beside(args, model->path, out, err);
    *out = "auto";
    return PUNA_OK;
}
