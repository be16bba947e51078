/* Kernels for expanded weights. Packed ones are bound by memory, and keep those of AVX2. */
#include "backend/cpu/x86/vnni.h"

PUNA_EACH_FORM(DEFINE_KERNEL)

void puna_add_avxvnni_products(puna_kernels *kernels) { PUNA_EACH_FORM(ADD_KERNEL) }
