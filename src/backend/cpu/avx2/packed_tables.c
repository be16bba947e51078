/* Kernels for packed types whose four bits index a table. */
#include "backend/cpu/avx2/products.h"

#define EACH_TYPE(X) X(PUNA_IQ4_NL) X(PUNA_IQ4_XS) X(PUNA_MXFP4) X(PUNA_NVFP4)

EACH_TYPE(DEFINE_TYPE_KERNELS)

void puna_add_avx2_packed_tables(puna_kernels *kernels) { EACH_TYPE(ADD_TYPE_KERNELS) }
