#include "backend/cpu/float_kernels.h"

#include "base/processor.h"

puna_float_kernels puna_float_kernels_select(unsigned features) {
    puna_float_kernels kernels = {0};
    puna_add_portable_vectors(&kernels);
    puna_add_portable_pages(&kernels);
    puna_add_portable_attention(&kernels);
    puna_add_portable_recurrences(&kernels);
    if (features & PUNA_CPU_AVX2) {
#if defined(__x86_64__)
        puna_add_avx2_pages(&kernels);
        puna_add_avx2_floats(&kernels);
        if (features & PUNA_CPU_AVX512) puna_add_avx512_floats(&kernels);
#endif
    }
#if defined(__aarch64__)
    if (features & PUNA_CPU_NEON) {
        puna_add_neon_pages(&kernels);
        puna_add_neon_floats(&kernels);
    }
#endif
    return kernels;
}
