/* Kernels for packed weights, with SDOT. The i8mm level keeps them. */
#define PACKED true
#define USES_DOTPROD true
#define USES_I8MM false
#include "backend/cpu/neon/products.h"

void puna_add_dotprod_packed(puna_kernels *kernels) { add_products(kernels); }
