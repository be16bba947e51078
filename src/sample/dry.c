#include "sample/dry.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

bool puna_dry_init(puna_dry *dry, const puna_sampling *sampling, const puna_tokenizer *tokenizer, int32_t n_tokens,
                   int32_t capacity) {
    *dry = (puna_dry){.tokenizer = tokenizer,
                      .n_tokens = n_tokens,
                      .multiplier = sampling->dry_multiplier,
                      .base = sampling->dry_base,
                      .allowed_length = PUNA_MAX(sampling->dry_allowed_length, 1)};
    if (dry->multiplier == 0) return true;
    dry->window = sampling->dry_window < 0 ? capacity : PUNA_MIN(sampling->dry_window, capacity);
    dry->matches = puna_arena_alloc(&dry->arena, (size_t)dry->window, sizeof *dry->matches);
    dry->adjustments = puna_arena_alloc(&dry->arena, (size_t)dry->window, sizeof *dry->adjustments);
    dry->breakers = puna_arena_alloc(&dry->arena, sampling->n_dry_breakers, sizeof *dry->breakers);
    if (!dry->matches || !dry->adjustments || !dry->breakers) return false;
    for (size_t i = 0; i < sampling->n_dry_breakers; i++) {
        puna_str breaker = puna_str_of(sampling->dry_breakers[i]);
        if (!(breaker.data = puna_arena_text(&dry->arena, breaker.data, breaker.length))) return false;
        if (breaker.length > 0) dry->breakers[dry->n_breakers++] = breaker;
    }
    return true;
}

void puna_dry_free(puna_dry *dry) { puna_arena_free(&dry->arena); }

/* Whether `text` ends with `wanted`, which may begin in the tokens before. */
static bool ends_with(const puna_dry *dry, const puna_token *before, int32_t n_before, puna_str text, puna_str wanted) {
    for (;; text = puna_tokenizer_piece(dry->tokenizer, before[--n_before])) {
        const size_t length = PUNA_MIN(text.length, wanted.length);
        wanted.length -= length;
        if (memcmp(text.data + text.length - length, wanted.data + wanted.length, length) != 0) return false;
        if (wanted.length == 0 || n_before == 0 || before[n_before - 1] < 0) return wanted.length == 0;
    }
}

static bool completes_breaker(const puna_dry *dry, const puna_token *before, int32_t n_before, puna_token token) {
    for (size_t i = 0; i < dry->n_breakers; i++)
        for (puna_str text = puna_tokenizer_piece(dry->tokenizer, token); text.length > 0; text.length--)
            if (ends_with(dry, before, n_before, text, dry->breakers[i])) return true;
    return false;
}

/* matches[d]: how many of the last tokens are equal to those d places before them. The Z algorithm, backwards. */
static void find_matches(const puna_token *last, int32_t length, int32_t *matches) {
    for (int32_t d = 1, start = 0, end = 0; d < length; d++) {
        int32_t n = d < end ? PUNA_MIN(matches[d - start], end - d) : 0;
        while (d + n < length && last[-n] == last[-d - n]) n++;
        matches[d] = n;
        if (d + n <= end) continue;
        start = d;
        end = d + n;
    }
}

/* By token, and then the harshest first. */
static int by_token(const void *left, const void *right) {
    const puna_adjustment *a = left, *b = right;
    return a->token != b->token ? (a->token > b->token) - (a->token < b->token)
                                : (a->bias > b->bias) - (a->bias < b->bias);
}

void puna_dry_update(puna_dry *dry, const puna_token *tokens, int32_t count) {
    const int32_t length = PUNA_MIN(count, dry->window);
    if (length == 0) return;
    for (int32_t i = count; i-- > PUNA_MAX(PUNA_MAX(dry->n_seen, count - length), dry->run_start);)
        if (tokens[i] < 0 || completes_breaker(dry, tokens, i, tokens[i])) dry->run_start = i + 1;
    dry->n_seen = count;

    find_matches(tokens + count - 1, length, dry->matches);
    size_t found = 0;
    for (int32_t d = 1; d < length; d++) {
        const int32_t excess = PUNA_MIN(dry->matches[d], count - dry->run_start) - dry->allowed_length;
        const puna_token next = tokens[count - d];
        if (excess < 0 || next < 0 || next >= dry->n_tokens) continue;
        /* It stays finite, so that the token can still be drawn if a grammar allows no other. */
        const float penalty = fminf(dry->multiplier * powf(dry->base, (float)excess), 1e30f);
        puna_adjustment *last = found > 0 ? &dry->adjustments[found - 1] : NULL;
        if (last && last->token == next) /* as for nearly all matches in a loop, which spares the sort */
            last->bias = fminf(last->bias, -penalty);
        else
            dry->adjustments[found++] = (puna_adjustment){next, 1, -penalty};
    }
    qsort(dry->adjustments, found, sizeof *dry->adjustments, by_token);
    dry->count = 0;
    for (size_t i = 0; i < found; i++) {
        const puna_adjustment next = dry->adjustments[i];
        const bool repeated = dry->count > 0 && dry->adjustments[dry->count - 1].token == next.token;
        if (!repeated && !completes_breaker(dry, NULL, 0, next.token)) dry->adjustments[dry->count++] = next;
    }
}
