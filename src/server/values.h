/* JSON from clients and for them. */
#pragma once

#include "base/alloc.h"
#include "base/json.h"

/* ---- Reading. Null counts as absent, which leaves the result alone. Errors name the field. ---- */

/* The body must be an object. Half a surrogate pair, which JavaScript lets through, becomes U+FFFD. */
puna_status puna_body_parse(puna_buf *body, json_t **out, puna_error *err);

json_t *puna_field(const json_t *object, const char *key);
/* Empty unless it is a string. */
puna_str puna_field_text(const json_t *object, const char *key);
bool puna_field_equals(const json_t *object, const char *key, const char *text);

#define puna_field_refuse(key, wanted, err) puna_fail((err), PUNA_ERR_ARGUMENT, "\"%s\" must be %s", (key), (wanted))

/* For strings, lists and objects. Only the second minds if the field is absent. */
puna_status puna_field_expect(const json_t *object, const char *key, json_type type, puna_error *err);
puna_status puna_field_require(const json_t *object, const char *key, json_type type, puna_error *err);

puna_status puna_field_flag(const json_t *object, const char *key, bool *out, puna_error *err);
puna_status puna_field_real(const json_t *object, const char *key, float *out, puna_error *err);
/* With a `max` of INT32_MAX, larger 64-bit numbers count as that. */
puna_status puna_field_int(const json_t *object, const char *key, int32_t min, int32_t max, int32_t *out,
                           puna_error *err);

/* Refuses the first of the keys that has more than an empty value. NULL ends the list. */
puna_status puna_fields_refuse(const json_t *object, const char *const *keys, puna_error *err);

/* Calls `read` with each item of a list of objects, and puts "KEY[INDEX]" before its error. */
puna_status puna_field_each(const json_t *object, const char *key,
                            puna_status (*read)(void *user, json_t *item, puna_error *err), void *user,
                            puna_error *err);

/* ---- Building. NULL stands for a lack of memory, and spreads to whatever it is put in. ---- */

/* Both take the value. */
void puna_put(json_t **object, const char *key, json_t *value);
void puna_append(json_t **list, json_t *value);
/* If `from` has the field. */
void puna_put_field(json_t **object, const char *key, const json_t *from, const char *from_key);

/* With U+FFFD for bytes that are not UTF-8. */
json_t *puna_value_text(puna_str text);
json_t *puna_value_bytes(puna_str bytes);
/* The shortest decimal that gives this float. JSON has no infinity, so that becomes the largest float. */
json_t *puna_value_float(float number);

/* Finite ones, with `separator` between them. Each has the nine digits that give it back, and takes little time. */
void puna_floats_write(const float *values, size_t count, char separator, puna_buf *out);

/* Compact, and with no more digits than a number needs. */
void puna_value_write(const json_t *value, puna_buf *out);
