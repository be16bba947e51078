#include "engine/predictor_feed.h"

#include <string.h>

bool puna_feed_init(puna_feed *feed, const puna_tensor *table, const puna_limits *main, const puna_limits *own) {
    const size_t row_bytes = table->cols * sizeof(float);
    *feed = (puna_feed){.table = table,
                        .seen = puna_malloc((size_t)main->tokens, row_bytes),
                        .guessed = puna_malloc((size_t)own->outputs, row_bytes),
                        .rows = puna_malloc((size_t)own->tokens, 2 * row_bytes),
                        .blocks = puna_malloc(1, puna_row_bytes(table->type, table->cols)),
                        .tokens = puna_malloc((size_t)own->tokens, sizeof *feed->tokens)};
    for (int32_t i = 0; feed->tokens && i < own->tokens; i++) feed->tokens[i] = -1 - i;
    return feed->seen && feed->guessed && feed->rows && feed->blocks && feed->tokens;
}

void puna_feed_free(puna_feed *feed) {
    puna_free(feed->seen);
    puna_free(feed->guessed);
    puna_free(feed->rows);
    puna_free(feed->blocks);
    puna_free(feed->tokens);
}

puna_status puna_feed_run(puna_feed *feed, const puna_batch *batch, const puna_batch_run *run, puna_states states,
                          puna_error *err) {
    const size_t width = feed->table->cols;
    for (int32_t i = 0; i < run->n_tokens; i++) {
        const int32_t token = run->first_token + i, state = run->cache_index + i - states.first;
        float *row = feed->rows + (size_t)token * 2 * width;
        const puna_slice of_token = {.first_row = (size_t)batch->tokens[token], .rows = 1, .cols = width};
        PUNA_TRY(feed->table->read(feed->table, of_token, feed->blocks, err));
        puna_type_of(feed->table->type)->decode(row, feed->blocks, width);
        if (state >= 0 && state < states.count)
            memcpy(row + width, states.rows + (size_t)state * width, width * sizeof *row);
        else
            memset(row + width, 0, width * sizeof *row);
    }
    return PUNA_OK;
}

puna_batch puna_feed_batch(const puna_feed *feed, puna_batch batch) {
    batch.tokens = feed->tokens;
    batch.embeddings = feed->rows;
    batch.n_embeddings = batch.n_tokens;
    return batch;
}
