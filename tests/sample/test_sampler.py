"""The sampler's draws against the distribution that numpy gets by sorting."""

import json

import numpy as np
import pytest

TOKENS = 1003
PLAIN = {"seed": 1, "temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0, "repeat": 1, "presence": 0, "frequency": 0}
PLAIN |= {"window": 64, "history": [], "n_tokens": TOKENS, "draws": 8000}


def softmax(logits):
    weights = np.exp(logits - logits.max())
    return weights / weights.sum()


def distribution(logits, job):
    logits = np.nan_to_num(logits[: job["n_tokens"]].astype(float), nan=-np.inf, neginf=-np.inf)
    recent = job["history"] if job["window"] < 0 else job["history"][::-1][: job["window"]]
    for token, count in zip(*np.unique(recent, return_counts=True), strict=True):
        logits[token] *= 1 / job["repeat"] if logits[token] > 0 else job["repeat"]
        logits[token] -= count * job["frequency"] + job["presence"]
    if "banned" in job:
        logits[job["banned"]] = -np.inf

    kept = np.argsort(-logits, kind="stable")[: job["top_k"] or None]
    if job["top_p"] < 1:
        kept = kept[: np.searchsorted(np.cumsum(softmax(logits[kept])), job["top_p"]) + 1]
    kept = kept[np.exp(logits[kept] - logits.max()) >= job["min_p"]]
    result = np.zeros(len(logits))
    result[kept] = softmax(logits[kept] / job["temperature"])
    return result


@pytest.fixture
def draw(tool):
    def run(logits, **settings):
        lines = tool("sample")(json.dumps(PLAIN | settings), input=logits.astype("<f4").tobytes()).out.split()
        return np.array([int(line.lstrip("r")) for line in lines]), any(line[0] == "r" for line in lines)

    return run


def assert_drawn_from(tokens, expected):
    assert expected[tokens].min() > 0
    counts, means = np.bincount(tokens, minlength=len(expected)), expected * len(tokens)
    assert counts[means > 20].all()
    # A misplaced cut shifts the running totals; any other error shows in the counts of single tokens.
    order = np.argsort(-expected)
    assert np.abs(np.cumsum((counts - means)[order])).max() < 2.2 * np.sqrt(len(tokens))
    assert (np.abs(counts - means) < 5 * np.sqrt(means) + 3).all()


def random_logits(spread):
    return np.random.default_rng(5).normal(1, spread, TOKENS).astype(np.float32)


@pytest.mark.parametrize(
    ("spread", "settings", "whole_row"),
    [
        (2, {"temperature": 0.8, "top_k": 40, "top_p": 0.95, "min_p": 0.05}, False),
        (2, {"temperature": 5, "top_k": 20, "top_p": 0.6}, False),
        (2, {"temperature": 5, "top_k": 128, "min_p": 0.2}, False),
        (3, {"temperature": 5, "top_p": 0.8}, False),
        (3, {"temperature": 5, "top_k": 500, "min_p": 0.05}, False),
        (2, {}, True),
        (2, {"temperature": 0.5}, True),
        (1, {"temperature": 5, "top_p": 0.55}, True),
        (1, {"temperature": 0.7, "top_p": 0.9}, True),
        (1, {"temperature": 5, "top_p": 0.9, "min_p": 0.1}, True),
        (1, {"temperature": 5, "top_k": 129}, True),
        (1, {"temperature": 5, "top_k": 300, "top_p": 0.7}, True),
        (2, {"top_k": 10**6}, True),
    ],
)
def test_truncation_comes_before_temperature(draw, spread, settings, whole_row):
    logits = random_logits(spread)
    tokens, used_row = draw(logits, **settings)
    assert_drawn_from(tokens, distribution(logits, PLAIN | settings))
    assert used_row == whole_row


@pytest.mark.parametrize("top_k", [0, 30, 200])
@pytest.mark.parametrize("window", [0, 5, 64, -1])
def test_penalties_count_the_window(draw, top_k, window):
    logits = random_logits(2)
    logits -= np.sort(logits)[-6]  # so that likely tokens have both signs
    history = np.random.default_rng(2).choice(np.argsort(-logits)[:20], 90).tolist()
    settings = {"top_k": top_k, "window": window, "history": history, "banned": int(logits.argmax())}
    settings |= {"repeat": 1.8, "presence": 0.6, "frequency": 0.25}
    assert_drawn_from(draw(logits, **settings)[0], distribution(logits, PLAIN | settings))


@pytest.mark.parametrize("top_k", [0, 30, 200, 900])
def test_padding_and_nan_are_never_drawn(draw, top_k):
    logits = np.concatenate([random_logits(1), [50] * 21])
    logits[:TOKENS:2], logits[1:TOKENS:4] = np.nan, -np.inf
    assert_drawn_from(draw(logits, top_k=top_k)[0], distribution(logits, PLAIN | {"top_k": top_k}))


def test_padding_in_the_prompt_takes_no_penalty(draw):
    logits = random_logits(1)
    settings = {"n_tokens": 8, "window": -1, "presence": 1}
    tokens = draw(logits, history=[3, *range(8, TOKENS)], **settings)[0]
    assert_drawn_from(tokens, distribution(logits, PLAIN | settings | {"history": [3]}))


@pytest.mark.parametrize(
    "settings", [{"temperature": 0}, {"temperature": 1e-40}, {"temperature": 1e-9}, {"top_p": 0}, {"min_p": 1}]
)
def test_extremes_are_greedy(draw, settings):
    logits = random_logits(1)
    assert set(draw(logits, draws=50, **settings)[0]) == {logits.argmax()}


def test_an_infinite_logit_wins(draw):
    logits = random_logits(1)
    logits[77] = np.inf
    assert set(draw(logits, draws=50)[0]) == {77}


def test_a_draw_depends_on_seed_and_position_alone(draw):
    logits = random_logits(1)
    first = draw(logits, draws=60)[0]
    assert (draw(logits, draws=50, history=[0] * 10)[0] == first[10:]).all()
    assert (draw(logits, draws=60, seed=2)[0] == first).sum() < 5
