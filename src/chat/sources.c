#include "chat/sources.h"

#include <string.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/sniff.h"
#include "chat/named.h"

/* Leaves alone a template that was found earlier. A blank source is no template. */
static puna_status parse(puna_str source, const char *name, puna_jinja **slot, puna_error *err) {
    if (*slot || source.length == 0) return PUNA_OK;
    const puna_status status = puna_jinja_parse(source, slot, err);
    if (status != PUNA_OK) puna_error_prefix(err, "%s", name);
    return status;
}

static puna_status from_override(puna_str text, puna_jinja **slot, puna_error *err) {
    puna_buf source = {0};
    const bool is_name = puna_is_template_name(text);
    puna_status status = is_name ? puna_named_template(text, &source, err) : PUNA_OK;
    if (status == PUNA_OK) status = parse(is_name ? puna_buf_str(&source) : text, "the chat template", slot, err);
    puna_buf_free(&source);
    return status;
}

static puna_status from_key(const puna_metadata *metadata, const char *key, puna_jinja **slot, puna_error *err) {
    puna_str source = {0};
    PUNA_TRY(puna_metadata_string(metadata, key, &source, err));
    return parse(source, key, slot, err);
}

static puna_status from_metadata(const puna_metadata *metadata, puna_chat_sources *out, puna_error *err) {
    PUNA_TRY(from_key(metadata, "tokenizer.chat_template", &out->usual, err));
    PUNA_TRY(from_key(metadata, "tokenizer.chat_template.default", &out->usual, err));
    return from_key(metadata, "tokenizer.chat_template.tool_use", &out->for_tools, err);
}

static puna_status from_jinja_file(const char *path, puna_jinja **slot, puna_error *err) {
    puna_buf source = {0};
    puna_status status = puna_file_read_all(path, PUNA_JINJA_MAX_SOURCE, &source, err);
    if (status == PUNA_OK && source.length > 0) status = puna_refuse_placeholder(path, puna_buf_str(&source), err);
    if (status == PUNA_OK) status = parse(puna_buf_str(&source), path, slot, err);
    puna_buf_free(&source);
    return status;
}

static puna_status usual_from_file(const char *path, puna_chat_sources *out, puna_error *err) {
    return from_jinja_file(path, &out->usual, err);
}

static puna_status tools_from_file(const char *path, puna_chat_sources *out, puna_error *err) {
    return from_jinja_file(path, &out->for_tools, err);
}

/* "chat_template" is a string, or a list of {"name", "template"}. */
static puna_status from_member(const json_t *member, const char *path, puna_chat_sources *out, puna_error *err) {
    if (!member || json_is_null(member) || json_is_string(member))
        return parse(puna_json_str(member), path, &out->usual, err);
    bool valid = json_is_array(member);
    for (size_t i = 0; valid && i < json_array_size(member); i++) {
        const json_t *name = json_object_get(json_array_get(member, i), "name");
        const json_t *source = json_object_get(json_array_get(member, i), "template");
        valid = json_is_string(name) && json_is_string(source);
        if (puna_str_is(puna_json_str(name), "default")) PUNA_TRY(parse(puna_json_str(source), path, &out->usual, err));
        if (puna_str_is(puna_json_str(name), "tool_use"))
            PUNA_TRY(parse(puna_json_str(source), path, &out->for_tools, err));
    }
    if (valid) return PUNA_OK;
    return puna_fail(err, PUNA_ERR_FORMAT, "%s: chat_template must be a string, or a list of {\"name\", \"template\"}",
                     path);
}

static puna_status set_default(puna_chat_sources *out, const char *name, puna_str text, puna_error *err) {
    puna_buf valid = {0};
    puna_utf8_repair(text, false, &valid);
    json_t *value = valid.failed ? NULL : json_stringn(puna_buf_str(&valid).data, valid.length);
    puna_buf_free(&valid);
    return json_object_set_new(out->defaults, name, value) == 0 ? PUNA_OK : puna_fail_memory(err);
}

/* Members such as "pad_token", each a string or an object with "content". */
static puna_status tokens_from_config(json_t *config, puna_chat_sources *out, puna_error *err) {
    const char *key;
    const json_t *value;
    json_object_foreach(config, key, value) {
        const json_t *text = json_is_object(value) ? json_object_get(value, "content") : value;
        if (puna_str_ends(puna_str_of(key), "_token") && json_is_string(text))
            PUNA_TRY(set_default(out, key, puna_json_str(text), err));
    }
    return PUNA_OK;
}

static puna_status from_config(const char *path, bool wants_template, puna_chat_sources *out, puna_error *err) {
    json_t *config;
    PUNA_TRY(puna_json_load(path, &config, err));
    puna_status status = tokens_from_config(config, out, err);
    if (status == PUNA_OK && wants_template)
        status = from_member(json_object_get(config, "chat_template"), path, out, err);
    json_decref(config);
    return status;
}

static puna_status all_from_config(const char *path, puna_chat_sources *out, puna_error *err) {
    return from_config(path, !out->usual, out, err);
}

static puna_status from_folder(const char *folder, puna_chat_sources *out, puna_error *err) {
    static const struct {
        const char *name;
        puna_status (*read)(const char *path, puna_chat_sources *out, puna_error *err);
        bool has_tokens;
    } files[] = {
        {"chat_template.jinja", usual_from_file, false},
        {"additional_chat_templates/tool_use.jinja", tools_from_file, false},
        {"chat_template.json", all_from_config, false},
        {"tokenizer_config.json", all_from_config, true},
    };
    const bool overridden = out->usual != NULL;
    puna_status status = PUNA_OK;
    for (size_t i = 0; status == PUNA_OK && i < PUNA_COUNT(files); i++) {
        if (overridden && !files[i].has_tokens) continue;
        char *path = puna_format("%s/%s", folder, files[i].name);
        if (!path) return puna_fail_memory(err);
        if (puna_path_kind_of(path) != PUNA_PATH_MISSING) status = files[i].read(path, out, err);
        puna_free(path);
    }
    return status;
}

/* The configuration's spelling wins, if it gave one. A token that the model lacks is empty. */
static puna_status set_token(puna_chat_sources *out, const char *name, const puna_tokenizer *tokenizer,
                             puna_token token, puna_error *err) {
    if (json_object_get(out->defaults, name)) return PUNA_OK;
    return set_default(out, name, token < 0 ? puna_str_of("") : puna_tokenizer_piece(tokenizer, token), err);
}

static puna_status tokens_from_metadata(const puna_chat_template_origin *origin, puna_chat_sources *out,
                                        puna_error *err) {
    static const struct {
        const char *name, *key;
    } tokens[] = {{"unk_token", "tokenizer.ggml.unknown_token_id"}, {"pad_token", "tokenizer.ggml.padding_token_id"}};
    for (size_t i = 0; i < PUNA_COUNT(tokens); i++) {
        int64_t token = -1; /* a faulty id is the tokenizer's to report */
        puna_metadata_int(origin->metadata, tokens[i].key, 0, INT32_MAX, &token, NULL);
        if (token >= 0) PUNA_TRY(set_token(out, tokens[i].name, origin->tokenizer, (puna_token)token, err));
    }
    return PUNA_OK;
}

puna_status puna_chat_sources_load(const puna_chat_template_origin *origin, puna_chat_sources *out, puna_error *err) {
    out->defaults = json_object();
    if (!out->defaults) return puna_fail_memory(err);
    if (origin->override) PUNA_TRY(from_override(puna_str_of(origin->override), &out->usual, err));
    if (origin->folder) PUNA_TRY(from_folder(origin->folder, out, err));
    if (origin->metadata && !out->usual) PUNA_TRY(from_metadata(origin->metadata, out, err));
    if (!out->usual) {
        out->usual = out->for_tools;
        out->for_tools = NULL;
    }

    const puna_tokenizer *tokenizer = origin->tokenizer;
    PUNA_TRY(tokens_from_config((json_t *)origin->special_tokens, out, err));
    if (origin->metadata) PUNA_TRY(tokens_from_metadata(origin, out, err));
    PUNA_TRY(set_token(out, "bos_token", tokenizer, tokenizer ? puna_tokenizer_bos(tokenizer) : -1, err));
    PUNA_TRY(set_token(out, "eos_token", tokenizer, tokenizer ? puna_tokenizer_eos(tokenizer) : -1, err));
    const bool failed = json_object_set_new(out->defaults, "add_generation_prompt", json_true()) != 0 ||
                        json_object_set_new(out->defaults, "tools", json_null()) != 0 ||
                        json_object_set_new(out->defaults, "documents", json_null()) != 0;
    return failed ? puna_fail_memory(err) : PUNA_OK;
}

void puna_chat_sources_clear(puna_chat_sources *sources) {
    puna_jinja_free(sources->usual);
    puna_jinja_free(sources->for_tools);
    json_decref(sources->defaults);
    *sources = (puna_chat_sources){0};
}
