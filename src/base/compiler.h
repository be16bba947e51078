/* What compilers spell differently. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#if defined(__GNUC__) || defined(__clang__)
#define PUNA_ALWAYS_INLINE inline __attribute__((always_inline))

typedef max_align_t puna_most_aligned;

/* The place of the lowest bit that is set, which one must be. */
static inline int puna_lowest_bit(uint32_t bits) { return __builtin_ctz(bits); }
static inline int puna_lowest_bit64(uint64_t bits) { return __builtin_ctzll(bits); }
#else
#include <intrin.h>

#define PUNA_ALWAYS_INLINE __forceinline

typedef double puna_most_aligned; /* its C library names no such type */

static inline int puna_lowest_bit64(uint64_t bits) {
    unsigned long place;
    _BitScanForward64(&place, bits);
    return (int)place;
}
static inline int puna_lowest_bit(uint32_t bits) { return puna_lowest_bit64(bits); }
#endif
