/* Decides which ops run on the GPU. */
#pragma once

#include "engine/fit.h"
#include "engine/overrides.h"

typedef struct {
    const puna_graph *graph;
    int32_t layers;
    const puna_device *gpu; /* may be NULL */
    const puna_pin *pins;   /* by op */
} puna_placer;

/* The ops that were meant for the GPU but that it cannot run. */
typedef struct {
    size_t count;
    puna_op_kind first_kind;
    puna_error first_reason;
} puna_declined;

/* Fills the sites of the GPU's plan. The host runs every op that is not PUNA_RUNS_HERE in it. */
void puna_place_ops(const puna_placer *placer, const puna_fit *fit, const puna_limits *limits, puna_site *sites,
                    puna_declined *declined);
