"""Pixels and samples to encoders' inputs, against Pillow and numpy. test_processors.py asks transformers itself."""

import numpy as np
import pytest
from media.kit import DEVIATION, marked, normalised
from media.samples import picture, saved, sound, sound_file
from PIL import Image

BICUBIC, BILINEAR, LANCZOS = Image.BICUBIC, Image.BILINEAR, Image.LANCZOS
CLOSE = 2 / 255 / min(DEVIATION) + 1e-5  # Pillow has finer weights than torchvision: each pass may round the other way
QWEN = "<|vision_start|>{%d}<|vision_end|>"


def resized(image, size, method):
    """Left to itself, Pillow takes the passes in whichever order is faster."""
    return image.resize((size[0], image.height), method).resize(size, method)


@pytest.mark.parametrize(
    ("family", "size", "target", "method", "text"),
    [
        ("qwen2", (70, 98), (56, 112), BICUBIC, QWEN % 8),  # halves round to even
        ("qwen2", (1, 1), (56, 56), BICUBIC, QWEN % 4),
        ("qwen2", (801, 603), (504, 364), BICUBIC, QWEN % 234),
        ("qwen2", (400, 2), (812, 28), BICUBIC, QWEN % 29),
        ("qwen3", (50, 31), (192, 128), BICUBIC, QWEN % 24),
        ("gemma3", (300, 41), (112, 112), BILINEAR, "\n\n<start_of_image>{4}<end_of_image>\n\n"),
        ("gemma4", (30, 20), (120, 72), BICUBIC, "<|image>{60}<image|>"),
        ("gemma4", (3, 900), (12, 840), BICUBIC, "<|image>{70}<image|>"),
        ("pixtral", (57, 29), (84, 56), BICUBIC, "{3}[IMG_BREAK]{3}[IMG_END]"),
        ("pixtral", (900, 2), (280, 28), BICUBIC, "{10}[IMG_END]"),
    ],
)
def test_whole_images(prepare, family, size, target, method, text):
    prompt = prepare(family, saved(picture(*size)))
    assert prompt.outline == marked("<s>" + text)
    np.testing.assert_allclose(prompt.items[0], normalised(resized(picture(*size), target, method)), atol=CLOSE)


def test_llava_keeps_the_middle(prepare):
    prompt = prepare("llava", saved(picture(201, 100)))
    assert prompt.outline == "«<s>»{36}\n"
    expected = resized(picture(201, 100), (168, 84), BICUBIC).crop((42, 0, 126, 84))
    np.testing.assert_allclose(prompt.items[0], normalised(expected), atol=CLOSE)


def test_smolvlm_tiles(prepare):
    prompt = prepare("smolvlm", saved(picture(150, 61)))
    around = "<fake_token_around_image>"
    rows = ["".join(f"{around}<row_{row}_col_{column}>{{4}}" for column in (1, 2, 3, 4)) + "\n" for row in (1, 2)]
    assert prompt.outline == marked(f"<s>{''.join(rows)}\n{around}<global-img>{{4}}{around}")
    whole = resized(resized(picture(150, 61), (200, 82), LANCZOS), (256, 128), LANCZOS)
    tiles = [whole.crop((x, y, x + 64, y + 64)) for y in (0, 64) for x in (0, 64, 128, 192)]
    expected = [normalised(tile) for tile in [*tiles, resized(whole, (64, 64), LANCZOS)]]
    np.testing.assert_allclose(prompt.items, expected, atol=CLOSE)


@pytest.mark.parametrize("family", ["qwen2", "gemma4", "pixtral"])
@pytest.mark.parametrize("size", [(600, 3), (3, 600), (300, 290), (5, 4)])
def test_no_shape_passes_the_limit_of_tokens(prepare, family, size):
    prompt = prepare(family, saved(picture(*size)), changes=dict(min_tokens=7, max_tokens=7))
    assert 0 < sum(span["count"] for span in prompt.spans) <= 7


def test_qwen_refuses_what_transformers_does(prepare):
    assert "over 200 times as long" in prepare("qwen2", saved(picture(402, 2)))


def test_only_content_decides_identity(prepare):
    other = picture(56, 56).copy()
    other.putpixel((55, 55), (1, 2, 3))
    files = saved(picture(56, 56)), saved(picture(56, 56), "WEBP", lossless=True), saved(other)
    first, second, third = (span["print"] for span in prepare("qwen2", *files).spans)
    assert first == second != third


def log_mel(samples, bins):
    padded = np.pad(np.pad(samples, (0, -len(samples) % 480000)), 200, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, 400)[:-1:160]
    power = np.abs(np.fft.rfft(frames * np.hanning(401)[:400])) ** 2
    mels = np.linspace(0, 15 + 27 * np.log(8) / np.log(6.4), bins + 2)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * 6.4 ** ((mels - 15) / 27))
    bands = [
        np.interp(np.arange(201) * 40, edges[b : b + 3], [0, 2 / (edges[b + 2] - edges[b]), 0]) for b in range(bins)
    ]
    levels = np.log10(np.maximum(np.array(bands) @ power.T, 1e-10))
    return (np.maximum(levels, levels.max() - 8) + 4) / 4


def test_long_audio_comes_in_chunks(prepare):
    samples = sound(33.01)[:, 0] * np.repeat(np.float32([1, 0.01]), [480000, 48160])
    joined, apart = prepare("voxtral", sound_file(samples)), prepare("qwen2a", sound_file(samples))
    assert joined.outline == marked("<s>[BEGIN_AUDIO]{375}{375}")
    np.testing.assert_allclose(np.concatenate(joined.items, -1)[0], log_mel(samples, 80), atol=1e-5)
    assert apart.outline == marked("<s><|audio_bos|>{750}{75}<|audio_eos|>\n")
    assert [span["used"] for span in apart.spans] == [3000, 301]
    for item, part in zip(apart.items, np.split(samples, [480000]), strict=True):
        np.testing.assert_allclose(item[0], log_mel(part, 128), atol=1e-5)


def test_a_click_is_too_short(prepare):
    assert "too short" in prepare("qwen2a", sound_file(sound(0.02)))
