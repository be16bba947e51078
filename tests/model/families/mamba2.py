import math

from model.variants import FULL, VOCAB, Variant, decoder

MAMBA = "linear_attention"
FILLS = {"A_log": (-1.5, 1.2), "dt_bias": (-0.5, 1.0), r"\.D$": (0.5, 0.7)}
PURE = {"model_type": "mamba2", "hidden_size": 128, "num_hidden_layers": 2, "vocab_size": VOCAB, "chunk_size": 16}
PURE |= {"num_heads": 4, "head_dim": 64, "state_size": 64}
NEMOTRON = {"mamba_num_heads": 6, "mamba_head_dim": 64, "n_groups": 2, "ssm_state_size": 128, "chunk_size": 16}
SPARSE = {"n_routed_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 64, "routed_scaling_factor": 2.5}
SPARSE |= {"moe_shared_expert_intermediate_size": 96}
GRANITE = {"mamba_n_heads": 4, "mamba_d_state": 128, "mamba_chunk_size": 16, "shared_intermediate_size": 96}
GRANITE |= {"num_attention_heads": 2, "num_key_value_heads": 1, "tie_word_embeddings": True}
SCALES = {"embedding_multiplier": 2.0, "residual_multiplier": 0.6, "attention_multiplier": 0.2, "logits_scaling": 3.0}


def nemotron(*layers, **settings):
    return decoder("nemotron_h", layers_block_type=list(layers), num_hidden_layers=len(layers), **NEMOTRON, **settings)


def with_pattern(config, weights):
    letters = {MAMBA: "M", FULL: "*", "mlp": "-", "moe": "E"}
    pattern = "".join(letters[layer] for layer in config.pop("layers_block_type"))
    return config | {"hybrid_override_pattern": pattern, "time_step_limit": [0.0, math.inf]}, weights


def under_model(config, weights):
    return config, {name.replace("backbone.", "model."): array for name, array in weights.items()}


def with_older_names(config, weights):
    return config | {"layer_types": ["mamba", "attention"], "time_step_limit": [0, {"__float__": "Infinity"}]}, weights


VARIANTS = {
    "mamba2": Variant(PURE | {"n_groups": 1, "tie_word_embeddings": True}, fills=FILLS),
    "mamba2-groups": Variant(
        PURE | {"n_groups": 2, "layer_norm_epsilon": 0.1}, {"eps": {"layer_norm_epsilon": 1e-5}}, fills=FILLS
    ),
    "mamba2-least-step": Variant(
        PURE | {"n_groups": 1, "use_bias": True, "use_conv_bias": False, "time_step_limit": [0.7, math.inf]},
        {"limit": {"time_step_limit": None}},
        in_llama_cpp=False,
        fills=FILLS,
    ),
    "nemotron-h": Variant(
        nemotron(MAMBA, FULL, "mlp"), fills=FILLS, forms={"pattern": with_pattern, "model": under_model}
    ),
    "nemotron-h-moe": Variant(
        nemotron(MAMBA, "moe", FULL, **SPARSE),
        {"scale": {"routed_scaling_factor": 1.0}, "normalise": {"norm_topk_prob": False}},
        fills=FILLS,
        forms={"pattern": with_pattern},
    ),
    "nemotron-h-latent": Variant(nemotron(FULL, MAMBA, "moe", moe_latent_size=64, **SPARSE), fills=FILLS),
    "granitehybrid": Variant(
        decoder("granitemoehybrid", layer_types=[MAMBA, FULL], num_local_experts=6, intermediate_size=64)
        | GRANITE
        | SCALES,
        {name: {name: 1.0} for name in SCALES} | {"no-positions": {"position_embedding_type": "rope"}},
        fills=FILLS,
        forms={"older": with_older_names},
    ),
    "granitehybrid-dense": Variant(
        decoder("granitemoehybrid", layer_types=[FULL, MAMBA], num_local_experts=0, position_embedding_type="rope")
        | GRANITE
        | {"attention_multiplier": 0.125},
        {"positions": {"position_embedding_type": "nope"}},
        fills=FILLS,
    ),
}
