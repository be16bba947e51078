#include "cli/offers.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/disk.h"
#include "base/file.h"
#include "cli/ini.h"
#include "cli/options.h"
#include "cli/words.h"
#include "hub/cached.h"
#include "hub/hub.h"
#include "server/values.h"

typedef struct {
    const puna_args *args;
    puna_arena arena;
    json_t *offers;
    bool out_of_memory;
    puna_error *err;
} scanner;

static void warn(const scanner *s, const char *name, const char *reason) {
    puna_log(&s->args->console->reporter, PUNA_LOG_WARNING, "%s is not offered: %s", name, reason);
}

/* Replaces an offer of the same name. Takes the settings. */
static json_t *add_offer(scanner *s, puna_str id, const char *source, uint64_t size, json_t *settings) {
    json_t *offer = json_pack("{s:s, s:I, s:o, s:[], s:i, s:b}", "source", source, "size", (json_int_t)size, "settings",
                              settings, "aliases", "stop_timeout", PUNA_DEFAULT_STOP_SECONDS, "load_on_startup", false);
    if (json_object_setn_new(s->offers, id.data, id.length, offer) == 0) return offer;
    warn(s, id.data, "its path is not UTF-8");
    return NULL;
}

/* ---- The cache ---- */

/* A request must never start a download, so these are loaded offline. */
static puna_status scan_cache(scanner *s) {
    puna_buf names = {0};
    puna_error why;
    if (puna_hub_list_cached(&names, &why) != PUNA_OK) warn(s, "the download cache", why.message);
    for (char *name = names.data, *end; name && (end = strchr(name, '\n')); name = end + 1) {
        *end = '\0';
        uint64_t size = 0;
        puna_hub_measure(name, &size, &why);
        add_offer(s, puna_str_of(name), "cache", size, json_pack("[[s, s], [s, s]]", "hf-repo", name, "offline", "1"));
    }
    puna_buf_free(&names);
    return PUNA_OK;
}

/* ---- The folder ---- */

static const char *join(scanner *s, const char *folder, const char *name) {
    char *path = puna_format("%s/%s", folder, name);
    const char *kept = path ? puna_arena_text(&s->arena, path, strlen(path)) : NULL;
    puna_free(path);
    s->out_of_memory |= !kept;
    return kept ? kept : "";
}

static bool has_suffix(const char *name, const char *suffix) {
    const size_t length = strlen(name);
    return length > strlen(suffix) && puna_str_is_nocase(puna_str_of(name + length - strlen(suffix)), suffix);
}

static bool is_projector(const char *name) { return puna_name_matches("*[mM][mM][pP][rR][oO][jJ]*", name); }

/* Layers that draft for a model, or its importance matrix. Models have such words in their names too, but not first. */
static bool is_sidecar(const char *name) {
    const puna_str first_word = {name, strcspn(name, "-._")};
    return puna_is_among(first_word, "mtp|eagle3|dflash|dspark|imatrix");
}

static bool is_shard(const char *name) {
    return puna_name_matches("?*-[0-9][0-9][0-9][0-9][0-9]-of-[0-9][0-9][0-9][0-9][0-9].????", name);
}

static puna_str stem_of(const char *name) {
    return (puna_str){name, strlen(name) - strlen(is_shard(name) ? "-00001-of-00002.gguf" : ".gguf")};
}

/* One of the files of a model in a folder. */
typedef struct {
    scanner *scanner;
    const char *folder, *model, *projector;
    puna_str stem; /* of the model */
    uint64_t size, safetensors_size;
} contents;

static puna_status note_file(void *user, const char *name) {
    contents *c = user;
    const char *path = join(c->scanner, c->folder, name);
    uint64_t size;
    if (name[0] == '.' || !puna_disk_size(path, &size)) return PUNA_OK;
    if (has_suffix(name, ".safetensors")) c->safetensors_size += size;
    if (!has_suffix(name, ".gguf")) return PUNA_OK;
    if (is_projector(name)) {
        if (!c->projector) c->projector = path;
        return PUNA_OK;
    }
    if (is_sidecar(name)) return PUNA_OK;
    if (!c->model) {
        c->model = path;
        c->stem = stem_of(puna_path_name(path));
    }
    if (puna_str_equal(stem_of(name), c->stem)) c->size += size;
    return PUNA_OK;
}

static void offer_folder(scanner *s, const char *name, const char *path) {
    contents c = {.scanner = s, .folder = path};
    puna_error why;
    if (puna_folder_list(path, note_file, &c, &why) != PUNA_OK) warn(s, name, why.message);
    if (!c.model && c.safetensors_size && puna_path_kind_of(join(s, path, "config.json")) == PUNA_PATH_FILE)
        c = (contents){.model = path, .size = c.safetensors_size};
    if (!c.model) return;
    json_t *settings = json_pack("[[s, s]]", "model", c.model);
    if (c.projector) puna_append(&settings, json_pack("[s, s]", "mmproj", c.projector));
    json_t *offer = add_offer(s, puna_str_of(name), "models_dir", c.size, settings);
    if (c.projector) json_object_set_new(offer, "has_projector", json_true());
}

static puna_status offer_item(void *user, const char *name) {
    scanner *s = user;
    const char *path = join(s, s->args->router.folder, name);
    uint64_t size;
    if (name[0] == '.') return PUNA_OK;
    if (puna_path_kind_of(path) == PUNA_PATH_FOLDER) offer_folder(s, name, path);
    if (!has_suffix(name, ".gguf") || is_projector(name) || is_sidecar(name)) return PUNA_OK;
    if (puna_path_kind_of(path) == PUNA_PATH_MISSING) warn(s, name, "it is a link to nothing");
    if (!puna_disk_size(path, &size)) return PUNA_OK;
    const puna_str id = stem_of(name);
    if (!is_shard(name) || puna_str_starts(puna_str_of(name + id.length), "-00001-")) {
        add_offer(s, id, "models_dir", size, json_pack("[[s, s]]", "model", path));
        return PUNA_OK;
    }
    json_t *total = json_object_get(json_object_getn(s->offers, id.data, id.length), "size");
    json_integer_set(total, json_integer_value(total) + (json_int_t)size);
    return PUNA_OK;
}

/* ---- Presets ---- */

typedef struct {
    const puna_ini_setting *items;
    size_t count;
} preset;

static bool is_for_all(const puna_ini_setting *setting) { return setting->is_general || !setting->section[0]; }

static bool is_key(const puna_ini_setting *setting, const char *keys) {
    return puna_is_among(puna_str_of(setting->key), keys);
}

/* Puts a setting in the offer, after trying it on `trial`. */
static puna_status apply(scanner *s, const puna_ini_setting *setting, json_t *offer, puna_args *trial) {
    const puna_str value = puna_str_of(setting->value);
    if (is_key(setting, "load-on-startup|load_on_startup")) {
        const bool is_true = puna_is_among(value, "1|true|on|enabled");
        json_object_set_new(offer, "load_on_startup", json_boolean(is_true));
        if (is_true || puna_is_among(value, "0|false|off|disabled")) return PUNA_OK;
        return puna_fail(s->err, PUNA_ERR_ARGUMENT, "%s must be true or false", setting->key);
    }
    if (is_key(setting, "stop-timeout|stop_timeout")) {
        char *end;
        const long seconds = strtol(setting->value, &end, 10);
        json_object_set_new(offer, "stop_timeout", json_integer(seconds));
        if (isdigit((unsigned char)value.data[0]) && !*end && seconds < INT32_MAX) return PUNA_OK;
        return puna_fail(s->err, PUNA_ERR_ARGUMENT, "%s must be a whole number of seconds", setting->key);
    }
    PUNA_TRY(puna_args_try_setting(trial, setting, s->err));
    if (json_array_append_new(json_object_get(offer, "settings"), json_pack("[s, s]", setting->key, setting->value)))
        return puna_fail(s->err, PUNA_ERR_FORMAT, "the line is not UTF-8");
    return PUNA_OK;
}

/* `section` is NULL for the settings of all models. */
static puna_status apply_section(scanner *s, preset p, const char *section, json_t *offer, puna_args *trial) {
    for (const puna_ini_setting *setting = p.items; setting < p.items + p.count; setting++) {
        if (section ? strcmp(setting->section, section) != 0 : !is_for_all(setting)) continue;
        const puna_status status = apply(s, setting, offer, trial);
        if (status == PUNA_OK) continue;
        puna_error_prefix(s->err, "%s:%d", s->args->router.preset, setting->line);
        return status;
    }
    return PUNA_OK;
}

/* Checks a section by itself, reports what it ignores, and offers the model that it names, if it does. */
static puna_status read_section(scanner *s, preset p, const char *section) {
    puna_args trial = {.arena = &s->arena};
    json_t *unused = json_pack("{s:[]}", "settings");
    const puna_status status = apply_section(s, p, section, unused, &trial);
    json_decref(unused);
    PUNA_TRY(status);
    const char *rest = trial.notices;
    for (puna_str notice; puna_next_word(&rest, '\n', &notice);)
        puna_log(&s->args->console->reporter, PUNA_LOG_INFO, "[%s] %.*s", section ? section : "*",
                 PUNA_STR_ARG(notice));
    if (!section) return PUNA_OK;

    uint64_t size = 0;
    if (trial.model.text && !trial.model.is_reference) puna_disk_size(trial.model.text, &size);
    if (trial.model.text || trial.model_url) add_offer(s, puna_str_of(section), "preset", size, json_array());
    json_t *offer = json_object_get(s->offers, section);
    if (!offer) warn(s, section, "no model has that name, and its section sets neither model nor hf");
    rest = offer ? trial.serve.aliases : NULL;
    for (puna_str alias; puna_next_word(&rest, ',', &alias);)
        if (puna_trimmed(alias).length)
            json_array_append_new(json_object_get(offer, "aliases"), puna_value_text(puna_trimmed(alias)));
    return PUNA_OK;
}

static bool opens_section(preset p, size_t index) {
    for (size_t i = 0; i < index; i++)
        if (strcmp(p.items[i].section, p.items[index].section) == 0) return false;
    return !is_for_all(&p.items[index]);
}

static puna_status scan_presets(scanner *s) {
    const char *path = s->args->router.preset;
    if (puna_path_kind_of(path) == PUNA_PATH_MISSING)
        return puna_fail(s->err, PUNA_ERR_IO, "--models-preset: %.200s: no such file", path);
    puna_ini_setting *settings;
    size_t count;
    PUNA_TRY(puna_ini_read_sections(path, &s->arena, &settings, &count, s->err));
    const preset p = {settings, count};
    PUNA_TRY(read_section(s, p, NULL));
    for (size_t i = 0; i < count; i++)
        if (opens_section(p, i)) PUNA_TRY(read_section(s, p, settings[i].section));
    const char *id;
    json_t *offer;
    json_object_foreach(s->offers, id, offer) {
        puna_args trial = {.arena = &s->arena};
        PUNA_TRY(apply_section(s, p, NULL, offer, &trial));
        PUNA_TRY(apply_section(s, p, id, offer, &trial));
    }
    return PUNA_OK;
}

/* ---- All together ---- */

/* The settings as flags, without those that may hold a secret. */
static json_t *describe_settings(const json_t *settings) {
    json_t *words = json_array();
    for (size_t i = 0; i < json_array_size(settings); i++) {
        const json_t *pair = json_array_get(settings, i);
        const char *key = json_string_value(json_array_get(pair, 0));
        if (puna_name_matches("*[aA][pP][iI]?[kK][eE][yY]*", key) || puna_name_matches("*[uU][rR][lL]", key) ||
            puna_is_among(puna_str_of(key), "hft|hf-token|hf_token|mu|mmu"))
            continue;
        puna_append(&words, json_sprintf("--%s", key));
        puna_append(&words, json_incref(json_array_get(pair, 1)));
    }
    return words;
}

static puna_status finish(scanner *s) {
    json_t *owners = json_object(), *offer;
    const char *id;
    puna_status status = PUNA_OK;
    json_object_foreach(s->offers, id, offer) {
        s->out_of_memory |= json_object_set_new(offer, "args", describe_settings(puna_field(offer, "settings"))) != 0;
        const json_t *aliases = puna_field(offer, "aliases");
        for (size_t i = 0; i < json_array_size(aliases); i++) {
            const char *alias = json_string_value(json_array_get(aliases, i));
            const json_t *owner = json_object_get(json_object_get(s->offers, alias) ? s->offers : owners, alias);
            if (owner && owner != offer)
                status =
                    puna_fail(s->err, PUNA_ERR_ARGUMENT, "%s: the alias '%.200s' of %.200s names another model too",
                              s->args->router.preset, alias, id);
            json_object_set(owners, alias, offer);
        }
    }
    json_decref(owners);
    return s->out_of_memory ? puna_fail_memory(s->err) : status;
}

puna_status puna_offers_scan(const puna_args *args, json_t **out, puna_error *err) {
    scanner s = {.args = args, .offers = json_object(), .err = err};
    puna_status status = s.offers ? scan_cache(&s) : puna_fail_memory(err);
    if (status == PUNA_OK && args->router.folder) {
        status = puna_folder_list(args->router.folder, offer_item, &s, err);
        if (status != PUNA_OK) puna_error_prefix(err, "--models-dir");
    }
    if (status == PUNA_OK && args->router.preset) status = scan_presets(&s);
    if (status == PUNA_OK) status = finish(&s);
    puna_arena_free(&s.arena);
    if (status != PUNA_OK) json_decref(s.offers);
    *out = status == PUNA_OK ? s.offers : NULL;
    return status;
}
