/* The grammar of a reply: its reasoning, then text, JSON or tool calls in the model's own notation. */
#pragma once

#include "chat/parser.h"
#include "grammar/grammar.h"

typedef enum { PUNA_TOOLS_AUTO, PUNA_TOOLS_NONE, PUNA_TOOLS_REQUIRED } puna_tool_choice;

typedef struct {
    const puna_reply_format *format;
    puna_chat_tools tools; /* all that the prompt offers */
    puna_tool_choice choice;
    const puna_chat_tool *only; /* the one that must be called, or NULL */
    bool parallel;
    const json_t *schema; /* of the content, or NULL */
    puna_reply_part part; /* what the prompt left open */
    bool may_reason;      /* if it left nothing open */
} puna_reply_rules;

/* `*out` is NULL if the reply is free. The tokenizer and the reporter may be NULL. */
puna_status puna_reply_grammar(const puna_reply_rules *rules, const puna_tokenizer *tokenizer,
                               const puna_reporter *reporter, puna_grammar **out, puna_error *err);
