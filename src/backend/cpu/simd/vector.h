/* The widest vectors that the including file is compiled for. The headers of this folder are written in these terms,
 * and serve AVX2, AVX-512 and NEON. */
#pragma once

#include <string.h>

#include "backend/cpu/kernels.h"

#if defined(__aarch64__)
#include "backend/cpu/neon/lanes.h"
#elif defined(__AVX512F__)
#include "backend/cpu/avx512/lanes.h"
#else
#include "backend/cpu/avx2/lanes.h"
#endif

#if defined(__GNUC__) && !defined(__SANITIZE_ADDRESS__)
/* Makes the compiler finish a sum here. Left alone, it reorders integer sums and spills their terms. */
#if defined(__aarch64__)
#define SETTLE(vector) __asm__ volatile("" : "+w"(vector))
#else
#define SETTLE(vector) __asm__ volatile("" : "+v"(vector))
#endif
/* Makes it load again what it needs again, rather than keep more than the registers hold. */
#define FORGET_LOADS __asm__ volatile("" ::: "memory")
#else
#define SETTLE(vector) (void)(vector)
#define FORGET_LOADS (void)0
#endif

PUNA_INLINE vfloat load_f16(const void *halves) { return V(cvtph_ps)(load_half_vector(halves)); }

/* Four bytes in every lane. As a float, since some processors then need no vector unit for it. */
PUNA_INLINE vint repeat_word(const void *bytes) {
    float word;
    memcpy(&word, bytes, sizeof word);
    return as_integers(V(set1_ps)(word));
}

/* Takes a number, since the address may lie past the end of the data. */
PUNA_INLINE void prefetch(uintptr_t address) {
    const char *line = (const char *)address; /* NOLINT(performance-no-int-to-ptr) */
#if defined(__aarch64__)
    __builtin_prefetch(line);
#else
    _mm_prefetch(line, _MM_HINT_T0);
#endif
}

/* Prefetches at least one line, and moves `*address` on by `bytes`. */
PUNA_INLINE void prefetch_stretch(uintptr_t *address, uintptr_t bytes) {
    uintptr_t line = *address;
    *address += bytes;
    do prefetch(line);
    while ((line += LINE_BYTES) < *address);
}

/* exp(x), to about two units in the last place. Zero below -80, so that no product of it is subnormal; finite above
 * 88; NaN stays NaN. */
PUNA_INLINE vfloat exp_lanes(vfloat x) {
    const lane_mask kept = COMPARE(x, V(set1_ps)(-80), _CMP_NLT_UQ);
    x = V(min_ps)(V(set1_ps)(88), x);
    /* x = n ln 2 + r. Adding `shifter` rounds n and leaves n + 127 in the low bits. */
    const vfloat shifter = V(set1_ps)(0x1.8p23f + 127);
    const vfloat shifted = V(fmadd_ps)(x, V(set1_ps)(1.44269504f), shifter);
    const vfloat n = V(sub_ps)(shifted, shifter);
    vfloat r = V(fnmadd_ps)(n, V(set1_ps)(0.693147182f), x);
    r = V(fmadd_ps)(n, V(set1_ps)(1.90465430e-9f), r);
    vfloat series = V(fmadd_ps)(r, V(set1_ps)(1.0f / 720), V(set1_ps)(1.0f / 120));
    series = V(fmadd_ps)(series, r, V(set1_ps)(1.0f / 24));
    series = V(fmadd_ps)(series, r, V(set1_ps)(1.0f / 6));
    series = V(fmadd_ps)(series, r, V(set1_ps)(0.5f));
    series = V(fmadd_ps)(series, r, V(set1_ps)(1));
    series = V(fmadd_ps)(series, r, V(set1_ps)(1));
    const vfloat power = as_floats(V(slli_epi32)(as_integers(shifted), 23));
    return keep_lanes(kept, V(mul_ps)(series, power));
}
