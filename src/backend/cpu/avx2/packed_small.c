/* Kernels for packed floats and plain small blocks. */
#include "backend/cpu/avx2/products.h"

#define EACH_TYPE(X) \
    X(PUNA_F32) \
    X(PUNA_F16) \
    X(PUNA_BF16) \
    X(PUNA_Q8_0) X(PUNA_Q4_0) X(PUNA_Q4_1) X(PUNA_Q5_0) X(PUNA_Q5_1) X(PUNA_Q1_0) X(PUNA_Q2_0) X(PUNA_TQ2_0)

EACH_TYPE(DEFINE_TYPE_KERNELS)

void puna_add_avx2_packed_small(puna_kernels *kernels) {
    EACH_TYPE(ADD_TYPE_KERNELS)
    kernels->types[PUNA_TQ1_0] = kernels->types[PUNA_TQ2_0];
}
