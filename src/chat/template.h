/* A model's chat template: from a conversation to its prompt. Immutable, so threads may share it. */
#pragma once

#include "chat/format.h"
#include "graph/media.h"
#include "tokenizer/tokenizer.h"

typedef struct puna_chat_template puna_chat_template;

typedef struct {
    const char *override;            /* Jinja source or a name (named.h); NULL for the model's own */
    const puna_metadata *metadata;   /* where a GGUF keeps it */
    const char *folder;              /* where a Hugging Face model does, else NULL */
    const puna_tokenizer *tokenizer; /* NULL gives prompts with text only */
    const json_t *special_tokens;    /* NULL, or an object whose members such as "bos_token" replace the model's */
} puna_chat_template_origin;

/* `*out` is NULL, with no error, if the model has no template. The tokenizer must outlive it. */
puna_status puna_chat_template_load(const puna_chat_template_origin *origin, puna_chat_template **out, puna_error *err);
void puna_chat_template_free(puna_chat_template *chat_template);

/* A model may have a second template for requests with tools. `request` may be NULL. */
const puna_chat_format *puna_chat_template_format(const puna_chat_template *chat_template, const json_t *request);
const puna_tokenizer *puna_chat_template_tokenizer(const puna_chat_template *chat_template);

/* Zeroed is empty. */
struct puna_prompt {
    puna_buf text;
    puna_tokens tokens;
    int32_t *boundaries; /* rising token indices at which messages start, for cache checkpoints */
    size_t n_boundaries;
    bool opens_turn;        /* the last message is the user's */
    size_t second_text;     /* the token at which the second of a pair starts, or zero */
    size_t closing_tokens;  /* that follow the last text of an input to embed */
    puna_media_spans media; /* the tokens that it covers are placeholders, of any valid id */
};
void puna_prompt_clear(puna_prompt *prompt);

bool puna_chat_ends_with_user(const json_t *variables);

/* From variables, as puna_prompt_from_chat describes them, to text; and from that to an empty prompt, which takes it.
 */
puna_status puna_chat_template_render(const puna_chat_template *chat_template, const puna_chat_format *format,
                                      const json_t *variables, puna_jinja_output *out, puna_error *err);
puna_status puna_chat_template_tokenize(const puna_chat_template *chat_template, puna_jinja_output *rendered,
                                        puna_prompt *out, puna_error *err);
