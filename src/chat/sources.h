/* Finds a model's chat templates, and the special tokens that they may name. */
#pragma once

#include "chat/template.h"
#include "jinja/jinja.h"

typedef struct {
    puna_jinja *usual;     /* NULL if the model has no template */
    puna_jinja *for_tools; /* NULL if the usual one serves for tools too */
    json_t *defaults;      /* variables such as bos_token */
} puna_chat_sources;

/* Fills a zeroed `out`, which must be cleared even after a failure. */
puna_status puna_chat_sources_load(const puna_chat_template_origin *origin, puna_chat_sources *out, puna_error *err);
void puna_chat_sources_clear(puna_chat_sources *sources);
