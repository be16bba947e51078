/* Images and sound among a prompt's text. */
#pragma once

#include "chat/template.h"

/* In a plain prompt, this stands for the next file, as in llama.cpp. */
#define PUNA_MEDIA_MARKER "<__media__>"

/* How a family writes a file into its prompts. */
typedef struct {
    const char *placeholder;       /* what its chat template writes, which gives way to the attachment's text */
    const char *opening, *closing; /* what the template would put around that */
    const char *filler;            /* the token whose places the embeddings take */
} puna_media_notation;

/* One file. Zeroed is empty. */
typedef struct {
    puna_media_kind kind;
    const puna_media_notation *notation;
    puna_buf text;          /* marker tokens */
    puna_media_spans spans; /* here `first_token` is the offset in the text at which a span goes */
} puna_attachment;

/* In the order of their places. Zeroed is empty. */
typedef struct puna_attachments {
    puna_attachment *files;
    size_t count, capacity;
} puna_attachments;

void puna_attachment_clear(puna_attachment *file);
void puna_attachments_clear(puna_attachments *list);

/* In messages, a file's place is a part with no more than the type "image" or "audio". */
bool puna_is_attachment_part(const json_t *part);

/* As puna_chat_template_render and puna_chat_template_tokenize. `list` may be NULL. A template that cannot show the
 * parts gets them as text. */
puna_status puna_attachments_render(const puna_attachments *list, const puna_chat_template *chat_template,
                                    const puna_chat_format *format, const json_t *variables, puna_jinja_output *out,
                                    puna_error *err);
puna_status puna_attachments_tokenize(const puna_attachments *list, const puna_chat_template *chat_template,
                                      puna_jinja_output *rendered, puna_prompt *out, puna_error *err);

/* Fills an empty prompt from text that has a marker, or the family's placeholder, for each of at least one file. */
puna_status puna_attachments_encode(const puna_attachments *list, const puna_tokenizer *tokenizer,
                                    const puna_text *text, puna_prompt *out, puna_error *err);
