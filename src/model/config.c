#include "model/config.h"

#include <string.h>

#include "format/scaled.h"
#include "model/hparams.h"

enum { LARGEST_LIST = 1 << 20 };

static puna_status load_list(const char *path, json_t **out, puna_error *err) {
    puna_buf text = {0};
    puna_status status = puna_file_read_all(path, LARGEST_LIST, &text, err);
    if (status == PUNA_OK) status = puna_json_parse(puna_str_without_bom(puna_buf_str(&text)), path, out, err);
    puna_buf_free(&text);
    return status;
}

puna_config puna_config_open(puna_builder *b, const char *name, bool required) {
    puna_config c = {.b = b};
    char *path = puna_format("%s/%s", b->source->path, name);
    if (!path)
        PUNA_BUILD(b, puna_fail_memory(b->err));
    else if (puna_path_kind_of(path) != PUNA_PATH_MISSING)
        PUNA_BUILD(b, (strcmp(name, PUNA_MODULE_LIST) ? puna_json_load : load_list)(path, &c.json, b->err));
    else if (required)
        puna_builder_fail(b, PUNA_ERR_IO, "%s is missing; download it from the model's repository", path);
    puna_free(path);
    return c;
}

json_t *puna_config_get(puna_config c, const char *name) {
    json_t *value = json_object_get(c.json, name);
    return json_is_null(value) ? NULL : value;
}

typedef struct {
    char text[80];
} value_text;

static value_text describe(const json_t *value) {
    value_text out = {{0}};
    const size_t length = json_dumpb(value, out.text, sizeof out.text - 1, JSON_ENCODE_ANY | JSON_REAL_PRECISION(9));
    if (length == 0 || length >= sizeof out.text) return (value_text){"..."};
    return out;
}

/* Gives the setting's value if it is there and `valid`. */
static const json_t *checked(puna_config c, const char *name, bool required, bool valid, const char *expected) {
    const json_t *value = puna_config_get(c, name);
    if (!value && required) puna_builder_fail(c.b, PUNA_ERR_FORMAT, "'%s' is missing, and must be %s", name, expected);
    if (value && !valid)
        puna_builder_fail(c.b, PUNA_ERR_FORMAT, "'%s' is %s, but must be %s", name, describe(value).text, expected);
    return valid ? value : NULL;
}

static double number(puna_config c, const char *name, double fallback, double min, double max, bool whole) {
    const json_t *value = puna_config_get(c, name);
    const double found = json_number_value(value);
    const bool valid = json_is_number(value) && found >= min && found <= max && (!whole || found == (int)found);
    char expected[80];
    snprintf(expected, sizeof expected, "a %snumber from %.10g to %.10g", whole ? "whole " : "", min, max);
    if (checked(c, name, fallback == PUNA_REQUIRED, valid, expected)) return found;
    return puna_builder_ok(c.b) ? fallback : min;
}

int puna_config_int(puna_config c, const char *name, int fallback, int min, int max) {
    return (int)number(c, name, fallback, min, max, true);
}

double puna_config_float(puna_config c, const char *name, double fallback, double min, double max) {
    return number(c, name, fallback, min, max, false);
}

bool puna_config_bool(puna_config c, const char *name, bool fallback) {
    const json_t *value = checked(c, name, false, json_is_boolean(puna_config_get(c, name)), "true or false");
    return value ? json_is_true(value) : fallback;
}

puna_str puna_config_string(puna_config c, const char *name, const char *fallback) {
    const json_t *value = checked(c, name, !fallback, json_is_string(puna_config_get(c, name)), "a string");
    return value || !fallback ? puna_json_str(value) : puna_str_of(fallback);
}

const char *puna_config_either(puna_config c, const char *name, const char *other) {
    return puna_config_get(c, name) ? name : other;
}

void puna_config_put(puna_config c, const char *name, json_t *value) {
    if (json_object_set_new(c.json, name, value) != 0) PUNA_BUILD(c.b, puna_fail_memory(c.b->err));
}

void puna_config_assume(puna_config c, const puna_setting *settings) {
    for (; settings->name; settings++)
        if (!json_object_get(c.json, settings->name)) puna_config_put(c, settings->name, json_real(settings->value));
}

void puna_config_drop(puna_config c, const char *name) { json_object_del(c.json, name); }

void puna_config_refuse(puna_config c, const char *name) {
    puna_builder_fail(c.b, PUNA_ERR_UNSUPPORTED, "'%.80s': %s" PUNA_NOT_IMPLEMENTED, name,
                      describe(json_object_get(c.json, name)).text);
}

void puna_config_refuse_if_set(puna_config c, const char *name) {
    const json_t *value = puna_config_get(c, name);
    if (puna_config_is_on(value) || json_string_length(value) || json_array_size(value) || json_object_size(value))
        puna_config_refuse(c, name);
}

static void set_key(puna_builder *b, const char *key, puna_key_type type, const void *value) {
    void *room = puna_metadata_add(&b->source->metadata, puna_str_of(key), type);
    if (room)
        memcpy(room, value, puna_key_type_size(type));
    else
        PUNA_BUILD(b, puna_fail_memory(b->err));
}

void puna_set_int(puna_builder *b, const char *name, int value) {
    set_key(b, puna_arch_key(b, name).text, PUNA_KEY_U32, &(uint32_t){(uint32_t)value});
}

static void *add_list(puna_builder *b, const char *name, puna_key_type type, int count) {
    const puna_key key = puna_arch_key(b, name);
    void *items = puna_metadata_add_array(&b->source->metadata, puna_str_of(key.text), type, (size_t)count);
    if (!items) PUNA_BUILD(b, puna_fail_memory(b->err));
    return items;
}

void puna_set_ints(puna_builder *b, const char *name, const int *values, int count) {
    int32_t *items = add_list(b, name, PUNA_KEY_I32, count);
    for (int i = 0; items && i < count; i++) items[i] = values[i];
}

void puna_set_flags(puna_builder *b, const char *name, const int *flags, int count) {
    uint8_t *items = add_list(b, name, PUNA_KEY_BOOL, count);
    for (int i = 0; items && i < count; i++) items[i] = flags[i] != 0;
}

void puna_set_float(puna_builder *b, const char *name, double value) {
    set_key(b, puna_arch_key(b, name).text, PUNA_KEY_F32, &(float){(float)value});
}

void puna_set_bool(puna_builder *b, const char *name, bool value) {
    set_key(b, puna_arch_key(b, name).text, PUNA_KEY_BOOL, &(uint8_t){value});
}

void puna_set_string(puna_builder *b, const char *name, const char *value) {
    const puna_str text = puna_str_of(value);
    set_key(b, puna_arch_key(b, name).text, PUNA_KEY_STRING, &text);
}

int puna_config_size(puna_config c, const char *name, const char *key, int fallback, int max) {
    const int size = puna_config_int(c, name, fallback, 1, max);
    puna_set_int(c.b, key, size);
    return size;
}

double puna_config_factor(puna_config c, const char *name, const char *key, double fallback) {
    const double factor = puna_config_float(c, name, fallback, PUNA_LEAST_FACTOR, PUNA_MOST_FACTOR);
    puna_set_float(c.b, key, factor);
    return factor;
}

void puna_config_common(puna_config c, bool tied_by_default) {
    const puna_str arch = puna_str_of(c.b->arch);
    set_key(c.b, "general.architecture", PUNA_KEY_STRING, &arch);

    PUNA_BUILD(c.b, puna_scaled_check_config(puna_config_get(c, "quantization_config"), c.b->err));
    c.b->tied = puna_config_bool(c, "tie_word_embeddings", tied_by_default);
    if (!c.b->tied && !c.b->embeds && !puna_has(puna_layer_scope(c.b, PUNA_NO_LAYER), "output"))
        puna_builder_fail(c.b, PUNA_ERR_FORMAT, "'tie_word_embeddings' is not true, but the weights have no lm_head");
}

puna_config puna_config_of_text(puna_config c) {
    static const char *const towers[] = {"vision_",       "visual.",       "audio_",       "multi_modal_projector.",
                                         "mm_projector.", "embed_vision.", "embed_audio.", "connector.",
                                         "image_newline"};
    const puna_config text = {c.b, puna_config_get(c, "text_config")};
    const bool is_nested = json_is_object(text.json), has_towers = is_nested || puna_config_get(c, "vision_config");
    for (size_t i = 0; has_towers && i < PUNA_COUNT(towers); i++) puna_ignore(c.b, towers[i]);
    if (!is_nested) return c;
    const char *name;
    json_t *value;
    json_object_foreach(c.json, name, value) {
        const bool overrides = json_is_true(value) && strcmp(name, "tie_word_embeddings") == 0;
        if (value != text.json && (overrides || !json_object_get(text.json, name)))
            puna_config_put(text, name, json_incref(value));
    }
    return text;
}

void puna_config_refuse_features(puna_config c) {
    static const char *const features[] = {
        "add_cross_attention",         "attention_chunk_size", "attn_logit_softcapping", "dual_chunk_attention_config",
        "final_logit_softcapping",     "is_encoder_decoder",   "per_layer_config",       "pruned_heads",
        "use_bidirectional_attention",
    };
    for (size_t i = 0; i < PUNA_COUNT(features); i++) puna_config_refuse_if_set(c, features[i]);
    if (!puna_config_bool(c, "is_causal", true)) puna_config_refuse(c, "is_causal");
}

void puna_config_sampling(puna_config c) {
    static const struct {
        const char *name, *key;
        double max;
    } settings[] = {
        {"temperature", "general.sampling.temp", 1e6},
        {"top_p", "general.sampling.top_p", 1},
        {"min_p", "general.sampling.min_p", 1},
        {"repetition_penalty", "general.sampling.penalty_repeat", 1e6},
    };
    for (size_t i = 0; i < PUNA_COUNT(settings); i++) {
        const float value = (float)puna_config_float(c, settings[i].name, 0, 0, settings[i].max);
        if (puna_config_get(c, settings[i].name)) set_key(c.b, settings[i].key, PUNA_KEY_F32, &value);
    }
    const int32_t top_k = puna_config_int(c, "top_k", 0, -1, INT32_MAX); /* -1 is vLLM's "off" */
    if (puna_config_get(c, "top_k"))
        set_key(c.b, "general.sampling.top_k", PUNA_KEY_I32, &(int32_t){PUNA_MAX(top_k, 0)});
}
