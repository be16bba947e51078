/* Llama 1 to 3, SmolLM, Mistral and Mixtral: RMS norms, rotary positions, grouped heads, and a gated feed-forward block
 * or experts. */
#include "model/decoder.h"
#include "model/experts.h"
#include "model/family.h"

static void llama_configure(puna_config c) {
    static const puna_decoder_defaults llama = {.context = 2048}, mistral = {.context = 131072, .window = 4096},
                                       mixtral = {.context = 131072, .norm_eps = 1e-5, .rope = {.base = 1e6}};
    static const char *const ffn[] = {"ffn_gate", "ffn_up", "ffn_down", NULL};
    const puna_str type = puna_config_string(c, "model_type", NULL);
    const bool has_experts = puna_str_is(type, "mixtral");
    /* LLaVA's configs leave out the sizes that transformers assumes. */
    static const puna_setting sizes[] = {{"hidden_size", 4096},     {"intermediate_size", 11008},
                                         {"num_hidden_layers", 32}, {"num_attention_heads", 32},
                                         {"vocab_size", 32000},     {0}};
    if (puna_config_get(c, "vision_config")) puna_config_assume(c, sizes);
    puna_config_decoder(c, has_experts ? &mixtral : puna_str_is(type, "llama") ? &llama : &mistral);
    if (has_experts) puna_config_experts(c);
    puna_config_attention_bias(c);
    puna_config_check_biases(c, ffn, puna_config_bool(c, "mlp_bias", false), "mlp_bias");
}

const puna_family puna_family_llama = {
    .arch = "llama",
    .norm = PUNA_NORM_RMS,
    .pairing = PUNA_ROPE_ADJACENT,
    .experts = PUNA_EXPERTS_OPTIONAL,
    .normalizes_experts = true,
    .layer = puna_llama_layer,
    .model_types = {"llama", "mistral", "ministral", "mixtral"},
    .configure = llama_configure,
    .recipes = {puna_interleaved_recipes, puna_expert_recipes, puna_decoder_recipes},
};
