"""Drafts show in the timings and the metrics, and nowhere else."""

import re

import pytest
from server.kit import CHAT, said

TICKS = {"prompt": "~", "temperature": 0, "n_predict": 100}


@pytest.fixture(scope="module")
def plain(serve):
    with serve("--spec-type", "none") as running:
        yield running


def test_drafts_are_counted(serve, plain):
    with serve("--metrics", "--spec-type", "ngram-mod", "--draft-max", "3") as server:
        timings = server.call("/completion", TICKS)["timings"]
        metrics = dict(re.findall(r"^llamacpp:(\w+) (\d+)$", server.fetch("/metrics").text, re.M))
        assert server.call("/slots")[0]["speculative"]
    assert 50 < timings["draft_n_accepted"] == timings["draft_n"] == 100 - int(metrics["n_decode_total"])
    assert int(metrics["spec_decode_num_draft_tokens_total"]) == timings["draft_n"]
    assert int(metrics["spec_decode_num_accepted_tokens_total"]) == timings["draft_n"]
    assert timings["draft_n"] <= 3 * int(metrics["spec_decode_num_drafts_total"])
    assert "draft_n" not in plain.call("/completion", TICKS)["timings"]
    assert not plain.call("/slots")[0]["speculative"]


@pytest.mark.parametrize("ticks", [22, 23, 24])
def test_a_stop_string_within_a_draft(server, plain, ticks):
    stop = plain.call("/completion", TICKS | {"n_predict": ticks})["content"]
    body = TICKS | {"stop": [stop], "n_predict": 25, "n_probs": 2, "return_tokens": True}
    got, expected = server.call("/completion", body), plain.call("/completion", body)
    assert got["timings"]["draft_n_accepted"] > 0 and got["stop_type"] == "word"
    for field in "content", "tokens", "tokens_predicted", "completion_probabilities":
        assert got[field] == expected[field]


@pytest.mark.parametrize("budget", [22, 23, 24])
def test_a_reasoning_budget_within_a_draft(server, plain, budget):
    body = {"messages": said("&"), "temperature": 0, "max_tokens": 26, "thinking_budget_tokens": budget}
    got, expected = server.call(CHAT, body), plain.call(CHAT, body)
    assert got["timings"]["draft_n_accepted"] > 0 and got["choices"][0]["message"]["content"].startswith("Hello")
    assert got["choices"] == expected["choices"]


@pytest.mark.parametrize(("kind", "words"), [("draft-mtp", "draft-mtp is not implemented"), ("gram", "ngram-simple")])
def test_other_types_are_refused(puna, model, kind, words):
    done = puna("run", "-m", model, "-dev", "none", "-p", "!", "--spec-type", f"ngram-mod,{kind}", check=False)
    assert done.returncode == 1 and words in done.err
