/* GGUF's quantised blocks. `scale` and `offset` fields are F16 bits. */
#pragma once

#include "base/half.h"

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

/* In Q2_K, Q3_K and TQ2_0, weight 128h + 32k + i, for i < 32, has two bits at bit 2k of low[32h + i]. */

/* Sixteen groups of 16 weights: scale * (groups[g] & 15) * q - offset * (groups[g] >> 4). */
typedef struct {
    uint8_t groups[16], low[64];
    uint16_t scale, offset;
} puna_block_q2_k;

/* Sixteen groups of 16 weights: scale * group_scale * (q - 4). Bit k of high[i] is the third bit of weight 32k + i. */
typedef struct {
    uint8_t high[32], low[64], groups[12];
    uint16_t scale;
} puna_block_q3_k;

/* From -32 to 31. */
static inline int puna_q3_k_group_scale(const uint8_t *groups, int g) {
    return ((groups[g % 8] >> g / 8 * 4 & 15) | (groups[8 + g % 4] >> g / 4 * 2 & 3) << 4) - 32;
}

/* ---- Four bits that index a table of codebooks.h. Each 16 bytes of `low` hold 32 weights as in Q4_0. ---- */

typedef struct {
    uint16_t scale;
    uint8_t low[16];
} puna_block_iq4_nl; /* scale * iq4_values[q] */

/* Eight groups of 32 weights: scale * group_scale * iq4_values[q]. */
typedef struct {
    uint16_t scale, groups_high;
    uint8_t groups_low[4], low[128];
} puna_block_iq4_xs;

/* From -32 to 31. */
static inline int puna_iq4_xs_group_scale(const puna_block_iq4_xs *b, int g) {
    return ((b->groups_low[g / 2] >> g % 2 * 4 & 15) | (b->groups_high >> 2 * g & 3) << 4) - 32;
}

/* 2^(exponent - 128) * fp4_values[q], for every exponent: 255 is not NaN. The block has 17 bytes and no alignment. */
typedef struct {
    uint8_t exponent, low[16];
} puna_block_mxfp4;

static inline float puna_mxfp4_scale(uint8_t exponent) {
    return puna_float_from_bits(exponent < 2 ? 0x200000u << exponent : (exponent - 1u) << 23);
}

/* Four groups of 16 weights: puna_nvfp4_scale(group_scales[g]) * fp4_values[q]. Unlike in the types above, byte
 * 8g + i holds weights i (low half) and i + 8 of group g. */
typedef struct {
    uint8_t group_scales[4], low[32];
} puna_block_nvfp4;

/* Half the value of an E4M3 number whose sign is ignored. Its NaN, 0x7f, counts as zero; 0xff does not. */
static inline float puna_nvfp4_scale(uint8_t bits) {
    const int exponent = bits >> 3 & 15, fraction = bits & 7;
    return bits == 0x7f ? 0 : (float)(exponent ? (8 + fraction) << (exponent - 1) : fraction) / 1024;
}

/* ---- Codewords of codebooks.h, 256 weights to a block ----
 * A run is 8 weights. In the IQ2 and IQ3 types, bit i of a run's signs negates its weight i. */

/* Where only seven signs are stored, the eighth makes the number of negative weights even. */
static inline uint8_t puna_even_signs(unsigned seven) {
    return (uint8_t)(seven | (0x6996u >> ((seven ^ seven >> 4) & 15) & 1) << 7);
}

/* Two halves, since blocks are aligned to two bytes only. Run r of the group has its seven signs at bit 7r, and the
 * top four bits are the group's s. */
typedef struct {
    uint16_t low, high;
} puna_signs_and_scale;

static inline uint32_t puna_signs_and_scale_bits(puna_signs_and_scale word) {
    return word.low | (uint32_t)word.high << 16;
}

/* Eight groups of 32 weights: scale * (2s + 1) / 8 * codeword * sign. */
typedef struct {
    uint16_t scale;
    struct {
        uint8_t codes[4];
        puna_signs_and_scale rest;
    } groups[8];
} puna_block_iq2_xxs;

/* Sixteen groups of 16 weights: scale * (2s + 1) / 8 * codeword * sign, where s is half g % 2 of groups[g / 2].
 * A run has its code in the low nine bits, and seven signs above. */
typedef struct {
    uint16_t scale, runs[32];
    uint8_t groups[8];
} puna_block_iq2_xs;

/* Scaled as IQ2_XS. The code of run r has two more bits, at bit 2(r % 4) of codes_high[r / 4]. */
typedef struct {
    uint16_t scale;
    uint8_t codes[32], signs[32], codes_high[8], groups[8];
} puna_block_iq2_s;

/* Eight groups of 32 weights: scale * (2s + 1) / 4 * codeword * sign. A code covers four weights. */
typedef struct {
    uint16_t scale;
    uint8_t codes[64];
    puna_signs_and_scale groups[8];
} puna_block_iq3_xxs;

/* Eight groups of 32 weights: scale * (2s + 1) * codeword * sign, where s is half g % 2 of groups[g / 2].
 * Code c covers four weights, and its ninth bit is bit c % 8 of codes_high[c / 8]. */
typedef struct {
    uint16_t scale;
    uint8_t codes[64], codes_high[8], signs[32], groups[4];
} puna_block_iq3_s;

/* Eight groups of 32 weights: scale * (2s + 1) * (codeword + shift). groups[g] has the top three bits of the code of
 * its run r at bit 3r, and s in bits 12 to 14. The shift is 1/8, or -1/8 if bit 15 is set. */
typedef struct {
    uint16_t scale;
    uint8_t codes[32];
    uint16_t groups[8];
} puna_block_iq1_s;

/* Sixteen groups of 16 weights, with the formula of IQ1_S. Half r % 2 of runs[r / 2] has the top three bits of the
 * code of run r, and above them the sign of its shift. Group g has s at bit 3(g % 4) of groups[g / 4]. */
typedef struct {
    uint8_t codes[32], runs[16];
    uint16_t groups[4];
} puna_block_iq1_m;

/* The F16 scale is spread over the top four bits of `groups`, lowest first. */
static inline uint16_t puna_iq1_m_scale(const uint16_t *groups) {
    return (uint16_t)(groups[0] >> 12 | (groups[1] >> 12) << 4 | (groups[2] >> 12) << 8 | (groups[3] & 0xf000));
}

/* ---- One scale, and two bits or fewer ---- */

/* 256 weights: scale * (q - 1), with q a digit in base 3. Digit k of byte i is weight 32k + i in `first`,
 * 160 + 16k + i in `second`, and 240 + 4k + i in `third`, whose bytes have four digits rather than five. */
typedef struct {
    uint8_t first[32], second[16], third[4];
    uint16_t scale;
} puna_block_tq1_0;

/* A byte is a fraction of 256, and this is its digit k after the point. */
static inline int puna_tq1_0_digit(uint8_t byte, int k) {
    for (; k > 0; k--) byte = (uint8_t)(byte * 3);
    return byte * 3 >> 8;
}

/* 256 weights: scale * (q - 1). Ternary models never have q = 3. */
typedef struct {
    uint8_t low[64];
    uint16_t scale;
} puna_block_tq2_0;

/* 128 weights: weight i is `scale` if bit i % 8 of bits[i / 8] is set, else -scale. */
typedef struct {
    uint16_t scale;
    uint8_t bits[16];
} puna_block_q1_0;

/* 64 weights: scale * (q - 1), with q of weight i at bit 2(i % 4) of low[i / 4]. */
typedef struct {
    uint16_t scale;
    uint8_t low[16];
} puna_block_q2_0;
