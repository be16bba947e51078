/* Translates a Hugging Face config.json into GGUF's keys. Errors go to the builder. */
#pragma once

#include "base/json.h"
#include "model/builder.h"

/* The file's object, or one inside it. */
typedef struct {
    puna_builder *b;
    json_t *json;
} puna_config;

/* The one file that holds a list. */
#define PUNA_MODULE_LIST "modules.json"

/* A file of the model's folder. Release its `json`, which is NULL after a failure, or if the file is absent and not
 * required. */
puna_config puna_config_open(puna_builder *b, const char *name, bool required);

/* NULL if the setting is absent or null, in which case the getters give their fallback. It may be PUNA_REQUIRED. */
json_t *puna_config_get(puna_config c, const char *name);
int puna_config_int(puna_config c, const char *name, int fallback, int min, int max);
double puna_config_float(puna_config c, const char *name, double fallback, double min, double max);
bool puna_config_bool(puna_config c, const char *name, bool fallback);
puna_str puna_config_string(puna_config c, const char *name, const char *fallback);

/* True, or a number other than zero. */
static inline bool puna_config_is_on(const json_t *value) {
    return json_is_true(value) || json_number_value(value) != 0;
}

/* The first name if that setting is there, else the second. */
const char *puna_config_either(puna_config c, const char *name, const char *other);

typedef struct {
    const char *name; /* NULL ends a list */
    double value;
} puna_setting;

/* Gives the settings these values where they are absent. One that is null stays so. */
void puna_config_assume(puna_config c, const puna_setting *settings);
/* Replaces a setting, and takes over the value. */
void puna_config_put(puna_config c, const char *name, json_t *value);
/* Removes a setting that the family has dealt with, and that would otherwise be refused. */
void puna_config_drop(puna_config c, const char *name);

/* Fails, naming the setting and its value. */
void puna_config_refuse(puna_config c, const char *name);
/* Refuses the setting unless it is absent, null, false, zero or empty. */
void puna_config_refuse_if_set(puna_config c, const char *name);

/* Keys are named without the architecture's prefix. A string must outlive the model. */
void puna_set_int(puna_builder *b, const char *name, int value);
void puna_set_ints(puna_builder *b, const char *name, const int *values, int count);
void puna_set_flags(puna_builder *b, const char *name, const int *flags, int count);
void puna_set_float(puna_builder *b, const char *name, double value);
void puna_set_bool(puna_builder *b, const char *name, bool value);
void puna_set_string(puna_builder *b, const char *name, const char *value);

/* Sets `key` to a size from 1 to `max`, and returns it. */
int puna_config_size(puna_config c, const char *name, const char *key, int fallback, int max);
/* Sets `key` to a positive number, and returns it. */
double puna_config_factor(puna_config c, const char *name, const char *key, double fallback);

/* What every family's config may hold: tied embeddings and a quantisation. */
void puna_config_common(puna_config c, bool tied_by_default);

/* The language model's settings: the nested "text_config" over the outer ones, if there is one. The tensors of the
 * other towers are then passed over. */
puna_config puna_config_of_text(puna_config c);
/* Refuses the features that most families lack, unless they have been dropped. */
void puna_config_refuse_features(puna_config c);

/* From generation_config.json to general.sampling.*. */
void puna_config_sampling(puna_config c);
