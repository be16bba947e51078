/* Copies cache pages, within the device and between it and the host. */
#include "backend/cuda/program.h"

enum { SYSTEM_PAGE_BYTES = 4096 };

puna_cuda_cache puna_cuda_cache_shape(const puna_graph *graph, const puna_limits *limits, int group) {
    const puna_cache_group *shape = &graph->groups[group];
    if (shape->state_floats) return (puna_cuda_cache){.page_bytes = shape->state_floats * sizeof(float)};
    puna_cuda_cache cache = {.kv_heads = shape->kv_heads,
                             .head_size = shape->head_size,
                             .value_size = puna_value_size(shape),
                             .slots = puna_page_slots(shape),
                             .types = {limits->key_type, limits->value_type}};
    for (int side = 0; side < (shape->latent ? 1 : 2); side++) {
        cache.side_bytes[side] = puna_cuda_side_bytes(cache.head_size, cache.slots, cache.types[side]);
        cache.page_bytes += (size_t)cache.kv_heads * (size_t)cache.side_bytes[side];
    }
    return cache;
}

static uint8_t *page_at(const puna_cuda_cache *cache, int32_t page) {
    return cache->pages + (size_t)page * cache->page_bytes;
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
            PUNA_CUDA_TRY(cudaMemcpyAsync(page_at(cache, to), page_at(cache, from), cache->page_bytes,
                                          cudaMemcpyDeviceToDevice, cuda->queue.stream));
    }
    return PUNA_OK;
}

static size_t canonical_bytes(const puna_cuda_cache *cache) {
    const size_t width = (size_t)cache->kv_heads * (size_t)cache->head_size;
    const size_t values = puna_cuda_is_latent(cache) ? 0 : puna_row_bytes(cache->types[1], width);
    return (size_t)cache->slots * (puna_row_bytes(cache->types[0], width) + values);
}

static bool is_pinned(const puna_cuda *cuda, const void *bytes) {
    struct cudaPointerAttributes about;
    return cuda->n_pinned_pages && cudaPointerGetAttributes(&about, bytes) == cudaSuccess &&
           about.type == cudaMemoryTypeHost;
}

/* The system pins whole pages of its own, which two registrations may not share. */
void puna_cuda_pin_page(puna_program *program, void *bytes, size_t size) {
    puna_cuda *cuda = (puna_cuda *)program;
    if (cuda->cannot_pin || size % SYSTEM_PAGE_BYTES || cudaSetDevice(cuda->device) != cudaSuccess ||
        is_pinned(cuda, bytes) ||
        !PUNA_RESERVE(cuda->pinned_pages, cuda->pinned_pages_capacity, cuda->n_pinned_pages + 1))
        return;
    cuda->cannot_pin = cudaHostRegister(bytes, size, cudaHostRegisterDefault) != cudaSuccess;
    if (cuda->cannot_pin)
        cudaGetLastError(); /* or the next launch would seem to have failed */
    else
        cuda->pinned_pages[cuda->n_pinned_pages++] = bytes;
}

void puna_cuda_unpin_pages(puna_cuda *cuda) {
    for (size_t i = 0; i < cuda->n_pinned_pages; i++) cudaHostUnregister(cuda->pinned_pages[i]);
    puna_free(cuda->pinned_pages);
}

puna_status puna_cuda_await_pages(puna_program *program, puna_error *err) {
    const puna_cuda *cuda = (puna_cuda *)program;
    PUNA_CUDA_TRY(cudaSetDevice(cuda->device));
    return puna_cuda_status(cudaStreamSynchronize(cuda->queue.stream), err);
}

/* A state is in canonical form already. Keys and values are converted on the device, in its room for partial results.
 */
static puna_status move_page(puna_cuda *cuda, puna_cache_layer layer, int32_t page, uint8_t *canonical, bool inwards,
                             puna_error *err) {
    const puna_cuda_cache *cache = find_layer(cuda, layer);
    if (!cache) return puna_fail(err, PUNA_ERR_ARGUMENT, "this device does not hold that layer of the cache");
    PUNA_CUDA_TRY(cudaSetDevice(cuda->device));
    puna_cuda_queue *queue = &cuda->queue;
    const bool is_state = cuda->plan->graph->groups[layer.group].state_floats;
    uint8_t *there = is_state ? page_at(cache, page) : (uint8_t *)cuda->work.partials;
    queue->error = cudaSuccess;
    if (!is_state && !inwards) puna_cuda_convert_page(queue, cache, page, there, false);
    puna_cuda_note(queue, cudaMemcpyAsync(inwards ? there : canonical, inwards ? canonical : there,
                                          is_state ? cache->page_bytes : canonical_bytes(cache), cudaMemcpyDefault,
                                          queue->stream));
    if (!is_state && inwards) puna_cuda_convert_page(queue, cache, page, there, true);
    if (!is_pinned(cuda, canonical)) puna_cuda_note(queue, cudaStreamSynchronize(queue->stream));
    return puna_cuda_status(queue->error, err);
}

puna_status puna_cuda_export_page(puna_program *program, puna_cache_layer layer, int32_t page, void *bytes,
                                  puna_error *err) {
    return move_page((puna_cuda *)program, layer, page, bytes, false, err);
}

puna_status puna_cuda_import_page(puna_program *program, puna_cache_layer layer, int32_t page, const void *bytes,
                                  puna_error *err) {
    return move_page((puna_cuda *)program, layer, page, (void *)bytes, true, err);
}
