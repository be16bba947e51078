/* A model's keys and values, under GGUF's names. */
#pragma once

#include "base/str.h"

typedef struct puna_metadata puna_metadata;

bool puna_metadata_has(const puna_metadata *m, const char *key);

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
