/* Sends matrices to the device: threads read rows into pinned buffers, and kernels turn them into tiles. */
#pragma once

#include "backend/cuda/kernels/kernels.h"

typedef struct {
    const puna_tensor *tensor;
    const uint8_t *held; /* the tensor's bytes; NULL reads them from the tensor */
    bool is_pinned;      /* the device can read `held` itself */
    puna_cuda_matrix matrix;
    int side;      /* as in puna_cuda_source_rows */
    float *floats; /* if set, the rows go here as they are, and not to the matrix */
} puna_cuda_load;

typedef struct puna_cuda_uploader puna_cuda_uploader;

/* The device memory that an uploader takes, for loads of `total_bytes` whose longest row has `row_bytes`. */
size_t puna_cuda_uploader_bytes(int threads, size_t total_bytes, size_t row_bytes);
puna_status puna_cuda_uploader_create(int device, int threads, size_t total_bytes, size_t row_bytes,
                                      puna_cuda_uploader **out, puna_error *err);
void puna_cuda_uploader_free(puna_cuda_uploader *uploader);

/* Writes to the matrices once `vacant` has happened; what is queued afterwards sees all of them. Returns when the last
 * row has been read. `reporter` may be NULL. */
puna_status puna_cuda_upload(puna_cuda_uploader *uploader, const puna_cuda_load *loads, size_t n_loads,
                             cudaEvent_t vacant, const puna_cuda_queue *queue, const puna_reporter *reporter,
                             puna_error *err);
