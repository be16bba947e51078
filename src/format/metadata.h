/* A model's keys and values, under GGUF's names. */
#pragma once

#include "base/alloc.h"
#include "base/map.h"

/* The values are GGUF's. */
typedef enum {
    PUNA_KEY_U8,
    PUNA_KEY_I8,
    PUNA_KEY_U16,
    PUNA_KEY_I16,
    PUNA_KEY_U32,
    PUNA_KEY_I32,
    PUNA_KEY_F32,
    PUNA_KEY_BOOL,
    PUNA_KEY_STRING,
    PUNA_KEY_ARRAY,
    PUNA_KEY_U64,
    PUNA_KEY_I64,
    PUNA_KEY_F64,
    PUNA_KEY_TYPES
} puna_key_type;

typedef struct {
    puna_str key;       /* NUL-terminated; NULL once the entry is removed */
    puna_key_type type; /* of the items, for an array */
    bool is_array;
    size_t count;
    void *items;
} puna_metadata_entry;

/* A zeroed one is empty. */
typedef struct puna_metadata {
    puna_metadata_entry *entries; /* in the order of their adding */
    size_t count, capacity;
    puna_map by_key;
    puna_arena arena;
} puna_metadata;

/* In memory: a bool is a byte, and a string a puna_str. */
size_t puna_key_type_size(puna_key_type type);
const char *puna_key_type_name(puna_key_type type);

/* Both copy the key, which takes the place of an equal one, and return zeroed room for the value or its items.
 * NULL when out of memory. */
void *puna_metadata_add(puna_metadata *m, puna_str key, puna_key_type type);
void *puna_metadata_add_array(puna_metadata *m, puna_str key, puna_key_type type, size_t count);
/* The same with a value, of which a string is copied too. False when out of memory. */
bool puna_metadata_set(puna_metadata *m, const char *key, puna_key_type type, const void *value);
bool puna_metadata_set_text(puna_metadata *m, const char *key, puna_str text);
/* Adds an entry of other metadata, whose strings it borrows. */
bool puna_metadata_copy(puna_metadata *m, const puna_metadata_entry *entry);
void puna_metadata_remove(puna_metadata *m, const char *key);
void puna_metadata_free(puna_metadata *m);

bool puna_metadata_has(const puna_metadata *m, const char *key);
/* NULL if absent. */
const puna_metadata_entry *puna_metadata_find(const puna_metadata *m, const char *key);
/* An item of an entry that holds no strings. */
double puna_metadata_number(const puna_metadata_entry *entry, size_t index);

/* Each getter leaves its results alone if the key is absent, so set the default first. A value of another type,
 * or outside [min, max], fails with a message that names the key. Results belong to the metadata. */
puna_status puna_metadata_int(const puna_metadata *m, const char *key, int64_t min, int64_t max, int64_t *out,
                              puna_error *err);
puna_status puna_metadata_float(const puna_metadata *m, const char *key, double min, double max, double *out,
                                puna_error *err);
puna_status puna_metadata_bool(const puna_metadata *m, const char *key, bool *out, puna_error *err);
puna_status puna_metadata_string(const puna_metadata *m, const char *key, puna_str *out, puna_error *err);

/* Arrays. Elements are aligned. */
puna_status puna_metadata_strings(const puna_metadata *m, const char *key, const puna_str **items, size_t *count,
                                  puna_error *err);
puna_status puna_metadata_ints(const puna_metadata *m, const char *key, const int32_t **items, size_t *count,
                               puna_error *err);
puna_status puna_metadata_floats(const puna_metadata *m, const char *key, const float **items, size_t *count,
                                 puna_error *err);
puna_status puna_metadata_bytes(const puna_metadata *m, const char *key, puna_str *out, puna_error *err);
puna_status puna_metadata_bools(const puna_metadata *m, const char *key, const uint8_t **items, size_t *count,
                                puna_error *err);
