"""Converted pairs in llama.cpp, and a published model."""

import base64
import copy
import json
import re
from pathlib import Path

import numpy as np
import pytest
from media.samples import saved
from model.measure import TOLERANCE, log_softmax, row_errors
from model.vision.towers import (
    MARKER,
    TEXT,
    TOKENIZER,
    TOWERS,
    pictures_of,
    request,
    rewritten,
    weights_of,
    write_tower,
)
from PIL import Image, ImageDraw, ImageFont

from model import llama_server

pytestmark = pytest.mark.full


def drop_class_token(_, tensors):
    """llama.cpp puts it after the patches, but gives positions and drops a row as if it came first."""
    del tensors["v.class_embd"]
    tensors["v.position_embd.weight"] = tensors["v.position_embd.weight"][1:]


def share_input_bounds(weights):
    """llama.cpp clamps in place, so matrices on one input get the tightest of their bounds."""
    for key in weights:
        if ".input_m" in key:
            weights[key] = weights[re.sub(r"\.[kv]_proj", ".q_proj", key).replace(".up_proj", ".gate_proj")]


def waves(side):
    """A picture so smooth that it hardly matters how it is shrunk."""
    y, x = np.mgrid[:side, :side] / side
    levels = 128 + 100 * np.sin(np.dstack([7 * x + 2 * y, 3 * x - 8 * y, 9 * x * y]))
    return saved(Image.fromarray(levels.astype(np.uint8)))


@pytest.mark.parametrize("name", [name for name in TOWERS if TOWERS[name].for_llama_cpp])
def test_llama_cpp_agrees(name, see, puna, monkeypatch, tmp_path):
    if name.startswith(("qwen3", "gemma4")):
        llama_server.skip_before(10470, "b9222 does not agree with transformers on this family")
    tower, weights = TOWERS[name], dict(weights_of(name))
    config, files = copy.deepcopy(tower.config), pictures_of(tower.for_llama_cpp)
    if name.startswith("gemma4"):  # llama.cpp takes its images whole in every size and layer
        config["text_config"]["use_bidirectional_attention"] = "vision"
        share_input_bounds(weights)
    folder = write_tower(tmp_path / "folder", tower, weights, config)
    if name == "smolvlm":  # llama.cpp needs a token for an empty line, and shrinks by another filter
        (folder / "tokenizer.json").write_text(TOKENIZER.to_str().replace("[AUDIO]", r"\n\n"))
        files = [waves(side) for side, _ in tower.for_llama_cpp]
    model, mmproj = tmp_path / "m.gguf", tmp_path / "mmproj-m.gguf"
    puna("convert", folder, model)
    # What Puna puts around an image beyond what llama.cpp does.
    marker = {"llava": f"{MARKER}\n", "gemma3": f"\n\n{MARKER}\n\n"}.get(name, MARKER)
    [[ours], [other]] = see(
        model, [[request(given, new_tokens=1)] for given in (files, pictures_of(tower.for_llama_cpp, 2))], mmproj=mmproj
    )

    if name == "llava":
        mmproj = rewritten(mmproj, tmp_path / "classless.gguf", drop_class_token)
    monkeypatch.setenv("LLAMA_MEDIA_MARKER", MARKER)
    prompt = {
        "prompt_string": TEXT.removeprefix("<s>").replace(MARKER, marker),
        "multimodal_data": request(files)["files"],
    }
    size = TOKENIZER.get_vocab_size()
    with llama_server.serving(model, mmproj, *["--image-min-tokens", "1"] * (name != "smolvlm")) as (_, post):
        reply = post("/completion", {"prompt": prompt, "n_predict": 1, "n_probs": size, "logit_bias": [[70, 100]]})
    assert reply["tokens_evaluated"] == ours["prompt_tokens"]
    scores = {top["id"]: top["logprob"] for top in reply["completion_probabilities"][0]["top_logprobs"]}
    theirs = np.array([[scores[token] for token in range(size)]])
    error, with_others = (row_errors(theirs, log_softmax(np.array([*got["logits"].values()]))) for got in (ours, other))
    assert error < (0.02 if name == "llava" else 0.01) and with_others > 5 * error


@pytest.fixture(scope="module")
def smolvlm(tmp_path_factory):
    """Set to make one tile, in place of 17."""
    from huggingface_hub import snapshot_download

    try:
        source = snapshot_download(
            "HuggingFaceTB/SmolVLM-256M-Instruct", allow_patterns=["*.json", "model.safetensors"]
        )
    except OSError as error:
        pytest.skip(f"SmolVLM cannot be downloaded: {error}")
    folder = tmp_path_factory.mktemp("smolvlm")
    for file in Path(source).glob("*.*"):
        if file.name == "preprocessor_config.json":
            (folder / file.name).write_text(json.dumps(json.loads(file.read_text()) | {"size": {"longest_edge": 512}}))
        else:
            (folder / file.name).symlink_to(file.resolve())
    return folder


def sign():
    image = Image.new("RGB", (512, 512), "white")
    draw = ImageDraw.Draw(image)
    draw.ellipse((110, 110, 402, 402), fill="red")
    draw.text((256, 256), "STOP", "white", ImageFont.load_default(80), "mm")
    return image


QUESTION = "Describe the image briefly."


def test_smolvlm_matches_transformers(smolvlm, see):
    import torch
    from transformers import AutoModelForImageTextToText, AutoProcessor

    torch.set_num_threads(1)
    image, text = sign(), f"<|im_start|>User:{MARKER}{QUESTION}<end_of_utterance>\nAssistant:"
    inputs = AutoProcessor.from_pretrained(smolvlm)(
        images=[image], text=text.replace(MARKER, "<image>"), return_tensors="pt"
    )
    with torch.no_grad():
        want = AutoModelForImageTextToText.from_pretrained(smolvlm, dtype=torch.float32)(**inputs).logits[0].numpy()
    [[got]] = see(smolvlm, [[request([saved(image)], text, new_tokens=1)]])
    assert got["prompt_tokens"] == len(want)
    error = row_errors(np.array([*got["logits"].values()]), want[-1:])
    assert error < TOLERANCE


def test_smolvlm_describes_a_picture(smolvlm, puna, tmp_path):
    pair, file = (tmp_path / "m.gguf", tmp_path / "mmproj-m.gguf"), tmp_path / "sign.png"
    puna("convert", smolvlm, pair[0], "--outtype", "f16")
    sign().save(file)
    for model in (smolvlm, pair[0]):
        reply = puna("run", "-m", model, "--image", file, "-p", QUESTION, "-n", 30, "--temp", 0, "-t", 1, "-st").out
        assert 'red circle with the text "STOP"' in reply

    url = f"data:image/png;base64,{base64.b64encode(file.read_bytes()).decode()}"
    content = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": QUESTION}]
    with llama_server.serving(*pair) as (_, post):
        theirs = post(
            "/v1/chat/completions",
            {"messages": [{"role": "user", "content": content}], "max_tokens": 30, "temperature": 0},
        )
    assert all(word in theirs["choices"][0]["message"]["content"] for word in ("red", "STOP")), theirs
