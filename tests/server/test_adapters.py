"""Adapters by flag, by route and by request. tests/model has their arithmetic."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import ROOT
from server.kit import CHAT, said, wait_until

PROMPT = [300 + i * 37 % 700 for i in range(150)]
GREEDY = {"prompt": PROMPT, "temperature": 0, "n_predict": 12, "n_probs": 2, "ignore_eos": True}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    paths = [tmp_path_factory.mktemp("adapters") / name for name in ("a.gguf", "b.gguf")]
    for seed, path in enumerate(paths):
        command = [ROOT / "bench/synth_adapter.py", "tiny", 4 + seed, path, "--seed", seed]
        subprocess.run([sys.executable, *map(str, command)], check=True)
    return paths


@pytest.fixture(scope="module")
def server(serve, tiny, files):
    with serve("-m", tiny, "--lora-scaled", f"{files[0]}:0.5", "--lora", files[1], "--spec-type", "none") as running:
        yield running


def scales(*values):
    return [{"id": i, "scale": value} for i, value in enumerate(values)]


def answer(server, **fields):
    return server.call("/completion", GREEDY | fields)["completion_probabilities"]


def test_the_route_sets_what_requests_leave_out(server, files):
    listed = [{"id": 0, "path": str(files[0]), "scale": 0.5}, {"id": 1, "path": str(files[1]), "scale": 1}]
    assert server.call("/lora-adapters") == listed
    at_start = answer(server)
    assert at_start == answer(server, lora=scales(0.5, 1)) == answer(server, lora=[])

    assert server.call("/lora-adapters", json.dumps([{"id": 1, "scale": -0.25}])) == {"success": True}
    assert [adapter["scale"] for adapter in server.call("/lora-adapters")] == [0, -0.25]
    assert at_start != answer(server) == answer(server, lora=[{"id": 1, "scale": -0.25}])
    server.call("/lora-adapters", json.dumps(listed))
    assert answer(server) == at_start


def test_the_scales_outlast_a_sleep(server, serve, tiny, files):
    with serve("-m", tiny, "--lora", f"{files[0]},{files[1]}", "--sleep-idle-seconds", 1) as sleepy:
        wait_until(lambda: sleepy.fetch("/health").status == 200)
        sleepy.call("/lora-adapters", json.dumps(scales(0.1, 0)))
        wait_until(lambda: "asleep" in sleepy.log())
        assert answer(sleepy) == answer(server, lora=scales(0.1, 0)) != answer(server, lora=scales(1, 1))


def test_no_scale_gives_the_base_model(server, serve, tiny, files):
    with serve("-m", tiny) as plain, serve("-m", tiny, "--lora", files[0], "--lora-init-without-apply") as idle:
        assert answer(plain) == answer(idle) == answer(server, lora=scales(0)) != answer(server)
        assert answer(idle, lora=scales(1)) == answer(server, lora=scales(1))
        assert plain.call("/lora-adapters") == [] and idle.call("/lora-adapters")[0]["scale"] == 0
        assert "--lora" in str(plain.refusal("/completion", GREEDY | {"lora": scales(1)}))


def test_the_cache_keeps_adapters_apart(server):
    body = GREEDY | {"prompt": PROMPT[::-1]}
    choices = [scales(1), scales(0, 1), scales(0), scales(0.5), scales(1, 1)]
    first, again = ([server.call("/completion", body | {"lora": lora}) for lora in choices] for _ in range(2))
    assert all(reply["timings"]["cache_n"] == 0 for reply in first)
    assert all(reply["timings"]["cache_n"] >= 128 for reply in again)
    for lora, *replies in zip(choices, first, again, strict=True):
        cold = answer(server, prompt=body["prompt"], lora=lora, cache_prompt=False)
        assert all(reply["completion_probabilities"] == cold for reply in replies)


def test_requests_with_other_adapters_share_steps(server):
    def ask(lora):
        return answer(server, lora=lora, n_predict=60, cache_prompt=False)

    choices = [scales(1), scales(0, 1), scales(0), scales(-1, 2)]
    with ThreadPoolExecutor(len(choices)) as pool:
        together = list(pool.map(ask, choices))
    assert together == list(map(ask, choices)) and len(set(map(str, together))) == len(choices)


def test_chat_takes_the_field_too(server):
    def ask(lora):
        body = {"messages": said("Hi"), "temperature": 0, "max_tokens": 3, "logprobs": True, "lora": lora}
        return server.call(CHAT, body)["choices"][0]["logprobs"]

    assert ask(scales(0.5, 1)) == ask(None) != ask(scales(1))


def test_embeddings_take_the_field_too(serve, tiny, files):
    with serve("-m", tiny, "--lora", files[0], "--embeddings", "--pooling", "last") as server:
        bodies = ({"input": PROMPT, "lora": lora} for lora in (None, scales(1), scales(0)))
        usual, whole, plain = (server.call("/v1/embeddings", body)["data"] for body in bodies)
    assert usual == whole != plain


def test_drafts_change_nothing(server, serve, tiny, files):
    """A bias makes the reply repeat itself. The probabilities are from before it, so they show the adapters."""
    fields = {"lora": scales(1, -1), "n_predict": 80, "logit_bias": [[500, 100]]}
    with serve("-m", tiny, "--lora", f"{files[0]},{files[1]}", "--spec-type", "ngram-mod") as drafting:
        reply = drafting.call("/completion", GREEDY | fields)
    assert reply["timings"]["draft_n_accepted"] > 0
    assert reply["completion_probabilities"] == answer(server, **fields) != answer(server, **fields | {"lora": []})


@pytest.mark.parametrize(
    ("lora", "words"),
    [
        ([{"id": 2, "scale": 1}], "id"),
        ([{"scale": 1}], "id"),
        ([{"id": 0}], "scale"),
        ([{"id": 0, "scale": "1"}], "scale"),
        ([{"id": 0, "scale": 1e9}], "-1000 to 1000"),
        (scales(1) * 2, "twice"),
        ([0], "object"),
        ({"id": 0, "scale": 1}, "list"),
    ],
)
def test_bad_scales_are_refused(server, lora, words):
    before = server.call("/lora-adapters")
    assert words in str(server.refusal("/completion", GREEDY | {"lora": lora}))
    assert words in str(server.refusal("/lora-adapters", json.dumps(lora)))
    assert server.call("/lora-adapters") == before


def test_the_flags_of_run(puna, tiny, files, tmp_path):
    def run(*flags, **options):
        common = ["-m", tiny, "-dev", "none", "-t", 1, "--raw", "-p", "w1 w2", "-n", 20, "--temp", 0, "--ignore-eos"]
        return puna("run", *common, *flags, **options)

    awkward = tmp_path / "a,b.gguf"
    awkward.hardlink_to(files[0])
    adapted = run("--lora", files[0]).stdout
    assert adapted == run("--lora-scaled", f'{files[1]}:0,"{awkward}:1"').stdout != run().stdout
    for flags, words in (
        (["--lora-scaled", files[0]], "FILE:SCALE"),
        (["--lora", f"{files[0]},"], "without a file"),
        (["--lora", tiny], "not an adapter"),
        (["-m", files[0]], "give this to --lora"),
    ):
        assert words in run(*flags, check=False).err
