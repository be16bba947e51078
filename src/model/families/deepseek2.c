/* DeepSeek V2 to V3.2 and their kin: latent attention, and experts beside a shared one. The later ones attend only to
 * the tokens that a small indexer picks. */
#include "model/experts.h"
#include "model/family.h"
#include "model/latent.h"

typedef struct {
    puna_latent latent;
    int index_heads, index_dim, index_count;
    puna_rope index_rope;
    int *indexes; /* by layer: whether it picks tokens itself */
    puna_value listed;
} deepseek;

enum { GLM_VOCAB = 154880 };

static void deepseek2_read(puna_builder *b, puna_hparams *hp) {
    ((deepseek *)hp->own)->latent = puna_latent_read(b, hp);
    /* The first files of GLM-4.7-Flash left out the key. */
    if (hp->n_vocab == GLM_VOCAB && !puna_key_int(b, "expert_gating_func", 0, 0, INT32_MAX))
        hp->route.scoring = PUNA_SCORE_SIGMOID;
    if (hp->route.scoring == PUNA_SCORE_SOFTMAX) hp->route.group_best = 1;
}

static puna_value deepseek2_layer(puna_scope s, const puna_hparams *hp, puna_value x) {
    return puna_experts_or_ffn(s, puna_latent_attention(s, &((deepseek *)hp->own)->latent, x), "ffn_norm");
}

/* ---- With an indexer ---- */

static const char indexer_types_key[] = "attention.indexer.types";

static bool indexes_by_period(int layer, int period, int offset) {
    return PUNA_MAX(layer - offset + 1, 0) % period == 0;
}

static void read_indexer(puna_builder *b, puna_hparams *hp, puna_rope_pairing pairing) {
    deepseek *own = hp->own;
    deepseek2_read(b, hp);
    own->index_heads = puna_key_int(b, "attention.indexer.head_count", PUNA_REQUIRED, 1, PUNA_MAX_HEADS);
    own->index_dim =
        puna_key_int(b, "attention.indexer.key_length", PUNA_REQUIRED, own->latent.rope_dim, PUNA_MAX_HEAD_SIZE);
    own->index_count = puna_key_int(b, "attention.indexer.top_k", PUNA_REQUIRED, 1, PUNA_MAX_WIDTH);
    own->indexes = puna_key_ints(b, indexer_types_key, 1, 0, 1);
    own->index_rope = own->latent.rope;
    own->index_rope.first = 0;
    own->index_rope.pairing = pairing;
    puna_ignore(b, ".indexer."); /* layers that reuse a list may have weights too */
}

static void deepseek32_read(puna_builder *b, puna_hparams *hp) { read_indexer(b, hp, PUNA_ROPE_HALVES); }

/* The first files of GLM-5.2, which its context gives away, left out the list. */
static void glm_dsa_read(puna_builder *b, puna_hparams *hp) {
    read_indexer(b, hp, PUNA_ROPE_ADJACENT);
    int *indexes = ((deepseek *)hp->own)->indexes;
    if (!indexes || hp->n_context < 1 << 20 || puna_key_find(b, indexer_types_key)) return;
    for (int i = 0; i < hp->n_layer; i++) indexes[i] = indexes_by_period(i, 4, 3);
}

static puna_value pick_tokens(puna_scope s, const deepseek *own, puna_value x, puna_norm norm,
                              puna_latent_queries low) {
    puna_builder *b = s.b;
    const int dim = b->hp->n_embd, size = own->index_dim, q_dim = own->index_heads * size;
    const puna_cache_layer cache =
        puna_add_cache_layer(b, (puna_cache_group){.kv_heads = 1, .head_size = size, .latent = size, .stride = 1});
    puna_op store = {.kind = PUNA_OP_ROPE_STORE,
                     .rope_store = {.cache = cache, .heads = own->index_heads, .rope = own->index_rope}};
    store.rope_store.k_norm = (puna_norm){PUNA_NORM_LAYER, 1e-6f, puna_vector(s, "indexer.k_norm", size)};
    store.rope_store.k_norm.bias = puna_table(s, "indexer.k_norm", "bias", 1, size);
    store.in = puna_matmul(b, low.value, low.norm,
                           puna_one_part(puna_matrix(s, "indexer.attn_q_b", q_dim, (int)puna_width(b, low.value))), 0);
    store.second = puna_matmul(b, x, norm, puna_one_part(puna_matrix(s, "indexer.attn_k", size, dim)), 0);

    puna_op index = {
        .kind = PUNA_OP_INDEX, .in = puna_emit(b, store, (size_t)q_dim), .index = {cache, own->index_heads}};
    const puna_linear weights = {puna_float_matrix(s, "indexer.proj", own->index_heads, dim)};
    index.second = puna_matmul(b, x, norm, puna_one_part(weights), 0);
    return puna_emit(b, index, (size_t)own->index_count);
}

static puna_value indexed_layer(puna_scope s, const puna_hparams *hp, puna_value x) {
    deepseek *own = hp->own;
    const puna_norm norm = puna_norm_weights(s, "attn_norm", hp->n_embd);
    const puna_latent_queries low = puna_latent_begin(s, &own->latent, x, norm);
    if (own->indexes[s.layer] || !own->listed) own->listed = pick_tokens(s, own, x, norm, low);
    return puna_experts_or_ffn(s, puna_latent_finish(s, &own->latent, x, norm, low, own->listed), "ffn_norm");
}

/* ---- Hugging Face folders ---- */

static bool is_type(puna_config c, const char *model_type) {
    return puna_str_is(puna_config_string(c, "model_type", ""), model_type);
}

static void deepseek2_configure(puna_config c) {
    static const puna_setting sizes[] = {{"kv_lora_rank", 512}, {"qk_rope_head_dim", 64}, {0}};
    static const puna_routing_defaults v2 = {.shared_experts = 2}, v3 = {PUNA_SCORE_SIGMOID, true, 2.5, 8, 4, 1, 3},
                                       flash = {PUNA_SCORE_SIGMOID, true, 1.8, 1, 1, 1, 1},
                                       glm = {PUNA_SCORE_SIGMOID, true, 2.5, 1, 1, 1, 3};
    const bool is_v2 = is_type(c, "deepseek_v2"), is_flash = is_type(c, "glm4_moe_lite"),
               is_glm = is_type(c, "glm_moe_dsa");
    puna_config_assume(c, sizes);
    puna_config_latent(
        c,
        &(puna_decoder_defaults){.context = 4096, .norm_eps = is_flash || is_glm ? 1e-5 : 0, .own_layer_types = true},
        true);
    if (!puna_config_bool(c, "rope_interleave", true)) puna_config_refuse(c, "rope_interleave");
    if (puna_config_int(c, "moe_layer_freq", 1, 1, INT32_MAX) != 1) puna_config_refuse(c, "moe_layer_freq");
    if (is_v2 && puna_str_is(puna_config_string(c, "topk_method", "greedy"), "greedy")) puna_config_drop(c, "n_group");
    if (is_v2) puna_config_refuse_if_set(c, "norm_topk_prob");
    puna_config_grouped_experts(c, is_v2 ? &v2 : is_flash ? &flash : is_glm ? &glm : &v3);

    const json_t *types = puna_config_get(c, "mlp_layer_types");
    size_t dense = 0;
    while (puna_str_is(puna_json_str(json_array_get(types, dense)), "dense")) dense++;
    if (types) puna_set_int(c.b, "leading_dense_block_count", (int)dense);
}

static void configure_indexer(puna_config c, int heads) {
    deepseek2_configure(c);
    puna_config_size(c, "index_n_heads", "attention.indexer.head_count", heads, PUNA_MAX_HEADS);
    puna_config_size(c, "index_head_dim", "attention.indexer.key_length", 128, PUNA_MAX_HEAD_SIZE);
    puna_config_size(c, "index_topk", "attention.indexer.top_k", 2048, PUNA_MAX_WIDTH);
}

static void deepseek32_configure(puna_config c) { configure_indexer(c, 64); }

/* The layers that pick tokens are given as a list, a string of F and S, or a period. */
static void glm_dsa_configure(puna_config c) {
    configure_indexer(c, 32);
    const char *name = puna_config_either(c, "indexer_types", "index_topk_pattern");
    const json_t *types = puna_config_get(c, name);
    const int layers = puna_key_int(c.b, "block_count", 0, 0, PUNA_MAX_LAYERS);
    const int period = puna_config_int(c, "index_topk_freq", 1, 1, INT32_MAX),
              offset = puna_config_int(c, "index_skip_topk_offset", 2, 0, INT32_MAX);
    if (types && (json_is_string(types) ? json_string_length(types) : json_array_size(types)) < (size_t)layers)
        puna_builder_fail(c.b, PUNA_ERR_FORMAT, "'%s' must cover all %d layers", name, layers);
    int indexes[PUNA_MAX_LAYERS] = {0};
    for (int i = 0; i < layers && puna_builder_ok(c.b); i++)
        indexes[i] = !types                  ? indexes_by_period(i, period, offset)
                     : json_is_string(types) ? json_string_value(types)[i] == 'F'
                                             : puna_str_is(puna_json_str(json_array_get(types, (size_t)i)), "full");
    puna_set_flags(c.b, indexer_types_key, indexes, layers);
}

const puna_family puna_family_deepseek2 = {
    .arch = "deepseek2",
    .norm = PUNA_NORM_RMS,
    .pairing = PUNA_ROPE_ADJACENT,
    .experts = PUNA_EXPERTS_OPTIONAL,
    .predicts = true,
    .own_size = sizeof(deepseek),
    .read = deepseek2_read,
    .layer = deepseek2_layer,
    .model_types = {"deepseek_v2", "deepseek_v3", "kimi_k2", "glm4_moe_lite"},
    .configure = deepseek2_configure,
    .recipes = {puna_latent_recipes, puna_expert_recipes, puna_decoder_recipes},
};

const puna_family puna_family_deepseek32 = {
    .arch = "deepseek32",
    .norm = PUNA_NORM_RMS,
    .pairing = PUNA_ROPE_ADJACENT,
    .experts = PUNA_EXPERTS_ALWAYS,
    .scoring = PUNA_SCORE_SIGMOID,
    .own_size = sizeof(deepseek),
    .read = deepseek32_read,
    .layer = indexed_layer,
    .model_types = {"deepseek_v32"},
    .configure = deepseek32_configure,
    .recipes = {puna_latent_recipes, puna_expert_recipes, puna_decoder_recipes},
};

const puna_family puna_family_glm_dsa = {
    .arch = "glm-dsa",
    .norm = PUNA_NORM_RMS,
    .pairing = PUNA_ROPE_ADJACENT,
    .experts = PUNA_EXPERTS_ALWAYS,
    .scoring = PUNA_SCORE_SIGMOID,
    .own_size = sizeof(deepseek),
    .read = glm_dsa_read,
    .layer = indexed_layer,
    .model_types = {"glm_moe_dsa"},
    .configure = glm_dsa_configure,
    .recipes = {puna_latent_recipes, puna_expert_recipes, puna_decoder_recipes},
};
