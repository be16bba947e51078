/* Rotary position embeddings and their scalings. */
#pragma once

#include "model/config.h"

/* From GGUF's keys, with every scaling folded into the frequencies and the magnitude. */
puna_rope puna_rope_read(puna_builder *b, const puna_hparams *hp);

/* From "rope_parameters", or the older "rope_theta" and "rope_scaling", to those keys. */
void puna_config_rope(puna_config c, int head_dim, int context);
