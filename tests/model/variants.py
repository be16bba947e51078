"""Tiny configurations of each family, and seeded weights for them under transformers' names.

Each families/NAME.py has a table of VARIANTS. make_reference.py stores their tensors' shapes and transformers' logits
in families/NAME.npz.
"""

import functools
import hashlib
import importlib
import json
import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

VOCAB, EOS = 263, 2
PROMPT_TOKENS, NEW_TOKENS = 75, 4
# The rows that the reference keeps: both sides of a window and of a page, and every decoded token.
KEPT_ROWS = [0, 1, 19, 40, 63, 64, *range(PROMPT_TOKENS - 1, PROMPT_TOKENS + NEW_TOKENS - 1)]
FAMILIES = Path(__file__).parent / "families"


@dataclass(frozen=True)
class Variant:
    config: dict
    # Changes to the config that each switch off one mechanism.
    switches: dict = field(default_factory=dict)
    # Whether llama.cpp implements all that the variant's GGUF file says.
    in_llama_cpp: bool = True
    # For the tensors whose names match a pattern (the first wins): a mean and a deviation, or a function of unit noise.
    fills: dict = field(default_factory=dict)
    # Other ways to save the same model: functions from a config and weights to another pair.
    forms: dict = field(default_factory=dict)
    # Where transformers lacks the family: the config of an equivalent model that it has.
    twin: dict | None = None
    # A pattern for the vectors that cannot move the logits much.
    inert: str = "^$"


def decoder(model_type, **settings):
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2, "vocab_size": VOCAB}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 64}
    return {"model_type": model_type, "max_position_embeddings": 256, "rms_norm_eps": 1e-5} | sizes | heads | settings


def scaled(name, base, **changes):
    return {name: base | changes}


def nested(model_type, prefix):
    """The form in which a model that also sees images is saved."""

    def form(config, weights):
        outer = {"model_type": model_type, "text_config": config, "vision_config": {"hidden_size": 8}}
        head = "language_model." if prefix.startswith("language_model.") else ""
        moved = {
            re.sub("^model.", prefix, name).replace("lm_head", f"{head}lm_head"): weights[name] for name in weights
        }
        towers = ("vision_tower.encoder.layers.0.mlp.fc1.weight", "multi_modal_projector.linear_1.weight")
        return outer, moved | dict.fromkeys(towers, np.ones(4, np.float32))

    return form


LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA3 |= {"original_max_position_embeddings": 64}
YARN = {"rope_type": "yarn", "rope_theta": 1000.0, "factor": 8.0, "original_max_position_embeddings": 32}
TUNED_YARN = YARN | {"beta_fast": 2.0, "beta_slow": 0.05, "attention_factor": 0.8}
EXPERTS = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
SLIDING, FULL = "sliding_attention", "full_attention"


def noise(name, shape):
    """Uniform with unit variance. It comes from a hash, which no numpy release can change."""
    raw = hashlib.shake_128(name.encode()).digest(2 * int(np.prod(shape)))
    return (np.frombuffer(raw, "<i2").astype(np.float32) * np.float32(3**0.5 / 32768)).reshape(shape)


def ramp(values):
    """For a selection bias: no two experts tie."""
    return np.linspace(-0.3, 0.3, values.size, dtype=np.float32).reshape(values.shape)


def usual_fill(name, shape, neutral):
    """Gains and biases are far from neutral, so that each moves the logits."""
    if re.search("e_score_correction_bias|expert_bias", name):
        return ramp
    if len(shape) < 2 or name.endswith("bias") or re.search(r"embed\w*\.weight|\.w[tp]e\.", name):
        return neutral, 0.5
    return 0, (1.2 if re.search("[qkv]_proj|experts", name) else 1) * shape[-1] ** -0.5


def seeded(tensors, fills=None):
    """Weights for {name: (shape, neutral)}, where `neutral` is one for a gain and otherwise zero."""
    weights = {}
    for name, (shape, neutral) in tensors.items():
        own = (fill for pattern, fill in (fills or {}).items() if re.search(pattern, name))
        fill, values = next(own, usual_fill(name, shape, neutral)), noise(name, shape)
        filled = np.asarray(fill(values) if callable(fill) else fill[0] + fill[1] * values)
        weights[name] = filled if filled.dtype.kind == "i" else filled.astype(np.float32)
    return weights


def decoder_weights(config):
    """For a Llama of any size."""
    width, inner, vocab = config["hidden_size"], config["intermediate_size"], config["vocab_size"]
    q, kv = (config["head_dim"] * config[f"num_{heads}_heads"] for heads in ("attention", "key_value"))
    layer = {"input_layernorm": [width], "post_attention_layernorm": [width], "self_attn.o_proj": [width, q]}
    layer |= {"self_attn.q_proj": [q, width], "self_attn.k_proj": [kv, width], "self_attn.v_proj": [kv, width]}
    layer |= {"mlp.gate_proj": [inner, width], "mlp.up_proj": [inner, width], "mlp.down_proj": [width, inner]}
    shapes = {"model.embed_tokens": [vocab, width], "model.norm": [width], "lm_head": [vocab, width]}
    shapes |= {f"model.layers.{i}.{name}": layer[name] for i in range(config["num_hidden_layers"]) for name in layer}
    return seeded({f"{name}.weight": (shape, int(len(shape) == 1)) for name, shape in shapes.items()})


@dataclass(frozen=True)
class Reference:
    tensors: dict
    prompt: np.ndarray
    logits: np.ndarray


@functools.cache
def reference_of(name):
    with np.load(FAMILIES / f"{TABLE_OF[name]}.npz") as stored:
        return Reference(
            json.loads(stored[f"{name}.tensors"].item()), stored[f"{name}.prompt"], stored[f"{name}.logits"]
        )


@functools.lru_cache(maxsize=16)
def weights_of(name):
    return seeded(reference_of(name).tensors, VARIANTS[name].fills)


# The tables import what is above.
TABLES = {
    path.stem: importlib.import_module(f"model.families.{path.stem}").VARIANTS for path in sorted(FAMILIES.glob("*.py"))
}
TABLE_OF = {name: table for table, variants in TABLES.items() for name in variants}
VARIANTS = {name: TABLES[table][name] for name, table in TABLE_OF.items()}
