#include "convert/key_edits.h"

#include <float.h>
#include <math.h>

static bool is_real(puna_key_type type) { return type == PUNA_KEY_F32 || type == PUNA_KEY_F64; }

static bool holds(puna_key_type type, int64_t value) {
    const bool is_signed = type == PUNA_KEY_I8 || type == PUNA_KEY_I16 || type == PUNA_KEY_I32 || type == PUNA_KEY_I64;
    const size_t bits = 8 * puna_key_type_size(type) - is_signed;
    if (value < 0 && !is_signed) return false;
    return bits >= 63 || (value < 0 ? -(value + 1) : value) >> bits == 0;
}

static puna_key_type type_for(const puna_metadata_entry *old, const puna_key_override *edit) {
    if (old && !old->is_array) return old->type;
    if (edit->type != PUNA_KEY_I64) return edit->type == PUNA_KEY_F64 ? PUNA_KEY_F32 : edit->type;
    if (holds(PUNA_KEY_U32, edit->value.integer)) return PUNA_KEY_U32;
    return holds(PUNA_KEY_I32, edit->value.integer) ? PUNA_KEY_I32 : PUNA_KEY_I64;
}

static puna_status edit_key(puna_metadata *keys, const char *key, const puna_key_override *edit, puna_error *err) {
    const puna_key_type type = type_for(puna_metadata_find(keys, key), edit);
    const bool is_whole = edit->type == PUNA_KEY_I64;
    const double real = is_whole ? (double)edit->value.integer : edit->value.real;
    bool fits = type == edit->type;
    if (is_real(type))
        fits = (is_whole || is_real(edit->type)) && fabs(real) <= (type == PUNA_KEY_F32 ? FLT_MAX : DBL_MAX);
    else if (type != PUNA_KEY_BOOL && type != PUNA_KEY_STRING)
        fits = is_whole && holds(type, edit->value.integer);
    if (!fits)
        return puna_fail(err, PUNA_ERR_ARGUMENT, "the key '%s' holds a %s, which that value is not", key,
                         puna_key_type_name(type));
    const float single = type == PUNA_KEY_F32 ? (float)real : 0;
    /* As in the file, the low bytes of an integer come first. */
    const void *value = type == PUNA_KEY_F32   ? (const void *)&single
                        : type == PUNA_KEY_F64 ? (const void *)&real
                                               : &edit->value;
    const bool is_set = type == PUNA_KEY_STRING ? puna_metadata_set_text(keys, key, edit->value.text)
                                                : puna_metadata_set(keys, key, type, value);
    return is_set ? PUNA_OK : puna_fail_memory(err);
}

puna_status puna_keys_edit(puna_metadata *keys, puna_key_overrides edits, puna_error *err) {
    for (size_t i = 0; i < edits.count; i++) {
        const puna_str name = edits.items[i].key;
        if (puna_str_starts(name, "split."))
            return puna_fail(err, PUNA_ERR_ARGUMENT, "'%.*s' follows from the shards; use 'puna split'",
                             PUNA_STR_ARG(name));
        const char *key = puna_arena_text(&keys->arena, name.data, name.length);
        if (!key) return puna_fail_memory(err);
        PUNA_TRY(edit_key(keys, key, &edits.items[i], err));
    }
    return PUNA_OK;
}
