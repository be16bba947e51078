/* Follows one reply through a grammar, and says which tokens may come next. */
#pragma once

#include "grammar/grammar.h"

/* A vocabulary, arranged for making masks. Immutable: build one per tokenizer, which must outlive it. */
typedef struct puna_token_index puna_token_index;

puna_status puna_token_index_create(const puna_tokenizer *tokenizer, puna_token_index **out, puna_error *err);
void puna_token_index_free(puna_token_index *index);

typedef struct puna_constraint puna_constraint;

/* Copies the grammar and borrows the index. */
puna_status puna_constraint_create(const puna_grammar *grammar, const puna_token_index *index, puna_constraint **out,
                                   puna_error *err);
void puna_constraint_free(puna_constraint *c);

/* Token t is allowed if bit t % 32 of word t / 32 is set. The mask lasts until the constraint's next call.
 * Fails if no token is allowed although the reply is not complete. */
puna_status puna_constraint_mask(puna_constraint *c, const uint32_t **allowed, puna_error *err);
/* PUNA_ERR_ARGUMENT, with the constraint unchanged, if the token is not allowed. */
puna_status puna_constraint_accept(puna_constraint *c, puna_token token, puna_error *err);
/* Whether the reply may end here. */
bool puna_constraint_is_complete(const puna_constraint *c);
