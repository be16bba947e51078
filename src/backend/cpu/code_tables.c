/* Rewrites the formats' codebooks so that a codeword is a lane of a vector. */
#include "backend/cpu/panel.h"
#include "base/alloc.h"
#include "quant/codebooks.h"

enum { SIGN = 8 };

static void fill_book(puna_code_tables *tables, puna_type type, const puna_codebook *book) {
    const puna_layout *layout = puna_layout_of(type);
    uint32_t *codes = tables->codes + layout->first_code;
    for (int code = 0; code < book->count; code++) {
        codes[code] = 0;
        for (int i = 0; i < book->width; i++)
            codes[code] |= (uint32_t)puna_codeword_rank(book, code, i) << (i % 4 * 8 + i / 4 * 4);
        if (!layout->signs) codes[book->count + code] = codes[code] | SIGN * 0x11111111u;
    }
    for (int i = 0; i < 16; i++) {
        const int sign = i & SIGN ? -1 : 1;
        /* IQ3_XXS has only even values, and halved they allow longer runs. IQ1's sign is that of its shift. */
        const int value = book->values[i % SIGN] / (type == PUNA_IQ3_XXS ? 2 : 1);
        tables->values[type][i] = (uint8_t)(layout->zero + (layout->signs ? sign * value : 8 * value + sign));
    }
}

void puna_fill_code_tables(puna_code_tables *tables) {
    static const struct {
        puna_type type;
        const puna_codebook *book;
    } books[] = {{PUNA_IQ3_XXS, &puna_book_iq3_xxs}, {PUNA_IQ3_S, &puna_book_iq3_s}, {PUNA_IQ2_XXS, &puna_book_iq2_xxs},
                 {PUNA_IQ2_XS, &puna_book_iq2_xs},   {PUNA_IQ2_S, &puna_book_iq2_s}, {PUNA_IQ1_S, &puna_book_iq1},
                 {PUNA_IQ1_M, &puna_book_iq1}};
    for (size_t i = 0; i < PUNA_COUNT(books); i++) fill_book(tables, books[i].type, books[i].book);
    for (int type = 0; type < PUNA_TYPE_IDS; type++) {
        const puna_layout *layout = puna_layout_of((puna_type)type);
        const int8_t *values = layout->form == FORM_WORDS ? puna_iq4_values : puna_fp4_values;
        if (layout->coding == CODING_TABLE)
            for (int i = 0; i < 16; i++) tables->values[type][i] = (uint8_t)(values[i] + layout->zero);
    }
}
