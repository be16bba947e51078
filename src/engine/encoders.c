#include "engine/encoders.h"

#include "format/source.h"

/* ---- Starting ---- */

/* Saved caches outlive the process, so an encoder goes by what its file holds. */
static puna_status identify(const puna_source *source, puna_fingerprint *print, puna_error *err) {
    for (size_t i = 0; i < source->metadata.count; i++) {
        const puna_metadata_entry *entry = &source->metadata.entries[i];
        if (entry->key.data && entry->type != PUNA_KEY_STRING)
            puna_fingerprint_add(print, entry->items, entry->count * puna_key_type_size(entry->type));
    }
    for (size_t i = 0; i < source->n_claims; i++) {
        const puna_stored *tensor = source->claims[i]->pieces[0];
        uint8_t chunk[1 << 16];
        for (uint64_t done = 0; done < tensor->bytes; done += sizeof chunk) {
            const size_t length = PUNA_MIN(tensor->bytes - done, sizeof chunk);
            PUNA_TRY(puna_file_read(tensor->file, tensor->offset + done, chunk, length, err));
            puna_fingerprint_add(print, chunk, length);
        }
    }
    return PUNA_OK;
}

/* A turn has half the multiplications of a step, since an encoder's weights are seldom quantised. A GPU's steps are
 * shorter than any slice on a CPU. */
static double turn_budget(const puna_layout *layout, const puna_encoder_plan *plan) {
    if (puna_layout_uses(layout, PUNA_SIDE_GPU) && !plan->device.is_gpu) return 0;
    const int32_t tokens = layout->shared_tokens ? layout->shared_tokens : layout->limits.tokens;
    return puna_multiplications(layout->graph->ops, layout->graph->n_ops) * tokens / 2;
}

puna_status puna_encoders_init(puna_encoders *e, const puna_layout *layout, const puna_reporter *reporter,
                               puna_scheduler *scheduler, puna_error *err) {
    const puna_projector *any = NULL;
    for (int kind = 0; kind < PUNA_MEDIA_KINDS; kind++) {
        const puna_encoder_plan *plan = &layout->encoders[kind];
        if (!plan->projector) continue;
        any = plan->projector;
        e->budgets[kind] = turn_budget(layout, plan);
        PUNA_TRY(identify(any->source, &e->prints[kind], err));
        PUNA_TRY(puna_encoder_create(plan, reporter, &e->by_kind[kind], err));
    }
    if (!any) return PUNA_OK;
    e->floats_per_token = (size_t)any->width * (size_t)any->parts;
    return puna_batch_embeddings_init(&scheduler->embeddings, layout->limits.tokens, (size_t)any->width,
                                      (size_t)any->parts)
               ? PUNA_OK
               : puna_fail_memory(err);
}

static void free_encoded(puna_encoded *encoded) {
    if (encoded) puna_free(encoded->floats);
    puna_free(encoded);
}

static void stop_encoding(puna_encoders *e) {
    if (!e->item) return;
    puna_encoder_start(e->by_kind[e->item->kind], NULL, NULL);
    puna_media_item_release(e->item);
    free_encoded(e->growing);
    e->item = NULL;
    e->growing = NULL;
}

void puna_encoders_free(puna_encoders *e) {
    stop_encoding(e);
    for (puna_encoded *older; e->newest; e->newest = older) {
        older = e->newest->older;
        free_encoded(e->newest);
    }
    for (int kind = 0; kind < PUNA_MEDIA_KINDS; kind++) puna_encoder_free(e->by_kind[kind]);
}

/* ---- Requests ---- */

static puna_status check_span(const puna_model *model, const puna_media_span *span, int32_t free_from, int32_t n_tokens,
                              puna_error *err) {
    const puna_media_item *item = span->item;
    const bool is_image = item->kind == PUNA_MEDIA_IMAGE;
    if (!model->projectors[item->kind])
        return puna_fail(err, PUNA_ERR_UNSUPPORTED, "the model has no encoder of %s; give its projector with --mmproj",
                         is_image ? "images" : "sound");
    PUNA_TRY(puna_projector_check_item(model->projectors[item->kind], item, err));
    const puna_media_traits *traits = &model->network->media;
    const int32_t rows = puna_media_item_tokens(item);
    const int32_t least = is_image && (traits->axes || traits->images_are_whole) ? rows : 1;
    if (span->count < least || span->first_token < free_from || span->count > n_tokens - span->first_token ||
        span->first_embedding < 0 || span->count > rows - span->first_embedding)
        return puna_fail(err, PUNA_ERR_ARGUMENT, "the prompt has been cut within an image or a sound");
    return PUNA_OK;
}

puna_status puna_encoders_accept(const puna_encoders *e, const puna_model *model, const puna_prompt *prompt,
                                 puna_task *task, puna_error *err) {
    if (prompt->media.count == 0) return PUNA_OK;
    int32_t free_from = 0;
    for (const puna_media_span *span = prompt->media.spans; span < prompt->media.spans + prompt->media.count; span++) {
        PUNA_TRY(check_span(model, span, free_from, task->n_tokens, err));
        free_from = span->first_token + span->count;
    }
    task->media.has_axes = model->network->media.axes;
    task->media.images_are_whole = model->network->media.images_are_whole;
    if (!puna_task_media_init(&task->media, &prompt->media, e->prints, task->tokens)) return puna_fail_memory(err);
    /* Such an image may have more tokens than a step has rows of logits. */
    task->first_output = PUNA_MAX(task->first_output, puna_task_media_whole_end(&task->media) - 1);
    return PUNA_OK;
}

/* ---- Results ---- */

/* Makes it the newest. */
static puna_encoded *find_encoded(puna_encoders *e, const puna_media_item *item) {
    for (puna_encoded **link = &e->newest; *link; link = &(*link)->older) {
        puna_encoded *found = *link;
        if (!puna_fingerprint_equal(found->item, item->print)) continue;
        *link = found->older;
        found->older = e->newest;
        return e->newest = found;
    }
    return NULL;
}

static void drop_oldest(puna_encoders *e) {
    size_t kept = 0;
    for (puna_encoded **link = &e->newest; *link;) {
        puna_encoded *encoded = *link;
        kept += encoded->n_floats * sizeof *encoded->floats;
        if (kept > PUNA_KEPT_EMBEDDING_BYTES && encoded->holders == 0) {
            *link = encoded->older;
            free_encoded(encoded);
        } else {
            link = &encoded->older;
        }
    }
}

/* ---- Turns ---- */

static puna_media_item *item_wanted(const puna_task *task) {
    const puna_media_span *span = puna_task_media_next(&task->media, task->sequence.length);
    return span && !puna_task_media_is_ready(&task->media, span) ? span->item : NULL;
}

/* NULL stands for any item. */
static puna_task *client_for(const puna_scheduler *scheduler, const puna_media_item *item) {
    for (puna_task *task = scheduler->running.first; task; task = task->next) {
        const puna_media_item *wanted = item_wanted(task);
        if (wanted && (!item || puna_fingerprint_equal(wanted->print, item->print))) return task;
    }
    return NULL;
}

puna_task *puna_encoders_client(const puna_scheduler *scheduler) { return client_for(scheduler, NULL); }

static void hand_out(puna_encoders *e, puna_scheduler *scheduler) {
    for (puna_task *task = scheduler->running.first, *next; task; task = next) {
        next = task->next;
        const puna_media_item *wanted = item_wanted(task);
        if (!wanted && puna_task_media_next(&task->media, task->sequence.length)) continue;
        puna_task_media_hold(&task->media, wanted ? find_encoded(e, wanted) : NULL);
        if (task->media.held) puna_scheduler_put_last(scheduler, task);
    }
}

static puna_status start_encoding(puna_encoders *e, puna_media_item *item, puna_error *err) {
    drop_oldest(e);
    e->item = puna_media_item_hold(item);
    if (!(e->growing = puna_malloc(1, sizeof *e->growing))) return puna_fail_memory(err);
    const size_t n_floats = (size_t)puna_media_item_tokens(item) * e->floats_per_token;
    *e->growing =
        (puna_encoded){.item = item->print, .floats = puna_malloc(n_floats, sizeof(float)), .n_floats = n_floats};
    if (!e->growing->floats) return puna_fail_memory(err);
    puna_encoder_start(e->by_kind[item->kind], item, e->growing->floats);
    return PUNA_OK;
}

static puna_status encode_for(puna_encoders *e, const puna_task *client, puna_error *err) {
    if (!e->item) PUNA_TRY(start_encoding(e, item_wanted(client), err));
    bool is_done;
    PUNA_TRY(puna_encoder_work(e->by_kind[e->item->kind], e->budgets[e->item->kind], &is_done, err));
    if (!is_done) return PUNA_OK;
    e->growing->older = e->newest;
    e->newest = e->growing;
    e->growing = NULL;
    e->n_encoded++;
    stop_encoding(e);
    return PUNA_OK;
}

void puna_encoders_take_turn(puna_encoders *e, puna_scheduler *scheduler, puna_task **failed, puna_error *err) {
    *failed = NULL;
    if (!e->floats_per_token) return;
    hand_out(e, scheduler);
    if (!client_for(scheduler, e->item)) stop_encoding(e);
    puna_task *client = client_for(scheduler, e->item);
    if (!client) return;
    if (encode_for(e, client, err) != PUNA_OK) {
        stop_encoding(e);
        *failed = client;
    }
    hand_out(e, scheduler);
}
