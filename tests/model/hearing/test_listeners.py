"""Each family that hears, from the bytes of sounds to logits."""

import re

import numpy as np
import pytest
from model.hearing.listeners import LISTENERS, reference_of, sounds_of, text_for, weights_of
from model.measure import GPU_TOLERANCE, TOLERANCE, row_errors
from model.vision.conftest import see  # noqa: F401
from model.vision.towers import NEW_TOKENS, request, write_tower

SWITCHES = [(name, switch) for name, listener in LISTENERS.items() for switch in listener.switches]


@pytest.fixture
def error_with_sounds(see):  # noqa: F811
    def measure(name, model, **job):
        _, positions, want = reference_of(name)
        lengths = LISTENERS[name].pictures
        [[got]] = see(model, [[request(sounds_of(lengths), text_for(lengths), all_logits=True)]], **job)
        assert got["prompt_tokens"] + NEW_TOKENS - 2 == positions[-1]
        return row_errors(np.array([got["logits"][position] for position in positions]), want).max()

    return measure


@pytest.mark.parametrize("name", LISTENERS)
def test_logits_with_sounds_match_transformers(name, device, is_gpu, error_with_sounds, tmp_path, record_property):
    error = error_with_sounds(name, write_tower(tmp_path, LISTENERS[name], weights_of(name)), device=device)
    record_property("family_error", ((f"{name} with audio", device), float(error)))
    assert error < (GPU_TOLERANCE if is_gpu else TOLERANCE)


@pytest.mark.parametrize("name", LISTENERS)
def test_the_converted_pair_matches_too(name, puna, error_with_sounds, tmp_path):
    folder = write_tower(tmp_path / "folder", LISTENERS[name], weights_of(name))
    puna("convert", folder, "--outfile", tmp_path / "m.gguf", "--outtype", "f32")
    assert error_with_sounds(name, tmp_path / "m.gguf", mmproj=tmp_path / "mmproj-m.gguf") < TOLERANCE


@pytest.mark.parametrize(("name", "switch"), SWITCHES)
def test_each_mechanism_matters(name, switch, error_with_sounds, tmp_path):
    pattern = LISTENERS[name].switches[switch]
    weights = {key: array * (not re.search(pattern, key)) for key, array in weights_of(name).items()}
    assert error_with_sounds(name, write_tower(tmp_path, LISTENERS[name], weights)) > 2 * TOLERANCE
