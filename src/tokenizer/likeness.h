/* Whether two tokenizers treat text alike. */
#pragma once

#include "tokenizer/tokenizer.h"

typedef struct {
    size_t differences;  /* among a fixed list of texts on which the known tokenizers part ways */
    const char *example; /* the first such text */
} puna_likeness;

/* `by_words` compares the words that reach the model too, since a vocabulary may hide a wrong split from few texts. */
puna_status puna_tokenizer_compare(const puna_tokenizer *a, const puna_tokenizer *b, bool by_words, puna_likeness *out,
                                   puna_error *err);
