#include <string.h>

#include "base/alloc.h"
#include "media/mel.h"
#include "media/prepare.h"

enum { CHUNK = PUNA_MEL_FRAMES * PUNA_MEL_HOP, MOST_CHUNKS = PUNA_MAX_AUDIO_MINUTES * 60 * PUNA_MEL_RATE / CHUNK + 1 };

/* The encoder halves the frames, and the projector joins `merge` of its rows. */
static int32_t tokens_for(const puna_media_spec *spec, int32_t frames) { return (frames + 1) / 2 / spec->merge; }

/* Adds the chunks of one spectrogram. Unless `hears_padding`, there is one, and its padding gives no tokens. */
static puna_status add_chunks(const puna_media_spec *spec, const puna_audio *audio, bool hears_padding,
                              puna_attachment *out, puna_error *err) {
    const size_t count = PUNA_CEIL_DIV(audio->count, CHUNK);
    const int32_t frames = hears_padding ? PUNA_MEL_FRAMES : (int32_t)PUNA_CEIL_DIV(audio->count, PUNA_MEL_HOP);
    const int32_t tokens = tokens_for(spec, frames);
    if (tokens == 0) return PUNA_OK;
    puna_media_item *items[MOST_CHUNKS];
    float *values[MOST_CHUNKS] = {0};
    size_t made = 0;
    for (; made < count && (items[made] = puna_media_item_create(PUNA_MEDIA_AUDIO, PUNA_MEL_FRAMES, spec->mel_bins));
         made++)
        values[made] = items[made]->values;
    puna_status status =
        made == count && puna_mel_fill(audio, spec->mel_bins, values, count) ? PUNA_OK : puna_fail_memory(err);
    for (size_t i = 0; i < made; i++) {
        items[i]->used_width = frames;
        puna_media_item_seal(items[i], tokens, 1);
        if (status == PUNA_OK) status = puna_attachment_add(out, items[i], 0, tokens, err);
        puna_media_item_release(items[i]);
    }
    return status;
}

puna_status puna_prepare_audio(const puna_media_spec *spec, const puna_audio *audio, puna_attachment *out,
                               puna_error *err) {
    static const puna_media_notation voxtral = {"[AUDIO]", "[BEGIN_AUDIO]", "", "[AUDIO]"};
    static const puna_media_notation qwen = {"<|AUDIO|>", "<|audio_bos|>", "<|audio_eos|>\n", "<|AUDIO|>"};
    out->kind = PUNA_MEDIA_AUDIO;
    if (strcmp(spec->projector, "voxtral") == 0) {
        out->notation = &voxtral;
        return add_chunks(spec, audio, true, out, err);
    }
    if (strcmp(spec->projector, "qwen2a") != 0)
        return puna_fail(err, PUNA_ERR_UNSUPPORTED, "audio cannot be prepared for the projector '%s'", spec->projector);
    /* transformers drops all but the first chunk. Here each is treated as that one is. */
    out->notation = &qwen;
    for (size_t at = 0; at < audio->count; at += CHUNK)
        PUNA_TRY(
            add_chunks(spec, &(puna_audio){audio->samples + at, PUNA_MIN(audio->count - at, CHUNK)}, false, out, err));
    return out->spans.count ? PUNA_OK : puna_fail(err, PUNA_ERR_LIMIT, "the audio is too short to give a token");
}
