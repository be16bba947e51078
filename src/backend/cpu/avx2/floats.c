/* The float kernels, on 256-bit vectors. */
#include "backend/cpu/simd/attention.h"
#include "backend/cpu/simd/recurrences.h"
#include "backend/cpu/simd/vectors.h"

void puna_add_avx2_floats(puna_float_kernels *kernels) {
    add_vectors(kernels);
    add_attention(kernels);
    add_recurrences(kernels);
}
