/* Kernels for packed K-quants. */
#include "backend/cpu/avx2/products.h"

#define EACH_TYPE(X) X(PUNA_Q2_K) X(PUNA_Q3_K) X(PUNA_Q4_K) X(PUNA_Q5_K) X(PUNA_Q6_K)

EACH_TYPE(DEFINE_TYPE_KERNELS)

void puna_add_avx2_packed_large(puna_kernels *kernels) { EACH_TYPE(ADD_TYPE_KERNELS) }
