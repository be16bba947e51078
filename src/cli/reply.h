/* Runs one request and prints its reply as it comes. */
#pragma once

#include "cli/conversation.h"

/* Both need an idle engine, and leave it so. The first also puts the reply in `out`, which is empty. */
puna_status puna_reply_print(const puna_conversation *c, const puna_prompt *prompt, puna_buf *out, puna_error *err);
/* Reasoning goes to standard error. */
/* `shown` borrows the turn's reply, and ends before any stop string. */
puna_status puna_reply_print_turn(const puna_conversation *c, puna_chat_turn *turn, puna_chat_reply *shown,
                                  puna_error *err);
