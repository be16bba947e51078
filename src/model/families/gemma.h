/* What the Gemmas share. */
#pragma once

#include "model/decoder.h"
#include "model/family.h"

/* The norms of Gemma 2 and 3, whose gains transformers keeps less one. */
extern const puna_recipe puna_gemma_recipes[];

/* The scale of the embeddings and the cap on the logits. */
void puna_gemma_read(puna_builder *b, puna_hparams *hp);
/* Keeps a soft cap, where null stands for none. */
void puna_config_cap(puna_config c, const char *name);

/* The feed-forward block with "ffn_norm" before it and "post_ffw_norm" after. */
puna_ffn_args puna_gemma_ffn_weights(puna_scope s);

void puna_gemma3_read(puna_builder *b, puna_hparams *hp);
puna_value puna_gemma3_layer(puna_scope s, const puna_hparams *hp, puna_value x);
void puna_gemma3_configure(puna_config c);
