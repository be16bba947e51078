"""Tiny models with a layer that predicts further tokens.

make_reference.py stores in predictors.npz, for each, the logits of transformers' MtpLayer: three guesses in a row after
each of the first tokens of the greedy reply.
"""

from pathlib import Path

import numpy as np
from model.variants import VARIANTS, reference_of, seeded, weights_of

NAMES = ["qwen35", "qwen35moe", "qwen3next", "glm4moe", "deepseek3"]
REFERENCES = Path(__file__).parent / "predictors.npz"
GUESSES = 3
LAST, EXTRA = "model.layers.1.", "model.layers.2."
QWEN = {
    "eh_proj": "fc",
    "enorm": "pre_fc_norm_embedding",
    "hnorm": "pre_fc_norm_hidden",
    "shared_head.norm": "norm",
}


def layer_weights(name):
    """Under DeepSeek's names."""
    tensors = reference_of(name).tensors
    layer = {key.replace(LAST, EXTRA): tensors[key] for key in tensors if key.startswith(LAST)}
    norm = tensors["model.norm.weight"]
    layer |= {f"{EXTRA}{part}.weight": norm for part in ("enorm", "hnorm", "shared_head.norm")}
    layer[f"{EXTRA}eh_proj.weight"] = ((norm[0][0], 2 * norm[0][0]), 0)
    return seeded(layer, VARIANTS[name].fills)


def qwen_name(key):
    part = key.removeprefix(EXTRA).removesuffix(".weight")
    return f"mtp.{QWEN[part]}.weight" if part in QWEN else key.replace(EXTRA, "mtp.layers.0.")


def as_published(name):
    config, layer = VARIANTS[name].config, layer_weights(name)
    if name.startswith("qwen"):
        return config | {"mtp_num_hidden_layers": 1}, weights_of(name) | {qwen_name(key): layer[key] for key in layer}
    return config | {"num_nextn_predict_layers": 1}, weights_of(name) | layer


def with_a_good_predictor(name):
    """The last token mostly decides the next, and the predictor passes on its embedding, so it is mostly right."""
    config, weights = as_published(name)
    keys = [f"{EXTRA}{part}.weight" for part in ("enorm", "eh_proj", "shared_head.norm")]
    enorm, projection, norm = map(qwen_name, keys) if name.startswith("qwen") else keys
    table = 200 * weights["model.embed_tokens.weight"] / np.linalg.norm(weights["model.embed_tokens.weight"][0])
    return config, weights | {
        "model.embed_tokens.weight": table,
        "lm_head.weight": 8 * weights["lm_head.weight"],
        enorm: np.full_like(weights[enorm], 0 if name.startswith("qwen") else 1),  # Qwen adds one
        projection: weights[projection] + table.std() * np.eye(*weights[projection].shape, dtype=np.float32),
        norm: weights["model.norm.weight"],
    }
