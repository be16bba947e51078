/* Latent attention. A token's keys and values are cached as one short vector, which all heads share. Each head's
 * matrices move to the other side of the cache: that of its keys onto its query, that of its values onto its result. */
#pragma once

#include "model/blocks.h"
#include "model/decoder.h"

typedef struct {
    int q_rank; /* zero: queries come straight from the input */
    int kv_rank;
    int plain_dim, rope_dim; /* of a key: the part that comes from the latent vector, and the shared one that turns */
    int value_dim;
    puna_rope rope; /* a family without rotation may zero its pairs */
    float scale;
    puna_query_growth growth;
} puna_latent;

puna_latent puna_latent_read(puna_builder *b, const puna_hparams *hp);

/* A layer's queries before their last matrix, which an indexer reads too. */
typedef struct {
    puna_value value;
    puna_norm norm;
} puna_latent_queries;

puna_latent_queries puna_latent_begin(puna_scope s, const puna_latent *latent, puna_value x, puna_norm norm);
/* `listed` is zero, or the result of an INDEX op: the only tokens to attend to. */
puna_value puna_latent_finish(puna_scope s, const puna_latent *latent, puna_value x, puna_norm norm,
                              puna_latent_queries queries, puna_value listed);
/* The whole block, after "attn_norm", as a branch of the residual stream. */
puna_value puna_latent_attention(puna_scope s, const puna_latent *latent, puna_value x);

/* ---- Hugging Face folders ---- */

/* The matrices of keys and of values are split, unless the family's files keep them together. */
extern const puna_recipe puna_latent_recipes[];

/* In place of puna_config_decoder. The ranks and head sizes are required, except that "q_lora_rank" may be null. */
void puna_config_latent(puna_config c, const puna_decoder_defaults *defaults, bool split);

/* The matrices that these are the transposes of, where a file has only those; else NULL. */
const puna_tensor *puna_untransposed(const puna_tensor *tensor);
