"""Each family that sees images, from the bytes of two pictures to logits."""

import copy
import functools
import json
import re

import numpy as np
import pytest
from model.measure import GPU_TOLERANCE, TOLERANCE, row_errors
from model.vision.towers import (
    LAST_ROWS,
    NEW_TOKENS,
    TOWERS,
    pictures_of,
    reference_of,
    request,
    weights_of,
    write_tower,
)

SWITCHES = [(name, switch) for name, tower in TOWERS.items() for switch in tower.switches]


@pytest.fixture(scope="session")
def error_with_images(see):
    def measure(name, model, **job):
        _, positions, want = reference_of(name)
        [[got]] = see(model, [[request(pictures_of(TOWERS[name].pictures), all_logits=True)]], **job)
        assert got["prompt_tokens"] + NEW_TOKENS - 2 == positions[-1]
        # Within and before an image that is taken whole, the engine gives no rows.
        kept = [i for i, position in enumerate(positions) if position in got["logits"]]
        assert len(kept) >= (LAST_ROWS if name in ("gemma3", "gemma4") else len(positions))
        return row_errors(np.array([got["logits"][positions[i]] for i in kept]), want[kept]).max()

    return measure


@pytest.mark.parametrize("name", TOWERS)
def test_logits_with_images_match_transformers(name, device, is_gpu, tower_folder, error_with_images, record_property):
    error = error_with_images(name, tower_folder(name), device=device)
    record_property("family_error", ((f"{name} with images", device), float(error)))
    assert error < (GPU_TOLERANCE if is_gpu else TOLERANCE)


@pytest.mark.parametrize("name", TOWERS)
def test_the_converted_pair_matches_too(name, tower_pair, error_with_images):
    model, mmproj = tower_pair(name)
    assert error_with_images(name, model, mmproj=mmproj) < TOLERANCE


@pytest.mark.parametrize(("name", "switch"), SWITCHES)
def test_each_mechanism_matters(name, switch, error_with_images, tmp_path):
    tower, change = TOWERS[name], TOWERS[name].switches[switch]
    config, weights = copy.deepcopy(tower.config), dict(weights_of(name))
    if isinstance(change, str):
        chosen = [key for key in weights if re.search(change, key)]
        weights |= {key: weights[key] * (100 if re.search("_(min|max)$", key) else 0) for key in chosen}
        assert chosen
    else:
        for path, value in change.items():
            *outer, last = path.split(".")
            functools.reduce(dict.get, outer, config)[last] = value
    weights = {key: np.asarray(array) for key, array in weights.items()}
    assert error_with_images(name, write_tower(tmp_path, tower, weights, config)) > 2 * TOLERANCE


def flat_qwen(config, weights):
    """As published: no "text_config", and the older spelling of the rotation."""
    text = dict(config["text_config"])
    rope = text.pop("rope_parameters")
    text |= {
        "rope_theta": rope["rope_theta"],
        "rope_scaling": {"type": "mrope", "mrope_section": rope["mrope_section"]},
    }
    return text | {key: value for key, value in config.items() if key != "text_config"}, weights


def transposed_experts(config, weights):
    return config, {key: array.swapaxes(1, 2).copy() if ".experts." in key else array for key, array in weights.items()}


def renamed(*changes):
    def form(config, weights):
        moved = {functools.reduce(lambda key, c: re.sub(*c, key), changes, key): weights[key] for key in weights}
        assert moved.keys() != weights.keys()
        return config, moved

    return form


NESTED_MODULES = (
    (r"^(vision_tower|multi_modal_projector)\.", r"model.\1."),
    ("^language_model.model", "model.language_model"),
)
FORMS = {
    "flat": ("qwen2.5vl", flat_qwen),
    "transposed-experts": ("qwen3vl-moe", transposed_experts),
    "under-model": ("mistral3", renamed(*NESTED_MODULES)),
    "with-vision-model": (
        "gemma3",
        renamed((r"vision_tower\.(?!vision_model)", "vision_tower.vision_model."), *NESTED_MODULES),
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_other_ways_to_save_a_model(form, error_with_images, tmp_path):
    name, change = FORMS[form]
    config, weights = change(TOWERS[name].config, weights_of(name))
    assert error_with_images(name, write_tower(tmp_path, TOWERS[name], weights, config)) < TOLERANCE


def test_the_preprocessor_may_be_nested_in_the_processor(error_with_images, tmp_path):
    folder = write_tower(tmp_path, TOWERS["qwen2vl"], weights_of("qwen2vl"))
    (folder / "preprocessor_config.json").unlink()
    (folder / "processor_config.json").write_text(json.dumps({"image_processor": TOWERS["qwen2vl"].preprocessor}))
    assert error_with_images("qwen2vl", folder) < TOLERANCE
