/* Brings a block of a page into the form that attention's products read. */
#include "backend/cache_rounding.h"
#include "backend/cpu/float_kernels.h"
#include "backend/cpu/simd/vector.h"

enum { PAIR_BYTES = 2 * PANEL_ROWS }; /* two lines of a panel: a vector */

PUNA_INLINE __m256i both_halves(const void *bytes) { return _mm256_broadcastsi128_si256(_mm_loadu_si128(bytes)); }

/* Sixteen in each byte whose bit is set. */
PUNA_INLINE __m256i fifth_bits(__m256i bytes, __m256i bits) {
    return _mm256_and_si256(_mm256_cmpeq_epi8(_mm256_and_si256(bytes, bits), bits), _mm256_set1_epi8(16));
}

/* Five-bit levels are evenly spaced, so the fifth bit is added after the table. */
PUNA_INLINE void store_levels(int8_t *to, __m256i levels, __m256i codes, __m256i fifth) {
    const __m256i low = _mm256_shuffle_epi8(levels, _mm256_and_si256(codes, _mm256_set1_epi8(15)));
    _mm256_storeu_si256((void *)to, _mm256_add_epi8(low, fifth));
}

/* Byte `which` of the `high` words of sixteen slots, in both halves. */
PUNA_INLINE __m256i high_bytes(const uint8_t *high, int which) {
    const __m256i mask = _mm256_set1_epi32(0xff);
    const __m256i first = _mm256_and_si256(_mm256_srli_epi32(load_bytes(high), 8 * which), mask);
    const __m256i second = _mm256_and_si256(_mm256_srli_epi32(load_bytes(high + VECTOR_BYTES), 8 * which), mask);
    const __m256i words = _mm256_packus_epi32(first, second);
    return _mm256_permutevar8x32_epi32(_mm256_packus_epi16(words, words), _mm256_setr_epi32(0, 4, 1, 5, 0, 4, 1, 5));
}

PUNA_INLINE void widen_keys(const puna_kv_block *block, bool has_high, __m256i levels, int8_t *bytes) {
    const uint8_t *low = block->data;
    const __m256i zero = _mm256_setzero_si256();
    for (size_t slot = 0; slot < PUNA_PAGE_TOKENS; slot += PANEL_ROWS) {
        for (size_t group = 0; group < block->head_size / GROUP_COLS; group++, bytes += GROUP_COLS * PANEL_ROWS) {
            __m256i high[4];
            UNROLL
            for (int i = 0; i < 4; i++)
                high[i] = has_high ? high_bytes(block->high + (group * PUNA_PAGE_TOKENS + slot) * 4, i) : zero;
            UNROLL
            for (int e = 0; e < 16; e += 2, low += PAIR_BYTES) {
                const __m256i bits =
                    _mm256_setr_m128i(_mm_set1_epi8((char)(1 << e % 8)), _mm_set1_epi8((char)(2 << e % 8)));
                const __m256i codes = load_bytes(low);
                store_levels(bytes + e * PANEL_ROWS, levels, codes, has_high ? fifth_bits(high[e / 8], bits) : zero);
                store_levels(bytes + (e + 16) * PANEL_ROWS, levels, _mm256_srli_epi16(codes, 4),
                             has_high ? fifth_bits(high[2 + e / 8], bits) : zero);
            }
        }
    }
}

PUNA_INLINE void widen_values(const puna_kv_block *block, bool has_high, __m256i levels, int8_t *bytes) {
    enum { PANEL_BYTES = PUNA_PAGE_TOKENS * PANEL_ROWS };
    const int64_t each = 0x0101010101010101;
    const __m256i zero = _mm256_setzero_si256(), bits = _mm256_set1_epi64x((int64_t)0x8040201008040201);
    const __m256i first_half = _mm256_setr_epi64x(0, each, 4 * each, 5 * each);
    const __m256i second_half = _mm256_add_epi8(first_half, _mm256_set1_epi8(2));
    for (size_t group = 0; group < block->head_size / GROUP_COLS; group++) {
        for (size_t slot = 0; slot < PUNA_PAGE_TOKENS; slot += 2) {
            const size_t at = group * PUNA_PAGE_TOKENS + slot;
            const __m256i codes = load_bytes(block->data + at * PANEL_ROWS);
            const __m256i high =
                has_high ? _mm256_broadcastq_epi64(_mm_loadl_epi64((const void *)(block->high + at * 4))) : zero;
            int8_t *to = bytes + 2 * group * PANEL_BYTES + slot * PANEL_ROWS;
            store_levels(to, levels, codes, has_high ? fifth_bits(_mm256_shuffle_epi8(high, first_half), bits) : zero);
            store_levels(to + PANEL_BYTES, levels, _mm256_srli_epi16(codes, 4),
                         has_high ? fifth_bits(_mm256_shuffle_epi8(high, second_half), bits) : zero);
        }
    }
}

static void widen(const puna_kv_block *block, puna_kv_side side, int8_t *bytes) {
    int8_t table[32];
    puna_cache_levels(block->type, table);
    const __m256i levels = both_halves(table);
    if (side == PUNA_KEYS && block->high)
        widen_keys(block, true, levels, bytes);
    else if (side == PUNA_KEYS)
        widen_keys(block, false, levels, bytes);
    else if (block->high)
        widen_values(block, true, levels, bytes);
    else
        widen_values(block, false, levels, bytes);
}

PUNA_INLINE __m128i interleave(size_t bytes, bool upper, __m128i a, __m128i b) {
    if (bytes == 1) return upper ? _mm_unpackhi_epi8(a, b) : _mm_unpacklo_epi8(a, b);
    if (bytes == 2) return upper ? _mm_unpackhi_epi16(a, b) : _mm_unpacklo_epi16(a, b);
    return upper ? _mm_unpackhi_epi32(a, b) : _mm_unpacklo_epi32(a, b);
}

/* A square of 16 bytes a side, within lines of a panel. Each round interleaves the two halves of the rows. */
PUNA_INLINE void transpose_square(size_t bytes, const uint8_t *from, uint8_t *to) {
    const size_t side = 16 / bytes, rounds = bytes == 4 ? 2 : 5 - bytes, line_bytes = PANEL_ROWS * bytes;
    __m128i rows[16], next[16];
    UNROLL
    for (size_t i = 0; i < side; i++) rows[i] = _mm_loadu_si128((const void *)(from + i * line_bytes));
    UNROLL
    for (size_t round = 0; round < rounds; round++) {
        UNROLL
        for (size_t i = 0; i < side; i++) next[i] = interleave(bytes, i % 2, rows[i / 2], rows[i / 2 + side / 2]);
        UNROLL
        for (size_t i = 0; i < side; i++) rows[i] = next[i];
    }
    UNROLL
    for (size_t i = 0; i < side; i++) _mm_storeu_si128((void *)(to + i * line_bytes), rows[i]);
}

PUNA_INLINE void transpose_elements(const puna_kv_block *keys, size_t bytes, size_t count, uint8_t *values) {
    const size_t side = 16 / bytes;
    for (size_t slot = 0; slot < PUNA_PAGE_TOKENS; slot += side)
        for (size_t e = 0; e < count; e += side)
            transpose_square(
                bytes,
                keys->data + ((slot / PANEL_ROWS * keys->head_size + e) * PANEL_ROWS + slot % PANEL_ROWS) * bytes,
                values + ((e / PANEL_ROWS * PUNA_PAGE_TOKENS + slot) * PANEL_ROWS + e % PANEL_ROWS) * bytes);
}

static void transpose(const puna_kv_block *keys, size_t bytes, size_t count, uint8_t *values) {
    if (bytes == 1)
        transpose_elements(keys, 1, count, values);
    else if (bytes == 2)
        transpose_elements(keys, 2, count, values);
    else
        transpose_elements(keys, 4, count, values);
}

void puna_add_avx2_pages(puna_float_kernels *kernels) {
    kernels->widen = widen;
    kernels->transpose = transpose;
}
