/* Runs one request and prints its reply as it comes. */
#pragma once

#include "cli/conversation.h"

/* Appends the reply to `out` too. The engine must be idle, and is left so. */
puna_status puna_reply_print(const puna_conversation *c, const puna_prompt *prompt, puna_buf *out, puna_error *err);
