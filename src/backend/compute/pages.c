/* Copies cache pages, within the device and between it and the host. */
#include "backend/compute/program.h"

puna_page_layout puna_page_layout_of(const puna_cache_group *group, const puna_limits *limits) {
    if (group->state_floats) return (puna_page_layout){.bytes = group->state_floats * sizeof(float)};
    const size_t rows = (size_t)group->kv_heads * (size_t)puna_page_slots(group), size = (size_t)group->head_size;
    const size_t key_bytes = puna_compute_row_bytes(limits->key_type, size);
    const size_t value_bytes = group->latent ? 0 : puna_compute_row_bytes(limits->value_type, size);
    return (puna_page_layout){{key_bytes, value_bytes}, rows * key_bytes, rows * (key_bytes + value_bytes)};
}

puna_status puna_compute_copy_page(puna_program *program, int group, int32_t from, int32_t to, puna_error *err) {
    (void)err;
    const puna_compute *gpu = (puna_compute *)program;
    const puna_cache_group *shape = &gpu->plan->graph->groups[group];
    const size_t bytes = puna_page_layout_of(shape, &gpu->plan->limits).bytes;
    for (const puna_address *pages = gpu->layers[group]; pages < gpu->layers[group] + shape->layers; pages++)
        if (*pages && from != to)
            gpu->driver->copy(gpu->queue, *pages + (size_t)to * bytes, *pages + (size_t)from * bytes, bytes);
    return PUNA_OK;
}

/* The canonical form has the heads of a slot together, and the device the slots of a head. */
static void convert(const puna_compute *gpu, const puna_cache_group *group, uint8_t *canonical, bool inwards) {
    const puna_limits *limits = &gpu->plan->limits;
    const puna_page_layout layout = puna_page_layout_of(group, limits);
    const size_t slots = (size_t)puna_page_slots(group), heads = (size_t)group->kv_heads,
                 size = (size_t)group->head_size;
    for (size_t side = 0; side < (group->latent ? 1 : 2); side++) {
        const puna_type type = side ? limits->value_type : limits->key_type;
        for (size_t i = 0; i < slots * heads; i++, canonical += puna_row_bytes(type, size)) {
            uint8_t *row =
                gpu->spare + side * layout.values_at + (i % heads * slots + i / heads) * layout.row_bytes[side];
            if (inwards)
                puna_arrange_row(type, size, canonical, row);
            else
                puna_restore_row(type, size, row, canonical);
        }
    }
}

static puna_status move_page(puna_compute *gpu, puna_cache_layer layer, int32_t page, uint8_t *canonical, bool inwards,
                             puna_error *err) {
    const puna_cache_group *group = &gpu->plan->graph->groups[layer.group];
    const puna_address pages = gpu->layers[layer.group][layer.layer];
    if (!pages) return puna_fail(err, PUNA_ERR_ARGUMENT, "this device does not hold that layer of the cache");
    const size_t bytes = puna_page_layout_of(group, &gpu->plan->limits).bytes;
    const bool is_state = group->state_floats;
    uint8_t *here = is_state ? canonical : gpu->spare;
    const puna_address there = pages + (size_t)page * bytes;
    if (inwards && !is_state) convert(gpu, group, canonical, true);
    PUNA_TRY(inwards ? puna_upload(gpu, there, here, bytes, err) : puna_download(gpu, here, there, bytes, err));
    if (!inwards && !is_state) convert(gpu, group, canonical, false);
    return PUNA_OK;
}

puna_status puna_compute_export_page(puna_program *program, puna_cache_layer layer, int32_t page, void *bytes,
                                     puna_error *err) {
    return move_page((puna_compute *)program, layer, page, bytes, false, err);
}

puna_status puna_compute_import_page(puna_program *program, puna_cache_layer layer, int32_t page, const void *bytes,
                                     puna_error *err) {
    return move_page((puna_compute *)program, layer, page, (void *)bytes, true, err);
}
