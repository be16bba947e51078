#include "engine/shift.h"

#include <string.h>

enum { LEAST_UNKEPT = 4 };

puna_status puna_tokens_add(puna_tokens *tokens, const puna_token *ids, size_t count, puna_error *err) {
    if (count == 0) return PUNA_OK;
    if (!PUNA_RESERVE(tokens->ids, tokens->capacity, tokens->count + count)) return puna_fail_memory(err);
    memcpy(tokens->ids + tokens->count, ids, count * sizeof *ids);
    tokens->count += count;
    return PUNA_OK;
}

bool puna_tokens_shift(puna_tokens *window, int32_t kept, const puna_tokenizer *tokenizer) {
    const bool has_bos = window->ids[0] == puna_tokenizer_bos(tokenizer);
    const size_t most = window->count - PUNA_MIN(window->count, LEAST_UNKEPT);
    const size_t start = PUNA_MIN((size_t)PUNA_MAX(kept, has_bos), most), dropped = (window->count - start) / 2;
    window->count -= dropped;
    memmove(window->ids + start, window->ids + start + dropped, (window->count - start) * sizeof *window->ids);
    return dropped > 0;
}
