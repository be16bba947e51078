"""Quantised models on a GPU, past the lengths at which its kernels change."""

import sys
from dataclasses import replace

import numpy as np
import pytest
from conftest import ROOT
from model.measure import row_errors

sys.path.append(str(ROOT / "bench"))
import synth_model

PROMPT = [300 + i * 37 % 700 for i in range(200)]
NEW_TOKENS = 200


@pytest.mark.parametrize("mix", ["Q4_K_M", "IQ2_XXS", "MXFP4"])
@pytest.mark.parametrize("shape", ["tiny", "tiny-moe"])
def test_generation_repeats_and_matches_the_reference(shape, mix, device, is_gpu, logits, tmp_path, monkeypatch):
    if not is_gpu:
        pytest.skip("needs a GPU")
    model = tmp_path / "model.gguf"
    # A near tie between two experts may fall either way, which changes all later rows. So every expert is used.
    sizes = synth_model.SHAPES[shape]
    monkeypatch.setitem(synth_model.SHAPES, shape, replace(sizes, experts_used=sizes.experts))
    synth_model.write(str(model), shape, mix, 0)
    got = logits(model, PROMPT, device, new_tokens=NEW_TOKENS)
    assert np.array_equal(got, logits(model, PROMPT, device, new_tokens=NEW_TOKENS))

    generated = got[len(PROMPT) - 1 : -1].argmax(axis=1)
    expected = logits(model, [*PROMPT, *generated], "ref")
    tolerance = 0.02
    if not device.startswith("CUDA"):  # without matrix units, a prompt's activations have 8 bits, as on the CPU
        tolerance = max(tolerance, 1.25 * row_errors(logits(model, [*PROMPT, *generated], "CPU"), expected).max())
    assert row_errors(got, expected).max() < tolerance
