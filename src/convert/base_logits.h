/* A base model's log-probabilities in 16 bits, as llama-perplexity's --kl-divergence-base keeps them. */
#pragma once

#include "base/draft_file.h"
#include "base/file.h"
#include "convert/corpus.h"

/* log p(token) = least + step * levels[token]. What is over 16 below the likeliest counts as 16 below. */
typedef struct {
    float step, least;
    uint16_t levels[]; /* one for each token, and one more to make an even number */
} puna_base_row;

size_t puna_base_row_bytes(size_t vocab_size);
/* `highest` is the largest logit, and `log_sum` that of the sum of their exponentials. */
void puna_base_row_fill(puna_base_row *row, const float *logits, size_t vocab_size, float highest, float log_sum);

/* Rows by their index in the corpus: in a file to read, a file to write, or memory for one chunk. Zeroed, it is closed.
 */
typedef struct {
    puna_file *file;
    puna_draft_file *draft;
    uint8_t *memory;
    size_t row_bytes, memory_rows;
    uint64_t rows_start;
} puna_base_logits;

/* Also gives the tokens that were scored. Release those with puna_free, even after a failure. */
puna_status puna_base_logits_open(const char *path, size_t vocab_size, puna_base_logits *out, puna_corpus *corpus,
                                  puna_error *err);
/* The file takes its name when `out->draft` is published. */
puna_status puna_base_logits_create(const char *path, size_t vocab_size, const puna_corpus *corpus,
                                    puna_base_logits *out, puna_error *err);
puna_status puna_base_logits_in_memory(size_t vocab_size, const puna_corpus *corpus, puna_base_logits *out,
                                       puna_error *err);
void puna_base_logits_close(puna_base_logits *base);

/* Both are safe from any thread. */
puna_status puna_base_logits_put(const puna_base_logits *base, size_t index, const puna_base_row *row, puna_error *err);
puna_status puna_base_logits_get(const puna_base_logits *base, size_t index, puna_base_row *row, puna_error *err);
