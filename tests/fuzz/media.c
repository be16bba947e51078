/* Any bytes as an image or as audio, prepared for the family that their length picks. */
#include <stdlib.h>

#include "base/alloc.h"
#include "media/reader.h"

#define IMAGE(name, side) \
    { PUNA_MEDIA_IMAGE, name, 16, 2, 2, side, 16, 2, {0, 0, 0}, {1, 1, 1}, }

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const puna_media_spec images[] = {IMAGE("qwen2vl_merger", 0), IMAGE("gemma3", 8),  IMAGE("gemma4v", 0),
                                             IMAGE("idefics3", 8),       IMAGE("pixtral", 0), IMAGE("mlp", 8)};
    static const puna_media_spec audio = {.kind = PUNA_MEDIA_AUDIO, .projector = "qwen2a", .merge = 2, .mel_bins = 2};
    const puna_media_spec *specs[] = {&images[size % PUNA_COUNT(images)], &audio};
    puna_media_reader reader = {specs};
    puna_error err = {0};
    const puna_status status =
        puna_media_read_bytes(&reader, PUNA_MEDIA_KINDS, (puna_str){(const char *)data, size}, &err);
    if (status == PUNA_OK ? reader.tokens == 0 : !err.message[0]) abort();
    puna_attachments_clear(&reader.files);
    return 0;
}
