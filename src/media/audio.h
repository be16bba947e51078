/* Sound as one channel of floats. */
#pragma once

#include "base/str.h"

enum { PUNA_MAX_AUDIO_MINUTES = 40 };

/* Zeroed is empty. */
typedef struct {
    float *samples; /* full scale is 1 */
    size_t count;
} puna_audio;

/* Decodes WAV, FLAC, MP3 or Ogg, averages its channels and resamples it to `rate` samples a second. */
puna_status puna_audio_decode(puna_str bytes, int32_t rate, puna_audio *out, puna_error *err);
void puna_audio_clear(puna_audio *audio);
