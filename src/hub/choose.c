#include "hub/choose.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "hub/download.h"
#include "hub/remote.h"
#include "hub/store.h"
#include "quant/type.h"

#define WEIGHTS "model.safetensors"
#define WEIGHT_INDEX "model.safetensors.index.json"

static const char *const default_tags[] = {"Q4_K_M", "Q8_0"};

static const char *base_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

static bool ends_nocase(const char *text, const char *suffix) {
    const size_t length = strlen(text), wanted = strlen(suffix);
    return length >= wanted && puna_str_is_nocase(puna_str_of(text + length - wanted), suffix);
}

static const char *recased(puna_lookup *lookup, const char *text, int (*change)(int)) {
    char *copy = (char *)puna_lookup_text(lookup, "%s", text);
    for (char *c = copy; *c; c++) *c = (char)change((unsigned char)*c);
    return copy;
}

static puna_status choose_file(puna_lookup *lookup, const char *path, bool is_required) {
    puna_hub_files *files = &lookup->files;
    puna_hub_file *file;
    PUNA_TRY(puna_remote_describe(lookup, path, &file));
    if (!file && is_required && files->origin == PUNA_FILES_GUESSED && lookup->refusal.status)
        return puna_remote_fail(lookup, &lookup->refusal, path);
    if (!file && is_required) return puna_fail(lookup->err, PUNA_ERR_IO, "%s has no file '%.200s'", lookup->repo, path);
    if (!file || file->is_chosen) return PUNA_OK;
    file->is_chosen = true;
    *(files->last_chosen ? &files->last_chosen->next_chosen : &files->first_chosen) = file;
    files->last_chosen = file;
    return PUNA_OK;
}

/* ---- GGUF ---- */

static bool is_candidate(const char *path) {
    static const char *const companions[] = {"mmproj", "imatrix", "mtp-", "eagle3-", "dflash-", "dspark-"};
    for (size_t i = 0; i < PUNA_COUNT(companions); i++)
        if (strstr(base_name(path), companions[i])) return false;
    return ends_nocase(path, ".gguf");
}

static bool has_tag(const char *path, const char *tag) {
    const size_t length = strlen(tag), path_length = strlen(path);
    for (size_t at = 0; at + length < path_length; at++)
        if (puna_str_is_nocase((puna_str){path + at, length}, tag) && strchr(".-", path[at + length])) return true;
    return false;
}

/* A NULL tag matches all. */
static const char *first_candidate(const puna_lookup *lookup, const char *tag) {
    for (const puna_hub_file *file = lookup->files.first; file; file = file->next)
        if (is_candidate(file->path) && (!tag || has_tag(file->path, tag))) return file->path;
    return NULL;
}

static const char *best_candidate(const puna_lookup *lookup) {
    const char *path = NULL;
    for (size_t i = 0; i < PUNA_COUNT(default_tags) && !path && !lookup->tag; i++)
        path = first_candidate(lookup, default_tags[i]);
    return path ? path : first_candidate(lookup, lookup->tag);
}

/* Where "-00001-of-00003" stands before the extension, or NULL. */
static const char *shard_label(const char *path) {
    static const char pattern[] = "-#####-of-#####";
    const char *extension = strrchr(path, '.');
    if (!extension || (size_t)(extension - path) < strlen(pattern)) return NULL;
    const char *label = extension - strlen(pattern);
    for (size_t i = 0; pattern[i]; i++)
        if (pattern[i] == '#' ? !isdigit((unsigned char)label[i]) : label[i] != pattern[i]) return NULL;
    return label;
}

static bool starts_model(const char *path) {
    const char *label = shard_label(path);
    return is_candidate(path) && (!label || puna_str_starts(puna_str_of(label), "-00001"));
}

const char *puna_choose_tag_of(puna_lookup *lookup, const char *path) {
    if (!starts_model(path)) return NULL;
    const char *label = shard_label(path), *end = label ? label : strrchr(path, '.'), *start = end;
    while (start > path && !strchr("-./", start[-1])) start--;
    return recased(lookup, puna_lookup_text(lookup, "%.*s", (int)(end - start), start), toupper);
}

/* The number in the last word that names a type, such as Q4_K_M or bf16; else 16. */
static int bits_of(const char *path) {
    int bits = 16;
    for (const char *c = base_name(path); *c; c++)
        if (strchr("QqFf", c[0]) && isdigit((unsigned char)c[1])) bits = (int)strtol(c + 1, NULL, 10) % 100;
    return bits;
}

/* From the model's folder or one above it: the nearest folder, and then the nearest width. */
static const char *best_companion(const puna_lookup *lookup, const char *model, const char *kind) {
    const char *best = NULL;
    long best_score = 0;
    for (const puna_hub_file *file = lookup->files.first; file; file = file->next) {
        const size_t depth = (size_t)(base_name(file->path) - file->path);
        if (!strstr(base_name(file->path), kind) || !ends_nocase(file->path, ".gguf") ||
            strncmp(file->path, model, depth) != 0)
            continue;
        const long score = (long)depth * 100 - abs(bits_of(file->path) - bits_of(model));
        if (best && score <= best_score) continue;
        best = file->path;
        best_score = score;
    }
    return best;
}

/* A repository may hold nothing else. If the named model has "mtp-" in its name, its neighbours are models too. */
static const char *best_predictor(const puna_lookup *lookup) {
    if (lookup->file && !is_candidate(lookup->file)) return NULL;
    const char *model = lookup->file ? lookup->file : best_candidate(lookup);
    return best_companion(lookup, model ? model : lookup->tag ? lookup->tag : default_tags[0], "mtp-");
}

/* The first shard comes last, so that it is never there without the others. */
static puna_status choose_gguf(puna_lookup *lookup, const char *path, puna_hub_choice *out) {
    const char *label = shard_label(path), *rest = label ? label + strlen("-00001") : NULL;
    const long count = label ? strtol(rest + strlen("-of-"), NULL, 10) : 0;
    out->projector = lookup->wants_projector && is_candidate(path) ? best_companion(lookup, path, "mmproj") : NULL;
    if (out->projector) PUNA_TRY(choose_file(lookup, out->projector, true));
    out->path = path;
    for (long i = 1; i <= count; i++) {
        out->path = puna_lookup_text(lookup, "%.*s-%05ld%s", (int)(label - path), path, i % count + 1, rest);
        PUNA_TRY(choose_file(lookup, out->path, true));
    }
    return choose_file(lookup, out->path, true);
}

/* Publishers name the files of NAME-GGUF as NAME-TAG.gguf, NAME.TAG.gguf or name-tag.gguf. */
static puna_status guess_gguf(puna_lookup *lookup, const char *tag) {
    const char *name = base_name(lookup->repo);
    const int length = (int)(strlen(name) - (ends_nocase(name, "-gguf") ? strlen("-gguf") : 0));
    tag = recased(lookup, tag, toupper);
    const char *dashed = puna_lookup_text(lookup, "%.*s-%s.gguf", length, name, tag);
    const char *dotted = puna_lookup_text(lookup, "%.*s.%s.gguf", length, name, tag);
    const char *lower_name = recased(lookup, name, tolower);
    const char *const guesses[] = {dashed, dotted, recased(lookup, dashed, tolower),
                                   puna_lookup_text(lookup, "%.*s.%s.gguf", length, lower_name, tag)};
    puna_hub_file *file;
    for (size_t i = 0; i < PUNA_COUNT(guesses) && !lookup->files.first; i++)
        PUNA_TRY(puna_remote_describe(lookup, guesses[i], &file));
    return PUNA_OK;
}

static puna_status refuse_with_candidates(puna_lookup *lookup, const char *problem) {
    puna_buf names = {0};
    for (const puna_hub_file *file = lookup->files.first; file; file = file->next)
        if (starts_model(file->path)) puna_buf_printf(&names, "%s%s", names.length ? ", " : "; it has ", file->path);
    const size_t room = sizeof lookup->err->message - strlen(lookup->repo) - strlen(problem) - sizeof " ...";
    puna_error_set(lookup->err, PUNA_ERR_ARGUMENT, "%s %s%.*s%s", lookup->repo, problem, (int)room,
                   puna_buf_str(&names).data, names.length > room ? "..." : "");
    puna_buf_free(&names);
    return PUNA_ERR_ARGUMENT;
}

static puna_status choose_named(puna_lookup *lookup, puna_hub_choice *out) {
    if (ends_nocase(lookup->file, ".safetensors"))
        return puna_fail(lookup->err, PUNA_ERR_ARGUMENT,
                         "-hff is for GGUF files; to run the safetensors of %s, leave it out", lookup->repo);
    if (lookup->files.origin != PUNA_FILES_GUESSED && !puna_lookup_find(lookup, lookup->file))
        return refuse_with_candidates(lookup, puna_lookup_text(lookup, "has no file '%.100s'", lookup->file));
    return choose_gguf(lookup, lookup->file, out);
}

/* ---- Safetensors ---- */

static puna_status read_quant(puna_lookup *lookup, puna_hub_choice *out) {
    const puna_type_info *type = puna_type_named(puna_str_of(lookup->tag));
    out->quant = type ? type->name : NULL;
    if (type) return PUNA_OK;
    size_t count;
    const puna_type_info *types = puna_types(&count);
    const char *names = types[0].name;
    for (size_t i = 1; i < count; i++) names = puna_lookup_text(lookup, "%s, %s", names, types[i].name);
    return puna_fail(lookup->err, PUNA_ERR_ARGUMENT,
                     "%s holds safetensors, which cannot be loaded as '%.100s'; choose from %s, or a GGUF repository",
                     lookup->repo, lookup->tag, names);
}

static puna_status choose_indexed_shards(puna_lookup *lookup) {
    PUNA_TRY(choose_file(lookup, WEIGHT_INDEX, true));
    PUNA_TRY(puna_download_chosen(lookup));
    json_t *index;
    PUNA_TRY(puna_json_load(puna_store_path(lookup, WEIGHT_INDEX), &index, lookup->err));
    json_t *map = json_object_get(index, "weight_map");
    puna_status status = PUNA_OK;
    for (void *at = json_object_iter(map); at && status == PUNA_OK; at = json_object_iter_next(map, at))
        status = choose_file(lookup, puna_json_str(json_object_iter_value(at)).data, true);
    json_decref(index);
    return status;
}

static puna_status choose_tokenizer(puna_lookup *lookup) {
    puna_hub_file *usual, *ranks = NULL;
    PUNA_TRY(puna_remote_describe(lookup, "tokenizer.json", &usual));
    if (!usual) PUNA_TRY(puna_remote_describe(lookup, "tiktoken.model", &ranks));
    return choose_file(lookup, ranks ? "tiktoken.model" : "tokenizer.json", true);
}

/* The weights come last: a snapshot that has them lacks none of the optional files, whose absence would go unseen. */
static puna_status choose_folder(puna_lookup *lookup, bool is_sharded, puna_hub_choice *out) {
    static const char *const optional[] = {"generation_config.json",    "tokenizer_config.json",
                                           "special_tokens_map.json",   "chat_template.jinja",
                                           "chat_template.json",        "additional_chat_templates/tool_use.jinja",
                                           "dna_config.json",           "modules.json",
                                           "1_Pooling/config.json",     "2_Dense/config.json",
                                           "2_Dense/model.safetensors", "3_Dense/config.json",
                                           "3_Dense/model.safetensors", "preprocessor_config.json",
                                           "processor_config.json"};
    if (lookup->tag) PUNA_TRY(read_quant(lookup, out));
    PUNA_TRY(choose_file(lookup, "config.json", true));
    PUNA_TRY(choose_tokenizer(lookup));
    for (size_t i = 0; i < PUNA_COUNT(optional); i++) PUNA_TRY(choose_file(lookup, optional[i], false));
    return is_sharded ? choose_indexed_shards(lookup) : choose_file(lookup, WEIGHTS, true);
}

static puna_status refuse_repository(puna_lookup *lookup) {
    if (lookup->files.origin == PUNA_FILES_GUESSED) return puna_remote_fail(lookup, &lookup->refusal, NULL);
    const char *remark = "";
    for (const puna_hub_file *file = lookup->files.first; file; file = file->next) {
        if (strstr(file->path, "pytorch_model")) remark = "; PyTorch's .bin files are not read";
        if (strstr(file->path, "adapter_model")) remark = "; it holds an adapter, not a whole model";
        if (strcmp(file->path, "preset.ini") == 0) remark = "; its preset.ini is not read, so name the model itself";
    }
    return puna_fail(lookup->err, PUNA_ERR_UNSUPPORTED, "%s has neither a GGUF model nor " WEIGHTS "%s", lookup->repo,
                     remark);
}

puna_status puna_choose_model(puna_lookup *lookup, puna_hub_choice *out) {
    *out = (puna_hub_choice){0};
    const char *predictor = lookup->prefers_predictor ? best_predictor(lookup) : NULL;
    if (predictor) return choose_gguf(lookup, predictor, out);
    if (lookup->file) return choose_named(lookup, out);
    if (lookup->files.origin == PUNA_FILES_GUESSED)
        for (size_t i = 0; i < (lookup->tag ? 1 : PUNA_COUNT(default_tags)); i++)
            PUNA_TRY(guess_gguf(lookup, lookup->tag ? lookup->tag : default_tags[i]));

    const char *path = best_candidate(lookup);
    if (path) return choose_gguf(lookup, path, out);
    if (first_candidate(lookup, NULL))
        return refuse_with_candidates(lookup, puna_lookup_text(lookup, "has no '%.100s' file", lookup->tag));

    puna_hub_file *whole, *index = NULL;
    PUNA_TRY(puna_remote_describe(lookup, WEIGHTS, &whole));
    if (!whole) PUNA_TRY(puna_remote_describe(lookup, WEIGHT_INDEX, &index));
    return whole || index ? choose_folder(lookup, !whole, out) : refuse_repository(lookup);
}
