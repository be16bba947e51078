"""GGUF files of recurrent families: older layouts, and sizes that do not fit together."""

import numpy as np
import pytest
from model.files import rewrite_gguf
from model.measure import TOLERANCE


def test_qwen3next_with_its_inputs_together_by_key_head(converted, error_of, tmp_path):
    def fuse(keys, tensors):
        groups = keys["ssm.group_count"]
        width = groups * keys["ssm.state_size"]
        parts = [*np.split(tensors.pop("blk.0.attn_qkv.weight"), [width, 2 * width])]
        parts.append(tensors.pop("blk.0.attn_gate.weight"))
        by_head = np.concatenate([part.reshape(groups, -1, part.shape[1]) for part in parts], axis=1)
        tensors["blk.0.ssm_in.weight"] = by_head.reshape(-1, by_head.shape[2])

    assert error_of("qwen3next", rewrite_gguf(converted("qwen3next"), tmp_path / "m.gguf", fuse)) < TOLERANCE


def test_beta_and_decay_in_different_types(converted, error_of, tmp_path):
    def narrow(keys, tensors):
        tensors["blk.0.ssm_beta.weight"] = tensors["blk.0.ssm_beta.weight"].astype(np.float16)

    assert error_of("qwen35", rewrite_gguf(converted("qwen35"), tmp_path / "m.gguf", narrow), quant="-") < TOLERANCE


@pytest.mark.parametrize(
    ("name", "key", "value", "words"),
    [
        ("qwen35", "ssm.group_count", 4, "6 equal heads in 4 equal groups"),
        ("qwen35", "ssm.conv_kernel", 9, "ssm.conv_kernel"),
        ("qwen35", "ssm.state_size", 64, "attn_qkv"),
        ("qwen35", "full_attention_interval", 1, "blk.0.attn_q.weight"),
        ("qwen35", "attention.head_count", 0, "attn_q"),
        ("qwen3next", "ssm.time_step_rank", 12, "ssm_ba"),
        ("mamba2", "ssm.inner_size", 255, "width of 255"),
        ("lfm2", "shortconv.l_cache", 1, "shortconv.l_cache"),
        ("kimi-linear", "kda.head_dim", 16, "attn_q"),
        ("kimi-linear", "ssm.conv_kernel", 3, "ssm_conv1d_q"),
    ],
)
def test_an_inconsistent_size_is_named(name, key, value, words, converted, refusal, tmp_path):
    path = rewrite_gguf(converted(name), tmp_path / "m.gguf", lambda keys, _: keys.update({key: value}))
    assert words in refusal(path)
