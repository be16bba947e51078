/* Tells a file's format from its first bytes. Names and declared types are often wrong. */
#pragma once

#include "base/str.h"

typedef enum {
    PUNA_FILE_JPEG,
    PUNA_FILE_PNG,
    PUNA_FILE_WEBP,
    PUNA_FILE_WAV,
    PUNA_FILE_FLAC,
    PUNA_FILE_MP3,
    PUNA_FILE_OGG,
    PUNA_FILE_OTHER
} puna_file_kind;

static inline bool puna_file_kind_is_audio(puna_file_kind kind) {
    return kind >= PUNA_FILE_WAV && kind <= PUNA_FILE_OGG;
}

/* For any other file, the error names what it is. */
puna_status puna_file_kind_of(puna_str bytes, puna_file_kind *out, puna_error *err);
const char *puna_file_kind_name(puna_file_kind kind);

/* What follows any ID3 tags, which taggers put before MP3 and FLAC alike. */
puna_str puna_without_id3(puna_str bytes);

/* How every decoder words a fault. `detail` may be NULL. */
puna_status puna_fail_truncated(puna_error *err, puna_file_kind kind);
puna_status puna_fail_damaged(puna_error *err, puna_file_kind kind, const char *detail);
