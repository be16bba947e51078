/* SmolLM3: Llama's layer, of which every fourth does not rotate. */
#include "model/decoder.h"
#include "model/family.h"

static void smollm3_configure(puna_config c) {
    static const puna_decoder_defaults defaults = {
        .context = 32768, .tied = true, .rope = {.base = 2e6}, .has_window_switch = true};
    int rotates[PUNA_MAX_LAYERS];
    if (!puna_config_get(c, "layer_types")) puna_config_refuse_if_set(c, "use_sliding_window");
    puna_config_decoder(c, &defaults);
    puna_config_attention_bias(c);
    puna_config_rope_layers(c, rotates);
}

const puna_family puna_family_smollm3 = {
    .arch = "smollm3",
    .norm = PUNA_NORM_RMS,
    .pairing = PUNA_ROPE_ADJACENT,
    .rope_period = 4,
    .layer = puna_llama_layer,
    .model_types = {"smollm3"},
    .configure = smollm3_configure,
    .recipes = {puna_interleaved_recipes, puna_decoder_recipes},
};
