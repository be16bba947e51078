/* The kernels for ops on parts of a row. Each takes its op with the vectors in device memory. */
#pragma once

#include "backend/cuda/kernels/kernels.h"

#ifdef __cplusplus
extern "C" {
#endif

void puna_cuda_elementwise(puna_cuda_queue *queue, const puna_cuda_operands *io, const puna_elementwise_op *op);
/* Stretch k of row r of `out` is row slots[r * used + k] of `in`, plus the residual. */
void puna_cuda_gather_choices(puna_cuda_queue *queue, const puna_cuda_operands *io, const int32_t *slots, int used);
void puna_cuda_norm_columns(puna_cuda_queue *queue, const puna_cuda_operands *io, const puna_norm_op *op,
                            const puna_norm *norm);
void puna_cuda_mix_streams(puna_cuda_queue *queue, const puna_cuda_operands *io, const puna_mix_streams_op *op);
void puna_cuda_stream_weights(puna_cuda_queue *queue, const puna_cuda_operands *io, const puna_stream_weights_op *op);

#ifdef __cplusplus
}
#endif
