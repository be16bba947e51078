#include "media/mel.h"

#include <math.h>

#include "base/alloc.h"

enum { WINDOW = 400, FREQUENCIES = WINDOW / 2 + 1 };

typedef struct {
    double re, im;
} number;

/* A triangle over the frequencies. */
typedef struct {
    int first, end;
    double weights[FREQUENCIES];
} band;

typedef struct {
    number roots[WINDOW]; /* of unity, clockwise */
    band *bands;
} analyser;

/* Slaney's scale: linear up to 1 kHz, which is 15, and then a factor of 6.4 for every 27. */
static double hertz_of(double mel) { return mel < 15 ? mel * 200 / 3 : 1000 * exp((mel - 15) * log(6.4) / 27); }

static void shape_band(band *b, int32_t index, int32_t bins) {
    const double step = (15 + 27 * log(PUNA_MEL_RATE / 2000.0) / log(6.4)) / (bins + 1);
    const double low = hertz_of(index * step), peak = hertz_of((index + 1) * step), high = hertz_of((index + 2) * step);
    for (int k = 0; k < FREQUENCIES; k++) {
        const double hertz = (double)k * PUNA_MEL_RATE / WINDOW;
        const double height = fmin((hertz - low) / (peak - low), (high - hertz) / (high - peak));
        if (height <= 0) continue;
        b->weights[k] = height * 2 / (high - low); /* all have the same area */
        if (b->end == 0) b->first = k;
        b->end = k + 1;
    }
}

/* The Fourier transform of every `stride`th value. WINDOW has no prime factors but 2 and 5. */
static void transform(const analyser *a, const double *values, size_t stride, number *out) {
    const size_t size = WINDOW / stride, radix = size % 2 == 0 ? 2 : 5, part = size / radix;
    for (size_t r = 0; r < radix; r++) {
        if (part == 1)
            out[r] = (number){values[r * stride], 0};
        else
            transform(a, values + r * stride, stride * radix, out + r * part);
    }
    for (size_t k = 0; k < part; k++) {
        number column[5];
        for (size_t r = 0; r < radix; r++) column[r] = out[k + r * part];
        for (size_t at = k; at < size; at += part) {
            number sum = column[0];
            for (size_t r = 1; r < radix; r++) {
                const number root = a->roots[r * at * stride % WINDOW];
                sum.re += column[r].re * root.re - column[r].im * root.im;
                sum.im += column[r].re * root.im + column[r].im * root.re;
            }
            out[at] = sum;
        }
    }
}

/* A frame is centred on its sample, and the padded sound is mirrored at both ends. */
static void find_power(const analyser *a, const puna_audio *audio, int64_t padded, int64_t frame, double *power) {
    double values[WINDOW];
    bool is_silent = true;
    for (int i = 0; i < WINDOW; i++) {
        const int64_t wanted = frame * PUNA_MEL_HOP - WINDOW / 2 + i;
        const int64_t at = wanted < 0 ? -wanted : wanted >= padded ? 2 * (padded - 1) - wanted : wanted;
        values[i] = (size_t)at < audio->count ? audio->samples[at] * (1 - a->roots[i].re) / 2 : 0; /* Hann's window */
        is_silent = is_silent && values[i] == 0;
    }
    number spectrum[WINDOW] = {0};
    if (!is_silent) transform(a, values, 1, spectrum);
    for (int k = 0; k < FREQUENCIES; k++) power[k] = spectrum[k].re * spectrum[k].re + spectrum[k].im * spectrum[k].im;
}

bool puna_mel_fill(const puna_audio *audio, int32_t bins, float *const *chunks, size_t n_chunks) {
    const double turn = 6.28318530717958647692, least_power = 1e-10;
    analyser a = {.bands = puna_calloc((size_t)bins, sizeof *a.bands)};
    if (!a.bands) return false;
    for (int i = 0; i < WINDOW; i++) a.roots[i] = (number){cos(turn * i / WINDOW), -sin(turn * i / WINDOW)};
    for (int32_t b = 0; b < bins; b++) shape_band(&a.bands[b], b, bins);

    const int64_t frames = (int64_t)n_chunks * PUNA_MEL_FRAMES;
    float loudest = -INFINITY;
    for (int64_t frame = 0; frame < frames; frame++) {
        double power[FREQUENCIES];
        find_power(&a, audio, frames * PUNA_MEL_HOP, frame, power);
        float *value = chunks[frame / PUNA_MEL_FRAMES] + frame % PUNA_MEL_FRAMES;
        for (const band *b = a.bands; b < a.bands + bins; b++, value += PUNA_MEL_FRAMES) {
            double sum = 0;
            for (int k = b->first; k < b->end; k++) sum += b->weights[k] * power[k];
            *value = (float)log10(fmax(sum, least_power));
            loudest = fmaxf(loudest, *value);
        }
    }
    for (size_t c = 0; c < n_chunks; c++)
        for (size_t i = 0; i < (size_t)bins * PUNA_MEL_FRAMES; i++)
            chunks[c][i] = (fmaxf(chunks[c][i], loudest - 8) + 4) / 4;
    puna_free(a.bands);
    return true;
}
