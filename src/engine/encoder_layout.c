/* The encoders' part of a layout. Each runs whole on one device. */
#include "engine/layout.h"

/* An encoder works once for a picture and the model for every token, so the model has the first call on a GPU. */
enum { MOST_SHARE_OF_GPU = 3 };

static puna_status plan_on(puna_layout *layout, puna_side side, const puna_projector *projector, puna_error *err) {
    const puna_type cache_type = layout->limits.key_type == PUNA_F32 ? PUNA_F32 : PUNA_F16;
    puna_encoder_plan *plan = &layout->encoders[projector->spec.kind];
    const puna_device *device = &layout->devices[side];
    puna_encoder_plan_free(plan);
    PUNA_TRY(puna_encoder_plan_make(projector, device, layout->batch_threads, cache_type, plan, err));
    const uint64_t bytes = puna_footprint_total(plan->footprint);
    if (side == PUNA_SIDE_HOST || bytes <= device->free_bytes / MOST_SHARE_OF_GPU) return PUNA_OK;
    return puna_fail(err, PUNA_ERR_MEMORY, "it would take %s of the %s that are free%s", puna_size(bytes).text,
                     puna_size(device->free_bytes).text,
                     projector->spec.min_tokens ? "; a lower --image-max-tokens needs less" : "");
}

puna_status puna_layout_plan_encoders(const puna_model *model, bool on_host, puna_layout *layout, puna_error *err) {
    const bool tries_gpu = layout->devices[PUNA_SIDE_GPU].backend && !on_host;
    for (int kind = 0; kind < PUNA_MEDIA_KINDS; kind++) {
        const puna_projector *projector = model->projectors[kind];
        if (!projector ||
            (tries_gpu && plan_on(layout, PUNA_SIDE_GPU, projector, &layout->why_encoder_on_host) == PUNA_OK))
            continue;
        PUNA_TRY(plan_on(layout, PUNA_SIDE_HOST, projector, err));
    }
    return PUNA_OK;
}

void puna_layout_add_encoders(const puna_layout *layout, puna_demand *demand) {
    uint64_t per_token = 0;
    for (const puna_encoder_plan *plan = layout->encoders; plan < layout->encoders + PUNA_MEDIA_KINDS; plan++) {
        if (!plan->projector) continue;
        puna_footprint *sum = plan->device.is_gpu ? &demand->gpu : &demand->host;
        sum->weights += plan->footprint.weights;
        sum->scratch += plan->footprint.scratch + plan->footprint.cache;
        demand->host.scratch += plan->host_bytes;
        per_token = (uint64_t)plan->projector->width * (uint64_t)plan->projector->parts * sizeof(float);
    }
    if (per_token) demand->host.scratch += PUNA_KEPT_EMBEDDING_BYTES + per_token * (uint64_t)layout->limits.tokens;
}

void puna_layout_report_encoders(const puna_layout *layout, const puna_reporter *reporter) {
    for (const puna_encoder_plan *plan = layout->encoders; plan < layout->encoders + PUNA_MEDIA_KINDS; plan++) {
        if (!plan->projector) continue;
        const puna_media_spec *spec = &plan->projector->spec;
        puna_log(reporter, PUNA_LOG_INFO, "%s: of that, %s for the %s encoder (%s), at up to %d tokens a pass",
                 plan->device.name, puna_size(puna_footprint_total(plan->footprint)).text,
                 spec->kind == PUNA_MEDIA_IMAGE ? "image" : "sound", spec->projector, spec->max_tokens);
    }
    if (layout->why_encoder_on_host.status != PUNA_OK)
        puna_log(reporter, PUNA_LOG_WARNING, "an encoder runs on the CPU and not on %s: %s",
                 layout->devices[PUNA_SIDE_GPU].name, layout->why_encoder_on_host.message);
}
