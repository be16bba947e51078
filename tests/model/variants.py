"""Tiny configurations of each family, and seeded weights for them under transformers' names."""

import functools
import hashlib
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

VOCAB, EOS = 263, 2
PROMPT_TOKENS, NEW_TOKENS = 75, 6
# The rows that the reference keeps: both sides of a window and of a page, and every decoded token.
KEPT_ROWS = [0, 1, 19, 40, 63, 64, *range(PROMPT_TOKENS - 1, PROMPT_TOKENS + NEW_TOKENS - 1)]
REFERENCE = Path(__file__).parent / "reference.npz"


@dataclass(frozen=True)
class Variant:
    config: dict
    # Changes to the config that each switch off one mechanism.
    switches: dict = field(default_factory=dict)
    # Whether llama.cpp implements all that the variant's GGUF file says.
    in_llama_cpp: bool = True


def decoder(model_type, **settings):
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2, "vocab_size": VOCAB}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 64}
    return {"model_type": model_type, "max_position_embeddings": 256, "rms_norm_eps": 1e-5} | sizes | heads | settings


def scaled(name, base, **changes):
    return {name: base | changes}


LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA3 |= {"original_max_position_embeddings": 64}
YARN = {"rope_type": "yarn", "rope_theta": 1000.0, "factor": 8.0, "original_max_position_embeddings": 32}
TUNED_YARN = YARN | {"beta_fast": 2.0, "beta_slow": 0.05, "attention_factor": 0.8}
EXPERTS = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
SLIDING, FULL = "sliding_attention", "full_attention"

VARIANTS = {
    "llama": Variant(
        decoder("llama", rope_theta=500.0, rms_norm_eps=0.25),
        {"theta": {"rope_theta": 10000.0}, "eps": {"rms_norm_eps": 1e-6}},
    ),
    "llama-tied-biased": Variant(decoder("llama", tie_word_embeddings=True, attention_bias=True, mlp_bias=True)),
    "llama-odd-sizes": Variant(
        decoder(
            "llama", hidden_size=90, intermediate_size=77, num_attention_heads=5, num_key_value_heads=1, head_dim=18
        )
    ),
    "llama-linear": Variant(
        decoder("llama", rope_scaling={"type": "linear", "factor": 4.0}), {"scaling": {"rope_scaling": None}}
    ),
    "llama3": Variant(
        decoder("llama", rope_scaling=LLAMA3),
        {
            "scaling": {"rope_scaling": None},
            "low": scaled("rope_scaling", LLAMA3, low_freq_factor=0.01),
            "high": scaled("rope_scaling", LLAMA3, high_freq_factor=1.01),
        },
    ),
    "llama-yarn": Variant(
        decoder("llama", rope_parameters=YARN | {"mscale": 3.0, "mscale_all_dim": 0.5}),
        {"mscale": {"rope_parameters": YARN}},
    ),
    "mistral": Variant(
        decoder("mistral", sliding_window=5),
        {"window": {"sliding_window": None}, "window-edge": {"sliding_window": 6}},
        in_llama_cpp=False,
    ),
    "qwen2": Variant(decoder("qwen2", num_attention_heads=2, num_key_value_heads=1, sliding_window=5)),
    "qwen2-window": Variant(
        decoder("qwen2", use_sliding_window=True, sliding_window=12, max_window_layers=1),
        {"window": {"use_sliding_window": False}, "full-layer": {"max_window_layers": 0}},
        in_llama_cpp=False,
    ),
    "qwen3": Variant(decoder("qwen3", head_dim=128, tie_word_embeddings=True)),
    "qwen3-yarn": Variant(
        decoder("qwen3", rope_parameters=YARN),
        {
            "ramp": scaled("rope_parameters", YARN, original_max_position_embeddings=1),
            "magnitude": scaled("rope_parameters", YARN, attention_factor=1.0),
        },
    ),
    "qwen3-tuned-yarn-layer-types": Variant(
        decoder("qwen3", rope_parameters=TUNED_YARN, use_sliding_window=True, sliding_window=12)
        | {"layer_types": [SLIDING, FULL], "attention_bias": True},
        {
            "fast": scaled("rope_parameters", TUNED_YARN, beta_fast=None),
            "slow": scaled("rope_parameters", TUNED_YARN, beta_slow=None),
            "magnitude": scaled("rope_parameters", TUNED_YARN, attention_factor=None),
            "layer-types": {"layer_types": [FULL, SLIDING]},
        },
        in_llama_cpp=False,
    ),
    "qwen3moe": Variant(
        decoder("qwen3_moe", norm_topk_prob=True, **EXPERTS),
        {"normalise": {"norm_topk_prob": False}, "second-expert": {"num_experts_per_tok": 1}},
    ),
    "qwen3moe-unnormalised": Variant(
        decoder("qwen3_moe", **EXPERTS), {"raw-weights": {"norm_topk_prob": True}}, in_llama_cpp=False
    ),
    "gpt2": Variant(
        {"model_type": "gpt2", "n_embd": 128, "n_head": 2, "n_layer": 2, "n_positions": 96, "vocab_size": VOCAB}
        | {"layer_norm_epsilon": 0.5, "bos_token_id": 1, "eos_token_id": EOS},
        {"eps": {"layer_norm_epsilon": 1e-5}},
    ),
}


def noise(name, shape):
    """Uniform with unit variance. It comes from a hash, which no numpy release can change."""
    raw = hashlib.shake_128(name.encode()).digest(2 * int(np.prod(shape)))
    return (np.frombuffer(raw, "<i2").astype(np.float32) * np.float32(3**0.5 / 32768)).reshape(shape)


class Weights(dict):
    """Gains and biases are far from neutral, so that each moves the logits."""

    def table(self, name, *shape, deviation=1.0):
        self[name] = noise(name, shape) * np.float32(deviation)

    def linear(self, name, rows, cols, bias=False, gain=1.0):
        self.table(f"{name}.weight", rows, cols, deviation=gain * cols**-0.5)
        if bias:
            self.table(f"{name}.bias", rows, deviation=0.5)

    def norm(self, name, size, bias=False):
        self[f"{name}.weight"] = 1 + noise(name, (size,)) * np.float32(0.5)
        if bias:
            self.table(f"{name}.bias", size, deviation=0.5)

    def swiglu(self, name, width, inner, bias=False, gain=1.0):
        self.linear(f"{name}.gate_proj", inner, width, bias)
        self.linear(f"{name}.up_proj", inner, width, bias)
        self.linear(f"{name}.down_proj", width, inner, bias, gain)


def gpt2_weights(config):
    w, width = Weights(), config["n_embd"]
    w.table("transformer.wte.weight", config["vocab_size"], width, deviation=0.5)
    w.table("transformer.wpe.weight", config["n_positions"], width, deviation=0.5)
    w.norm("transformer.ln_f", width, bias=True)
    matrices = {"attn.c_attn": (3, 1), "attn.c_proj": (1, 1), "mlp.c_fc": (4, 1), "mlp.c_proj": (1, 4)}
    for layer in (f"transformer.h.{i}" for i in range(config["n_layer"])):
        w.norm(f"{layer}.ln_1", width, bias=True)
        w.norm(f"{layer}.ln_2", width, bias=True)
        for name, (rows, cols) in matrices.items():
            w.linear(f"{layer}.{name}", rows * width, cols * width, bias=True)
            w[f"{layer}.{name}.weight"] = w[f"{layer}.{name}.weight"].T.copy()
    return w


def decoder_weights(config):
    w, kind, width, head = Weights(), config["model_type"], config["hidden_size"], config["head_dim"]
    q, kv, bias = (
        head * config["num_attention_heads"],
        head * config["num_key_value_heads"],
        config.get("attention_bias"),
    )
    w.table("model.embed_tokens.weight", config["vocab_size"], width, deviation=0.5)
    w.norm("model.norm", width)
    if not config.get("tie_word_embeddings"):
        w.linear("lm_head", config["vocab_size"], width)
    for layer in (f"model.layers.{i}" for i in range(config["num_hidden_layers"])):
        w.norm(f"{layer}.input_layernorm", width)
        w.norm(f"{layer}.post_attention_layernorm", width)
        for name, rows in (("q", q), ("k", kv), ("v", kv)):
            w.linear(f"{layer}.self_attn.{name}_proj", rows, width, bias or kind == "qwen2", gain=1.2)
        w.linear(f"{layer}.self_attn.o_proj", width, q, bias)
        if kind.startswith("qwen3"):
            w.norm(f"{layer}.self_attn.q_norm", head)
            w.norm(f"{layer}.self_attn.k_norm", head)
        if "num_experts" not in config:
            w.swiglu(f"{layer}.mlp", width, config["intermediate_size"], config.get("mlp_bias"))
            continue
        w.linear(f"{layer}.mlp.gate", config["num_experts"], width)
        for expert in range(config["num_experts"]):
            w.swiglu(f"{layer}.mlp.experts.{expert}", width, config["moe_intermediate_size"], gain=1.5)
    return w


@functools.cache
def weights_of(name):
    config = VARIANTS[name].config
    return gpt2_weights(config) if config["model_type"] == "gpt2" else decoder_weights(config)
