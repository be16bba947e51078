/* Runs one request and prints its reply as it comes. */
#pragma once

#include "cli/args.h"

/* Appends the reply to `out` too. The engine must be idle, and is left so. */
puna_status puna_reply_print(const puna_args *args, puna_engine *engine, const puna_prompt *prompt,
                             const puna_request_options *options, puna_buf *out, puna_error *err);
