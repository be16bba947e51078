/* Puts the messages of an OpenAI-style request into the shape that a template takes. */
#pragma once

#include "chat/format.h"

/* Sets "messages" and "tools" in `variables`. The request must have passed puna_chat_validate. */
puna_status puna_chat_adapt(const puna_chat_format *format, const json_t *request, json_t *variables, puna_error *err);

/* Appends a message's text, with a line break between its parts. */
void puna_chat_content_text(const json_t *message, puna_buf *out);
/* Under any of the names that clients use. */
puna_str puna_chat_reasoning_text(const json_t *message);
