/* The extra layer with which some models predict the token after the next. */
#pragma once

#include "model/family.h"

/* Whether the files hold one. */
bool puna_has_predictor(puna_builder *b, const puna_family *family);

/* Each input is a row of the batch's embeddings: a token's row of `b->token_table`, and then the model's hidden state
 * at the token before. The graph's own hidden state stands in for that in a further guess. */
void puna_build_predictor(puna_builder *b, const puna_family *family);

/* Claims a folder's layer and sets its keys, so that a GGUF file gets them. */
void puna_keep_predictor(puna_builder *b, const puna_family *family);

/* Passes over whatever is left of such layers. */
void puna_ignore_predictors(puna_builder *b);
