#include "format/key_override.h"

#include <string.h>

static puna_status store(puna_metadata *m, puna_str key, puna_key_override item, puna_error *err) {
    if (item.type == PUNA_KEY_STRING) {
        item.value.text.data = puna_arena_text(&m->arena, item.value.text.data, item.value.text.length);
        if (!item.value.text.data) return puna_fail_memory(err);
    }
    void *room = puna_metadata_add(m, key, item.type);
    if (!room) return puna_fail_memory(err);
    memcpy(room, &item.value, puna_key_type_size(item.type));
    return PUNA_OK;
}

static puna_status check_key(puna_str key, bool is_folder, puna_error *err) {
    if (puna_str_is(key, "general.architecture"))
        return puna_fail(err, PUNA_ERR_ARGUMENT, "general.architecture cannot be overridden; leave it out");
    if (is_folder && puna_str_starts(key, "tokenizer."))
        return puna_fail(err, PUNA_ERR_ARGUMENT,
                         "'%.*s' cannot be overridden in a folder; edit its tokenizer_config.json instead",
                         PUNA_STR_ARG(key));
    return PUNA_OK;
}

puna_status puna_metadata_override(puna_metadata *m, puna_key_overrides overrides, bool is_folder,
                                   const puna_reporter *reporter, puna_error *err) {
    puna_str arch = puna_str_of("");
    (void)puna_metadata_string(m, "general.architecture", &arch, NULL);
    for (size_t i = 0; i < overrides.count; i++) {
        const puna_key_override item = overrides.items[i];
        PUNA_TRY(check_key(item.key, is_folder, err));
        char *key = item.is_of_arch ? puna_format("%.*s.%.*s", PUNA_STR_ARG(arch), PUNA_STR_ARG(item.key))
                                    : puna_format("%.*s", PUNA_STR_ARG(item.key));
        if (!key) return puna_fail_memory(err);
        if (!item.is_of_arch && !puna_metadata_has(m, key))
            puna_log(reporter, PUNA_LOG_WARNING, "the model has no key '%s' to override, so it is added", key);
        const puna_status status = store(m, puna_str_of(key), item, err);
        puna_free(key);
        PUNA_TRY(status);
    }
    return PUNA_OK;
}
