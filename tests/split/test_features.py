"""Adapters and saved slots on a split model. model/vision has images."""

import subprocess
import sys

import numpy as np
import pytest
from conftest import BUILD, ROOT
from server.kit import Server

MODES = ["layer", "tensor"]
GREEDY = {"prompt": [3 + i * 37 % 250 for i in range(150)], "temperature": 0, "n_predict": 3, "n_probs": 5}


def serve(model, *flags):
    return Server([BUILD / "puna", "serve", "-m", model, "-dev", "none", "-t", 1, "-c", 1024, *flags])


def split(mode):
    return "-dev", "CPU,CPU", "-sm", mode


def scores(reply):
    return np.array([[top["logprob"] for top in token["top_logprobs"]] for token in reply["completion_probabilities"]])


@pytest.mark.parametrize("mode", MODES)
def test_each_request_has_its_own_adapter_scale(mode, tiny, tmp_path):
    adapter = tmp_path / "adapter.gguf"
    subprocess.run([sys.executable, ROOT / "bench/synth_adapter.py", "tiny", "4", adapter], check=True)
    flags, bodies = ("--lora", adapter, "--quant", "f32"), [GREEDY | {"lora": [{"id": 0, "scale": s}]} for s in (0, 2)]
    with serve(tiny, *flags) as whole, serve(tiny, *flags, *split(mode)) as shares:
        want, got = (np.array([scores(s.call("/completion", body)) for body in bodies]) for s in (whole, shares))
    assert np.abs(got - want).max() <= (0.002 if mode == "tensor" else 0) and np.abs(want[0] - want[1]).max() > 0.02


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", ["qwen35", pytest.param("deepseek3", marks=pytest.mark.full)])
def test_a_saved_slot_survives_a_restart(name, mode, family, tmp_path):
    flags = (family(name), "-np", 1, "--slot-save-path", tmp_path, *split(mode))
    longer = GREEDY | {"prompt": [*GREEDY["prompt"], 7, 8, 9]}
    with serve(*flags) as server:
        want = server.call("/completion", longer | {"cache_prompt": False})
        server.call("/completion", GREEDY | {"n_predict": 1})
        server.call("/slots/0?action=save", {"filename": "saved"})
    with serve(*flags) as server:
        server.call("/slots/0?action=restore", {"filename": "saved"})
        got = server.call("/completion", longer)
    assert got["timings"]["cache_n"] >= 128 and np.array_equal(scores(got), scores(want))
