"""The layers that predict further tokens guess what transformers' do, from folders and from GGUF files."""

import functools
import os

import numpy as np
import pytest
from model.files import write_folder
from model.predictors import NAMES, REFERENCES, as_published, with_a_good_predictor
from model.variants import NEW_TOKENS, PROMPT_TOKENS, reference_of
from server.kit import Server

from model import llama_cpp

CLEAR_WIN = 0.02  # of the spread of a row of logits


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    return functools.cache(lambda name: write_folder(tmp_path_factory.mktemp(name), *as_published(name)))


@pytest.fixture(scope="module")
def check(tool):
    def compare(name, model, predictor="-", device="none", chunk=128):
        with np.load(REFERENCES) as stored:
            logits = stored[name].astype(np.float32)
        best = np.sort(logits)[..., ::-1]
        is_clear = np.cumprod(best[..., 0] - best[..., 1] > CLEAR_WIN * logits.std(axis=-1), axis=-1).astype(bool)
        lines = tool("guesses")(model, predictor, device, chunk, *reference_of(name).prompt).out.splitlines()
        drafts = [[int(word) for word in line.split()] for line in lines]
        assert drafts[: len(drafts) // 2] == drafts[len(drafts) // 2 :], "a cached prompt gives the same guesses"
        compared = 0
        for position, *guesses in drafts[: len(drafts) // 2]:
            if (step := position - PROMPT_TOKENS - 1) < NEW_TOKENS:
                clear = is_clear[step]
                assert np.array(guesses)[clear].tolist() == logits[step].argmax(axis=-1)[clear].tolist(), step
                compared += clear.sum()
        assert compared >= 4

    return compare


@pytest.mark.parametrize("name", NAMES)
def test_guesses_match_transformers(check, published, name, device, is_gpu):
    check(name, published(name), device=device)


@pytest.mark.parametrize("name", ["qwen35", "deepseek3"])
def test_drafts_keep_a_clear_answer(build, tmp_path, name, device, is_gpu):
    """A GPU's last bits depend on a step's size, so this model has no close calls."""
    folder = write_folder(tmp_path, *with_a_good_predictor(name))
    command = [build / "puna", "serve", "-m", folder, "-c", 512, "-t", 1, "-dev", device, "--draft-min", 2]
    body = {"prompt": "Hello " * 12, "temperature": 0, "n_predict": 80, "ignore_eos": True, "return_tokens": True}
    replies = {}
    for kind in "none", "draft-mtp", "ngram-simple":
        with Server([*command, "--spec-type", kind], env=os.environ | {"PUNA_SOFTWARE_GPUS": "1"}) as server:
            replies[kind] = server.call("/completion", body)
        assert replies[kind]["tokens"] == replies["none"]["tokens"]
        assert kind == "none" or replies[kind]["timings"]["draft_n_accepted"] > 0


@pytest.mark.parametrize("name", NAMES)
def test_a_converted_model_keeps_its_layer(check, published, converted, puna, tmp_path, name):
    whole = tmp_path / "whole.gguf"
    puna("convert", published(name), "--outfile", whole, "--outtype", "f32")
    check(name, whole, chunk=16)
    check(name, converted(name), predictor=whole, chunk=7)


def test_a_model_without_one_is_refused(tool, folder_of, published):
    def refusal(model, predictor="-"):
        done = tool("guesses")(model, predictor, "none", 64, 5, check=False)
        assert done.returncode == 1
        return done.err

    assert "it has no layer that predicts further tokens" in refusal(folder_of("qwen35"))
    assert "for its architecture" in refusal(folder_of("glm4"))
    assert "belongs to a glm4moe model" in refusal(folder_of("qwen35"), published("glm4moe"))


@pytest.mark.full
@pytest.mark.parametrize("name", NAMES)
def test_llama_cpp_loads_a_converted_layer(published, converted, puna, tmp_path, name):
    if name not in ("qwen35", "glm4moe"):
        llama_cpp.need_b10470()
    prompt = reference_of(name).prompt[:8]
    without = llama_cpp.logits(converted(name), prompt)
    puna("convert", published(name), "--outfile", tmp_path / "m.gguf", "--outtype", "f32")
    np.testing.assert_array_equal(llama_cpp.logits(tmp_path / "m.gguf", prompt), without)
