/* From the CUDA runtime's errors to Puna's. */
#pragma once

#include <cuda_runtime_api.h>

#include "base/error.h"

static inline puna_status puna_cuda_status(cudaError_t error, puna_error *err) {
    if (error == cudaSuccess) return PUNA_OK;
    if (error == cudaErrorMemoryAllocation)
        return puna_fail(err, PUNA_ERR_MEMORY, "CUDA ran out of memory; try a smaller -c, or a larger --fit-target");
    return puna_fail(err, PUNA_ERR_DEVICE, "CUDA failed: %s (%s)", cudaGetErrorString(error), cudaGetErrorName(error));
}

/* In a function that has an `err`. */
#define PUNA_CUDA_TRY(call) PUNA_TRY(puna_cuda_status((call), err))
