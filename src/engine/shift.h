/* Makes room for a reply that has filled the context. */
#pragma once

#include "tokenizer/tokenizer.h"

puna_status puna_tokens_add(puna_tokens *tokens, const puna_token *ids, size_t count, puna_error *err);

/* Drops the older half of what follows the first `kept` tokens, among which a BOS always is. The caller submits the
 * rest, to be computed in its new place. False if nothing could be dropped. */
bool puna_tokens_shift(puna_tokens *window, int32_t kept, const puna_tokenizer *tokenizer);
