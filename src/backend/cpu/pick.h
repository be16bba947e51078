/* The CANDIDATES op for one row, outside any step. */
#pragma once

#include "backend/backend.h"

/* Gives the bits that a step on `device` would, if that is one of the CPU's. */
void puna_cpu_pick(const puna_device *device, const puna_pick *pick, const float *logits, puna_candidates *out);
/* With the kernels for these features of the processor. */
void puna_cpu_pick_with(unsigned features, const puna_pick *pick, const float *logits, puna_candidates *out);
