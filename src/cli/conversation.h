/* The turns between a user and a model, with the model's printed as they come. */
#pragma once

#include "chat/turn.h"
#include "cli/prompt_cache.h"
#include "cli/steering.h"
#include "media/reader.h"

/* Set `args` and zero the rest. */
typedef struct {
    const puna_args *args;
    json_t *variables;       /* for the chat template */
    json_t *messages;        /* the system prompt if there is one, then the user and the model in turn */
    json_t *waiting;         /* parts for the images and sounds that go with the next message */
    puna_media_reader media; /* has those, and the ones in the messages; but a server gets them in the parts */
    puna_model *model;       /* this and the engine are NULL with --server-base */
    puna_engine *engine;
    puna_chat_settings settings;
    bool is_raw;     /* no template: the model continues each text on its own */
    bool keeps_text; /* it continues all the turns so far instead, as one text */
    const puna_str *stops;
    size_t n_stops;
    puna_request_options request;
    puna_steering steering;
    puna_prompt_cache *prompt_cache; /* from the start on, with an engine */
    FILE *transcript;                /* or NULL */
} puna_conversation;

/* The chat flags. The settings borrow `*variables`, which the caller releases even after a failure. */
puna_status puna_chat_settings_read(const puna_args *args, json_t **variables, puna_chat_settings *out,
                                    puna_error *err);

/* Reads the system prompt and opens the model, but loads no weights. */
puna_status puna_conversation_open(puna_conversation *c, puna_error *err);
/* Loads the weights. Only then is an older transcript replaced. */
puna_status puna_conversation_start(puna_conversation *c, puna_error *err);
void puna_conversation_close(puna_conversation *c);

/* Adds the user's turn and the model's reply, which Ctrl-C cuts short if it is being caught. After a failure the
 * conversation is as it was. */
puna_status puna_conversation_say(puna_conversation *c, puna_str text, puna_error *err);
/* Replaces the last reply. */
puna_status puna_conversation_retry(puna_conversation *c, puna_error *err);
/* Forgets all but the system prompt. */
void puna_conversation_clear(puna_conversation *c);

/* attach_media.c: an image or a sound for the next message, or all that the flags name. */
puna_status puna_conversation_attach(puna_conversation *c, const char *path, puna_error *err);
puna_status puna_conversation_attach_named(puna_conversation *c, puna_error *err);
/* Forgets those that no message has. */
void puna_conversation_drop_media(puna_conversation *c);

/* Appends the text of -p or -sys. */
void puna_conversation_add_typed(const puna_args *args, const char *text, puna_buf *out);

/* Answers `opening` unless it is empty, and then messages from standard input until the user leaves. */
puna_status puna_chat(puna_conversation *c, puna_str opening, puna_error *err);
