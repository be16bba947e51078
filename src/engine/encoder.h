/* Runs a projector on one device, a slice at a time, so that steps of text can come in between. */
#pragma once

#include "backend/backend.h"
#include "model/projector.h"

/* Of items that no task needs any more. */
enum { PUNA_KEPT_EMBEDDING_BYTES = 128 << 20 };

/* Zeroed: there is no encoder. */
typedef struct {
    const puna_projector *projector;
    puna_device device;
    puna_program_options options;
    puna_plan plan;
    puna_footprint footprint; /* on the device, for the largest item */
    uint64_t host_bytes;      /* that item's rows between stages */
} puna_encoder_plan;

/* Fails with the reason if the device cannot run it. `cache_type` is F16 or F32. Free the plan either way. */
puna_status puna_encoder_plan_make(const puna_projector *projector, const puna_device *device, int threads,
                                   puna_type cache_type, puna_encoder_plan *out, puna_error *err);
void puna_encoder_plan_free(puna_encoder_plan *plan);

/* For one row through these ops' matrices. */
double puna_multiplications(const puna_op *ops, size_t count);

typedef struct puna_encoder puna_encoder;

/* Loads the weights. The plan must outlive the encoder. */
puna_status puna_encoder_create(const puna_encoder_plan *plan, const puna_reporter *reporter, puna_encoder **out,
                                puna_error *err);
void puna_encoder_free(puna_encoder *encoder);

/* Gives up any item under way. The new one may be NULL. It must have passed puna_projector_check_item, and it and
 * `embeddings`, which are [part][token][width], must last until the next call. */
void puna_encoder_start(puna_encoder *encoder, const puna_media_item *item, float *embeddings);
/* Works until the item is done, or about `budget` multiplications are: one slice at least. */
puna_status puna_encoder_work(puna_encoder *encoder, double budget, bool *is_done, puna_error *err);
