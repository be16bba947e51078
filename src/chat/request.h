/* What an OpenAI-style chat request asks for, over a program's own settings. */
#pragma once

#include "chat/rules.h"

typedef enum { PUNA_AUTO, PUNA_ON, PUNA_OFF } puna_auto_switch;

/* llama.cpp's chat flags. Zeroed, they have its defaults. */
typedef struct {
    const json_t *variables; /* --chat-template-kwargs */
    puna_auto_switch reasoning, preserve_reasoning;
    puna_reasoning_format reasoning_format;
    const char *reasoning_effort, *budget_message;
    bool has_budget;
    int32_t budget; /* tokens of reasoning */
    bool no_prefill, skip_parsing;
    bool streams_calls;            /* see puna_chat_reply */
    bool keeps_padding;            /* white space that starts a reply stays, even if the template would write it */
    const puna_reporter *reporter; /* hears of schema keywords that are not enforced */
    const struct puna_attachments *attachments; /* the files of the messages, or NULL; read only as a turn begins */
} puna_chat_settings;

/* Zeroed is empty. It borrows from the request. */
typedef struct {
    puna_chat_settings settings; /* with the request's changes */
    puna_reply_rules rules;      /* but for what depends on the prompt */
    json_t *variables;           /* for the template, so far without messages and tools */
    json_t *any_object;          /* the schema of "json_object" */
    bool is_prefilled;           /* the reply continues the last message */
} puna_chat_request;

/* Errors name the member at fault. `out` must be cleared even then. */
puna_status puna_chat_request_read(const json_t *request, const puna_chat_settings *settings,
                                   const puna_chat_format *format, puna_chat_request *out, puna_error *err);
void puna_chat_request_clear(puna_chat_request *request);
