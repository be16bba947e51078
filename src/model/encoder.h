/* What the encoders share. */
#pragma once

#include "model/family.h"
#include "model/heads.h"

/* The embeddings, with token types if the model has them, after "token_embd_norm". */
puna_value puna_encoder_begin(puna_scope s, puna_embed_op embed);

/* GGUF gives the span of a two-sided window, and an op wants its reach. */
static inline int puna_two_sided_window(int span) { return span ? span / 2 + 1 : 0; }

/* The sizes, under BERT's names or those of its relatives, but for the context. Returns the size of a head. */
int puna_config_encoder(puna_config c, const char *eps_name, double eps);
