/* The ways to add up a value over several GPUs. */
#pragma once

#include "backend/collective.h"
#include "backend/cuda/program.h"

extern const puna_collectives puna_cuda_nccl, puna_cuda_copies;

typedef struct {
    float *floats;
    size_t count;
} puna_cuda_summand;

/* A member's own terms of a sum, which are made zero unless it contributes. */
puna_status puna_cuda_find_summand(const puna_cuda *cuda, puna_value value, bool contributes, puna_cuda_summand *out,
                                   puna_error *err);
