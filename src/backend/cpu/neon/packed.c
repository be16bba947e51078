/* Kernels for packed weights, on any AArch64 processor. */
#define PACKED true
#define USES_DOTPROD false
#define USES_I8MM false
#include "backend/cpu/neon/products.h"

void puna_add_neon_packed(puna_kernels *kernels) { add_products(kernels); }
