/* GGUF's quantised blocks. `scale` and `offset` fields are F16 bits. */
#pragma once

#include <stdint.h>

/* In the 32-weight types, byte i of `low` holds weight i in its low half and weight i + 16 in its high half,
 * and bit i of `high` (little-endian) is the fifth bit of weight i. */
typedef struct {
    uint16_t scale;
    uint8_t low[16];
} puna_block_q4_0; /* scale * (q - 8) */

typedef struct {
    uint16_t scale, offset;
    uint8_t low[16];
} puna_block_q4_1; /* scale * q + offset */

typedef struct {
    uint16_t scale;
    uint8_t high[4], low[16];
} puna_block_q5_0; /* scale * (q - 16) */

typedef struct {
    uint16_t scale, offset;
    uint8_t high[4], low[16];
} puna_block_q5_1; /* scale * q + offset */

typedef struct {
    uint16_t scale;
    int8_t q[32];
} puna_block_q8_0; /* scale * q */

/* Q4_K and Q5_K hold eight groups of 32 weights: scale * group_scale * q - offset * group_offset.
 * Byte 32 * p + i of `low` holds weight i of group 2p (low half) and of group 2p + 1 (high half).
 * Bit g of high[i] is the fifth bit of weight i of group g. */
typedef struct {
    uint16_t scale, offset;
    uint8_t groups[12], low[128];
} puna_block_q4_k;

typedef struct {
    uint16_t scale, offset;
    uint8_t groups[12], high[32], low[128];
} puna_block_q5_k;

/* Sixteen groups of 16 weights: scale * group_scale * (q - 32). Weight 128h + 32k + i, for i < 32, has its low
 * four bits in half k / 2 of low[64h + 32(k % 2) + i], and its top two at bit 2k of high[32h + i]. */
typedef struct {
    uint8_t low[128], high[64];
    int8_t group_scales[16];
    uint16_t scale;
} puna_block_q6_k;

/* The 6-bit scale and offset of group g, from the 12 `groups` bytes of Q4_K or Q5_K. */
static inline uint8_t puna_k_group_scale(const uint8_t *groups, int g) {
    return (uint8_t)(g < 4 ? groups[g] & 63 : (groups[g + 4] & 15) | (groups[g - 4] >> 6) << 4);
}

static inline uint8_t puna_k_group_offset(const uint8_t *groups, int g) {
    return (uint8_t)(g < 4 ? groups[g + 4] & 63 : groups[g + 4] >> 4 | (groups[g] >> 6) << 4);
}
