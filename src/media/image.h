/* Pictures as 8-bit RGB. */
#pragma once

#include "base/str.h"

enum { PUNA_MAX_IMAGE_PIXELS = 100 * 1000 * 1000 };

/* Zeroed is empty. */
typedef struct {
    int32_t width, height;
    uint8_t *rgb; /* rows from the top, without gaps */
} puna_image;

/* Decodes JPEG, PNG or WebP, turns it as its EXIF data says, and lays what is transparent over white. */
puna_status puna_image_decode(puna_str bytes, puna_image *out, puna_error *err);
/* With undefined pixels. Refuses more than PUNA_MAX_IMAGE_PIXELS. */
puna_status puna_image_create(int64_t width, int64_t height, puna_image *out, puna_error *err);
void puna_image_clear(puna_image *image);

/* Pillow's numbers, which preprocessor_config.json uses. */
typedef enum { PUNA_FILTER_LANCZOS = 1, PUNA_FILTER_BILINEAR = 2, PUNA_FILTER_BICUBIC = 3 } puna_filter;

typedef struct {
    int32_t left, top, width, height;
} puna_window;

/* Gives `window` of what the image would be at `width` by `height`. */
puna_status puna_image_resize(const puna_image *image, int32_t width, int32_t height, puna_filter filter,
                              puna_window window, puna_image *out, puna_error *err);
