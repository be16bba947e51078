#include "backend/cpu/kernels.h"

#include "base/system.h"

puna_kernels puna_kernels_select(unsigned features) {
    puna_kernels kernels = {0};
    puna_add_portable_products(&kernels);
    if (features & PUNA_CPU_AVX2) {
#if defined(__x86_64__)
        puna_add_avx2_inputs(&kernels);
        puna_add_avx2_products(&kernels);
#endif
    }
    return kernels;
}
