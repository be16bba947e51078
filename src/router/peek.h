/* The few fields of a request that the router needs. A body may have many megabytes, and parsing it all would hold up
 * every stream. So it is only skimmed here, and the child judges whether it is valid. */
#pragma once

#include "base/json.h"

typedef struct {
    json_t *fields; /* "model", "name" and "keep_alive", where present; for json_decref */
    bool has_input; /* a "prompt", "suffix" or "messages" that is not empty */
} puna_peeked;

/* Reads a JSON object, or the model of a multipart form. */
puna_peeked puna_peek(puna_str body);

/* Ollama's "keep_alive": seconds, or a duration such as "1h30m". Negative is for ever. */
puna_status puna_keep_alive_read(const json_t *value, double *seconds, puna_error *err);
