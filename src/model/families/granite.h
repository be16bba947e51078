/* What the Granites and MiniCPMs share. */
#pragma once

#include "model/decoder.h"
#include "model/family.h"

/* Interleaved heads, and experts and a shared one whose gate and up are fused. */
extern const puna_recipe puna_granite_recipes[];

/* The multipliers of the embeddings and the branches, the divisor of the logits, and whether heads rotate at all. */
void puna_granite_read(puna_builder *b, puna_hparams *hp);
void puna_config_granite_scales(puna_config c);
/* The same three under MiniCPM's names, after puna_config_decoder. */
void puna_config_minicpm_scales(puna_config c);
