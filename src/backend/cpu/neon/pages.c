/* Brings a block of a page into the form that attention's products read. A register is a line of bytes. */
#include <arm_neon.h>

#include "backend/cache_rounding.h"
#include "backend/cpu/float_kernels.h"

enum { LOW_LINES = GROUP_COLS / 2, PANEL_BYTES = PUNA_PAGE_TOKENS * PANEL_ROWS };

/* `fifth` has all ones where that bit is set. Five-bit levels are evenly spaced, so it is added after the table. */
PUNA_INLINE void store_levels(int8_t *to, int8x16_t levels, uint8x16_t codes, uint8x16_t fifth) {
    vst1q_s8(to, vqtbl1q_s8(levels, codes) + vreinterpretq_s8_u8(fifth & 16));
}

PUNA_INLINE void widen_keys(const puna_kv_block *block, bool has_high, int8x16_t levels, int8_t *bytes) {
    const uint8_t *low = block->data;
    for (size_t slot = 0; slot < PUNA_PAGE_TOKENS; slot += PANEL_ROWS) {
        for (size_t group = 0; group < block->head_size / GROUP_COLS; group++, bytes += GROUP_COLS * PANEL_ROWS) {
            uint8x16x4_t high = {0};
            if (has_high) high = vld4q_u8(block->high + (group * PUNA_PAGE_TOKENS + slot) * 4);
            UNROLL
            for (int e = 0; e < LOW_LINES; e++, low += PANEL_ROWS) {
                const uint8x16_t codes = vld1q_u8(low), bit = vdupq_n_u8((uint8_t)(1 << e % 8));
                const uint8x16_t none = vdupq_n_u8(0);
                store_levels(bytes + e * PANEL_ROWS, levels, codes & 15,
                             has_high ? vtstq_u8(high.val[e / 8], bit) : none);
                store_levels(bytes + (LOW_LINES + e) * PANEL_ROWS, levels, codes >> 4,
                             has_high ? vtstq_u8(high.val[2 + e / 8], bit) : none);
            }
        }
    }
}

/* Lane i is all ones if bit i of the two bytes is set. */
PUNA_INLINE uint8x16_t spread_bits(const uint8_t *two) {
    const uint8x16_t bits = vreinterpretq_u8_u64(vdupq_n_u64(0x8040201008040201));
    return vtstq_u8(vcombine_u8(vld1_dup_u8(two), vld1_dup_u8(two + 1)), bits);
}

PUNA_INLINE void widen_values(const puna_kv_block *block, bool has_high, int8x16_t levels, int8_t *bytes) {
    const uint8_t *low = block->data, *high = block->high;
    const uint8x16_t none = vdupq_n_u8(0);
    for (size_t at = 0, end = block->head_size / GROUP_COLS * PUNA_PAGE_TOKENS; at < end; at++) {
        const uint8x16_t codes = vld1q_u8(low + at * PANEL_ROWS);
        int8_t *to = bytes + at / PUNA_PAGE_TOKENS * PANEL_BYTES + at * PANEL_ROWS;
        store_levels(to, levels, codes & 15, has_high ? spread_bits(high + 4 * at) : none);
        store_levels(to + PANEL_BYTES, levels, codes >> 4, has_high ? spread_bits(high + 4 * at + 2) : none);
    }
}

static void widen(const puna_kv_block *block, puna_kv_side side, int8_t *bytes) {
    int8_t table[32];
    puna_cache_levels(block->type, table);
    const int8x16_t levels = vld1q_s8(table);
    if (block->high)
        side == PUNA_KEYS ? widen_keys(block, true, levels, bytes) : widen_values(block, true, levels, bytes);
    else
        side == PUNA_KEYS ? widen_keys(block, false, levels, bytes) : widen_values(block, false, levels, bytes);
}

/* Exchanges the odd units of `a` with the even units of `b`. */
PUNA_INLINE void exchange(size_t unit_bytes, uint8x16_t *a, uint8x16_t *b) {
#define EXCHANGE(lanes, suffix) \
    const lanes first = vtrn1q_##suffix((lanes)*a, (lanes)*b), second = vtrn2q_##suffix((lanes)*a, (lanes)*b); \
    *a = (uint8x16_t)first, *b = (uint8x16_t)second
    if (unit_bytes == 1) {
        EXCHANGE(uint8x16_t, u8);
    } else if (unit_bytes == 2) {
        EXCHANGE(uint16x8_t, u16);
    } else if (unit_bytes == 4) {
        EXCHANGE(uint32x4_t, u32);
    } else {
        EXCHANGE(uint64x2_t, u64);
    }
}

/* A square of 16 bytes a side, within lines of a panel, as squares of two by two units of growing size. */
PUNA_INLINE void transpose_square(size_t bytes, const uint8_t *from, uint8_t *to) {
    const size_t side = 16 / bytes;
    uint8x16_t rows[16];
    UNROLL
    for (size_t i = 0; i < side; i++) rows[i] = vld1q_u8(from + i * PANEL_ROWS * bytes);
    UNROLL
    for (size_t round = 0; round < 4; round++) {
        const size_t apart = (size_t)1 << round;
        UNROLL
        for (size_t i = 0; i < side; i++)
            if (apart < side && !(i & apart)) exchange(apart * bytes, &rows[i], &rows[i + apart]);
    }
    UNROLL
    for (size_t i = 0; i < side; i++) vst1q_u8(to + i * PANEL_ROWS * bytes, rows[i]);
}

static void transpose(const puna_kv_block *keys, size_t bytes, size_t count, uint8_t *values) {
    for (size_t slot = 0; slot < PUNA_PAGE_TOKENS; slot += 16 / bytes) {
        const size_t first_key = slot / PANEL_ROWS * keys->head_size * PANEL_ROWS + slot % PANEL_ROWS;
        for (size_t e = 0; e < count; e += 16 / bytes) {
            const uint8_t *from = keys->data + (first_key + e * PANEL_ROWS) * bytes;
            uint8_t *to = values + (e / PANEL_ROWS * PANEL_BYTES + slot * PANEL_ROWS + e % PANEL_ROWS) * bytes;
            if (bytes == 1)
                transpose_square(1, from, to);
            else if (bytes == 2)
                transpose_square(2, from, to);
            else
                transpose_square(4, from, to);
        }
    }
}

void puna_add_neon_pages(puna_float_kernels *kernels) {
    kernels->widen = widen;
    kernels->transpose = transpose;
}
