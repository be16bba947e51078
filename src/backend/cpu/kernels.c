#include "backend/cpu/kernels.h"

#include "base/processor.h"

puna_kernels puna_kernels_select(unsigned features) {
    puna_kernels kernels = {.tile_panels = 8, .least_panels = 1};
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
        if (features & PUNA_CPU_AVX_VNNI) puna_add_avxvnni_products(&kernels);
        if (features & PUNA_CPU_AVX512) puna_add_avx512_products(&kernels);
#if !defined(_WIN32)
        if (features & PUNA_CPU_AMX) puna_add_amx_products(&kernels);
#endif
#endif
    }
#if defined(__aarch64__)
    if (features & PUNA_CPU_NEON) {
        puna_add_neon_inputs(&kernels);
        puna_add_neon_float_products(&kernels);
        puna_add_neon_expanded(&kernels);
        puna_add_neon_packed(&kernels);
    }
    if (features & PUNA_CPU_DOTPROD) {
        puna_add_dotprod_expanded(&kernels);
        puna_add_dotprod_packed(&kernels);
    }
    if (features & PUNA_CPU_I8MM) puna_add_i8mm_expanded(&kernels);
#endif
    return kernels;
}
