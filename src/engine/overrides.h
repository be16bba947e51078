/* --override-tensor: patterns that tie weights, and so the ops that read them, to a device. */
#pragma once

#include "graph/graph.h"

typedef enum { PUNA_PIN_NONE, PUNA_PIN_GPU, PUNA_PIN_HOST } puna_pin;

/* Sets a pin for each op from "REGEX=BUFFER,...". A tensor follows the first pattern found in its name; an op with
 * tensors on both sides goes to the host. `gpu_name` is NULL if no GPU is used. */
puna_status puna_overrides_apply(const char *overrides, const puna_graph *graph, const char *gpu_name,
                                 const puna_reporter *reporter, puna_pin *pins, puna_error *err);
