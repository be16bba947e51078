#include "media/audio.h"

#include "base/alloc.h"
#include "media/codecs.h"

void puna_audio_clear(puna_audio *audio) {
    puna_free(audio->samples);
    *audio = (puna_audio){0};
}

puna_status puna_audio_decode(puna_str bytes, int32_t rate, puna_audio *out, puna_error *err) {
    *out = (puna_audio){0};
    puna_file_kind kind;
    PUNA_TRY(puna_file_kind_of(bytes, &kind, err));
    if (!puna_file_kind_is_audio(kind))
        return puna_fail(err, PUNA_ERR_ARGUMENT, "the file is a %s image, not audio", puna_file_kind_name(kind));
    puna_status status = puna_decode_samples(kind, puna_without_id3(bytes), rate, out, err);
    if (status == PUNA_OK && out->count == 0)
        status = puna_fail(err, PUNA_ERR_FORMAT, "the %s file is empty: it has no samples", puna_file_kind_name(kind));
    if (status != PUNA_OK) puna_audio_clear(out);
    return status;
}
