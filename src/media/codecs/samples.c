/* WAV, FLAC and Ogg through libsndfile, and MP3 through mpg123, which libsndfile would let print its complaints. */
#include <math.h>
#include <mpg123.h>
#include <sndfile.h>
#include <soxr.h>
#include <string.h>

#include "base/alloc.h"
#include "media/codecs.h"

enum { BLOCK = 16384, LOWEST_RATE = 1000, HIGHEST_RATE = 768000 };
/* Silence takes next to no bytes at any rate and on any number of channels, but each sample takes its time. This is
 * the longest sound at 48 kHz on eight channels. */
enum { MOST_SAMPLES = PUNA_MAX_AUDIO_MINUTES * 60 * 48000 * 8 };

/* ---- From blocks of frames to the result ---- */

typedef struct {
    puna_file_kind kind;
    int32_t wanted_rate;
    puna_audio *out;
    size_t capacity;
    int64_t rate, frames;
    size_t channels;
    soxr_t resampler; /* NULL if the rates are equal */
    float block[BLOCK];
} mixer;

static puna_status check_duration(const mixer *m, int64_t frames, puna_error *err) {
    if (frames > m->rate * 60 * PUNA_MAX_AUDIO_MINUTES)
        return puna_fail(err, PUNA_ERR_LIMIT, "the audio is longer than the limit of %d minutes; cut it into parts",
                         PUNA_MAX_AUDIO_MINUTES);
    if (frames <= MOST_SAMPLES / (int64_t)m->channels) return PUNA_OK;
    return puna_fail(err, PUNA_ERR_LIMIT,
                     "the audio's %zu channels have more than %d million samples; save it as mono at 16 kHz",
                     m->channels, MOST_SAMPLES / 1000000);
}

/* `frames` is zero if the file does not say. */
static puna_status start(mixer *m, int64_t rate, int channels, int64_t frames, puna_error *err) {
    if (rate < LOWEST_RATE || rate > HIGHEST_RATE)
        return puna_fail(err, PUNA_ERR_LIMIT, "the audio has %lld samples a second, outside the range of %d to %d",
                         (long long)rate, LOWEST_RATE, HIGHEST_RATE);
    if (channels < 1 || channels > BLOCK) return puna_fail_damaged(err, m->kind, "a bad number of channels");
    m->rate = rate;
    m->channels = (size_t)channels;
    PUNA_TRY(check_duration(m, frames, err));
    if (rate == m->wanted_rate) return PUNA_OK;
    const soxr_quality_spec_t quality = soxr_quality_spec(SOXR_HQ, 0);
    m->resampler = soxr_create((double)rate, m->wanted_rate, 1, NULL, NULL, &quality, NULL);
    return m->resampler ? PUNA_OK : puna_fail_memory(err);
}

/* NULL `samples` take what the resampler still holds. */
static puna_status resample(mixer *m, const float *samples, size_t count, puna_error *err) {
    puna_audio *out = m->out;
    size_t taken = 0, made;
    do {
        if (!PUNA_RESERVE(out->samples, m->capacity, out->count + BLOCK)) return puna_fail_memory(err);
        size_t used = count;
        made = count;
        if (!m->resampler) {
            if (samples) memcpy(out->samples + out->count, samples, count * sizeof *samples);
        } else if (soxr_process(m->resampler, samples ? samples + taken : NULL, count - taken, &used,
                                out->samples + out->count, BLOCK, &made)) {
            return puna_fail_memory(err);
        }
        taken += used;
        out->count += made;
    } while (samples ? taken < count : made > 0);
    return PUNA_OK;
}

static puna_status add_block(mixer *m, size_t frames, puna_error *err) {
    const float loudest = 1e10f; /* some programs store 32-bit integers as floats */
    m->frames += (int64_t)frames;
    PUNA_TRY(check_duration(m, m->frames, err));
    for (size_t i = 0; i < frames; i++) {
        float sum = 0;
        for (size_t c = 0; c < m->channels; c++) sum += m->block[i * m->channels + c];
        m->block[i] = sum / (float)m->channels;
        if (!(fabsf(m->block[i]) < loudest)) return puna_fail_damaged(err, m->kind, "a sample is out of range");
    }
    return resample(m, m->block, frames, err);
}

/* ---- Bytes as a file ---- */

typedef struct {
    puna_str bytes;
    int64_t at;
} cursor;

static sf_count_t cursor_length(void *user) { return (sf_count_t)((cursor *)user)->bytes.length; }
static sf_count_t cursor_tell(void *user) { return ((cursor *)user)->at; }

static sf_count_t cursor_seek(sf_count_t offset, int whence, void *user) {
    cursor *c = user;
    const int64_t origin = whence == SEEK_SET ? 0 : whence == SEEK_CUR ? c->at : cursor_length(c);
    if (offset < -origin || offset > INT64_MAX - origin) return -1;
    return c->at = origin + offset;
}

static sf_count_t cursor_read(void *into, sf_count_t count, void *user) {
    cursor *c = user;
    count = PUNA_MIN(count, cursor_length(c) - c->at);
    if (count <= 0) return 0;
    memcpy(into, c->bytes.data + c->at, (size_t)count);
    c->at += count;
    return count;
}

/* ---- MP3 ---- */

static mpg123_ssize_t mpeg_read(void *user, void *into, size_t count) {
    return (mpg123_ssize_t)cursor_read(into, (sf_count_t)count, user);
}
static off_t mpeg_seek(void *user, off_t offset, int whence) { return (off_t)cursor_seek(offset, whence, user); }

static puna_status read_mpeg(mixer *m, mpg123_handle *handle, cursor *file, puna_error *err) {
    enum { TWO_FRAMES = 2304 }; /* what encoders' counts may be off by */
    long rate, is_counted = 0;
    int channels, encoding;
    mpg123_param(handle, MPG123_FLAGS, MPG123_QUIET | MPG123_GAPLESS | MPG123_FORCE_FLOAT, 0);
    mpg123_replace_reader_handle(handle, mpeg_read, mpeg_seek, NULL);
    if (mpg123_open_handle(handle, file) != MPG123_OK ||
        mpg123_getformat(handle, &rate, &channels, &encoding) != MPG123_OK || encoding != MPG123_ENC_FLOAT_32)
        return puna_fail(err, PUNA_ERR_FORMAT, "the MP3 file is truncated or damaged: it has no audio frames");
    /* Only a file with a header that counts its frames can be seen to be cut short. */
    mpg123_getstate(handle, MPG123_ACCURATE, &is_counted, NULL);
    const int64_t promised = is_counted ? mpg123_length(handle) : 0;
    PUNA_TRY(start(m, rate, channels, mpg123_scan(handle) == MPG123_OK ? mpg123_length(handle) : 0, err));
    int code = MPG123_OK;
    while (code == MPG123_OK) {
        size_t size = 0;
        code = mpg123_read(handle, m->block, sizeof m->block, &size);
        PUNA_TRY(add_block(m, size / sizeof *m->block / m->channels, err));
    }
    if (code == MPG123_NEW_FORMAT) return puna_fail_damaged(err, m->kind, "its rate or its channels change midway");
    if (m->frames + TWO_FRAMES < promised) return puna_fail_truncated(err, m->kind);
    return file->at >= cursor_length(file) || code == MPG123_DONE || m->frames >= mpg123_length(handle)
               ? PUNA_OK
               : puna_fail_damaged(err, m->kind, mpg123_strerror(handle));
}

static puna_status decode_mpeg(mixer *m, puna_str bytes, puna_error *err) {
    mpg123_handle *handle = mpg123_new(NULL, NULL);
    const puna_status status = handle ? read_mpeg(m, handle, &(cursor){bytes, 0}, err) : puna_fail_memory(err);
    mpg123_delete(handle);
    return status;
}

/* ---- The rest ---- */

static puna_status read_sound(mixer *m, SNDFILE *file, const SF_INFO *info, puna_error *err) {
    const int64_t promised = info->frames == SF_COUNT_MAX ? 0 : info->frames;
    PUNA_TRY(start(m, info->samplerate, info->channels, promised, err));
    for (sf_count_t frames; (frames = sf_readf_float(file, m->block, BLOCK / info->channels)) > 0;)
        PUNA_TRY(add_block(m, (size_t)frames, err));
    if (m->kind == PUNA_FILE_FLAC && m->frames < promised)
        return puna_fail(err, PUNA_ERR_FORMAT, "the FLAC file is truncated or damaged");
    return PUNA_OK;
}

static puna_status decode_sound(mixer *m, puna_str bytes, puna_error *err) {
    SF_VIRTUAL_IO io = {cursor_length, cursor_seek, cursor_read, NULL, cursor_tell};
    SF_INFO info = {0};
    cursor source = {bytes, 0};
    SNDFILE *file = sf_open_virtual(&io, SFM_READ, &info, &source);
    /* libsndfile keeps the cause in a global, which another thread may have changed. */
    if (!file)
        return puna_fail(err, PUNA_ERR_FORMAT, "the %s file is truncated, damaged, or in an unsupported encoding",
                         puna_file_kind_name(m->kind));
    const puna_status status = read_sound(m, file, &info, err);
    sf_close(file);
    return status;
}

/* libsndfile plays whatever there is of a WAV or an Ogg file, so their lengths are checked here. */
static puna_status decode_wav(mixer *m, puna_str bytes, puna_error *err) {
    /* A program that writes to a pipe cannot go back to put in the size, and leaves a huge one. */
    enum { CHUNK_HEADER = 8, FORMAT_MP3 = 0x55, UNKNOWN_SIZE = 0x7fff0000 };
    bool is_mpeg = false;
    uint64_t long_size = 0; /* of RF64's data; only its low half matters */
    for (uint64_t at = 12; at + CHUNK_HEADER <= bytes.length;) {
        const char *chunk = bytes.data + at;
        const uint64_t size = puna_little_endian32(chunk + 4), left = bytes.length - at - CHUNK_HEADER;
        if (memcmp(chunk, "fmt ", 4) == 0 && left >= 4)
            is_mpeg |= (puna_little_endian32(chunk + 8) & 0xffff) == FORMAT_MP3;
        if (memcmp(chunk, "ds64", 4) == 0 && left >= 12) long_size = puna_little_endian32(chunk + 16);
        if (memcmp(chunk, "data", 4) == 0) {
            const uint64_t promised = size == UINT32_MAX ? long_size : size;
            if (promised > left && promised < UNKNOWN_SIZE) break;
            return is_mpeg ? decode_mpeg(m, (puna_str){chunk + CHUNK_HEADER, (size_t)PUNA_MIN(size, left)}, err)
                           : decode_sound(m, bytes, err);
        }
        at += CHUNK_HEADER + PUNA_ROUND_UP(size, 2);
    }
    return puna_fail_truncated(err, m->kind);
}

enum { PAGE_HEADER = 27, PAGE_FLAGS = 5, PAGE_POSITION = 6, PAGE_CHECKSUM = 22, BEGINS_STREAM = 2 };

static bool is_intact(const uint8_t *page, size_t size) {
    uint32_t sum = 0;
    for (size_t i = 0; i < size; i++) {
        if (i < PAGE_CHECKSUM || i >= PAGE_CHECKSUM + 4) sum ^= (uint32_t)page[i] << 24;
        for (int bit = 0; bit < 8; bit++) sum = sum << 1 ^ (sum >> 31) * 0x04c11db7;
    }
    return sum == puna_little_endian32((const char *)page + PAGE_CHECKSUM);
}

/* It would also skip a damaged page in silence, leak memory if that is a header, and stop after the first of a chain of
 * streams. */
static puna_status decode_ogg(mixer *m, puna_str bytes, puna_error *err) {
    bool has_samples = false;
    for (size_t at = 0; at < bytes.length && memcmp(bytes.data + at, "OggS", PUNA_MIN(4, bytes.length - at)) == 0;) {
        const uint8_t *page = (const uint8_t *)bytes.data + at;
        const size_t left = bytes.length - at, segments = left < PAGE_HEADER ? 0 : page[PAGE_HEADER - 1];
        size_t size = PAGE_HEADER + segments;
        for (size_t i = 0; i < segments && size <= left; i++) size += page[PAGE_HEADER + i];
        if (size > left) return puna_fail_truncated(err, m->kind);
        if (!is_intact(page, size)) return puna_fail_damaged(err, m->kind, "a checksum is wrong");
        if (has_samples && page[PAGE_FLAGS] & BEGINS_STREAM)
            return puna_fail(err, PUNA_ERR_UNSUPPORTED, "the Ogg file is a chain of recordings; save them as one");
        const uint32_t position = puna_little_endian32(bytes.data + at + PAGE_POSITION);
        has_samples |= position != 0 && position != UINT32_MAX;
        at += size;
    }
    return has_samples ? decode_sound(m, bytes, err) : puna_fail_truncated(err, m->kind);
}

puna_status puna_decode_samples(puna_file_kind kind, puna_str bytes, int32_t rate, puna_audio *out, puna_error *err) {
    mixer *m = puna_calloc(1, sizeof *m);
    if (!m) return puna_fail_memory(err);
    m->kind = kind;
    m->wanted_rate = rate;
    m->out = out;
    puna_status status = kind == PUNA_FILE_MP3   ? decode_mpeg(m, bytes, err)
                         : kind == PUNA_FILE_WAV ? decode_wav(m, bytes, err)
                         : kind == PUNA_FILE_OGG ? decode_ogg(m, bytes, err)
                                                 : decode_sound(m, bytes, err);
    if (status == PUNA_OK) status = resample(m, NULL, 0, err);
    soxr_delete(m->resampler);
    puna_free(m);
    return status;
}
