#include "media/kind.h"

#include "base/alloc.h"

typedef struct {
    const char *start; /* '?' stands for any byte */
    size_t length;
    puna_file_kind kind;
    const char *name; /* of what is not read */
} signature;

#define START(text) text, sizeof(text) - 1

/* The first match counts. */
static const signature signatures[] = {
    {START("\xff\xd8\xff"), PUNA_FILE_JPEG},
    {START("\x89PNG\r\n\x1a\n"), PUNA_FILE_PNG},
    {START("RIFF????WEBP"), PUNA_FILE_WEBP},
    {START("RIFF????WAVE"), PUNA_FILE_WAV},
    {START("RF64????WAVE"), PUNA_FILE_WAV},
    {START("fLaC"), PUNA_FILE_FLAC},
    {START("OggS"), PUNA_FILE_OGG},
    {START("????ftypavi"), PUNA_FILE_OTHER, "an AVIF image"},
    {START("????ftyphe"), PUNA_FILE_OTHER, "a HEIC image"},
    {START("????ftypmif1"), PUNA_FILE_OTHER, "a HEIF image"},
    {START("????ftypM4"), PUNA_FILE_OTHER, "M4A audio"},
    {START("????ftyp"), PUNA_FILE_OTHER, "an MP4 or QuickTime file"},
    {START("????JXL "), PUNA_FILE_OTHER, "a JPEG XL image"},
    {START("\xff\x0a"), PUNA_FILE_OTHER, "a JPEG XL image"},
    {START("????jP  "), PUNA_FILE_OTHER, "a JPEG 2000 image"},
    {START("GIF8"), PUNA_FILE_OTHER, "a GIF image"},
    {START("BM????\0\0\0\0"), PUNA_FILE_OTHER, "a BMP image"},
    {START("II*\0"), PUNA_FILE_OTHER, "a TIFF image"},
    {START("MM\0*"), PUNA_FILE_OTHER, "a TIFF image"},
    {START("%PDF"), PUNA_FILE_OTHER, "a PDF document"},
    {START("<svg"), PUNA_FILE_OTHER, "an SVG image"},
    {START("<?xml"), PUNA_FILE_OTHER, "SVG or other XML"},
    {START("<!"), PUNA_FILE_OTHER, "a web page"},
    {START("<html"), PUNA_FILE_OTHER, "a web page"},
    {START("version https://git-lfs"), PUNA_FILE_OTHER, "a Git LFS pointer"},
    {START("\x1a\x45\xdf\xa3"), PUNA_FILE_OTHER, "a WebM or Matroska file"},
    {START("RIFF????AVI "), PUNA_FILE_OTHER, "an AVI video"},
    {START("FORM????AIF"), PUNA_FILE_OTHER, "AIFF audio"},
    {START("caff"), PUNA_FILE_OTHER, "CAF audio"},
    {START("#!AMR"), PUNA_FILE_OTHER, "AMR audio"},
    {START("\xff\xf1"), PUNA_FILE_OTHER, "AAC audio"},
    {START("\xff\xf9"), PUNA_FILE_OTHER, "AAC audio"},
    {START("\xff\xfe"), PUNA_FILE_OTHER, "UTF-16 text"},
};

/* As far as both go. */
static bool agrees(puna_str bytes, const signature *s) {
    for (size_t i = 0; i < PUNA_MIN(bytes.length, s->length); i++)
        if (s->start[i] != '?' && s->start[i] != bytes.data[i]) return false;
    return true;
}

puna_str puna_without_id3(puna_str bytes) {
    enum { HEADER = 10, HAS_FOOTER = 0x10 };
    while (bytes.length >= HEADER && puna_str_starts(bytes, "ID3")) {
        const uint8_t *header = (const uint8_t *)bytes.data;
        size_t size = 0;
        for (int i = 6; i < HEADER; i++) size = size << 7 | (header[i] & 0x7fu);
        size = PUNA_MIN(size + (header[5] & HAS_FOOTER ? 2 * HEADER : HEADER), bytes.length);
        bytes = (puna_str){bytes.data + size, bytes.length - size};
    }
    return bytes;
}

static bool starts_mpeg_frame(puna_str bytes) {
    return bytes.length >= 2 && (uint8_t)bytes.data[0] == 0xff && (bytes.data[1] & 0xe0) == 0xe0 && (bytes.data[1] & 6);
}

puna_status puna_file_kind_of(puna_str bytes, puna_file_kind *out, puna_error *err) {
    static const char cure[] = "use JPEG, PNG or WebP for images, and WAV, FLAC, MP3 or Ogg for audio";
    *out = PUNA_FILE_OTHER;
    if (bytes.length == 0) return puna_fail(err, PUNA_ERR_FORMAT, "the file is empty");
    const bool is_tagged = puna_str_starts(bytes, "ID3");
    const puna_str content = puna_without_id3(bytes);
    for (const signature *s = signatures; s < signatures + PUNA_COUNT(signatures); s++) {
        if (!agrees(content, s)) continue;
        if (content.length < s->length) {
            if (s->name) continue;
            return puna_fail(err, PUNA_ERR_FORMAT, "the file is truncated: it ends after %zu bytes", bytes.length);
        }
        if (s->name)
            return puna_fail(err, PUNA_ERR_UNSUPPORTED, "the file is %s, which is not supported; %s", s->name, cure);
        *out = s->kind;
        return PUNA_OK;
    }
    if (!is_tagged && !starts_mpeg_frame(content))
        return puna_fail(err, PUNA_ERR_UNSUPPORTED, "the file is in no supported format; %s", cure);
    *out = PUNA_FILE_MP3;
    return PUNA_OK;
}

const char *puna_file_kind_name(puna_file_kind kind) {
    static const char *const names[] = {"JPEG", "PNG", "WebP", "WAV", "FLAC", "MP3", "Ogg", "unknown"};
    return names[kind];
}

puna_status puna_fail_truncated(puna_error *err, puna_file_kind kind) {
    return puna_fail(err, PUNA_ERR_FORMAT, "the %s file is truncated", puna_file_kind_name(kind));
}

puna_status puna_fail_damaged(puna_error *err, puna_file_kind kind, const char *detail) {
    return puna_fail(err, PUNA_ERR_FORMAT, "the %s file is damaged%s%s", puna_file_kind_name(kind), detail ? ": " : "",
                     detail ? detail : "");
}
