"""Against transformers' own processors, at many sizes."""

from types import SimpleNamespace

import numpy as np
import pytest
from media.kit import DEVIATION, MEAN, SPECS, marked
from media.samples import picture, saved, sound, sound_file

pytestmark = pytest.mark.full

SIZES = [(1, 1), (14, 14), (42, 70), (48, 80), (600, 3), (4, 790), (640, 480), (449, 447), (280, 281), (1203, 1601)]
SIZES += np.exp(np.random.default_rng(0).uniform(1.7, 6.9, (30, 2))).astype(int).tolist()


def processed(name, image, **options):
    import transformers

    settings = dict(image_mean=MEAN, image_std=DEVIATION, do_normalize=True)
    return getattr(transformers, name + "ImageProcessor")(**settings, **options)(image, return_tensors="np")


def qwen(spec, image):
    patch, area = spec["patch_size"], (2 * spec["patch_size"]) ** 2
    limits = dict(min_pixels=spec["min_tokens"] * area, max_pixels=spec["max_tokens"] * area)
    out = processed("Qwen2VL", image, patch_size=patch, **limits)
    _, rows, columns = out["image_grid_thw"][0]
    patches = out["pixel_values"].reshape(rows // 2, columns // 2, 2, 2, 3, 2, patch, patch)[:, :, :, :, :, 0]
    return [patches.transpose(4, 0, 2, 5, 1, 3, 6).reshape(3, rows * patch, columns * patch)]


def gemma3(spec, image):
    return processed("Gemma3", image, size=dict(height=spec["image_size"], width=spec["image_size"]))["pixel_values"]


def gemma4(spec, image):
    patch = spec["patch_size"]
    out = processed("Gemma4", image, patch_size=patch, max_soft_tokens=spec["max_tokens"])
    columns, rows = np.max(out["image_position_ids"][0], 0) + 1
    patches = out["pixel_values"][0][: rows * columns].reshape(rows, columns, patch, patch, 3)
    return [patches.transpose(4, 0, 2, 1, 3).reshape(3, rows * patch, columns * patch)]


def smolvlm(spec, image):
    sizes = dict(size=dict(longest_edge=spec["longest_edge"]), max_image_size=dict(longest_edge=spec["image_size"]))
    return processed("SmolVLM", image, **sizes)["pixel_values"][0]


def pixtral(spec, image):
    return processed("Pixtral", image, size=dict(longest_edge=spec["longest_edge"]), patch_size=28)["pixel_values"]


def llava(spec, image):
    return processed("Llava", image, size=dict(shortest_edge=84), crop_size=spec["image_size"])["pixel_values"]


PROCESSORS = dict(qwen2=qwen, qwen3=qwen, gemma3=gemma3, gemma4=gemma4, smolvlm=smolvlm, pixtral=pixtral, llava=llava)


@pytest.mark.parametrize("family", PROCESSORS)
def test_images(prepare, family):
    for size in SIZES:
        items, expected = (
            prepare(family, saved(picture(*size))).items,
            PROCESSORS[family](SPECS[family], picture(*size)),
        )
        assert np.shape(items) == np.shape(expected), size
        assert np.abs(np.subtract(items, expected)).max() < 1e-5, size


def test_markers(prepare):
    from transformers import PixtralProcessor
    from transformers.models.smolvlm.processing_smolvlm import get_image_prompt_string

    tokens = "<fake_token_around_image>", "{4}", "<global-img>"
    for edge, rows, columns in [(200, 3, 4), (64, 0, 0)]:
        prompt = prepare("smolvlm", saved(picture(90, 60)), changes=dict(longest_edge=edge))
        assert prompt.outline == marked("<s>" + get_image_prompt_string(rows, columns, 1, *tokens))
    names = dict(image_token="{1}", image_break_token="[IMG_BREAK]", image_end_token="[IMG_END]")
    processor = SimpleNamespace(patch_size=14, spatial_merge_size=2, **names)
    text = PixtralProcessor.replace_image_token(processor, {"image_sizes": [(84, 28)]}, 0)
    assert prepare("pixtral", saved(picture(20, 60))).outline == marked("<s>" + text)


@pytest.mark.parametrize("seconds", [0.03, 1.234, 29.999, 30, 47])
def test_audio(prepare, seconds):
    from transformers import WhisperFeatureExtractor

    samples = sound(seconds)[:, 0]
    whole = dict(padding=True, truncation=False, pad_to_multiple_of=480000)
    expected = WhisperFeatureExtractor(80)(samples, sampling_rate=16000, **whole)["input_features"]
    np.testing.assert_allclose(np.concatenate(prepare("voxtral", sound_file(samples)).items, -1), expected, atol=2e-4)
    first = WhisperFeatureExtractor(128)(samples, sampling_rate=16000, return_attention_mask=True)
    prompt = prepare("qwen2a", sound_file(samples))
    np.testing.assert_allclose(prompt.items[0], first["input_features"], atol=2e-4)
    assert prompt.spans[0]["used"] == first["attention_mask"].sum()
