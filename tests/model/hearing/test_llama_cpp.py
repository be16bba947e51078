"""llama.cpp on the files that puna convert writes."""

import numpy as np
import pytest
from media.models import write_listener
from media.samples import encoded, sound, sound_file
from model.vision.conftest import see  # noqa: F401
from model.vision.towers import FORCED, request

from model import llama_server

pytestmark = pytest.mark.full

# llama.cpp does not mask the padding of a shorter one, and adds a chunk of silence to a longer one.
SOUND = sound_file(sound(29.985))


def convert(puna, folder, name):
    puna("convert", write_listener(folder / "source", name), "--outfile", folder / "m.gguf", "--outtype", "f32")
    return folder / "m.gguf", folder / "mmproj-m.gguf"


def test_qwen2_audio_agrees(puna, see, tmp_path):  # noqa: F811
    llama_server.skip_before(10470, "b9222 adds a chunk of silence to this sound too")
    model, mmproj = convert(puna, tmp_path, "qwen2-audio")
    with llama_server.serving(model, mmproj, "-fa", "off") as (props, post):
        prompt = {"prompt_string": props["media_marker"] + "\nSo", "multimodal_data": [encoded(SOUND)]}
        theirs = post("/completion", {"prompt": prompt, "n_predict": 1, "n_probs": 100, "logit_bias": [[FORCED, 99]]})
    scores = theirs["completion_probabilities"][0]["top_logprobs"]
    errors = []
    for file in (SOUND, sound_file(sound(29.985, seed=1))):
        [[ours]] = see(model, [[request([file], "<s><__media__>So", new_tokens=1)]], mmproj=mmproj)
        assert ours["prompt_tokens"] == theirs["tokens_evaluated"]
        [row] = ours["logits"].values()
        errors.append(np.std([row[score["id"]] - score["logprob"] for score in scores]) / row.std())
    assert errors[0] < 0.004 and errors[1] > 5 * errors[0]


def test_voxtral_loads(puna, tmp_path):
    """b10470 cannot run it: it averages pairs of rows, unlike transformers, and then aborts at its count of them."""
    with llama_server.serving(*convert(puna, tmp_path, "voxtral")) as (props, _):
        assert props["modalities"]["audio"]
