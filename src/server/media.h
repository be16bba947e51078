/* Images and audio in requests. All of this runs on the workers. */
#pragma once

#include "media/reader.h"
#include "server/state.h"

enum { PUNA_FETCH_SECONDS = 20 }; /* for all the URLs of a request */

/* It must stay where it is while it reads. The caller clears `reader.files`. */
typedef struct {
    puna_media_reader reader;
    puna_exchange *exchange;
    int64_t deadline_ns;
} puna_request_media;

void puna_request_media_begin(puna_exchange *x, puna_request_media *out);
/* Reads the list of sources that a native prompt has under "multimodal_data". */
puna_status puna_request_media_read_list(puna_request_media *media, const json_t *prompt, puna_error *err);

/* A message's content, gathered from the parts of a dialect other than OpenAI's chat. Zeroed is empty. */
typedef struct {
    json_t *parts; /* up to the last file; NULL if there is none */
    puna_buf text; /* after that */
} puna_content;

/* Takes Anthropic's blocks and the parts of Responses. */
puna_status puna_content_add(void *content, json_t *part, puna_error *err);
/* Adds a field that is a string, or a list of such parts. */
puna_status puna_content_read(const json_t *object, const char *key, puna_content *content, puna_error *err);
/* Adds Ollama's "images", and then the text under `key`. */
puna_status puna_content_read_with_images(const json_t *object, const char *key, puna_content *content,
                                          puna_error *err);
/* A string, or a list of parts if it has files. Leaves the content empty. */
json_t *puna_content_take(puna_content *content);
void puna_content_clear(puna_content *content);
