"""puna embed, and what the other commands do with a model that embeds."""

import json
import subprocess

import numpy as np
import pytest
from model.encoders import PAIRS, POSITIONS, TEXTS, stored, write_encoder

RAW = stored("bert", "results").astype(np.float32)
UNIT = RAW / np.linalg.norm(RAW, axis=1, keepdims=True)


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return write_encoder(tmp_path_factory.mktemp("tiny"), "bert")


@pytest.fixture(scope="module")
def run(puna, bert):
    return lambda command, *flags, **options: puna(command, "-m", bert, "-dev", "none", "-t", 1, *flags, **options)


def test_formats(run):
    def output(*form):
        return run("embed", "-p", "|".join(TEXTS), "--embd-separator", "|", *form).out

    raw = output("--embd-output-format", "raw").splitlines()
    rows = [list(map(float, line.split())) for line in raw]
    np.testing.assert_allclose(rows, UNIT, atol=1e-3)
    assert output().splitlines() == [f"embedding {i}: {line}" for i, line in enumerate(raw)]
    listed = {"object": "list", "data": [{"object": "embedding", "index": i, "embedding": rows[i]} for i in range(3)]}
    assert json.loads(output("--embd-output-format", "json")) == listed
    more = json.loads(output("--embd-output-format", "json+"))
    np.testing.assert_allclose(more.pop("cosineSimilarity"), UNIT @ UNIT.T, atol=1e-3)
    assert more == listed


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it(run, encoding, tmp_path):
    (tmp_path / "in.txt").write_text("\n".join([*TEXTS, ""]), encoding=encoding, newline="\r\n")
    assert run("embed", "-f", tmp_path / "in.txt").out == run("embed", "-p", "\n".join(TEXTS)).out


def test_llama_embedding_scores_pairs(build, tmp_path):
    (tmp_path / "llama-embedding").symlink_to(build / "puna")
    flags = ["-m", write_encoder(tmp_path, "qwen3-reranker"), "--pooling", "rank", "-p", r"\t".join(PAIRS[0])]
    done = subprocess.run([tmp_path / "llama-embedding", *flags], capture_output=True, text=True, check=True)
    label, scores = done.stdout.split(": ")
    assert label == "rerank score 0"
    np.testing.assert_allclose(np.float32(scores.split()), stored("qwen3-reranker", "results")[0], atol=0.03)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["embed"], "no text to embed"),
        (["embed", "-p", "w1\n" + "w2 " * POSITIONS], f"input 2 has {POSITIONS + 2} tokens"),
        (["embed", "-p", "w1", "--rerank"], "no classifier"),
        (["embed", "-p", "w1", "--embd-separator", ""], "empty"),
        (["run", "-p", "w1"], "'puna embed'"),
        (["bench", "-p", 8, "-n", 4], "test only prompts"),
    ],
)
def test_refusals(run, words, message):
    done = run(*words, check=False)
    assert done.returncode and message in done.err


def test_bench(run, tmp_path):
    def tests(*flags):
        found = json.loads(run("bench", "-p", 40, "-r", 1, "-o", "json", *flags).out)
        return [(test["n_prompt"], test["n_gen"], test["embeddings"]) for test in found]

    assert tests() == [(40, 0, True)]
    decoder = write_encoder(tmp_path, "qwen3-reranker").rename(tmp_path / "decoder")
    assert tests("-m", decoder, "-n", 0, "-embd", "0,1")[-2:] == [(40, 0, False), (40, 0, True)]
