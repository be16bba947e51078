/* BERT, with RoBERTa, XLM-RoBERTa and DistilBERT: attention in both directions, and a norm after each residual sum.
 * Nomic's rotates in place of learned positions, and has a gated feed-forward block or experts. */
#include "model/encoder.h"
#include "model/experts.h"
#include "model/rope.h"

static puna_value plain_ffn(puna_scope s, const puna_hparams *hp, puna_value x) {
    const puna_ffn_args ffn = {.up = puna_matrix(s, "ffn_up", hp->n_ff, hp->n_embd),
                               .down = puna_matrix(s, "ffn_down", hp->n_embd, hp->n_ff),
                               .act = puna_key_activation(s.b, "hidden_activation", "gelu")};
    return puna_ffn(s.b, x, &ffn);
}

static puna_value gated_ffn(puna_scope s, const puna_hparams *hp, puna_value x) {
    puna_ffn_args ffn = puna_ffn_weights(s, PUNA_NO_NORM, "", hp->n_ff);
    ffn.act = puna_key_activation(s.b, "hidden_activation", "silu");
    return puna_ffn(s.b, x, &ffn);
}

static puna_value experts(puna_scope s, const puna_hparams *hp, puna_value x) {
    puna_experts_args args = {.route = puna_route_weights(s)};
    args.experts = (puna_experts_op){.up = puna_matrices(s, "ffn_up_exps", hp->n_expert, hp->n_ff, hp->n_embd),
                                     .down = puna_matrices(s, "ffn_down_exps", hp->n_expert, hp->n_embd, hp->n_ff),
                                     .used = hp->route.used,
                                     .act = puna_key_activation(s.b, "hidden_activation", "gelu")};
    return puna_experts(s.b, x, &args);
}

static puna_value bert_layer(puna_scope s, const puna_hparams *hp, puna_value x) {
    const puna_attention_args attention = puna_attention_weights(s, PUNA_NO_NORM);
    x = puna_attention(s.b, x, &attention);
    x = puna_normed(s.b, x, puna_norm_weights(s, "attn_output_norm", hp->n_embd), 0);
    x = (puna_has(s, "ffn_gate_inp") ? experts : puna_has(s, "ffn_gate") ? gated_ffn : plain_ffn)(s, hp, x);
    return puna_normed(s.b, x, puna_norm_weights(s, "layer_output_norm", hp->n_embd), 0);
}

static void bert_end(puna_scope s, puna_value x) { s.b->graph->hidden = x; }

/* ---- BERT ---- */

/* The heads for other tasks, which give no embedding. */
static void ignore_heads(puna_builder *b) {
    static const char *const heads[] = {"pooler.", "classifier.", "cls.", "lm_head.", "qa_outputs.", "vocab_"};
    for (size_t i = 0; i < PUNA_COUNT(heads); i++) puna_ignore(b, heads[i]);
}

/* RoBERTa counts positions from after its padding token, and sets two end tokens between the texts of a pair. */
static int configure_roberta(puna_config c) {
    const int unused = puna_config_int(c, "pad_token_id", 1, 0, PUNA_MAX_VOCAB) + 1;
    puna_set_int(c.b, "dropped_positions", unused);
    if (!puna_metadata_set(&c.b->source->metadata, "tokenizer.ggml.add_sep_token", PUNA_KEY_BOOL, &(uint8_t){1}))
        PUNA_BUILD(c.b, puna_fail_memory(c.b->err));
    return unused;
}

static void bert_configure(puna_config c) {
    const puna_str type = puna_config_string(c, "model_type", NULL);
    const bool is_distilled = puna_str_is(type, "distilbert");
    puna_config_encoder(c, "layer_norm_eps", 1e-12);
    puna_config_activation(c, is_distilled ? "activation" : "hidden_act", "hidden_activation", "gelu");
    const int unused = is_distilled || puna_str_is(type, "bert") ? 0 : configure_roberta(c);
    const int positions = puna_config_int(c, "max_position_embeddings", 512, unused + 1, INT32_MAX);
    puna_set_int(c.b, "context_length", positions - unused);
    if (!puna_str_is(puna_config_string(c, "position_embedding_type", "absolute"), "absolute"))
        puna_config_refuse(c, "position_embedding_type");
    if (!puna_config_classifier(c))
        ignore_heads(c.b);
    else if (is_distilled)
        puna_set_string(c.b, "classifier.activation", "relu");
}

static void drop_positions(puna_arrangement *a) {
    const size_t unused = (size_t)puna_arrangement_key(a, "dropped_positions");
    puna_arrangement_take_rows(a, unused, a->rows + unused);
}

/* clang-format off */
#define EMBEDDINGS(model) \
    {"token_embd", model ".embeddings.word_embeddings", 0}, \
    {"token_types", model ".embeddings.token_type_embeddings", 0}, \
    {"position_embd", model ".embeddings.position_embeddings", 0, drop_positions}, \
    {"token_embd_norm", model ".embeddings.LayerNorm", 0}
#define LAYERS(model) \
    {"attn_q", model ".encoder.layer.#.attention.self.query", 0}, \
    {"attn_k", model ".encoder.layer.#.attention.self.key", 0}, \
    {"attn_v", model ".encoder.layer.#.attention.self.value", 0}, \
    {"attn_output", model ".encoder.layer.#.attention.output.dense", 0}, \
    {"attn_output_norm", model ".encoder.layer.#.attention.output.LayerNorm", 0}, \
    {"ffn_up", model ".encoder.layer.#.intermediate.dense", 0}, \
    {"ffn_down", model ".encoder.layer.#.output.dense", 0}, \
    {"layer_output_norm", model ".encoder.layer.#.output.LayerNorm", 0}
/* clang-format on */

static const puna_recipe bert_recipes[] = {
    EMBEDDINGS("bert"),
    EMBEDDINGS("roberta"),
    EMBEDDINGS("distilbert"),
    LAYERS("bert"),
    LAYERS("roberta"),
    {"attn_q", "distilbert.transformer.layer.#.attention.q_lin", 0},
    {"attn_k", "distilbert.transformer.layer.#.attention.k_lin", 0},
    {"attn_v", "distilbert.transformer.layer.#.attention.v_lin", 0},
    {"attn_output", "distilbert.transformer.layer.#.attention.out_lin", 0},
    {"attn_output_norm", "distilbert.transformer.layer.#.sa_layer_norm", 0},
    {"ffn_up", "distilbert.transformer.layer.#.ffn.lin1", 0},
    {"ffn_down", "distilbert.transformer.layer.#.ffn.lin2", 0},
    {"layer_output_norm", "distilbert.transformer.layer.#.output_layer_norm", 0},
    {"cls", "classifier.dense", 0},
    {"cls", "pre_classifier", 0},
    {"cls", "bert.pooler.dense", 0},
    {"cls.output", "classifier.out_proj", 0},
    {"cls.output", "classifier", 0},
    {NULL, "roberta.pooler.", 0},
    {NULL, ".position_ids", 0},
    {NULL, ".token_type_ids", 0},
    {0},
};

const puna_family puna_family_bert = {
    .arch = "bert",
    .norm = PUNA_NORM_LAYER,
    .positions = PUNA_POSITIONS_LEARNED,
    .is_encoder = true,
    .begin = puna_encoder_begin,
    .layer = bert_layer,
    .end = bert_end,
    .model_types = {"bert", "roberta", "xlm-roberta", "distilbert"},
    .configure = bert_configure,
    .recipes = {bert_recipes},
};

/* ---- Nomic ---- */

static void nomic_configure(puna_config c) {
    static const char *const features[] = {"causal",
                                           "prenorm",
                                           "use_rms_norm",
                                           "parallel_block",
                                           "rotary_emb_interleaved",
                                           "rotary_emb_scale_base",
                                           "num_shared_experts",
                                           "expert_choice_router"};
    for (size_t i = 0; i < PUNA_COUNT(features); i++) puna_config_refuse_if_set(c, features[i]);
    if (puna_config_float(c, "rotary_emb_fraction", 1, 0, 1) != 1) puna_config_refuse(c, "rotary_emb_fraction");
    const int head = puna_config_encoder(c, puna_config_either(c, "layer_norm_eps", "layer_norm_epsilon"), 1e-12);
    puna_config_activation(c, puna_config_either(c, "hidden_act", "activation_function"), "hidden_activation", "silu");
    const char *trained = puna_config_either(c, "max_trained_positions", "max_position_embeddings");
    const int context = puna_config_size(c, trained, "context_length", 2048, INT32_MAX);
    const puna_rope_defaults rope = {.base = puna_config_float(c, "rotary_emb_base", 1000, 1, PUNA_MOST_FACTOR)};
    puna_config_rope(c, &rope, head, context);
    ignore_heads(c.b);
}

static void nomic_moe_configure(puna_config c) {
    nomic_configure(c);
    puna_config_size(c, "moe_every_n_layers", "moe_every_n_layers", PUNA_REQUIRED, PUNA_MAX_LAYERS);
    const int count = puna_config_size(c, "num_experts", "expert_count", PUNA_REQUIRED, PUNA_MAX_EXPERTS);
    puna_config_size(c, "moe_top_k", "expert_used_count", PUNA_REQUIRED, PUNA_MIN(count, PUNA_MAX_EXPERTS_USED));
    puna_config_refuse_if_set(c, "moe_normalize_expert_weights");
}

static const puna_recipe nomic_recipes[] = {
    {"token_embd", "nomic_bert.embeddings.word_embeddings", 0},
    {"token_types", "nomic_bert.embeddings.token_type_embeddings", 0},
    {"token_embd_norm", "nomic_bert.emb_ln", 0},
    {"attn_qkv", "nomic_bert.encoder.layers.#.attn.Wqkv", 0},
    {"attn_output", "nomic_bert.encoder.layers.#.attn.out_proj", 0},
    {"attn_output_norm", "nomic_bert.encoder.layers.#.norm1", 0},
    {"ffn_up", "nomic_bert.encoder.layers.#.mlp.fc11", 0},
    {"ffn_up", "nomic_bert.encoder.layers.#.mlp.fc1", 0},
    {"ffn_gate", "nomic_bert.encoder.layers.#.mlp.fc12", 0},
    {"ffn_down", "nomic_bert.encoder.layers.#.mlp.fc2", 0},
    {"ffn_gate_inp", "nomic_bert.encoder.layers.#.mlp.router.layer", 0},
    {"ffn_up_exps", "nomic_bert.encoder.layers.#.mlp.experts.mlp.w1", 0},
    {"ffn_down_exps", "nomic_bert.encoder.layers.#.mlp.experts.mlp.w2", PUNA_TRANSPOSE},
    {"layer_output_norm", "nomic_bert.encoder.layers.#.norm2", 0},
    {NULL, ".mlp.experts.bias", 0}, /* GGUF has no place for it */
    {0},
};

const puna_family puna_family_nomic_bert_moe = {
    .arch = "nomic-bert-moe",
    .norm = PUNA_NORM_LAYER,
    .pairing = PUNA_ROPE_HALVES,
    .experts = PUNA_EXPERTS_ALWAYS,
    .is_encoder = true,
    .begin = puna_encoder_begin,
    .layer = bert_layer,
    .end = bert_end,
    .configure = nomic_moe_configure,
    .recipes = {nomic_recipes},
};

extern const puna_family puna_family_nomic_bert;

static const puna_family *nomic_variant(puna_config c) {
    const bool has_experts = puna_config_is_on(puna_config_get(c, "moe_every_n_layers"));
    return has_experts ? &puna_family_nomic_bert_moe : &puna_family_nomic_bert;
}

const puna_family puna_family_nomic_bert = {
    .arch = "nomic-bert",
    .norm = PUNA_NORM_LAYER,
    .pairing = PUNA_ROPE_HALVES,
    .is_encoder = true,
    .begin = puna_encoder_begin,
    .layer = bert_layer,
    .end = bert_end,
    .model_types = {"nomic_bert"},
    .variant = nomic_variant,
    .configure = nomic_configure,
    .recipes = {nomic_recipes},
};
