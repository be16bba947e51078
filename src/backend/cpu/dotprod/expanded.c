/* Kernels for expanded weights, with SDOT. They read NEON's expansion. */
#define PACKED false
#define USES_DOTPROD true
#define USES_I8MM false
#include "backend/cpu/neon/products.h"

void puna_add_dotprod_expanded(puna_kernels *kernels) { add_products(kernels); }
