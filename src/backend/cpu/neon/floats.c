/* The float kernels, on pairs of NEON registers. */
#include "backend/cpu/simd/attention.h"
#include "backend/cpu/simd/recurrences.h"
#include "backend/cpu/simd/vectors.h"

void puna_add_neon_floats(puna_float_kernels *kernels) {
    add_vectors(kernels);
    add_attention(kernels);
    add_recurrences(kernels);
}
