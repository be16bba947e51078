/* From the files of a request to its attachments. */
#pragma once

#include "chat/attachments.h"

enum {
    PUNA_MAX_MEDIA_FILE_BYTES = 256 << 20,
    PUNA_MAX_MEDIA_BYTES = 1 << 30 /* of one request's files, once they are prepared */
};

/* Zero what is not known, and clear `files` at the end. */
typedef struct {
    const puna_media_spec *const *specs; /* one for each kind, NULL if the model has no encoder of it */
    size_t context;                      /* reading stops once the files alone have more tokens */
    /* Appends the bytes that a URL names. If NULL, only data: URIs and base64 are taken. */
    puna_status (*fetch)(void *user, puna_str url, puna_buf *out, puna_error *err);
    /* Is told the bytes of each file once it is prepared, and may refuse it. May be NULL. */
    puna_status (*admit)(void *user, size_t bytes, puna_error *err);
    void *user;

    puna_attachments files;
    size_t tokens, bytes; /* of those */
} puna_media_reader;

/* `kind` is PUNA_MEDIA_KINDS if either will do. */
puna_status puna_media_read_bytes(puna_media_reader *reader, puna_media_kind kind, puna_str bytes, puna_error *err);
/* From a data: URI, bare base64, or a URL. */
puna_status puna_media_read_source(puna_media_reader *reader, puna_media_kind kind, puna_str source, puna_error *err);
/* Reads the parts that hold a file, in OpenAI's forms and transformers', and leaves bare ones in their places. */
puna_status puna_media_read_messages(puna_media_reader *reader, json_t *messages, puna_error *err);

/* Forgets all but the first `count` files. */
void puna_media_reader_keep(puna_media_reader *reader, size_t count);

/* Says why, if the model takes no such files. */
puna_status puna_media_check_kind(const puna_media_spec *const *specs, puna_media_kind kind, puna_error *err);
