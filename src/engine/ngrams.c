#include "engine/ngrams.h"

#include "base/alloc.h"

enum {
    PAIR = 2,
    LONGEST_MATCH = 32, /* a longer one says no more */
    MOST_TRIES = 32,
    MOST_HASH_BITS = 16,
};

static const struct {
    int32_t longest;
    float hit_rate; /* until the text shows otherwise */
} classes[PUNA_MATCH_CLASSES] = {
    {2, 0.25f},        {3, 0.35f}, {4, 0.45f}, {6, 0.55f}, {9, 0.65f}, {15, 0.75f}, {LONGEST_MATCH - 1, 0.85f},
    {INT32_MAX, 0.93f}};

static float *hit_rate_of(puna_ngrams *ngrams, int32_t matched) {
    int kind = 0;
    while (matched > classes[kind].longest) kind++;
    return &ngrams->hit_rates[kind];
}

bool puna_ngrams_init(puna_ngrams *ngrams, int32_t capacity) {
    *ngrams = (puna_ngrams){.hash_bits = 1};
    while (ngrams->hash_bits < MOST_HASH_BITS && 1 << ngrams->hash_bits < capacity) ngrams->hash_bits++;
    for (int kind = 0; kind < PUNA_MATCH_CLASSES; kind++) ngrams->hit_rates[kind] = classes[kind].hit_rate;
    ngrams->latest = puna_calloc((size_t)1 << ngrams->hash_bits, sizeof *ngrams->latest);
    ngrams->earlier = puna_malloc((size_t)capacity + 1, sizeof *ngrams->earlier);
    return ngrams->latest && ngrams->earlier;
}

void puna_ngrams_free(puna_ngrams *ngrams) {
    puna_free(ngrams->latest);
    puna_free(ngrams->earlier);
}

static void index_pair(puna_ngrams *ngrams, const puna_token *tokens, int32_t end) {
    const uint64_t pair = (uint64_t)tokens[end - 2] << 32 | (uint32_t)tokens[end - 1];
    int32_t *latest = &ngrams->latest[pair * 0x9e3779b97f4a7c15u >> (64 - ngrams->hash_bits)];
    ngrams->earlier[end] = *latest;
    *latest = end;
}

/* A match that goes on gives way only to a longer one, since text is copied in order. */
static void find_match(puna_ngrams *ngrams, const puna_token *tokens, int32_t end) {
    int32_t source = ngrams->earlier[end];
    for (int tries = 0; source && tries < MOST_TRIES && ngrams->matched < LONGEST_MATCH; tries++) {
        int32_t length = 0;
        while (length < PUNA_MIN(source, LONGEST_MATCH) && tokens[source - 1 - length] == tokens[end - 1 - length])
            length++;
        if (length >= PAIR && length > ngrams->matched) {
            ngrams->source = source;
            ngrams->matched = length;
        }
        source = ngrams->earlier[source];
    }
}

static void follow_match(puna_ngrams *ngrams, const puna_token *tokens, puna_token next) {
    if (ngrams->matched == 0) return;
    const bool is_hit = tokens[ngrams->source++] == next;
    puna_draft_learn(hit_rate_of(ngrams, ngrams->matched), is_hit);
    ngrams->matched = is_hit ? ngrams->matched + 1 : 0;
}

void puna_ngrams_guess(puna_ngrams *ngrams, puna_token *tokens, int32_t count, int32_t most, puna_draft *draft) {
    /* The first call brings the prompt, which says nothing of how the model writes. */
    const int32_t first_to_match = ngrams->n_seen ? 0 : count;
    while (ngrams->n_seen < count) {
        follow_match(ngrams, tokens, tokens[ngrams->n_seen++]);
        if (ngrams->n_seen < PAIR) continue;
        index_pair(ngrams, tokens, ngrams->n_seen);
        if (ngrams->n_seen >= first_to_match) find_match(ngrams, tokens, ngrams->n_seen);
    }
    draft->count = ngrams->matched ? most : 0;
    float chance = 1;
    for (int32_t i = 0; i < draft->count; i++) {
        tokens[count + i] = tokens[ngrams->source + i]; /* perhaps a guess itself, where the text is periodic */
        if (tokens[count + i] < 0) draft->count = i;    /* an image comes next, which no model writes */
        draft->chances[i] = chance *= *hit_rate_of(ngrams, ngrams->matched + i);
    }
}
