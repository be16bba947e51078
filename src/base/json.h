/* JSON as people save it. */
#pragma once

#include <jansson.h>

#include "base/str.h"

/* Accepts a byte order mark and NULs, in keys too. Errors give `name`, line and column. Free with json_decref.
 * Up to eight integers beyond 64 bits are taken as reals. */
puna_status puna_json_parse(puna_str text, const char *name, json_t **out, puna_error *err);

/* Reads a file that must hold a JSON object. Explains Git LFS pointers and web pages. A few integers beyond 64
 * bits are taken as reals, and Python's Infinity as a huge one. */
puna_status puna_json_load(const char *path, json_t **out, puna_error *err);

/* Empty unless `value` is a string. */
puna_str puna_json_str(const json_t *value);
