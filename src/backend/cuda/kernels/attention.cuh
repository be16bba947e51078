/* How attention kernels divide pages among blocks, and where their results go. */
#pragma once

#include "backend/cuda/kernels/common.cuh"

using Args = puna_cuda_attention_args;

constexpr int MAX_SPLITS = 64;

/* Merging costs as much as a few pages do. */
inline int choose_splits(const puna_cuda_queue &queue, const Args &args, int blocks) {
    const int pages = args.window ? min(args.most_pages, args.window / PUNA_PAGE_TOKENS + 2) : args.most_pages;
    const size_t room = PUNA_CUDA_PARTIAL_FLOATS / ((size_t)args.tokens * args.heads * (args.cache.head_size + 2));
    if (pages <= (2 * blocks > queue.processors ? 8 : 4)) return 1;
    return max(1, min(min(2 * queue.processors / blocks, (int)room), min(pages / 2, MAX_SPLITS)));
}

/* Turns partial rows, if there are several splits, into results. */
void merge_splits(puna_cuda_queue *queue, const Args &args, int splits);

/* The pages of this block's split. */
struct PageRange {
    int first, end;

    DEVICE PageRange(const Args &args, int first_token_index, int last_visible) {
        const int lowest = args.window ? max(0, first_token_index - args.window + 1) / PUNA_PAGE_TOKENS : 0;
        const int limit = last_visible / PUNA_PAGE_TOKENS + 1, each = ceil_div<int>(limit - lowest, gridDim.z);
        first = from_lane(min(limit, lowest + (int)blockIdx.z * each), 0);
        end = from_lane(min(limit, first + each), 0);
    }
};

/* A mean of stored values fits F16 as it is. */
DEVICE void store_result(const Args &args, int token, int head, int col, float2 sums, float scale) {
    const int size = args.cache.head_size, at = head * size + col;
    const float2 pair = {sums.x * scale, sums.y * scale};
    if (!args.out_panels.halves) {
        *(float2 *)(args.out + (size_t)token * args.heads * size + at) = pair;
        return;
    }
    *(uint32_t *)panel_element(args.out_panels, token, place_of_column(at)) =
        pack_halves(clamp_to(pair.x, LARGEST_HALF), clamp_to(pair.y, LARGEST_HALF));
    if (at == 0) args.out_panels.units[token] = 1;
}

/* A row's sums, followed by its highest score and its total. */
DEVICE float2 *partial_row(const Args &args, int token, int head, int split, int splits) {
    return (float2 *)args.partials +
           (((size_t)token * args.heads + head) * splits + split) * (args.cache.head_size / 2 + 1);
}
