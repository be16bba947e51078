/* Expansion, and kernels for expanded weights, on any AArch64 processor. */
#define PACKED false
#define USES_DOTPROD false
#define USES_I8MM false
#include "backend/cpu/neon/expansion.h"
#include "backend/cpu/neon/products.h"

void puna_add_neon_expanded(puna_kernels *kernels) {
    add_expansion(kernels);
    add_products(kernels);
}
