#include "format/metadata.h"

#include <inttypes.h>
#include <string.h>

typedef puna_metadata_entry entry;

static const struct {
    const char *name;
    size_t size;
} key_types[PUNA_KEY_TYPES] = {
    [PUNA_KEY_U8] = {"uint8", 1},    [PUNA_KEY_I8] = {"int8", 1},    [PUNA_KEY_U16] = {"uint16", 2},
    [PUNA_KEY_I16] = {"int16", 2},   [PUNA_KEY_U32] = {"uint32", 4}, [PUNA_KEY_I32] = {"int32", 4},
    [PUNA_KEY_U64] = {"uint64", 8},  [PUNA_KEY_I64] = {"int64", 8},  [PUNA_KEY_F32] = {"float32", 4},
    [PUNA_KEY_F64] = {"float64", 8}, [PUNA_KEY_BOOL] = {"bool", 1},  [PUNA_KEY_STRING] = {"string", sizeof(puna_str)},
};

/* Sets of types. */
enum {
    BYTES = 1 << PUNA_KEY_U8 | 1 << PUNA_KEY_I8,
    WORDS = 1 << PUNA_KEY_U32 | 1 << PUNA_KEY_I32,
    INTEGERS = BYTES | WORDS | 1 << PUNA_KEY_U16 | 1 << PUNA_KEY_I16 | 1 << PUNA_KEY_U64 | 1 << PUNA_KEY_I64,
    NUMBERS = INTEGERS | 1 << PUNA_KEY_F32 | 1 << PUNA_KEY_F64,
    IN_ARRAY = 1 << PUNA_KEY_ARRAY,
};

size_t puna_key_type_size(puna_key_type type) { return key_types[type].size; }

const char *puna_key_type_name(puna_key_type type) { return key_types[type].name; }

static void *add(puna_metadata *m, puna_str key, entry e) {
    e.key = (puna_str){puna_arena_text(&m->arena, key.data, key.length), key.length};
    e.items = puna_arena_alloc(&m->arena, e.count, key_types[e.type].size);
    if (!e.key.data || !e.items || !PUNA_RESERVE(m->entries, m->capacity, m->count + 1)) return NULL;
    const int32_t earlier = puna_map_get(&m->by_key, e.key);
    if (earlier < 0 && !puna_map_set(&m->by_key, e.key, (int32_t)m->count)) return NULL;
    m->entries[earlier < 0 ? m->count++ : (size_t)earlier] = e;
    return e.items;
}

void *puna_metadata_add(puna_metadata *m, puna_str key, puna_key_type type) {
    return add(m, key, (entry){.type = type, .count = 1});
}

void *puna_metadata_add_array(puna_metadata *m, puna_str key, puna_key_type type, size_t count) {
    return add(m, key, (entry){.type = type, .is_array = true, .count = count});
}

bool puna_metadata_set(puna_metadata *m, const char *key, puna_key_type type, const void *value) {
    void *room = puna_metadata_add(m, puna_str_of(key), type);
    if (room) memcpy(room, value, key_types[type].size);
    return room != NULL;
}

bool puna_metadata_set_text(puna_metadata *m, const char *key, puna_str text) {
    text.data = puna_arena_text(&m->arena, text.length ? text.data : "", text.length);
    return text.data && puna_metadata_set(m, key, PUNA_KEY_STRING, &text);
}

bool puna_metadata_copy(puna_metadata *m, const entry *e) {
    void *room = add(m, e->key, *e);
    if (room) memcpy(room, e->items, e->count * key_types[e->type].size);
    return room != NULL;
}

void puna_metadata_remove(puna_metadata *m, const char *key) {
    const int32_t index = puna_map_get(&m->by_key, puna_str_of(key));
    if (index >= 0) m->entries[index].key = (puna_str){0};
}

void puna_metadata_free(puna_metadata *m) {
    puna_free(m->entries);
    puna_map_free(&m->by_key);
    puna_arena_free(&m->arena);
    *m = (puna_metadata){0};
}

const entry *puna_metadata_find(const puna_metadata *m, const char *key) {
    const int32_t index = puna_map_get(&m->by_key, puna_str_of(key));
    return index >= 0 && m->entries[index].key.data ? &m->entries[index] : NULL;
}

bool puna_metadata_has(const puna_metadata *m, const char *key) { return puna_metadata_find(m, key) != NULL; }

/* Leaves *found NULL if the key is absent or its type is not among those `allowed`; only the second is a failure. */
static puna_status find(const puna_metadata *m, const char *key, unsigned allowed, const char *expected,
                        const entry **found, puna_error *err) {
    *found = NULL;
    const entry *e = puna_metadata_find(m, key);
    if (!e) return PUNA_OK;
    if (!(allowed >> e->type & 1) || e->is_array != ((allowed & IN_ARRAY) != 0))
        return puna_fail(err, PUNA_ERR_FORMAT, "the key '%s' holds %s %s, but must hold %s", key,
                         e->is_array ? "an array of" : "one", key_types[e->type].name, expected);
    *found = e;
    return PUNA_OK;
}

static int64_t integer_of(const entry *e) {
    switch (e->type) {
    case PUNA_KEY_BOOL:
    case PUNA_KEY_U8: return *(const uint8_t *)e->items;
    case PUNA_KEY_I8: return *(const int8_t *)e->items;
    case PUNA_KEY_U16: return *(const uint16_t *)e->items;
    case PUNA_KEY_I16: return *(const int16_t *)e->items;
    case PUNA_KEY_U32: return *(const uint32_t *)e->items;
    case PUNA_KEY_I32: return *(const int32_t *)e->items;
    case PUNA_KEY_U64: return (int64_t)PUNA_MIN(*(const uint64_t *)e->items, INT64_MAX);
    default: return *(const int64_t *)e->items;
    }
}

static double number_of(const entry *e) {
    if (e->type == PUNA_KEY_F32) return *(const float *)e->items;
    return e->type == PUNA_KEY_F64 ? *(const double *)e->items : (double)integer_of(e);
}

double puna_metadata_number(const entry *e, size_t index) {
    return number_of(&(entry){.type = e->type, .items = (char *)e->items + index * key_types[e->type].size});
}

puna_status puna_metadata_int(const puna_metadata *m, const char *key, int64_t min, int64_t max, int64_t *out,
                              puna_error *err) {
    const entry *e;
    const puna_status status = find(m, key, INTEGERS, "a whole number", &e, err);
    if (!e) return status;
    const int64_t value = integer_of(e);
    if (value < min || value > max)
        return puna_fail(err, PUNA_ERR_FORMAT, "the key '%s' is %" PRId64 ", but must be from %" PRId64 " to %" PRId64,
                         key, value, min, max);
    *out = value;
    return PUNA_OK;
}

puna_status puna_metadata_float(const puna_metadata *m, const char *key, double min, double max, double *out,
                                puna_error *err) {
    const entry *e;
    const puna_status status = find(m, key, NUMBERS, "a number", &e, err);
    if (!e) return status;
    const double value = number_of(e);
    if (!(value >= min && value <= max))
        return puna_fail(err, PUNA_ERR_FORMAT, "the key '%s' is %g, but must be from %g to %g", key, value, min, max);
    *out = value;
    return PUNA_OK;
}

puna_status puna_metadata_bool(const puna_metadata *m, const char *key, bool *out, puna_error *err) {
    const entry *e;
    const puna_status status = find(m, key, 1 << PUNA_KEY_BOOL, "a bool", &e, err);
    if (e) *out = *(const uint8_t *)e->items != 0;
    return status;
}

puna_status puna_metadata_string(const puna_metadata *m, const char *key, puna_str *out, puna_error *err) {
    const entry *e;
    const puna_status status = find(m, key, 1 << PUNA_KEY_STRING, "a string", &e, err);
    if (e) *out = *(const puna_str *)e->items;
    return status;
}

puna_status puna_metadata_strings(const puna_metadata *m, const char *key, const puna_str **items, size_t *count,
                                  puna_error *err) {
    const entry *e;
    const puna_status status = find(m, key, IN_ARRAY | 1 << PUNA_KEY_STRING, "an array of strings", &e, err);
    if (e) *items = e->items, *count = e->count;
    return status;
}

puna_status puna_metadata_ints(const puna_metadata *m, const char *key, const int32_t **items, size_t *count,
                               puna_error *err) {
    const entry *e;
    const puna_status status = find(m, key, IN_ARRAY | WORDS, "an array of int32", &e, err);
    if (e) *items = e->items, *count = e->count;
    return status;
}

puna_status puna_metadata_floats(const puna_metadata *m, const char *key, const float **items, size_t *count,
                                 puna_error *err) {
    const entry *e;
    const puna_status status = find(m, key, IN_ARRAY | 1 << PUNA_KEY_F32, "an array of float32", &e, err);
    if (e) *items = e->items, *count = e->count;
    return status;
}

puna_status puna_metadata_bytes(const puna_metadata *m, const char *key, puna_str *out, puna_error *err) {
    const entry *e;
    const puna_status status = find(m, key, IN_ARRAY | BYTES, "an array of bytes", &e, err);
    if (e) *out = (puna_str){e->items, e->count};
    return status;
}

puna_status puna_metadata_bools(const puna_metadata *m, const char *key, const uint8_t **items, size_t *count,
                                puna_error *err) {
    const entry *e;
    const puna_status status = find(m, key, IN_ARRAY | 1 << PUNA_KEY_BOOL, "an array of bools", &e, err);
    if (e) *items = e->items, *count = e->count;
    return status;
}
