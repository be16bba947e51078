/* Dividing the batch's runs among blocks. */
#pragma once

#include "backend/cuda/kernels/common.cuh"

/* Consecutive tokens of one run. There may be none. */
struct RunTile {
    const puna_packed_run *run;
    int skipped; /* of the run's tokens */
    int first_token, tokens;
    int cache_index; /* of the first token */
};

/* Run r's tiles are numbered from first_token / tile_tokens + r, which leaves gaps but needs no table. Single tokens
 * leave none. */
inline int count_tiles(const puna_cuda_runs &runs, int tile_tokens) {
    if (tile_tokens == 1 || runs.count == runs.tokens) return runs.tokens;
    return runs.count + runs.tokens / tile_tokens;
}

DEVICE RunTile find_tile(const puna_cuda_runs &runs, int tile_tokens, int tile) {
    const auto first_tile = [&](int run) { return runs.at[run].first_token / tile_tokens + (tile_tokens > 1) * run; };
    int index = tile, skipped = 0;
    if (runs.count < runs.tokens) {
        index = 0;
        for (int end = runs.count; end - index > 1;) {
            const int middle = (index + end) / 2;
            (first_tile(middle) <= tile ? index : end) = middle;
        }
        skipped = (tile - first_tile(index)) * tile_tokens;
    }
    const puna_packed_run &run = runs.at[index];
    return {&run, skipped, run.first_token + skipped, min(tile_tokens, run.n_tokens - skipped),
            run.cache_index + skipped};
}

DEVICE const int32_t *page_table_of(const puna_cuda_runs &runs, const puna_packed_run &run, int group) {
    return runs.page_tables + run.page_table[group];
}
