#include "model/encoder.h"

#define TOKEN_TYPES "tokenizer.ggml.token_type_count"

puna_value puna_encoder_begin(puna_scope s, puna_embed_op embed) {
    puna_builder *b = s.b;
    int64_t types = 1;
    puna_error why;
    puna_key_check(b, puna_metadata_int(&b->source->metadata, TOKEN_TYPES, 1, PUNA_MAX_HEADS, &types, &why), &why);
    if (puna_has(s, "token_types")) embed.segments = puna_float_matrix(s, "token_types", (int)types, b->hp->n_embd);
    const puna_norm norm = puna_norm_of_any_bias(s, "token_embd_norm", b->hp->n_embd);
    return puna_normed(b, puna_embed(b, embed), norm, 0);
}

/* The names are BERT's, DistilBERT's and Nomic's. */
static int config_size(puna_config c, const char *const names[3], const char *key, int max) {
    const char *name = puna_config_either(c, names[2], puna_config_either(c, names[1], names[0]));
    return puna_config_size(c, puna_config_either(c, names[0], name), key, PUNA_REQUIRED, max);
}

int puna_config_encoder(puna_config c, const char *eps_name, double eps) {
    puna_config_common(c, true);
    const int width =
        config_size(c, (const char *[]){"hidden_size", "dim", "n_embd"}, "embedding_length", PUNA_MAX_WIDTH);
    const int heads = config_size(c, (const char *[]){"num_attention_heads", "n_heads", "n_head"},
                                  "attention.head_count", PUNA_MAX_HEADS);
    config_size(c, (const char *[]){"num_hidden_layers", "n_layers", "n_layer"}, "block_count", PUNA_MAX_LAYERS);
    config_size(c, (const char *[]){"intermediate_size", "hidden_dim", "n_inner"}, "feed_forward_length",
                PUNA_MAX_WIDTH / 2);
    puna_config_size(c, "vocab_size", "vocab_size", PUNA_REQUIRED, PUNA_MAX_VOCAB);
    puna_set_float(c.b, "attention.layer_norm_epsilon", puna_config_float(c, eps_name, eps, 0, 1));
    puna_set_bool(c.b, "attention.causal", false);
    puna_config_refuse_if_set(c, "is_decoder");
    puna_config_drop(c, "is_causal");

    const uint32_t types = (uint32_t)PUNA_MAX(puna_config_int(c, "type_vocab_size", 2, 0, PUNA_MAX_HEADS), 1);
    if (!puna_metadata_set(&c.b->source->metadata, TOKEN_TYPES, PUNA_KEY_U32, &types))
        PUNA_BUILD(c.b, puna_fail_memory(c.b->err));
    return width / heads;
}
