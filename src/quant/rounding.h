/* Rounding that vectorises, and that turns NaN into a valid level. */
#pragma once

#include "base/half.h"

/* Adding this leaves a small float rounded to a whole number, in the low bits of the sum. */
#define PUNA_ROUNDER 0x1.8p23f

static inline float puna_larger(float value, float least) { return value > least ? value : least; }

static inline float puna_smaller(float value, float most) { return value < most ? value : most; }

/* The nearest whole number within the bounds; `lowest` for NaN. */
static inline float puna_round_within(float value, float lowest, float highest) {
    const float shifted = value + PUNA_ROUNDER;
    return puna_smaller(puna_larger(shifted - PUNA_ROUNDER, lowest), highest);
}

static inline float puna_inverse(float scale) { return scale != 0 ? 1 / scale : 0; }

/* `chosen` where the mask is all ones, and `other` where it is zero. Unlike a condition, this always vectorises. */
static inline float puna_blend(uint32_t mask, float chosen, float other) {
    return puna_float_from_bits((puna_float_bits(chosen) & mask) | (puna_float_bits(other) & ~mask));
}

/* Marks a function whose plain loops gain from wider vectors. Both versions give the same bits. The second
 * mark also allows fused multiply-adds, which do not. */
#if defined(__x86_64__) && defined(__gnu_linux__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__)
#define PUNA_WIDE __attribute__((target_clones("avx2", "default")))
#if __GNUC__ >= 12
#define PUNA_FUSED __attribute__((target_clones("arch=x86-64-v3", "default"), optimize("fp-contract=fast")))
#endif
#else
#define PUNA_WIDE
#endif
#ifndef PUNA_FUSED
#define PUNA_FUSED PUNA_WIDE
#endif
