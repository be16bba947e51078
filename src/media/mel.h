/* Whisper's log-mel spectrogram. */
#pragma once

#include "media/audio.h"

enum {
    PUNA_MEL_RATE = 16000,
    PUNA_MEL_HOP = 160,    /* samples from one frame to the next */
    PUNA_MEL_FRAMES = 3000 /* in a chunk, which is what an encoder takes: 30 seconds */
};

/* Fills each of `chunks` with [bins][PUNA_MEL_FRAMES] values. The sound is padded with silence to whole chunks, and
 * all of them share one floor, 80 dB under the loudest value. False when out of memory. */
bool puna_mel_fill(const puna_audio *audio, int32_t bins, float *const *chunks, size_t n_chunks);
