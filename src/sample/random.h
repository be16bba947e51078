/* Random numbers with no state: the same key and index always give the same bits. */
#pragma once

#include <stdint.h>

/* Output `index` of the SplitMix64 generator seeded with `key`. */
static inline uint64_t puna_random_bits(uint64_t key, uint64_t index) {
    uint64_t bits = key + (index + 1) * 0x9e3779b97f4a7c15u;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9u;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebu;
    return bits ^ bits >> 31;
}

/* In [0, 1). */
static inline double puna_random_unit(uint64_t key, uint64_t index) {
    return (double)(puna_random_bits(key, index) >> 11) * 0x1p-53;
}
