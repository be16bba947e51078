#include "backend/cpu/kernels.h"

#include "base/system.h"

puna_kernels puna_kernels_select(unsigned features) {
    puna_kernels kernels = {0};
    puna_fill_code_tables(&kernels.tables);
    puna_add_portable_expansion(&kernels);
    puna_add_portable_products(&kernels);
    if (features & PUNA_CPU_AVX2) {
#if defined(__x86_64__)
        puna_add_avx2_inputs(&kernels);
        puna_add_avx2_expanded(&kernels);
        puna_add_avx2_packed_small(&kernels);
        puna_add_avx2_packed_large(&kernels);
        puna_add_avx2_packed_tables(&kernels);
        puna_add_avx2_codebooks(&kernels);
#endif
    }
    return kernels;
}
