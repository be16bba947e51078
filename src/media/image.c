#include "media/image.h"

#include <inttypes.h>
#include <string.h>

#include "base/alloc.h"
#include "media/codecs.h"

puna_status puna_image_create(int64_t width, int64_t height, puna_image *out, puna_error *err) {
    *out = (puna_image){0};
    if (width < 1 || height < 1) return puna_fail(err, PUNA_ERR_FORMAT, "the image has no pixels");
    if (width > PUNA_MAX_IMAGE_PIXELS / height)
        return puna_fail(err, PUNA_ERR_LIMIT,
                         "the image has %" PRId64 " by %" PRId64 " pixels, and the limit is %d million; scale it down",
                         width, height, PUNA_MAX_IMAGE_PIXELS / 1000000);
    *out = (puna_image){(int32_t)width, (int32_t)height, puna_malloc((size_t)(width * height), 3)};
    return out->rgb ? PUNA_OK : puna_fail_memory(err);
}

void puna_image_clear(puna_image *image) {
    puna_free(image->rgb);
    *image = (puna_image){0};
}

void puna_image_fill_over_white(puna_image *image, const uint8_t *rgba) {
    uint8_t *to = image->rgb;
    for (size_t n = (size_t)image->width * (size_t)image->height; n > 0; n--, rgba += 4)
        for (int c = 0; c < 3; c++) *to++ = (uint8_t)((rgba[c] * rgba[3] + 255 * (255 - rgba[3]) + 127) / 255);
}

/* Zero past the end. */
static uint32_t exif_number(puna_str exif, uint64_t at, unsigned size) {
    uint32_t value = 0;
    for (unsigned i = 0; i < size && at + size <= exif.length; i++)
        value = value << 8 | (uint8_t)exif.data[at + (exif.data[0] == 'M' ? i : size - 1 - i)];
    return value;
}

int puna_exif_orientation(puna_str exif) {
    enum { PREFIX = 6, ENTRY = 12, ORIENTATION = 0x112, TYPE_LONG = 4 };
    if (exif.length >= PREFIX && puna_str_starts(exif, "Exif"))
        exif = (puna_str){exif.data + PREFIX, exif.length - PREFIX};
    if (!puna_str_starts(exif, "MM") && !puna_str_starts(exif, "II")) return 0;
    const uint64_t directory = exif_number(exif, 4, 4), count = exif_number(exif, directory, 2);
    for (uint64_t i = 0; i < count; i++) {
        const uint64_t entry = directory + 2 + i * ENTRY;
        if (exif_number(exif, entry, 2) != ORIENTATION) continue;
        const uint32_t value = exif_number(exif, entry + 8, exif_number(exif, entry + 2, 2) == TYPE_LONG ? 4 : 2);
        return value <= 8 ? (int)value : 0;
    }
    return 0;
}

static puna_status turn_upright(puna_image *image, int orientation, puna_error *err) {
    const bool swaps = orientation >= 5;
    const bool from_right = orientation == 2 || orientation == 3 || orientation >= 7;
    const bool from_bottom = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
    const ptrdiff_t row = (ptrdiff_t)image->width * 3, across = from_right ? -3 : 3, down = from_bottom ? -row : row;
    const uint8_t *corner = image->rgb + (from_right ? row - 3 : 0) + (from_bottom ? (image->height - 1) * row : 0);
    puna_image turned;
    PUNA_TRY(
        puna_image_create(swaps ? image->height : image->width, swaps ? image->width : image->height, &turned, err));
    uint8_t *to = turned.rgb;
    for (ptrdiff_t y = 0; y < turned.height; y++)
        for (ptrdiff_t x = 0; x < turned.width; x++, to += 3)
            memcpy(to, corner + (swaps ? x * down + y * across : y * down + x * across), 3);
    puna_image_clear(image);
    *image = turned;
    return PUNA_OK;
}

puna_status puna_image_decode(puna_str bytes, puna_image *out, puna_error *err) {
    *out = (puna_image){0};
    puna_file_kind kind;
    PUNA_TRY(puna_file_kind_of(bytes, &kind, err));
    if (puna_file_kind_is_audio(kind))
        return puna_fail(err, PUNA_ERR_ARGUMENT, "the file is %s audio, not an image", puna_file_kind_name(kind));
    int orientation = 0;
    puna_status status = puna_decode_pixels(kind, bytes, out, &orientation, err);
    if (status == PUNA_OK && orientation > 1) status = turn_upright(out, orientation, err);
    if (status != PUNA_OK) puna_image_clear(out);
    return status;
}
