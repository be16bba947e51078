/* Kernels for packed codebook types. Look-ups bound them rather than memory, so they have one small tile. */
#define READS_BOOKS true
#include "backend/cpu/avx2/products.h"

#define EACH_TYPE(X) \
    X(PUNA_IQ3_XXS) X(PUNA_IQ3_S) X(PUNA_IQ2_XXS) X(PUNA_IQ2_XS) X(PUNA_IQ2_S) X(PUNA_IQ1_S) X(PUNA_IQ1_M)

EACH_TYPE(DEFINE_TYPE_KERNELS)

void puna_add_avx2_codebooks(puna_kernels *kernels) { EACH_TYPE(ADD_TYPE_KERNELS) }
