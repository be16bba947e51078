from model.variants import FULL, SLIDING, Variant, decoder, nested

# The embeddings are scaled up by the root of their width, and are the output matrix too.
FILLS = {"embed_tokens.weight": (0, 0.1)}
LINEAR = {"rope_type": "linear", "factor": 8.0}
BY_LAYER_TYPE = {FULL: LINEAR | {"rope_theta": 1e6}, SLIDING: {"rope_type": "default", "rope_theta": 30.0}}


def with_rope_by_layer_type(config, weights):
    older = ("rope_scaling", "rope_local_base_freq", "sliding_window_pattern")
    newer = {"rope_parameters": BY_LAYER_TYPE, "layer_types": [SLIDING, FULL, SLIDING]}
    return {name: config[name] for name in config if name not in older} | newer, weights


VARIANTS = {
    "gemma2": Variant(
        decoder(
            "gemma2",
            sliding_window=5,
            query_pre_attn_scalar=64,
            attn_logit_softcapping=2.0,
            final_logit_softcapping=3.0,
        ),
        {
            "window": {"sliding_window": 6},
            "score-cap": {"attn_logit_softcapping": None},
            "logit-cap": {"final_logit_softcapping": None},
            "full-layer": {"layer_types": [SLIDING, SLIDING]},
        },
        fills=FILLS,
    ),
    "gemma3": Variant(
        decoder(
            "gemma3_text", num_hidden_layers=3, sliding_window=5, sliding_window_pattern=2, query_pre_attn_scalar=64
        )
        | {"rope_scaling": LINEAR, "rope_local_base_freq": 30.0},
        {
            "window": {"sliding_window": 6},
            "pattern": {"sliding_window_pattern": 3},
            "scaling": {"rope_scaling": None},
            "local-base": {"rope_local_base_freq": 10000.0},
            "score-scale": {"query_pre_attn_scalar": 128},
        },
        fills=FILLS,
        forms={"rope-by-layer-type": with_rope_by_layer_type, "with-vision": nested("gemma3", "language_model.model.")},
    ),
}
