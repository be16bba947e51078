/* The side of a chat that a running server answers, for --server-base. */
#pragma once

#include "base/json.h"
#include "cli/args.h"

/* Prints the reply as it comes, and adds it to the messages. Ctrl-C cuts it short if it is being caught. */
puna_status puna_remote_answer(const puna_args *args, json_t *messages, puna_error *err);
