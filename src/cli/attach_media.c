/* Images and audio that go with the next message. */
#include "base/base64.h"
#include "base/file.h"
#include "cli/conversation.h"
#include "cli/words.h"
#include "media/kind.h"

/* A server gets the file itself, and a model here only its place. */
static json_t *part_for(const puna_conversation *c, puna_str bytes, bool is_audio) {
    if (c->model) return json_pack("{s:s}", "type", is_audio ? "audio" : "image");
    puna_buf text = {0};
    if (!is_audio) puna_buf_add_text(&text, "data:image/*;base64,");
    puna_base64_encode(bytes, &text);
    const char *type = is_audio ? "input_audio" : "image_url";
    json_t *part =
        text.failed ? NULL : json_pack("{s:s, s:{s:s}}", "type", type, type, is_audio ? "data" : "url", text.data);
    puna_buf_free(&text);
    return part;
}

static puna_status attach_bytes(puna_conversation *c, puna_str bytes, puna_error *err) {
    puna_file_kind kind;
    PUNA_TRY(puna_file_kind_of(bytes, &kind, err));
    const bool is_audio = puna_file_kind_is_audio(kind);
    if (c->model)
        PUNA_TRY(puna_media_read_bytes(&c->media, is_audio ? PUNA_MEDIA_AUDIO : PUNA_MEDIA_IMAGE, bytes, err));
    if (json_array_append_new(c->waiting, part_for(c, bytes, is_audio)) == 0) return PUNA_OK;
    if (c->model) puna_media_reader_keep(&c->media, c->media.files.count - 1);
    return puna_fail_memory(err);
}

puna_status puna_conversation_attach(puna_conversation *c, const char *path, puna_error *err) {
    const puna_str name = puna_str_of(path);
    if (puna_str_starts(name, "https://") || puna_str_starts(name, "http://"))
        return puna_fail(err, PUNA_ERR_ARGUMENT, "%.200s is a URL; download the file first", path);
    puna_buf bytes = {0};
    puna_status status = puna_file_read_all(path, PUNA_MAX_MEDIA_FILE_BYTES, &bytes, err);
    if (status == PUNA_OK && (status = attach_bytes(c, puna_buf_str(&bytes), err)) != PUNA_OK)
        puna_error_prefix(err, "%s", path);
    puna_buf_free(&bytes);
    return status;
}

/* Commas separate files, as in llama.cpp, unless a file has the whole name. */
static puna_status attach_list(puna_conversation *c, const char *list, puna_error *err) {
    if (!list[0] || puna_path_kind_of(list) != PUNA_PATH_MISSING) return puna_conversation_attach(c, list, err);
    for (puna_str word; puna_next_word(&list, ',', &word);) {
        const char *path = puna_arena_text(c->args->arena, word.data, word.length);
        PUNA_TRY(path ? puna_conversation_attach(c, path, err) : puna_fail_memory(err));
    }
    return PUNA_OK;
}

puna_status puna_conversation_attach_named(puna_conversation *c, puna_error *err) {
    const puna_text_list *files = &c->args->media.files;
    for (size_t i = 0; i < files->count; i++) PUNA_TRY(attach_list(c, files->items[i], err));
    return PUNA_OK;
}

void puna_conversation_drop_media(puna_conversation *c) {
    size_t count = 0;
    for (size_t m = 0; m < json_array_size(c->messages); m++) {
        const json_t *parts = json_object_get(json_array_get(c->messages, m), "content");
        for (size_t p = 0; p < json_array_size(parts); p++) count += puna_is_attachment_part(json_array_get(parts, p));
    }
    puna_media_reader_keep(&c->media, count);
    json_array_clear(c->waiting);
}
