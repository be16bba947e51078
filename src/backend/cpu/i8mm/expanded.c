/* Expansion into pairs of rows, and kernels for those, with SMMLA. */
#define PACKED false
#define USES_DOTPROD true
#define USES_I8MM true
#include "backend/cpu/neon/expansion.h"
#include "backend/cpu/neon/products.h"

void puna_add_i8mm_expanded(puna_kernels *kernels) {
    add_expansion(kernels);
    add_products(kernels);
}
