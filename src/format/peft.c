#include "format/peft.h"

#include <float.h>
#include <math.h>
#include <string.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "base/alloc.h"

static bool is_set(const json_t *value) {
    if (json_is_array(value)) return json_array_size(value) > 0;
    if (json_is_object(value)) return json_object_size(value) > 0;
    if (json_is_string(value)) return json_string_length(value) > 0 && !puna_str_is(puna_json_str(value), "none");
    return value && !json_is_null(value) && !json_is_false(value);
}

/* Each later variant of LoRA has come with a switch that starts with "use_". */
static bool is_beyond_lora(const char *key) {
    static const char *const keys[] = {"modules_to_save",
                                       "bias",
                                       "lora_bias",
                                       "layer_replication",
                                       "trainable_token_indices",
                                       "alora_invocation_tokens",
                                       "invocation_string",
                                       "arrow_config",
                                       "kasa_config",
                                       "monteclora_config"};
    for (size_t i = 0; i < PUNA_COUNT(keys); i++)
        if (strcmp(key, keys[i]) == 0) return true;
    return puna_str_starts(puna_str_of(key), "use_") && strcmp(key, "use_rslora") != 0;
}

static puna_status check_start(puna_str start, puna_error *err) {
    static const char *const changing[] = {"pissa", "olora", "corda", "loftq", "astra", "lora_ga"};
    for (size_t i = 0; i < PUNA_COUNT(changing); i++)
        if (puna_str_starts(start, changing[i]))
            return puna_fail(err, PUNA_ERR_UNSUPPORTED,
                             "'init_lora_weights': \"%.*s\", which changes the base weights too," PUNA_MERGE_INSTEAD,
                             PUNA_STR_ARG(start));
    return PUNA_OK;
}

puna_status puna_peft_check(json_t *config, puna_error *err) {
    const puna_str type = puna_json_str(json_object_get(config, "peft_type"));
    if (type.length && !puna_str_is_nocase(type, "LORA"))
        return puna_fail(err, PUNA_ERR_UNSUPPORTED, "'peft_type': \"%.*s\"" PUNA_MERGE_INSTEAD, PUNA_STR_ARG(type));
    for (void *at = json_object_iter(config); at; at = json_object_iter_next(config, at)) {
        const char *key = json_object_iter_key(at);
        if (is_beyond_lora(key) && is_set(json_object_iter_value(at)))
            return puna_fail(err, PUNA_ERR_UNSUPPORTED, "'%.80s'%s" PUNA_MERGE_INSTEAD, key,
                             strcmp(key, "use_dora") == 0 ? " (DoRA)" : "");
    }
    const json_t *root = json_object_get(config, "use_rslora"), *patterns = json_object_get(config, "alpha_pattern");
    if (is_set(root) && !json_is_true(root))
        return puna_fail(err, PUNA_ERR_FORMAT, "'use_rslora' must be true or false");
    if (is_set(patterns) && !json_is_object(patterns))
        return puna_fail(err, PUNA_ERR_FORMAT, "'alpha_pattern' must be an object");
    return check_start(puna_json_str(json_object_get(config, "init_lora_weights")), err);
}

/* A key of a pattern is a regular expression for the last words of a module's name. */
static puna_status match_module(const char *key, puna_str module, bool *matches, puna_error *err) {
    char *pattern = puna_format("^(.*\\.)?(%s)$", key);
    int code = PCRE2_ERROR_HEAP_FAILED;
    PCRE2_SIZE offset;
    pcre2_code *regex =
        pattern ? pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED, 0, &code, &offset, NULL) : NULL;
    pcre2_match_data *match = regex ? pcre2_match_data_create(1, NULL) : NULL;
    if (regex)
        code = match ? pcre2_match(regex, (PCRE2_SPTR)module.data, module.length, 0, 0, match, NULL)
                     : PCRE2_ERROR_NOMEMORY;
    const bool is_decided = match && code >= PCRE2_ERROR_NOMATCH;
    pcre2_match_data_free(match);
    pcre2_code_free(regex);
    puna_free(pattern);
    *matches = code >= 0;
    if (is_decided) return PUNA_OK;
    if (code == PCRE2_ERROR_HEAP_FAILED || code == PCRE2_ERROR_NOMEMORY) return puna_fail_memory(err);
    return puna_fail(err, PUNA_ERR_FORMAT, "'alpha_pattern': '%.200s' is not a usable regular expression", key);
}

puna_status puna_peft_alpha(json_t *config, puna_str module, double *alpha, puna_error *err) {
    enum { PEFT_DEFAULT = 8 };
    json_t *patterns = json_object_get(config, "alpha_pattern");
    const json_t *value = json_object_get(config, "lora_alpha");
    bool matches = false;
    for (void *at = json_object_iter(patterns); at && !matches; at = json_object_iter_next(patterns, at)) {
        PUNA_TRY(match_module(json_object_iter_key(at), module, &matches, err));
        if (matches) value = json_object_iter_value(at);
    }
    *alpha = value ? json_number_value(value) : PEFT_DEFAULT;
    if ((!value || json_is_number(value)) && fabs(*alpha) < FLT_MAX) return PUNA_OK;
    return puna_fail(err, PUNA_ERR_FORMAT, "'%s' must give a number", matches ? "alpha_pattern" : "lora_alpha");
}

puna_str puna_peft_experts_parameter(const json_t *config, bool down) {
    const json_t *names = json_object_get(config, "target_parameters");
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i)), *dot = name ? strrchr(name, '.') : NULL;
        const puna_str last = puna_str_of(dot ? dot + 1 : name ? name : "");
        if (puna_str_ends(last, down ? "down_proj" : "up_proj")) return last;
    }
    return puna_str_of("");
}
