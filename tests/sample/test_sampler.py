"""The sampler's draws against the distribution that numpy gets by sorting."""

import json
import random

import numpy as np
import pytest
from sample.reference import PLAIN, TOKENS, AdaptiveP, Mirostat, distribution, softmax
from tokenizer.kit import write_gguf


@pytest.fixture
def draw(tool):
    def run(logits, **settings):
        lines = tool("sample")(json.dumps(PLAIN | settings), input=logits.astype("<f4").tobytes()).out.split()
        return np.array([int(line.lstrip("r")) for line in lines]), any(line[0] == "r" for line in lines)

    return run


@pytest.fixture
def report(tool):
    """For each draw: the token, its log-probability, and those of the likeliest by token."""

    def run(logits, **settings):
        job = PLAIN | {"draws": 1, "logprobs": TOKENS, "final": True} | settings
        for line in tool("sample")(json.dumps(job), input=logits.astype("<f4").tobytes()).out.splitlines():
            token, logprob, *top = line.lstrip("r").split()
            yield int(token), float(logprob), dict(zip(map(int, top[::2]), map(float, top[1::2]), strict=True))

    return run


def assert_reported(reported, expected, context):
    token, logprob, top = reported
    assert top[token] == logprob and [*top.values()] == sorted(top.values(), reverse=True)
    got = np.zeros(len(expected))
    got[[*top]] = np.exp([*top.values()])
    assert np.allclose(got, expected, rtol=2e-3, atol=1e-7), context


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


MASK = np.random.default_rng(3).integers(0, 2**32, 32).tolist()
CHOICES = {
    "sigma": [1, 2.5],
    "top_k": [10, 128, 400],
    "typical": [0.3, 0.9],
    "top_p": [0.5, 0.97],
    "min_p": [0.002, 0.1],
    "xtc": [1],
    "xtc_threshold": [0.005, 0.03],
    "temperature": [0, 0.6, 2],
    "range": [0.4, 1.5],
    "exponent": [0.5, 2],
    "presence": [1.5],
    "dry": [0.8],
    "mask": [MASK, [1 << 7] * 32],
}


def test_any_chain_in_any_order(report):
    rng = random.Random(7)
    for _ in range(250):
        logits = random_logits(rng.choice([1, 3]))
        best = np.argsort(-logits)[:6].tolist()
        settings = {name: rng.choice(values) for name, values in CHOICES.items() if rng.random() < 0.35}
        settings |= {"history": rng.choices(best[:3], k=30), "bias": [[best[3], -1], [best[4], None], [best[3], 3]]}
        if rng.random() < 0.6:
            settings["order"] = "".join(rng.sample(PLAIN["order"], rng.randrange(6, 10)))
        assert_reported(next(report(logits, **settings)), distribution(logits, PLAIN | settings), settings)


@pytest.mark.parametrize(
    ("settings", "whole_row"),
    [
        ({"top_k": 40, "typical": 0.7, "xtc": 0.4, "xtc_threshold": 0.03, "range": 0.5}, False),
        ({"top_p": 0.1, "min_keep": 12}, False),
        ({"min_p": 0.9, "min_keep": 200}, True),
        ({"top_p": 0.2, "min_keep": 200}, True),
        ({"top_k": 40, "typical": 0.1, "xtc": 0.5, "xtc_threshold": 0.03, "min_keep": 9}, False),
        ({"min_p": 0.05, "xtc": 0.5, "xtc_threshold": 0.03}, False),
        ({"top_k": 40, "mask": MASK, "bias": [[1, 9], [2, 9]]}, False),
        ({"mask": [1 << 7] * 32, "top_p": 0.99}, False),
        ({"mask": MASK}, True),
        ({"mask": MASK, "top_p": 0.99, "temperature": 3}, True),
        ({"sigma": 3, "temperature": 4}, True),
        ({"order": "tmp", "temperature": 3, "min_p": 0.1, "top_p": 0.8}, True),
        ({"top_p": 0.98, "xtc": 0.5, "xtc_threshold": 0.02, "temperature": 2}, True),
    ],
)
def test_draws_follow_the_chain(draw, settings, whole_row):
    logits = random_logits(2)
    tokens, used_row = draw(logits, **settings)
    assert_drawn_from(tokens, distribution(logits, PLAIN | settings))
    assert used_row == whole_row


def test_dry_stops_at_breakers_within_and_across_tokens(report, tmp_path):
    pieces = ["a", "b", "c:", "#", "x#", "ab"]
    path = write_gguf(tmp_path / "v.gguf", model="llama", tokens=pieces, scores=[0.0] * 6, add_space_prefix=False)
    rng, logits, changed = random.Random(8), np.zeros(6), 0
    for _ in range(120):
        phrase = rng.choices(range(6), k=rng.randrange(1, 7))
        settings = {"history": (phrase * 4)[: rng.randrange(-5, 0)] * rng.randrange(1, 3), "n_tokens": 6, "dry": 0.3}
        settings |= {"dry_base": 1.2, "dry_allowed": rng.randrange(1, 4), "dry_window": rng.choice([-1, 0, 9, 64])}
        settings |= {"breakers": rng.choice([[], [":"], ["##", "bab"]]), "vocabulary": str(path), "pieces": pieces}
        expected = distribution(logits, PLAIN | settings)
        assert_reported(next(report(logits, **settings)), expected, settings)
        changed += np.ptp(expected) > 0
    assert changed > 40


@pytest.mark.parametrize(
    "settings",
    [
        {"mirostat": 1, "tau": 3, "eta": 0.2},
        {"mirostat": 2, "tau": 3, "eta": 0.2},
        {"mirostat": 1, "tau": 9, "eta": 0.1},
        {"target": 0.3, "decay": 0.8, "min_p": 0.02},
        {"target": 0.1, "decay": 0},
    ],
)
def test_feedback_follows_each_draw(report, settings):
    logits = random_logits(2.5)
    reference = (Mirostat if "mirostat" in settings else AdaptiveP)(settings)
    with np.errstate(divide="ignore"):
        scaled = np.log(distribution(logits, PLAIN | settings | {"temperature": 0.9}))
    ignored = {"top_k": 3, "top_p": 0.1} if "mirostat" in settings else {}
    for reported in report(logits, draws=40, temperature=0.9, **settings, **ignored):
        assert_reported(reported, reference.distribution(scaled), settings)
        reference.observe(reported[0])


@pytest.mark.parametrize("version", [1, 2])
def test_mirostat_holds_the_surprise_at_its_target(draw, version):
    logits, settings = random_logits(2), {"mirostat": version, "tau": 4, "eta": 0.1}
    reference, surprises = Mirostat(settings), []
    for token in draw(logits, draws=1000, **settings)[0]:
        surprises.append(-np.log2(reference.distribution(logits.astype(float))[token]))
        reference.observe(token)
    assert np.mean(surprises) == pytest.approx(4, abs=0.05)


def test_logprobs_are_the_models_own(report):
    logits = np.concatenate([random_logits(2), [50] * 21])
    expected = np.log(softmax(logits[:TOKENS]))
    settings = {"temperature": 9, "mask": MASK, "bias": [[int(expected.argmax()), None]], "draws": 20}
    for token, logprob, top in report(logits, final=False, logprobs=5, **settings):
        assert [*top] == np.argsort(-expected)[:5].tolist()
        assert np.allclose([logprob, *top.values()], expected[[token, *top]], atol=1e-4)
