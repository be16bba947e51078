/* The decoders in codecs/, which are all that uses the image and audio libraries. A build without those has
 * no_codecs.c in their place. */
#pragma once

#include "media/audio.h"
#include "media/image.h"
#include "media/kind.h"

/* The caller clears `out` after a failure. `orientation` is EXIF's, and stays as it is if the file has none. */
puna_status puna_decode_pixels(puna_file_kind kind, puna_str bytes, puna_image *out, int *orientation, puna_error *err);
puna_status puna_decode_samples(puna_file_kind kind, puna_str bytes, int32_t rate, puna_audio *out, puna_error *err);

/* For the decoders. */
void puna_image_fill_over_white(puna_image *image, const uint8_t *rgba);
/* 1 to 8, or zero. */
int puna_exif_orientation(puna_str exif);

static inline uint32_t puna_little_endian32(const char *bytes) {
    const uint8_t *b = (const uint8_t *)bytes;
    return b[0] | (uint32_t)b[1] << 8 | (uint32_t)b[2] << 16 | (uint32_t)b[3] << 24;
}
