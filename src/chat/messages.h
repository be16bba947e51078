/* A conversation, as a chat template receives it. */
#pragma once

#include "base/json.h"

enum { PUNA_CHAT_MAX_DEPTH = 200 };

/* Errors name the member at fault. */
puna_status puna_chat_validate(const json_t *variables, puna_error *err);

/* Templates build control tokens from a role, as in '<|' + role + '|>', so the usual roles count as their own text.
 * No other does: the role "end" must not make <|end|>. */
bool puna_chat_is_usual_role(const char *key, puna_str text);
