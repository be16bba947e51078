/* Copies cache pages, and converts them to and from their canonical form. */
#include <string.h>

#include "backend/cuda/kernels/page.h"
#include "backend/cuda/program.h"
#include "quant/blocks.h"

enum { Q8_WEIGHTS = 32, HALF_EXPONENT = 0x7c00 };

puna_cuda_cache puna_cuda_cache_shape(const puna_graph *graph, const puna_limits *limits, int group) {
    return (puna_cuda_cache){.kv_heads = graph->groups[group].kv_heads,
                             .head_size = graph->groups[group].head_size,
                             .q8_keys = limits->key_type == PUNA_Q8_0,
                             .q8_values = limits->value_type == PUNA_Q8_0};
}

size_t puna_cuda_page_bytes(const puna_cuda_cache *cache) { return puna_cuda_side_offset(cache, 1, 0, false); }

static uint8_t *page_at(const puna_cuda_cache *cache, int32_t page) {
    return cache->pages + (size_t)page * puna_cuda_page_bytes(cache);
}

/* NULL if another device holds the layer. */
static const puna_cuda_cache *find_layer(const puna_cuda *cuda, puna_cache_layer at) {
    for (size_t i = 0; i < cuda->plan->graph->n_ops; i++) {
        const puna_cache_layer *layer = puna_op_cache_layer(&cuda->plan->graph->ops[i]);
        if (layer && layer->group == at.group && layer->layer == at.layer && cuda->ops[i].cache.pages)
            return &cuda->ops[i].cache;
    }
    return NULL;
}

puna_status puna_cuda_copy_page(puna_program *program, int group, int32_t from, int32_t to, puna_error *err) {
    const puna_cuda *cuda = (puna_cuda *)program;
    PUNA_CUDA_TRY(cudaSetDevice(cuda->device));
    for (puna_cache_layer at = {group, 0}; at.layer < cuda->plan->graph->groups[group].layers; at.layer++) {
        const puna_cuda_cache *cache = find_layer(cuda, at);
        if (cache)
            PUNA_CUDA_TRY(cudaMemcpyAsync(page_at(cache, to), page_at(cache, from), puna_cuda_page_bytes(cache),
                                          cudaMemcpyDeviceToDevice, cuda->queue.stream));
    }
    return PUNA_OK;
}

/* Slots that were never written may come with NaN, which no page here may hold. */
static void move_half(uint8_t *own, uint8_t *canonical, bool inwards) {
    uint16_t bits;
    memcpy(&bits, inwards ? canonical : own, sizeof bits);
    if ((bits & HALF_EXPONENT) == HALF_EXPONENT) bits = 0;
    memcpy(inwards ? own : canonical, &bits, sizeof bits);
}

/* Returns what follows the head in canonical form. */
static uint8_t *move_head(uint8_t *side, uint8_t *canonical, int slot, int size, bool q8, bool inwards) {
    for (int i = 0; i < size; i++) {
        const size_t index = (size_t)puna_cuda_element_index(slot, i);
        if (!q8) {
            move_half(side + index * sizeof(uint16_t), canonical, inwards);
            canonical += sizeof(uint16_t);
            continue;
        }
        if (i % Q8_WEIGHTS == 0) {
            const size_t scale = (size_t)puna_cuda_scale_index(slot, i);
            move_half(side + puna_cuda_scales_offset(size) + scale * sizeof(uint16_t), canonical, inwards);
            canonical += offsetof(puna_block_q8_0, q);
        }
        *(inwards ? side + index : canonical) = *(inwards ? canonical : side + index);
        canonical++;
    }
    return canonical;
}

static void convert(const puna_cuda_cache *cache, uint8_t *own, uint8_t *canonical, bool inwards) {
    for (int values = 0; values < 2; values++)
        for (int slot = 0; slot < PUNA_PAGE_TOKENS; slot++)
            for (int head = 0; head < cache->kv_heads; head++)
                canonical = move_head(own + puna_cuda_side_offset(cache, 0, head, values), canonical, slot,
                                      cache->head_size, values ? cache->q8_values : cache->q8_keys, inwards);
}

static puna_status move_page(puna_cuda *cuda, puna_cache_layer layer, int32_t page, uint8_t *canonical, bool inwards,
                             puna_error *err) {
    const puna_cuda_cache *cache = find_layer(cuda, layer);
    if (!cache) return puna_fail(err, PUNA_ERR_ARGUMENT, "this device does not hold that layer of the cache");
    PUNA_CUDA_TRY(cudaSetDevice(cuda->device));
    const size_t bytes = puna_cuda_page_bytes(cache);
    uint8_t *own = puna_calloc(bytes, 1), *there = page_at(cache, page);
    if (!own) return puna_fail_memory(err);
    if (inwards) convert(cache, own, canonical, true);
    cudaError_t error =
        cudaMemcpyAsync(inwards ? there : own, inwards ? own : there, bytes, cudaMemcpyDefault, cuda->queue.stream);
    if (!error) error = cudaStreamSynchronize(cuda->queue.stream);
    if (!error && !inwards) convert(cache, own, canonical, false);
    puna_free(own);
    return puna_cuda_status(error, err);
}

puna_status puna_cuda_export_page(puna_program *program, puna_cache_layer layer, int32_t page, void *bytes,
                                  puna_error *err) {
    return move_page((puna_cuda *)program, layer, page, bytes, false, err);
}

puna_status puna_cuda_import_page(puna_program *program, puna_cache_layer layer, int32_t page, const void *bytes,
                                  puna_error *err) {
    return move_page((puna_cuda *)program, layer, page, (void *)bytes, true, err);
}
