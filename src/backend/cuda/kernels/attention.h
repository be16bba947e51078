/* The kernels that store keys and values, and attend to them. */
#pragma once

#include "backend/cuda/kernels/page.h"

#ifdef __cplusplus
extern "C" {
#endif

/* `in` and `second` are as in puna_rope_store_op. */
typedef struct {
    puna_cuda_operands io;
    puna_rope_store_op op;
    const puna_position *positions;
    const int32_t *slots; /* per token: page * PUNA_PAGE_TOKENS + slot, or -1 if it stores nothing */
    puna_cuda_cache cache;
    int key_lag; /* how many positions before its token a key stands */
} puna_cuda_rope_args;

void puna_cuda_rope_store(puna_cuda_queue *queue, const puna_cuda_rope_args *args);

/* A layer of the cache, and which of its keys a token sees. */
typedef struct {
    puna_cuda_cache cache;
    int group, stride, window;
    puna_window_kind window_kind;
    bool is_causal;
} puna_cuda_keys;

typedef struct {
    const float *q;
    puna_cuda_rope_args rope;  /* for puna_cuda_decode, in place of `q` */
    puna_cuda_terms qkv_terms; /* if there are any, they take the place of its input */
    float *out;
    puna_cuda_panels out_panels; /* if set, takes the place of `out`: for whole tiles only */
    int heads;
    float scale, soft_cap;
    const float *sinks; /* may be NULL */
    puna_cuda_keys keys;
    puna_cuda_runs runs;
    const int32_t *last_visible;
    int most_pages; /* no run has more */
    float *partials;

    /* Over entries. `earlier` is the first of two layers, or zeroed. `lists`, which may be NULL, chooses from `keys`.
     */
    puna_cuda_keys earlier;
    const float *lists;
    int list_width;
} puna_cuda_attention_args;

/* For any cache, and heads of any size. */
void puna_cuda_attention(puna_cuda_queue *queue, const puna_cuda_attention_args *args);

/* Where every run is one token: attention, and the step before it as well. That must be a plain ROPE_STORE, on a cache
 * of F16 or Q8_0. */
bool puna_cuda_decode_fits(const puna_cuda_cache *cache, int heads);
void puna_cuda_decode(puna_cuda_queue *queue, const puna_cuda_attention_args *args);

typedef struct {
    puna_cuda_operands io;
    int heads;
    puna_cuda_keys keys;
    puna_cuda_runs runs;
    int most_pages;
    float *scores; /* PUNA_CUDA_PARTIAL_FLOATS of them */
} puna_cuda_index_args;

bool puna_cuda_index_fits(const puna_cuda_queue *queue, int heads, int head_size);
void puna_cuda_index(puna_cuda_queue *queue, const puna_cuda_index_args *args);

#ifdef __cplusplus
}
#endif
