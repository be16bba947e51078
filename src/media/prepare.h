/* From pixels or samples to what a family's encoder takes and its prompts show, as transformers' processors do it. */
#pragma once

#include "chat/attachments.h"
#include "media/audio.h"
#include "media/image.h"

/* Both fill an empty attachment, which the caller clears after a failure too. */
puna_status puna_prepare_image(const puna_media_spec *spec, const puna_image *image, puna_attachment *out,
                               puna_error *err);
/* The samples come at PUNA_MEL_RATE. */
puna_status puna_prepare_audio(const puna_media_spec *spec, const puna_audio *audio, puna_attachment *out,
                               puna_error *err);

/* Puts `count` of an item's embeddings after the text so far. */
static inline puna_status puna_attachment_add(puna_attachment *file, puna_media_item *item, int32_t first,
                                              int32_t count, puna_error *err) {
    const puna_media_span span = {item, (int32_t)file->text.length, first, count};
    return !file->text.failed && puna_media_spans_add(&file->spans, span) ? PUNA_OK : puna_fail_memory(err);
}
