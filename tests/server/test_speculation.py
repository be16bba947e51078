"""Drafts show in the timings and the metrics, and nowhere else."""

import contextlib
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import gguf
import pytest
from hub.mock import REPO, Hub
from model.adapters import seeded_pairs, write_peft
from model.files import write_folder
from model.predictors import as_published, with_a_good_predictor
from model.variants import VARIANTS, weights_of
from server.kit import CHAT, Server, said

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


@pytest.mark.full
@pytest.mark.parametrize("name", VARIANTS)
def test_every_family_gives_the_same_bits(serve, tmp_path, name):
    folder = write_folder(tmp_path, VARIANTS[name].config, weights_of(name))
    body = {"prompt": "Hi", "n_predict": 200, "seed": 1, "temperature": 9, "min_p": 0, "n_probs": 2}
    body["grammar"] = 'root ::= ("abcdefghijklmnopqrs"{3} "abcdefg" [t-z]){9}'
    replies = []
    for kind in "ngram-simple", "none":
        with serve("-m", folder, "-c", 256, "--spec-type", kind) as server:
            replies.append(server.call("/completion", body))
    assert 0 < replies[0]["timings"]["draft_n_accepted"] < replies[0]["timings"]["draft_n"]
    assert replies[0]["completion_probabilities"] == replies[1]["completion_probabilities"]


def test_a_missing_type_is_passed_over_with_its_file_and_an_unknown_one_refused(puna, model):
    run = ["run", "-m", model, "-dev", "none", "--raw", "-p", "!", "--temp", 0, "--spec-type"]
    done = puna(*run, "ngram-mod,draft-eagle3", "-md", "missing.gguf")
    assert "Hello world" in done.out and done.err.count("ignoring --spec-type draft-eagle3") == 1
    done = puna(*run, "ngram-mod,gram", check=False)
    assert done.returncode == 1 and "ngram-simple" in done.err


def test_a_draft_model(serve, model):
    with serve("-md", model, "--spec-type", "draft-simple", "--draft-min", "1") as server:
        reply = server.call("/completion", {"prompt": "=", "temperature": 0})
        assert reply["content"] == "a\n  b\n c\n" and reply["timings"]["draft_n_accepted"] > 0
        assert "100% of the main model's size" in server.log()


def test_draft_models_that_cannot_serve(puna, model, tiny):
    def refusal(*flags):
        done = puna("run", "-m", model, "-dev", "none", "-p", "!", *flags, check=False)
        assert done.returncode == 1
        return done.err

    assert "the draft model: its vocabulary is not the main model's" in refusal("-md", tiny)
    assert re.search("the draft model: .*missing.gguf", refusal("-md", "missing.gguf"))
    assert "-md" in refusal("--spec-type", "draft-simple")


@pytest.mark.parametrize("name", ["qwen35", "glm4moe", "deepseek3"])
def test_a_predictor_changes_no_answer(serve, tmp_path, name):
    folder = write_folder(tmp_path, *with_a_good_predictor(name))
    common = {"n_predict": 60, "n_probs": 2, "ignore_eos": True}
    bodies = [
        common | {"prompt": "Hello " * 12, "temperature": 0},
        common | {"prompt": "Hello " * 14, "seed": 1, "top_k": 2},
        common | {"prompt": "H", "seed": 2, "grammar": "root ::= [a-z]+"},
    ]
    replies = []
    for kind in "draft-mtp", "none":
        with serve("-m", folder, "-c", 512, "-ub", 32, "--spec-type", kind, "--draft-min", 2) as server:
            replies.append([server.call("/completion", bodies[0])])
            with ThreadPoolExecutor(len(bodies)) as pool:
                replies[-1] += pool.map(lambda body: server.call("/completion", body), bodies)
            assert "going on without" not in server.log()
    accepted, drafted = (sum(r["timings"].get(key, 0) for r in replies[0]) for key in ("draft_n_accepted", "draft_n"))
    assert drafted / 2 < accepted < drafted
    for got, expected in zip(*replies, strict=True):
        assert got["completion_probabilities"] == expected["completion_probabilities"]


def test_a_predictor_in_a_split_model(puna, tmp_path):
    folder = write_folder(tmp_path, *as_published("glm4moe"))
    for mode in "layer", "tensor":
        run = ["run", "-m", folder, "-dev", "CPU,CPU", "-sm", mode, "--raw", "-p", "Hello", "-n", 20, "--temp", 0]
        done = puna(*run, "--spec-type", "draft-mtp", "--draft-min", 1)
        assert "going on without" not in done.err
        assert done.stdout == puna(*run, "--spec-type", "none").stdout


@pytest.fixture(scope="module")
def predicting(tmp_path_factory):
    """A recurrent model."""
    return write_folder(tmp_path_factory.mktemp("predicting"), *with_a_good_predictor("qwen35"))


def test_a_predictor_among_adapters_pauses_shifts_and_cache_files(serve, predicting, tmp_path):
    config, weights = with_a_good_predictor("qwen35")
    own = {name: weight for name, weight in weights.items() if not name.startswith("mtp.")}
    adapter = write_peft(tmp_path / "adapter", seeded_pairs(config, own, 1, strength=0.05))
    common = {"n_predict": 150, "n_probs": 2, "ignore_eos": True, "temperature": 0}
    prompts = [[3 + i * step % 250 for i in range(140)] for step in (7, 7, 11, 13)]
    bodies = [common | {"prompt": prompt, "lora": [{"id": 0, "scale": i % 2}]} for i, prompt in enumerate(prompts)]
    flags = ["-m", predicting, "--lora", adapter, "-c", 256, "-ub", 32, "--context-shift", "--draft-min", 2]
    with serve(*flags, "--spec-type", "none") as server:
        expected = [server.call("/completion", body)["completion_probabilities"] for body in bodies]
    assert expected[0] != expected[1]
    for least_cached in 0, 120:
        with serve(*flags, "--spec-type", "draft-mtp", "--cache-disk", tmp_path / "cache") as server:
            with ThreadPoolExecutor(len(bodies)) as pool:
                replies = list(pool.map(lambda body: server.call("/completion", body), bodies))
            assert "going on without" not in server.log()
        assert [reply["completion_probabilities"] for reply in replies] == expected
        assert all(reply["truncated"] and reply["timings"]["cache_n"] >= least_cached for reply in replies)
        assert sum(reply["timings"].get("draft_n_accepted", 0) for reply in replies) > 0


@pytest.mark.parametrize("drafts", [[], ["--spec-type", "draft-mtp"], ["-md"]], ids=["ngrams", "predictor", "model"])
def test_fit_counts_what_drafts_take(puna, predicting, drafts):
    flags = ["-m", predicting, "-dev", "none", "-t", 1, "-c", 256]
    chosen = [*flags, *drafts, *[predicting] * (drafts == ["-md"])]
    plan = puna("fit", *chosen).out.splitlines()
    log = puna("run", *chosen, "--raw", "-p", "Hi", "-n", 1).err
    assert all(line.removesuffix(":") in log for line in plan) and ("the draft model:" in plan) == bool(drafts)
    assert plan[-2] != puna("fit", *flags, "--spec-type", "none").out.splitlines()[-2]


@pytest.fixture(scope="module")
def predictor_file(puna, predicting):
    puna("convert", predicting, "--outfile", predicting / "mtp-Tiny-F32.gguf", "--outtype", "f32")
    return predicting / "mtp-Tiny-F32.gguf"


def accepts_guesses(server):
    body = {"prompt": "Hello", "temperature": 0, "n_predict": 9, "ignore_eos": True}
    return server.call("/completion", body)["timings"]["draft_n_accepted"] > 0


def test_a_predictor_takes_the_keys_that_flags_change(serve, predictor_file, tmp_path):
    damaged = shutil.copy(predictor_file, tmp_path / "m.gguf")
    gguf.GGUFReader(damaged, "r+").fields["qwen35.rope.freq_base"].parts[-1][0] = -1
    with serve("-m", damaged, "--rope-freq-base", 100, "--spec-type", "draft-mtp", "--draft-min", 1) as server:
        assert accepts_guesses(server)


def test_a_predictor_in_a_file_of_its_own_is_found(build, serve, puna, predictor_file, tmp_path, monkeypatch):
    config, weights = with_a_good_predictor("qwen35")
    bare = {name: weight for name, weight in weights.items() if not name.startswith("mtp.")}
    main = tmp_path / "Tiny-F32.gguf"
    puna("convert", write_folder(tmp_path / "bare", config, bare), "--outfile", main, "--outtype", "f32")
    with serve("-m", main, "-md", predictor_file, "--draft-min", 1) as server:
        assert accepts_guesses(server)

    files = {path.name: path.read_bytes() for path in (main, predictor_file)} | {"mtp-Tiny-Q4_0.gguf": b"no"}
    with Hub(files) as hub, contextlib.ExitStack() as stack:
        stack.callback(hub.shutdown)
        monkeypatch.delenv("HF_HUB_OFFLINE")
        monkeypatch.delenv("MODEL_ENDPOINT", raising=False)
        for name, value in {"HF_ENDPOINT": hub.url, "HF_TOKEN": "none", "LLAMA_CACHE": tmp_path / "cache"}.items():
            monkeypatch.setenv(name, str(value))
        command = [build / "puna", "serve", "-dev", "none", "-t", 1, "--spec-type", "draft-mtp", "--draft-min", 1]
        for flags in ["-hf", REPO], ["-hf", REPO, "--offline"], ["-m", main, "-hfd", REPO]:
            with Server([*command, *flags]) as server:
                assert accepts_guesses(server)
        assert len(hub.downloads()) == 2
