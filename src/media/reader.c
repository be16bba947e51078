#include "media/reader.h"

#include <string.h>

#include "base/alloc.h"
#include "base/base64.h"
#include "media/kind.h"
#include "media/mel.h"
#include "media/prepare.h"
#include "tokenizer/utf8.h"

puna_status puna_media_check_kind(const puna_media_spec *const *specs, puna_media_kind kind, puna_error *err) {
    const char *wanted = kind == PUNA_MEDIA_IMAGE ? "images" : kind == PUNA_MEDIA_AUDIO ? "audio" : "images or audio";
    if (!specs[PUNA_MEDIA_IMAGE] && !specs[PUNA_MEDIA_AUDIO])
        return puna_fail(
            err, PUNA_ERR_UNSUPPORTED,
            "the model takes only text, not %s; if it has an encoder for that, name its file with --mmproj", wanted);
    if (kind == PUNA_MEDIA_KINDS || specs[kind]) return PUNA_OK;
    return puna_fail(err, PUNA_ERR_UNSUPPORTED, "the model takes %s, but not %s",
                     kind == PUNA_MEDIA_IMAGE ? "audio" : "images", wanted);
}

static puna_status prepare(const puna_media_spec *spec, puna_str bytes, puna_attachment *out, puna_error *err) {
    puna_status status;
    if (spec->kind == PUNA_MEDIA_IMAGE) {
        puna_image image;
        PUNA_TRY(puna_image_decode(bytes, &image, err));
        status = puna_prepare_image(spec, &image, out, err);
        puna_image_clear(&image);
    } else {
        puna_audio audio;
        PUNA_TRY(puna_audio_decode(bytes, PUNA_MEL_RATE, &audio, err));
        status = puna_prepare_audio(spec, &audio, out, err);
        puna_audio_clear(&audio);
    }
    return status;
}

static size_t tokens_in(const puna_attachment *file) {
    size_t tokens = 0;
    for (size_t i = 0; i < file->spans.count; i++) tokens += (size_t)file->spans.spans[i].count;
    return tokens;
}

static size_t bytes_in(const puna_attachment *file) {
    size_t bytes = 0;
    for (size_t i = 0; i < file->spans.count; i++) {
        const puna_media_item *item = file->spans.spans[i].item;
        if (file->spans.spans[i].first_embedding == 0)
            bytes += (size_t)item->channels * (size_t)item->height * (size_t)item->width * sizeof *item->values;
    }
    return bytes;
}

void puna_media_reader_keep(puna_media_reader *reader, size_t count) {
    while (reader->files.count > count) {
        puna_attachment *file = &reader->files.files[--reader->files.count];
        reader->tokens -= tokens_in(file);
        reader->bytes -= bytes_in(file);
        puna_attachment_clear(file);
    }
}

static puna_status check_totals(const puna_media_reader *reader, puna_error *err) {
    if (reader->context && reader->tokens > reader->context)
        return puna_fail(err, PUNA_ERR_LIMIT,
                         "the files up to this one take %zu tokens, which exceeds the available context size (%zu "
                         "tokens); send fewer or smaller ones",
                         reader->tokens, reader->context);
    if (reader->bytes <= PUNA_MAX_MEDIA_BYTES) return PUNA_OK;
    return puna_fail(err, PUNA_ERR_LIMIT, "the files up to this one take more than %s once decoded; send fewer",
                     puna_size(PUNA_MAX_MEDIA_BYTES).text);
}

puna_status puna_media_read_bytes(puna_media_reader *reader, puna_media_kind kind, puna_str bytes, puna_error *err) {
    PUNA_TRY(puna_media_check_kind(reader->specs, kind, err));
    if (kind == PUNA_MEDIA_KINDS) {
        puna_file_kind found;
        PUNA_TRY(puna_file_kind_of(bytes, &found, err));
        kind = puna_file_kind_is_audio(found) ? PUNA_MEDIA_AUDIO : PUNA_MEDIA_IMAGE;
        PUNA_TRY(puna_media_check_kind(reader->specs, kind, err));
    }
    puna_attachments *list = &reader->files;
    if (!PUNA_RESERVE(list->files, list->capacity, list->count + 1)) return puna_fail_memory(err);
    puna_attachment *file = &list->files[list->count++];
    *file = (puna_attachment){0};
    puna_status status = prepare(reader->specs[kind], bytes, file, err);
    reader->tokens += tokens_in(file);
    reader->bytes += bytes_in(file);
    if (status == PUNA_OK) status = check_totals(reader, err);
    if (status == PUNA_OK && reader->admit) status = reader->admit(reader->user, bytes_in(file), err);
    if (status != PUNA_OK) puna_media_reader_keep(reader, list->count - 1);
    return status;
}

static puna_status bytes_of(const puna_media_reader *reader, puna_str source, puna_buf *out, puna_error *err) {
    enum { LONGEST_HEADER = 256 };
    const puna_str start = puna_str_part(source, 0, PUNA_MIN(source.length, LONGEST_HEADER));
    const size_t colon = puna_str_find(start, puna_str_of(":"), 0);
    if (colon != SIZE_MAX && !puna_str_is_nocase(puna_str_part(start, 0, colon), "data")) {
        if (reader->fetch) return reader->fetch(reader->user, source, out, err);
        return puna_fail(err, PUNA_ERR_UNSUPPORTED, "URLs are not fetched; give the file as a data: URI");
    }
    if (colon != SIZE_MAX) {
        const size_t comma = puna_str_find(start, puna_str_of(","), 0), tag = strlen(";base64");
        if (comma == SIZE_MAX || comma < tag ||
            !puna_str_is_nocase(puna_str_part(start, comma - tag, comma), ";base64"))
            return puna_fail(err, PUNA_ERR_ARGUMENT, "a data: URI must start like data:image/png;base64,");
        source = puna_str_part(source, comma + 1, source.length);
    }
    if (!puna_base64_decode_loosely(source, out))
        return puna_fail(err, PUNA_ERR_ARGUMENT, "the file is not valid base64%s",
                         colon == SIZE_MAX ? ", nor a data: URI or a URL" : "");
    return out->failed ? puna_fail_memory(err) : PUNA_OK;
}

puna_status puna_media_read_source(puna_media_reader *reader, puna_media_kind kind, puna_str source, puna_error *err) {
    PUNA_TRY(puna_media_check_kind(reader->specs, kind, err));
    puna_buf bytes = {0};
    puna_status status = bytes_of(reader, source, &bytes, err);
    if (status == PUNA_OK) status = puna_media_read_bytes(reader, kind, puna_buf_str(&bytes), err);
    puna_buf_free(&bytes);
    return status;
}

/* ---- Messages ---- */

/* Under the member that the type names, or directly in the part. */
static const json_t *source_in(const json_t *part, const char *type) {
    static const char *const keys[] = {"url", "data", "base64"};
    const json_t *holder = json_object_get(part, type);
    if (json_is_string(holder)) return holder;
    for (size_t i = 0; i < PUNA_COUNT(keys); i++) {
        const json_t *source = json_object_get(json_is_object(holder) ? holder : part, keys[i]);
        if (json_is_string(source)) return source;
    }
    return NULL;
}

static puna_status read_part(puna_media_reader *reader, const json_t *message, json_t *parts, size_t index,
                             puna_error *err) {
    static const struct {
        const char *type, *member;
        puna_media_kind kind;
    } forms[] = {
        {"image_url", "image_url.url", PUNA_MEDIA_IMAGE},
        {"image", "url", PUNA_MEDIA_IMAGE},
        {"input_audio", "input_audio.data", PUNA_MEDIA_AUDIO},
        {"audio_url", "audio_url.url", PUNA_MEDIA_AUDIO},
        {"audio", "url", PUNA_MEDIA_AUDIO},
    };
    const json_t *part = json_array_get(parts, index);
    for (size_t i = 0; i < PUNA_COUNT(forms); i++) {
        if (!puna_str_is(puna_json_str(json_object_get(part, "type")), forms[i].type)) continue;
        PUNA_TRY(puna_media_check_kind(reader->specs, forms[i].kind, err));
        const json_t *source = source_in(part, forms[i].type);
        if (!source) return puna_fail(err, PUNA_ERR_ARGUMENT, "\"%s\" must be a string", forms[i].member);
        if (puna_str_is(puna_json_str(json_object_get(message, "role")), "assistant"))
            return puna_fail(err, PUNA_ERR_ARGUMENT, "an assistant's message cannot hold images or audio");
        PUNA_TRY(puna_media_read_source(reader, forms[i].kind, puna_json_str(source), err));
        json_t *bare = json_pack("{s:s}", "type", forms[i].kind == PUNA_MEDIA_IMAGE ? "image" : "audio");
        return json_array_set_new(parts, index, bare) == 0 ? PUNA_OK : puna_fail_memory(err);
    }
    return PUNA_OK;
}

puna_status puna_media_read_messages(puna_media_reader *reader, json_t *messages, puna_error *err) {
    for (size_t m = 0; m < json_array_size(messages); m++) {
        const json_t *message = json_array_get(messages, m);
        json_t *parts = json_object_get(message, "content");
        for (size_t p = 0; p < json_array_size(parts); p++) {
            const puna_status status = read_part(reader, message, parts, p, err);
            if (status == PUNA_OK) continue;
            puna_error_prefix(err, "messages[%zu].content[%zu]", m, p);
            return status;
        }
    }
    return PUNA_OK;
}
