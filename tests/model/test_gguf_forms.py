"""GGUF files as other converters have written them: fused or scaled tensors, unused layers, other keys."""

import re

import gguf
import numpy as np
import pytest
from model.files import rewrite_gguf
from model.measure import TOLERANCE
from model.variants import VARIANTS, reference_of

ONE_OF_EACH_MODEL_TYPE = list({variant.config["model_type"]: name for name, variant in VARIANTS.items()}.values())


@pytest.fixture
def edited(converted, tmp_path):
    return lambda name, edit, file="m.gguf": rewrite_gguf(converted(name), tmp_path / file, edit)


def fuse_gate_and_up(keys, tensors):
    for gate in [name for name in tensors if "ffn_gate_exps" in name]:
        parts = [tensors.pop(gate), tensors.pop(gate.replace("gate", "up"))]
        tensors[gate.replace("gate", "gate_up")] = np.concatenate(parts, axis=1)


def move_scales_out(keys, tensors):
    """As NVFP4 files do."""
    scaled = [name for name in tensors if name.endswith(".weight") and tensors[name].ndim > 1]
    for i, name in enumerate(name for name in scaled if "embd" not in name and "gate_inp" not in name):
        experts = len(tensors[name]) if tensors[name].ndim == 3 else 1
        scales = np.float32(2) ** ((np.arange(experts, dtype=np.float32) + i) % 5 - 2)
        tensors[name] = tensors[name] / scales.reshape(-1, *[1] * (tensors[name].ndim - 1))
        tensors[name.replace(".weight", ".scale")] = tensors[name.replace(".weight", ".input_scale")] = scales


def add_prediction_layer(keys, tensors):
    keys |= {"block_count": 3, "nextn_predict_layers": 1, "attention.head_count_kv": [2, 2, 0]}
    tensors |= {name.replace("blk.1.", "blk.2."): tensors[name] for name in tensors}
    tensors["blk.2.nextn.eh_proj.weight"] = np.ones((4, 4), np.float32)


def without(*names, **added):
    def edit(keys, tensors):
        for name in names:
            del keys[name]
        keys |= added

    return edit


ATTN_FACTOR, PATTERN = "rope.scaling.attn_factor", "attention.sliding_window_pattern"
FORMS = {
    "fused-experts": ("gemma4-experts-keys-as-values", fuse_gate_and_up),
    "scales": ("qwen2moe", move_scales_out),
    "scales-and-biases": ("gpt-oss", move_scales_out),
    "scale-of-fused-matrices": ("phi3-longrope", move_scales_out),
    "prediction-layer": ("glm4moe", add_prediction_layer),
    "implied-sigmoid": ("glm4moe", without("expert_gating_func")),
    "implied-window-period": ("gemma2", without(PATTERN, "attention.scale")),
    "window-by-layer": ("olmo3", without(**{PATTERN: [True, True, True, False]})),
    "implied-smooth-yarn": ("gpt-oss-smooth-yarn", without("rope.scaling.yarn_truncate", "swiglu_clamp_exp", PATTERN)),
    "yarn-log-multiplier": ("mistral3", without(ATTN_FACTOR, **{"rope.scaling.yarn_log_multiplier": 1.0})),
    "implied-layers-without-rope": ("smollm3", without("rope.layer_pattern")),
    "implied-chunks": (
        "llama4",
        without(PATTERN, "rope.layer_pattern", "attention.qk_norm", "attention.sliding_window"),
    ),
    "alpha-and-one-expert": (
        "hunyuan-dense",
        without("rope.freq_base", expert_count=1, **{"rope.scaling.alpha": 1000.0}),
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_same_model_in_another_form(form, edited, error_of):
    name, edit = FORMS[form]
    assert error_of(name, edited(name, edit)) < TOLERANCE


def test_quantised_experts_are_split_exactly(edited, logits):
    name = "gemma4-experts-keys-as-values"
    split, fused = edited(name, without(), "split.gguf"), edited(name, fuse_gate_and_up)
    np.testing.assert_array_equal(*(logits(path, reference_of(name).prompt, quant="q4_0") for path in (split, fused)))


def test_minicpm_without_its_multipliers(edited, logits):
    stated = {"embedding_scale": 12.0, "residual_scale": 1.4 / 2**0.5, "logit_scale": 128 / 256}
    files = edited("minicpm", without(*stated), "old.gguf"), edited("minicpm", without(**stated))
    np.testing.assert_allclose(*(logits(path, [5, 6, 7]) for path in files), atol=1e-3)


@pytest.mark.parametrize(("name", "layers"), [("gemma2", 46), ("gemma3", 62)])
def test_the_27b_gemmas_scale_scores_by_the_width_over_the_heads(name, layers, edited, logits):
    def deepen(keys, tensors, scale):
        keys |= {"block_count": layers, "attention.scale": scale}
        first = {name: array for name, array in tensors.items() if name.startswith("blk.0.")}
        tensors |= {name.replace("blk.0.", f"blk.{i}."): first[name] for name in first for i in range(layers)}

    implied, stated = (
        logits(edited(name, lambda *file, s=scale: deepen(*file, s)), [5, 6, 7]) for scale in (0.0, 32**-0.5)
    )
    np.testing.assert_allclose(implied, stated, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("gemma4-per-layer-shared-kv", {"attention.shared_kv_layers": 3}, "layer 1 shares keys with no layer"),
        ("gemma4-per-layer-shared-kv", {"feed_forward_length": [96, 96]}, "2 items for 4 layers"),
        ("gemma4-per-layer-shared-kv", {"attention.head_count_kv": [2, 2, -1, 2]}, "head_count_kv' holds -1"),
        ("glm4moe", {"expert_group_count": 5}, "12 experts do not make 5 equal groups"),
        ("glm4moe", {"expert_used_count": 5}, "expert_used_count' is 5"),
        ("glm4moe", {"expert_shared_count": 1}, "ffn_gate_shexp.weight' is 64 x 128"),
        ("llama4", {"expert_used_count": 2}, "several experts a token is not implemented"),
        ("phi3-longrope", {"feed_forward_length": 0}, "'ffn_up' is missing from the keys, or zero"),
        ("cohere2", {"expert_count": 8}, "'expert_count' in the architecture 'cohere2'"),
    ],
)
def test_keys_that_do_not_fit(name, change, words, edited, refusal):
    assert words in refusal(edited(name, without(**change)))


@pytest.mark.full
@pytest.mark.parametrize("name", ONE_OF_EACH_MODEL_TYPE)
def test_any_size_may_be_wrong(name, converted, tool, tmp_path):
    """The model runs or is refused; the tool's runner fails on a crash."""
    path = tmp_path / "m.gguf"
    path.write_bytes(converted(name).read_bytes())
    fields = gguf.GGUFReader(path, "r+").fields
    sizes = [fields[key].parts[-1] for key in fields if not re.match("GGUF|general|tokenizer", key)]
    sizes = [size for size in sizes if size.dtype.kind in "iu" and size.itemsize == 4]
    for size in sizes:
        right = size[0]
        for size[0] in (0, 1, right + 1, 1024):
            done = tool("logits")(path, "none", "-", 2, 5, 6, check=False)
            assert done.returncode == 0 or str(path) in done.err or "context" in done.err, done.err
        size[0] = right
    assert sizes
