/* How the device holds a row of weights, keys or values. Each block is cut into a body, the most whole 16-byte pieces
 * that it holds, and a head, the rest. A row has all its bodies and then all its heads, so that kernels load aligned
 * vectors. Rows of floats are padded with zeros to whole groups, and all rows to 16 bytes. */
#include <limits.h>
#include <string.h>

#include "backend/compute/program.h"
#include "quant/codebooks.h"

enum { PIECE = 16 };

typedef struct {
    size_t count, bytes, body_at, body_bytes;
} blocks;

/* Most types start with their scale. */
static size_t body_offset(const puna_type_info *info) {
    switch (info->type) {
    case PUNA_Q2_K:
    case PUNA_Q3_K:
    case PUNA_Q6_K:
    case PUNA_IQ1_M:
    case PUNA_TQ1_0:
    case PUNA_TQ2_0: return 0;
    case PUNA_IQ2_XS:
    case PUNA_IQ3_S: return sizeof(uint16_t);
    default: return info->block_bytes % PIECE;
    }
}

/* A row that needs no cutting counts as one block. */
static blocks blocks_of(puna_type type, size_t cols) {
    const puna_type_info *info = puna_type_of(type);
    const size_t count = cols / info->block_weights, bytes = info->block_bytes;
    if (info->block_weights == 1 || bytes % PIECE == 0) return (blocks){1, count * bytes, 0, count * bytes};
    return (blocks){count, bytes, body_offset(info), bytes / PIECE * PIECE};
}

size_t puna_compute_row_bytes(puna_type type, size_t cols) {
    return PUNA_ROUND_UP(puna_row_bytes(type, PUNA_ROUND_UP(cols, GROUP)), PIECE);
}

void puna_arrange_row(puna_type type, size_t cols, const uint8_t *canonical, uint8_t *arranged) {
    const blocks b = blocks_of(type, cols);
    const uint8_t *end = canonical + b.count * b.bytes;
    uint8_t *to = arranged;
    for (const uint8_t *block = canonical; block < end; block += b.bytes, to += b.body_bytes)
        memcpy(to, block + b.body_at, b.body_bytes);
    for (const uint8_t *block = canonical; block < end; block += b.bytes)
        for (size_t i = 0; i < b.bytes - b.body_bytes; i++) *to++ = block[i < b.body_at ? i : i + b.body_bytes];
    memset(to, 0, puna_compute_row_bytes(type, cols) - (size_t)(to - arranged));
}

void puna_restore_row(puna_type type, size_t cols, const uint8_t *arranged, uint8_t *canonical) {
    const blocks b = blocks_of(type, cols);
    const uint8_t *head = arranged + b.count * b.body_bytes;
    for (size_t k = 0; k < b.count; k++, canonical += b.bytes) {
        memcpy(canonical + b.body_at, arranged + k * b.body_bytes, b.body_bytes);
        for (size_t i = 0; i < b.bytes - b.body_bytes; i++) canonical[i < b.body_at ? i : i + b.body_bytes] = *head++;
    }
}

int puna_top_exponent(puna_type type, const uint8_t *canonical, size_t bytes) {
    enum { BIAS = 127, FP4_BITS = 3, NOT_FINITE = 255 };
    if (type != PUNA_F32 && type != PUNA_BF16 && type != PUNA_MXFP4) return INT_MIN;
    const size_t step = puna_type_of(type)->block_bytes;
    int top = 0;
    for (const uint8_t *block = canonical; block < canonical + bytes; block += step) {
        const int exponent =
            type == PUNA_MXFP4 ? block[0] + FP4_BITS : (block[step - 1] << 1 | block[step - 2] >> 7) & 255;
        if (exponent > top && exponent < NOT_FINITE) top = exponent;
    }
    return top - BIAS + 1;
}

static void write_book(uint8_t *to, const puna_codebook *book, int times, int plus) {
    for (int code = 0; code < book->count; code++)
        for (int i = 0; i < book->width; i++) *to++ = (uint8_t)(puna_codeword_value(book, code, i) * times + plus);
}

void puna_write_tables(uint8_t tables[TABLE_BYTES]) {
    write_book(tables + TABLE_IQ1, &puna_book_iq1, 8, 10);
    write_book(tables + TABLE_IQ2_XXS, &puna_book_iq2_xxs, 1, 0);
    write_book(tables + TABLE_IQ2_XS, &puna_book_iq2_xs, 1, 0);
    write_book(tables + TABLE_IQ2_S, &puna_book_iq2_s, 1, 0);
    write_book(tables + TABLE_IQ3_XXS, &puna_book_iq3_xxs, 1, 0);
    write_book(tables + TABLE_IQ3_S, &puna_book_iq3_s, 1, 0);
    for (size_t byte = 0; byte < 256; byte++) {
        const int8_t both[] = {puna_iq4_values[byte % 16], 0, puna_iq4_values[byte / 16], 0};
        memcpy(tables + TABLE_IQ4 + byte * sizeof both, both, sizeof both);
    }
}
