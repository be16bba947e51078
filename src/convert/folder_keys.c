#include "convert/folder_keys.h"

#include <ctype.h>
#include <string.h>

#include "base/file.h"
#include "base/json.h"
#include "base/sniff.h"
#include "jinja/jinja.h"
#include "tokenizer/to_gguf.h"

enum { MOST_TEMPLATES = 64 };

typedef struct {
    const char *folder;
    puna_metadata *keys;
    puna_str names[MOST_TEMPLATES]; /* but for "default" */
    size_t n_names;
    puna_error *err;
} gathering;

/* The first template of a name counts. */
static puna_status add_template(gathering *g, puna_str name, puna_str source) {
    static const char stem[] = "tokenizer.chat_template";
    char key[256];
    const bool is_default = puna_str_is(name, "default");
    snprintf(key, sizeof key, is_default ? "%s" : "%s.%.*s", stem, PUNA_STR_ARG(name));
    for (char *c = key + sizeof stem; !is_default && *c; c++)
        if (!isalnum((unsigned char)*c)) *c = '_';
    if (source.length == 0 || puna_metadata_has(g->keys, key)) return PUNA_OK;
    if (g->n_names == MOST_TEMPLATES)
        return puna_fail(g->err, PUNA_ERR_LIMIT, "%s has more than %d chat templates", g->folder, MOST_TEMPLATES);
    if (!puna_metadata_set_text(g->keys, key, puna_str_without_bom(source))) return puna_fail_memory(g->err);
    if (!is_default) g->names[g->n_names++] = puna_str_of(puna_metadata_find(g->keys, key)->key.data + sizeof stem);
    return PUNA_OK;
}

static puna_status add_jinja_file(gathering *g, const char *path, puna_str name) {
    puna_buf source = {0};
    puna_status status = puna_file_read_all(path, PUNA_JINJA_MAX_SOURCE, &source, g->err);
    if (status == PUNA_OK && source.length) status = puna_refuse_placeholder(path, puna_buf_str(&source), g->err);
    if (status == PUNA_OK) status = add_template(g, name, puna_buf_str(&source));
    puna_buf_free(&source);
    return status;
}

static puna_status add_default_file(gathering *g, const char *path) {
    return add_jinja_file(g, path, puna_str_of("default"));
}

#define MORE_TEMPLATES "additional_chat_templates"

static puna_status add_named_file(void *user, const char *file) {
    gathering *g = user;
    if (!puna_str_ends(puna_str_of(file), ".jinja")) return PUNA_OK;
    char *path = puna_format("%s/" MORE_TEMPLATES "/%s", g->folder, file);
    const puna_status status =
        path ? add_jinja_file(g, path, (puna_str){file, strlen(file) - strlen(".jinja")}) : puna_fail_memory(g->err);
    puna_free(path);
    return status;
}

static puna_status add_named_files(gathering *g, const char *path) {
    return puna_folder_list(path, add_named_file, g, g->err);
}

/* "chat_template" is a string, or a list of {"name", "template"}. */
static puna_status add_from_json(gathering *g, const char *path) {
    json_t *config;
    PUNA_TRY(puna_json_load(path, &config, g->err));
    const json_t *member = json_object_get(config, "chat_template");
    puna_status status = add_template(g, puna_str_of("default"), puna_json_str(member));
    for (size_t i = 0; status == PUNA_OK && i < json_array_size(member); i++) {
        const json_t *item = json_array_get(member, i);
        const puna_str name = puna_json_str(json_object_get(item, "name"));
        status = name.length ? add_template(g, name, puna_json_str(json_object_get(item, "template")))
                             : puna_fail(g->err, PUNA_ERR_FORMAT,
                                         "%s: a chat_template has no name; download the file again", path);
    }
    json_decref(config);
    return status;
}

static puna_status add_templates(gathering *g) {
    static const struct {
        const char *name;
        puna_status (*add)(gathering *g, const char *path);
    } places[] = {{"chat_template.jinja", add_default_file},
                  {MORE_TEMPLATES, add_named_files},
                  {"chat_template.json", add_from_json},
                  {"tokenizer_config.json", add_from_json}};
    for (size_t i = 0; i < PUNA_COUNT(places); i++) {
        char *path = puna_format("%s/%s", g->folder, places[i].name);
        if (!path) return puna_fail_memory(g->err);
        const puna_status status = puna_path_kind_of(path) == PUNA_PATH_MISSING ? PUNA_OK : places[i].add(g, path);
        puna_free(path);
        PUNA_TRY(status);
    }
    const puna_metadata_entry names = {puna_str_of("tokenizer.chat_templates"), PUNA_KEY_STRING, true, g->n_names,
                                       g->names};
    return !g->n_names || puna_metadata_copy(g->keys, &names) ? PUNA_OK : puna_fail_memory(g->err);
}

puna_status puna_folder_keys_add(puna_network *network, const puna_rewrite_options *options, puna_error *err) {
    puna_metadata *keys = &network->source->metadata;
    const char *name = puna_path_name(options->name ? options->name : network->folder);
    if (!puna_metadata_set_text(keys, "general.type", puna_str_of("model")) ||
        !puna_metadata_set_text(keys, "general.name",
                                puna_str_of(strspn(name, ".") == strlen(name) ? network->arch : name)))
        return puna_fail_memory(err);

    puna_tokenizer_export export = {
        .folder = network->folder, .rows = network->vocab_size, .reporter = options->reporter};
    for (size_t i = 0; i < options->edits.count; i++) {
        const puna_key_override *edit = &options->edits.items[i];
        if (puna_str_is(edit->key, "tokenizer.ggml.pre") && edit->type == PUNA_KEY_STRING)
            export.pre = edit->value.text;
    }
    PUNA_TRY(puna_tokenizer_to_gguf(&export, keys, err));
    return add_templates(&(gathering){.folder = network->folder, .keys = keys, .err = err});
}
