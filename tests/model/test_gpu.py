"""Quantised models on a GPU, past the lengths at which its kernels change."""

import subprocess
import sys

import numpy as np
import pytest
from conftest import ROOT
from model.measure import row_errors

PROMPT = [300 + i * 37 % 700 for i in range(200)]
NEW_TOKENS = 200


@pytest.mark.parametrize("mix", ["Q4_K_M", "IQ2_XXS", "MXFP4"])
@pytest.mark.parametrize("shape", ["tiny", "tiny-moe"])
def test_generation_repeats_and_matches_the_reference(shape, mix, device, is_gpu, logits, tmp_path):
    if not is_gpu:
        pytest.skip("needs a GPU")
    model = tmp_path / "model.gguf"
    subprocess.run([sys.executable, ROOT / "bench" / "synth_model.py", shape, mix, model], check=True)
    got = logits(model, PROMPT, device, new_tokens=NEW_TOKENS)
    assert np.array_equal(got, logits(model, PROMPT, device, new_tokens=NEW_TOKENS))

    generated = got[len(PROMPT) - 1 : -1].argmax(axis=1)
    errors = row_errors(got, logits(model, [*PROMPT, *generated], "ref"))
    # A near tie between two experts may fall either way, which changes that row.
    for part in (errors[: len(PROMPT)], errors[len(PROMPT) :]):
        assert np.quantile(part, 0.95 if shape == "tiny-moe" else 1) < 0.02
