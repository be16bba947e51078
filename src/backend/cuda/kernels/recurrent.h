/* The kernels for recurrent mixers. Each takes its op with the vectors in device memory. */
#pragma once

#include "backend/cuda/kernels/page.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    puna_cuda_operands io;
    puna_cuda_runs runs;
    puna_cuda_cache cache;
    int group;
} puna_cuda_recurrent_args;

/* Of DELTA's key_size, and SCAN's state_size. */
enum { PUNA_CUDA_MAX_STATE_ROWS = 256 };

void puna_cuda_conv(puna_cuda_queue *queue, const puna_cuda_recurrent_args *args, const puna_conv_op *op);
void puna_cuda_scan(puna_cuda_queue *queue, const puna_cuda_recurrent_args *args, const puna_scan_op *op);
void puna_cuda_delta(puna_cuda_queue *queue, const puna_cuda_recurrent_args *args, const puna_delta_op *op);
void puna_cuda_compress(puna_cuda_queue *queue, const puna_cuda_recurrent_args *args, const puna_compress_op *op);

#ifdef __cplusplus
}
#endif
