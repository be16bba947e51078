/* What turns a block's integer dot products into results. It does so by the same operations as the AVX2 kernels, so all
 * x86 levels give the same bits, and one table can mix their kernels. */
#pragma once

#include "backend/cpu/simd/vector.h"

enum { LINE_VECTORS = LINE_BYTES / VECTOR_BYTES };

/* `lines` points at this vector's part of the first line. */
PUNA_INLINE vint line_integers(const uint8_t *lines, int line) { return load_bytes(lines + line * LINE_BYTES); }

PUNA_INLINE vfloat line_floats(const uint8_t *lines, int line) { return as_floats(line_integers(lines, line)); }

#if defined(__AVX512F__)
PUNA_INLINE vint add_byte_dots(vint sums, vint weights, vint x) { return _mm512_dpbusd_epi32(sums, weights, x); }
PUNA_INLINE vint add_word_dots(vint sums, vint weights, vint x) { return _mm512_dpwssd_epi32(sums, weights, x); }
#else
PUNA_INLINE vint add_byte_dots(vint sums, vint weights, vint x) { return _mm256_dpbusd_avx_epi32(sums, weights, x); }
PUNA_INLINE vint add_word_dots(vint sums, vint weights, vint x) { return _mm256_dpwssd_avx_epi32(sums, weights, x); }
#endif

/* Adds the columns of a small block that have scale number `line`. */
PUNA_INLINE vfloat add_small_part(const puna_form *form, vfloat out, vfloat dots, const uint8_t *header, int line,
                                  const puna_input_tail *tail) {
    out = V(fmadd_ps)(dots, V(mul_ps)(line_floats(header, line), V(set1_ps)(tail->scale)), out);
    return form->offsets ? V(fmadd_ps)(line_floats(header, 1), V(set1_ps)(tail->terms->sum), out) : out;
}

/* `dots` have their integer scales already. */
PUNA_INLINE vfloat add_large_block(const puna_form *form, vfloat out, vint dots, const uint8_t *header,
                                   const puna_input_tail *tail) {
    vfloat sum = V(mul_ps)(V(cvtepi32_ps)(dots), line_floats(header, 0));
    if (form->offsets) {
        const int scales = puna_block_scales(form);
        vint offsets = V(set1_epi32)(0);
        UNROLL
        for (int pair = 0; pair < scales / 2; pair++)
            offsets = add_word_dots(offsets, line_integers(header, puna_float_lines(form) + scales + pair),
                                    repeat_word(tail->terms + pair));
        sum = V(fmadd_ps)(V(cvtepi32_ps)(offsets), line_floats(header, 1), sum);
    }
    return V(fmadd_ps)(sum, V(set1_ps)(tail->scale), out);
}
