/* Follows one reply through a grammar, and says which tokens may come next. */
#pragma once

#include "grammar/grammar.h"

/* A vocabulary, arranged for making masks. Immutable: build one per tokenizer, which must outlive it. */
typedef struct puna_token_index puna_token_index;

puna_status puna_token_index_create(const puna_tokenizer *tokenizer, puna_token_index **out, puna_error *err);
void puna_token_index_free(puna_token_index *index);

typedef struct puna_matcher puna_matcher;

/* Copies the grammar and borrows the index. */
puna_status puna_matcher_create(const puna_grammar *grammar, const puna_token_index *index, puna_matcher **out,
                                puna_error *err);
void puna_matcher_free(puna_matcher *matcher);

/* Token t is allowed if bit t % 32 of word t / 32 is set. The mask lasts until the matcher's next call.
 * Fails if no token is allowed. */
puna_status puna_matcher_mask(puna_matcher *matcher, const uint32_t **allowed, puna_error *err);
/* PUNA_ERR_ARGUMENT, with the matcher unchanged, if the token is not allowed. */
puna_status puna_matcher_accept(puna_matcher *matcher, puna_token token, puna_error *err);
/* Whether the reply may end here. */
bool puna_matcher_is_complete(const puna_matcher *matcher);
