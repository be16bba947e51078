"""puna perplexity and puna imatrix."""

import json
import re
import subprocess

import numpy as np
import pytest
from conftest import runner
from convert.kit import TEXT, model_of, refusal, tensors_of, values_of
from model.files import write_folder
from model.variants import VARIANTS

from model import llama_cpp

CHUNK, CHUNKS = 32, 3
SMALL = ["-c", CHUNK, "--chunks", CHUNKS, "-t", 2, "-ngl", 0]


def figure(output, label):
    return float(re.search(re.escape(label) + r"\s*[:=]\s*(-?[\d.]+)", output)[1])


@pytest.fixture(scope="module")
def chunks(puna, file_of):
    tokens = json.loads(puna("tokenize", "-m", file_of("llama"), "-p", TEXT, "--ids").out)
    return np.array(tokens[: CHUNK * CHUNKS]).reshape(CHUNKS, CHUNK)


def scored_log_probabilities(tool, model, chunks):
    rows = [np.frombuffer(tool("logits")(model, "none", "-", 1, *chunk).stdout, np.float32) for chunk in chunks]
    logits = np.array(rows, np.float64).reshape(CHUNKS, CHUNK, -1)[:, CHUNK // 2 : -1]
    return logits - np.log(np.exp(logits).sum(-1, keepdims=True))


def test_perplexity_and_divergence(puna, tool, file_of, text, chunks, tmp_path):
    base, small, saved = file_of("llama"), file_of("llama", "q4_0"), tmp_path / "base.logits"
    p, q = (scored_log_probabilities(tool, model, chunks) for model in (base, small))
    surprises = -np.take_along_axis(p, chunks[:, CHUNK // 2 + 1 :, None], -1)
    first = puna("perplexity", "-m", base, "-f", text, *SMALL, "--kl-divergence-base", saved).out
    assert figure(first, "Final estimate: PPL") == pytest.approx(np.exp(surprises.mean()), rel=1e-5)

    report = puna("perplexity", "-m", small, *SMALL, "--kl-divergence-base", saved, "--kl-divergence").out
    divergences = (np.exp(p) * (p - q)).sum(-1)
    assert figure(report, "Mean    KLD") == pytest.approx(divergences.mean(), rel=2e-3)
    assert figure(report, "90.0%   KLD") == pytest.approx(np.quantile(divergences, 0.9), rel=2e-3)
    assert figure(report, "Same top p") == pytest.approx(100 * np.mean(p.argmax(-1) == q.argmax(-1)), abs=1e-3)
    assert puna("perplexity", "-m", small, "--base", base, "-f", text, *SMALL).out == report

    saved.write_bytes(saved.read_bytes()[:-1])
    assert "cut short" in refusal(puna, "perplexity", "-m", small, "--kl-divergence-base", saved, "--kl-divergence")


def test_refusals(puna, model, text):
    assert "needs at least 32" in refusal(puna, "perplexity", "-m", model, "-p", "short", *SMALL)
    for command, flag in (("perplexity", "--kl-divergence-base"), ("imatrix", "-o")):
        for target in (model, text):
            assert "overwrite the input" in refusal(puna, command, "-m", model, "-f", text, *SMALL, flag, target)


def test_no_model_is_written_over(puna, file_of, model, text):
    before, run = model.read_bytes(), ["-m", file_of("llama", "q4_0"), "-f", text, *SMALL]
    assert "give it to --base" in refusal(puna, "perplexity", *run, "--kl-divergence-base", model)
    assert "is a model" in refusal(puna, "imatrix", *run, "-o", model)
    assert model.read_bytes() == before
    for _ in range(2):
        puna("imatrix", *run, "-o", model.with_name("imatrix.gguf"))


def test_called_by_llama_names(build, puna, model, text, tmp_path):
    for name in ("perplexity", "imatrix", "gguf-split"):
        (tmp_path / f"llama-{name}").symlink_to(build / "puna")
    run = ["-m", model, "-f", text, *SMALL]
    expected = figure(puna("perplexity", *run).out, "PPL")
    assert figure(runner(tmp_path / "llama-perplexity")(*run).out, "PPL") == expected
    assert figure(runner(tmp_path / "llama-imatrix")(*run, "-o", tmp_path / "i").out, "PPL") == pytest.approx(
        expected, 1e-3
    )
    runner(tmp_path / "llama-gguf-split")("--split", "--split-max-tensors", 15, model, tmp_path / "s")
    assert len(tensors_of(tmp_path / "s-00001-of-00002.gguf")) == 15


def normed(rows, gain, config):
    return rows / np.sqrt((rows**2).mean(-1, keepdims=True) + config["rms_norm_eps"]) * gain


def test_importance_of_the_first_layer(puna, text, chunks, tmp_path):
    """With attention silenced, the first layer's inputs follow from the embeddings in a few lines."""
    config, weights = model_of("qwen3moe")
    layer = "model.layers.0."
    weights = weights | {name: 0 * array for name, array in weights.items() if ".o_proj." in name}
    folder = write_folder(tmp_path / "in", config, weights)
    puna("imatrix", "-m", folder, "--quant", "f32", "-f", text, *SMALL, "-ub", 20, "-o", tmp_path / "i.gguf")
    found = {name: tensor.data for name, tensor in tensors_of(tmp_path / "i.gguf").items()}

    def check(name, rows, matrix=0):
        sums = found[f"blk.0.{name}.weight.in_sum2"].reshape(-1, rows.shape[1])[matrix]
        np.testing.assert_allclose(sums, (rows**2).sum(0), rtol=1e-3)
        assert found[f"blk.0.{name}.weight.counts"].ravel()[matrix] == len(rows)

    embedded = weights["model.embed_tokens.weight"][chunks.ravel()]
    check("attn_k", normed(embedded, weights[layer + "input_layernorm.weight"], config))
    rows = normed(embedded, weights[layer + "post_attention_layernorm.weight"], config)
    chosen = np.argsort(-rows @ weights[layer + "mlp.gate.weight"].T)[:, : config["num_experts_per_tok"]]
    for expert in range(config["num_experts"]):
        own = rows[(chosen == expert).any(-1)]
        gate, up = (own @ weights[f"{layer}mlp.experts.{expert}.{part}_proj.weight"].T for part in ("gate", "up"))
        check("ffn_up_exps", own, expert)
        check("ffn_down_exps", gate / (1 + np.exp(-gate)) * up, expert)
    assert found["blk.1.ffn_gate_inp.weight.counts"].sum() == CHUNK * CHUNKS


def test_importance_files_add_up(puna, model, text, tmp_path):
    def gather(name, *flags):
        puna("imatrix", *flags, "-o", tmp_path / name)
        return tensors_of(tmp_path / name)

    run = ["-m", model, "-f", text, *SMALL, "--no-ppl"]
    whole = gather("whole", *run, "--save-frequency", 2)
    gather("last", *run, "--chunk", 2, "--chunks", 1)
    joined = gather("joined", "--in-file", tmp_path / "whole.at_2", "--in-file", tmp_path / "last")
    gather("listed", "--in-file", f"{tmp_path / 'whole.at_2'},{tmp_path / 'last'}")
    assert (tmp_path / "listed").read_bytes() == (tmp_path / "joined").read_bytes()
    for name, tensor in whole.items():
        if name.endswith((".in_sum2", ".counts")):
            np.testing.assert_allclose(joined[name].data, tensor.data, rtol=1e-5)
    assert values_of(tmp_path / "joined")["imatrix.chunk_count"] == CHUNKS
    assert values_of(tmp_path / "whole")["imatrix.datasets"] == [str(text)]


def llama(program, *args):
    command = [str(llama_cpp.prefix() / "bin" / f"llama-{program}"), *map(str, args)]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace")
    assert done.returncode == 0, done.stdout[-2000:]
    return done.stdout


@pytest.mark.full
def test_logits_files_go_both_ways(puna, file_of, text, tmp_path):
    programs = {"ours": lambda *args: puna("perplexity", *args).out, "theirs": lambda *args: llama("perplexity", *args)}
    # llama.cpp may lose its last lines as it exits, so the figures are those after the third of ten chunks.
    common, figures = [*SMALL, "--chunks", 10, "-b", CHUNK, "--kl-divergence-base"], []
    outputs = [run("-m", file_of("llama"), "-f", text, *common, tmp_path / name) for name, run in programs.items()]
    ours, theirs = (float(re.search(r"\[3\]([\d.]+)", output)[1]) for output in outputs)
    assert ours == pytest.approx(theirs, rel=0.005)
    for name in programs:
        for run in programs.values():
            report = run("-m", file_of("llama", "q4_0"), *common, tmp_path / name, "--kl-divergence")
            figures.append(float(re.search(r"^ +3 .*", report, re.MULTILINE)[0].split()[7]))
    assert figures == pytest.approx([figures[0]] * 4, rel=0.05)


@pytest.mark.full
@pytest.mark.parametrize("name", ["llama", "qwen3moe"])
def test_importance_files_go_both_ways(puna, file_of, text, tmp_path, name):
    ours, theirs, run = tmp_path / "ours.gguf", tmp_path / "theirs.gguf", ["-m", file_of(name), "-f", text, *SMALL]
    puna("imatrix", *run, "-o", ours)
    llama("imatrix", *run, "-b", CHUNK, "-o", theirs)
    found = tensors_of(ours)
    for key, tensor in tensors_of(theirs).items():
        np.testing.assert_allclose(found[key].data, tensor.data, rtol=0.03, strict=True, err_msg=key)
    llama("quantize", "--imatrix", ours, file_of(name), tmp_path / "a.gguf", "Q4_0", 1)
    assert values_of(tmp_path / "a.gguf")["quantize.imatrix.chunks_count"] == CHUNKS
    puna("quantize", "--imatrix", theirs, file_of(name), tmp_path / "b.gguf", "Q4_0")
    assert values_of(tmp_path / "b.gguf")["quantize.imatrix.chunks_count"] == CHUNKS


@pytest.mark.full
@pytest.mark.parametrize("name", VARIANTS)
def test_every_family_calibrates_and_quantises(puna, folder_of, file_of, text, tmp_path, name):
    importance, small = tmp_path / "i.gguf", tmp_path / "q.gguf"
    done = puna("imatrix", "-m", file_of(name), "-f", text, *SMALL, "-o", importance, check=False)
    if "gives no logits" in done.err:
        pytest.skip("an encoder")
    assert done.returncode == 0, done.err
    assert "nothing on" not in puna("convert", folder_of(name), small, "--outtype", "q5_1", "--imatrix", importance).err
    report = puna("perplexity", "-m", small, "--base", file_of(name), "-f", text, *SMALL).out
    assert 0 < figure(report, "Mean    KLD") < 0.5
