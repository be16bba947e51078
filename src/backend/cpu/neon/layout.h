/* How the Arm kernels fill the forms of form.h. A register is a quarter of a line: four bytes of each of four rows.
 *
 * Expanded weights are signed bytes in every integer form, words included, and a group has all the steps of one quarter
 * before those of the next. A large block has a line of 32-bit integers for each scale. In its line for two offsets, a
 * quarter has the first of four rows and then their second, in 16 bits, not negated.
 *
 * A block of word inputs is two planes of signed bytes, low and then high, with columns 0, 2, 1, 3 of each four. Byte
 * inputs without offsets have a centre of 32 bits for each scale. */
#pragma once

#include "backend/cpu/simd/vector.h"

enum { QUARTERS = 4, QUARTER_BYTES = 16, QUARTER_ROWS = 4, EXPANDED_GROUP_BYTES = GROUP_STEPS * LINE_BYTES };

#define EACH_QUARTER \
    UNROLL \
    for (int quarter = 0; quarter < QUARTERS; quarter++)

/* Ternary weights have none: theirs would serve two groups. */
PUNA_INLINE bool has_centres(const puna_form *form) {
    return form->shape == PUNA_SHAPE_BYTE && !form->offsets && form->scale_cols <= GROUP_COLS;
}

PUNA_INLINE uint8x16_t line_quarter(const uint8_t *lines, int line, int quarter) {
    return vld1q_u8(lines + line * LINE_BYTES + quarter * QUARTER_BYTES);
}

PUNA_INLINE void store_quarter(uint8_t *lines, int line, int quarter, uint8x16_t bytes) {
    vst1q_u8(lines + line * LINE_BYTES + quarter * QUARTER_BYTES, bytes);
}
