/* The flags that decide which tokens a reply gets: samplers, logit bias, and a grammar or a schema. */
#pragma once

#include "cli/args.h"
#include "engine/engine.h"

/* Zero it first. */
typedef struct {
    puna_sampling sampling;
    json_t *schema;        /* or NULL */
    puna_grammar *grammar; /* from the schema or from GBNF; or NULL */
} puna_steering;

static inline bool puna_steering_has_gbnf(const puna_steering *steering) {
    return steering->grammar && !steering->schema;
}

/* Lays the flags over the model's recommendations. */
puna_status puna_steering_read(puna_steering *steering, const puna_args *args, const puna_model *model,
                               puna_request_options *options, puna_error *err);
void puna_steering_free(puna_steering *steering);

/* The texts of -r, with escapes expanded. They lie in the arena of `args`. */
puna_status puna_steering_read_stops(const puna_args *args, const puna_str **out, size_t *count, puna_error *err);
