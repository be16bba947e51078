#include "convert/base_logits.h"

#include <math.h>
#include <string.h>

#define SIGNATURE "_logits_"

/* The tokens follow it, and then the rows. */
typedef struct {
    char signature[8];
    int32_t chunk_size, vocab_size, n_chunks;
} header;

size_t puna_base_row_bytes(size_t vocab_size) {
    return sizeof(puna_base_row) + PUNA_ROUND_UP(vocab_size, 2) * sizeof(uint16_t);
}

void puna_base_row_fill(puna_base_row *row, const float *logits, size_t vocab_size, float highest, float log_sum) {
    const float range = 16;
    float lowest = highest;
    for (size_t i = 0; i < vocab_size; i++) lowest = PUNA_MIN(lowest, logits[i]);
    lowest = PUNA_MAX(lowest, highest - range);
    row->step = (highest - lowest) / UINT16_MAX;
    row->least = lowest - log_sum;
    const float per_step = isnormal(row->step) ? 1 / row->step : 0;
    for (size_t i = 0; i < vocab_size; i++)
        row->levels[i] = (uint16_t)((PUNA_MAX(logits[i], lowest) - lowest) * per_step + 0.5f);
    if (vocab_size % 2) row->levels[vocab_size] = 0;
}

static size_t token_bytes(const puna_corpus *corpus) {
    return (size_t)corpus->n_chunks * (size_t)corpus->chunk_size * sizeof(puna_token);
}

/* Returns the size of the file. */
static uint64_t measure(puna_base_logits *base, size_t vocab_size, const puna_corpus *corpus) {
    base->row_bytes = puna_base_row_bytes(vocab_size);
    base->rows_start = sizeof(header) + token_bytes(corpus);
    return base->rows_start + (uint64_t)corpus->n_chunks * puna_corpus_scored(corpus) * base->row_bytes;
}

puna_status puna_base_logits_open(const char *path, size_t vocab_size, puna_base_logits *out, puna_corpus *corpus,
                                  puna_error *err) {
    PUNA_TRY(puna_file_open(path, &out->file, err));
    header h = {0};
    if (out->file->size >= sizeof h) PUNA_TRY(puna_file_read(out->file, 0, &h, sizeof h, err));
    if (memcmp(h.signature, SIGNATURE, sizeof h.signature) != 0 || h.chunk_size < 4 || h.n_chunks < 1)
        return puna_fail(err, PUNA_ERR_FORMAT,
                         "%s holds no logits; write it with --kl-divergence-base alone, or name a model with --base",
                         path);
    if ((size_t)h.vocab_size != vocab_size)
        return puna_fail(err, PUNA_ERR_ARGUMENT, "%s is for a model of %d tokens, but this one has %zu", path,
                         h.vocab_size, vocab_size);
    *corpus = (puna_corpus){.n_chunks = h.n_chunks, .chunk_size = h.chunk_size};
    if ((double)h.n_chunks * h.chunk_size > INT32_MAX || measure(out, vocab_size, corpus) > out->file->size)
        return puna_fail(err, PUNA_ERR_FORMAT, "%s is cut short; write it again", path);
    corpus->tokens = puna_malloc(token_bytes(corpus), 1);
    if (!corpus->tokens) return puna_fail_memory(err);
    PUNA_TRY(puna_file_read(out->file, sizeof h, corpus->tokens, token_bytes(corpus), err));
    for (size_t i = 0; i < token_bytes(corpus) / sizeof(puna_token); i++)
        if ((size_t)corpus->tokens[i] >= vocab_size)
            return puna_fail(err, PUNA_ERR_FORMAT, "%s has a token outside the vocabulary; write it again", path);
    return PUNA_OK;
}

puna_status puna_base_logits_create(const char *path, size_t vocab_size, const puna_corpus *corpus,
                                    puna_base_logits *out, puna_error *err) {
    const header h = {SIGNATURE, corpus->chunk_size, (int32_t)vocab_size, corpus->n_chunks};
    PUNA_TRY(puna_draft_file_create(path, measure(out, vocab_size, corpus), &out->draft, err));
    PUNA_TRY(puna_draft_file_write(out->draft, 0, &h, sizeof h, err));
    return puna_draft_file_write(out->draft, sizeof h, corpus->tokens, token_bytes(corpus), err);
}

puna_status puna_base_logits_in_memory(size_t vocab_size, const puna_corpus *corpus, puna_base_logits *out,
                                       puna_error *err) {
    out->row_bytes = puna_base_row_bytes(vocab_size);
    out->memory_rows = puna_corpus_scored(corpus);
    out->memory = puna_malloc(out->memory_rows, out->row_bytes);
    return out->memory ? PUNA_OK : puna_fail_memory(err);
}

void puna_base_logits_close(puna_base_logits *base) {
    puna_file_close(base->file);
    puna_draft_file_close(base->draft);
    puna_free(base->memory);
    *base = (puna_base_logits){0};
}

puna_status puna_base_logits_put(const puna_base_logits *base, size_t index, const puna_base_row *row,
                                 puna_error *err) {
    if (base->draft)
        return puna_draft_file_write(base->draft, base->rows_start + index * base->row_bytes, row, base->row_bytes,
                                     err);
    memcpy(base->memory + index % base->memory_rows * base->row_bytes, row, base->row_bytes);
    return PUNA_OK;
}

puna_status puna_base_logits_get(const puna_base_logits *base, size_t index, puna_base_row *row, puna_error *err) {
    if (base->file)
        return puna_file_read(base->file, base->rows_start + index * base->row_bytes, row, base->row_bytes, err);
    memcpy(row, base->memory + index % base->memory_rows * base->row_bytes, base->row_bytes);
    return PUNA_OK;
}
