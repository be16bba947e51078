"""The models that embed or rank, against transformers and beside llama.cpp."""

import contextlib
import functools
import json
import re
import socket
import subprocess
import urllib.request

import numpy as np
import pytest
from model.encoders import (
    ENCODERS,
    KEPT_ROWS,
    PAIRS,
    POSITIONS,
    QUESTION,
    TEXTS,
    WIDTH,
    embed,
    stored,
    tokenizer_of,
    weights_of,
    write_encoder,
)
from model.measure import GPU_TOLERANCE, TOLERANCE, row_errors
from model.variants import seeded
from server.kit import wait_until

from model import llama_cpp


@pytest.fixture(scope="module")
def encoder_folder(tmp_path_factory):
    return functools.cache(lambda name: write_encoder(tmp_path_factory.mktemp("tiny"), name))


def inputs_of(name):
    return PAIRS if ENCODERS[name].ranks else TEXTS


def worst_error(got, want):
    """Two probabilities have no spread to speak of."""
    return np.abs(got - want).max() if want.shape[1] == 2 else row_errors(got, want).max()


def encoder_error(puna, name, model, *flags):
    run = functools.partial(embed, puna, model)
    error = worst_error(run(inputs_of(name), "--quant", "f32", *flags), stored(name, "results"))
    if ENCODERS[name].ranks:
        return error
    rows = run(TEXTS[:1], "--quant", "f32", "--pooling", "none", *flags)[KEPT_ROWS]
    return max(error, worst_error(rows, stored(name, "rows")))


def convert(puna, folder, path):
    puna("convert", folder, "--outfile", path, "--outtype", "f32")
    return path


@pytest.mark.parametrize("name", ENCODERS)
def test_results_match_transformers(name, device, is_gpu, puna, encoder_folder, record_property):
    error = encoder_error(puna, name, encoder_folder(name), "-dev", device)
    record_property("family_error", ((name, device), float(error)))
    assert error < (GPU_TOLERANCE if is_gpu else TOLERANCE)


@pytest.mark.parametrize("name", ENCODERS)
def test_the_same_bits_from_the_converted_file_in_any_company(name, puna, encoder_folder, tmp_path):
    inputs, file = inputs_of(name), convert(puna, encoder_folder(name), tmp_path / "m.gguf")
    expected = embed(puna, encoder_folder(name), inputs, "--quant", "f32", "-ub", 1)
    np.testing.assert_array_equal(embed(puna, file, inputs[::-1] * 4, "-t", 3), np.tile(expected[::-1], (4, 1)))


@pytest.mark.parametrize("pooling", ["mean", "cls", "last"])
def test_a_decoder_pools_across_chunks(pooling, puna, encoder_folder):
    run = functools.partial(embed, puna, encoder_folder("qwen3-embedding"), TEXTS[:1])
    rows = run("--pooling", "none")
    expected = {"mean": rows.mean(0, np.float64), "cls": rows[0], "last": rows[-1]}[pooling]
    np.testing.assert_allclose(run("--pooling", pooling, "-ub", 7)[0], expected, atol=1e-6)


@pytest.mark.parametrize(("name", "switch"), [(name, s) for name, v in ENCODERS.items() for s in v.switches])
def test_every_setting_matters(name, switch, puna, tmp_path):
    folder = write_encoder(tmp_path, name, ENCODERS[name].switches[switch])
    assert encoder_error(puna, name, folder) > 2 * GPU_TOLERANCE


@pytest.mark.full
@pytest.mark.parametrize("name", ["bert-classifier", "xlm-roberta", "nomic-bert", "modern-bert-classifier"])
def test_every_gain_bias_and_small_table_matters(name, puna, tmp_path):
    """A bias on keys moves all of a query's scores alike, and a pooler takes no part in embeddings."""
    kinds = {}
    for key, (shape, neutral) in json.loads(stored(name, "tensors").item()).items():
        if (len(shape) < 2 or re.search("position|token_type", key)) and not re.search("key.bias|^pooler", key):
            kinds.setdefault(re.sub(r"\.\d+\.", ".", key), {})[key] = np.full(shape, neutral, np.float32)
    for kind, changed in kinds.items():
        folder = write_encoder(tmp_path, name, weights=weights_of(name) | changed)
        assert encoder_error(puna, name, folder) > 2 * GPU_TOLERANCE, kind


def test_a_folder_as_the_first_berts_were_saved(puna, tmp_path):
    weights = {
        "bert." + name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): array
        for name, array in weights_of("bert").items()
    }
    weights |= {"cls.predictions.bias": np.ones(4, np.float32), "bert.embeddings.position_ids": np.arange(POSITIONS)}
    folder = write_encoder(tmp_path, "bert", weights=weights)
    flags = {"pooling_mode_cls_token": False, "pooling_mode_mean_tokens": True, "pooling_mode_max_tokens": False}
    (folder / "1_Pooling/config.json").write_text(json.dumps(flags))
    (folder / "modules.json").write_text((folder / "modules.json").read_text(), encoding="utf-8-sig")
    assert encoder_error(puna, "bert", folder) < TOLERANCE


def test_a_classifier_without_its_pooler_is_warned_of(puna, tmp_path):
    weights = {name: array for name, array in weights_of("bert-classifier").items() if "pooler" not in name}
    assert (
        "drops the pooler"
        in puna("embed", "-m", write_encoder(tmp_path, "bert-classifier", weights=weights), "-p", "w1").err
    )


def test_an_encoder_loads_as_f16(puna, encoder_folder):
    run = functools.partial(embed, puna, encoder_folder("bert"), TEXTS)
    np.testing.assert_array_equal(run(), run("--quant", "f16"))


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("1_Pooling/config.json", '{"pooling_mode_max_tokens": true}', "pooling_mode_max_tokens.*not implemented"),
        ("1_Pooling/config.json", '{"pooling_mode_cls_token": true, "pooling_mode_lasttoken": true}', "two poolings"),
        ("1_Pooling/config.json", None, "1_Pooling/config.json is missing"),
        ("2_Dense/model.safetensors", None, "2_Dense/model.safetensors"),
        ("2_Dense/config.json", '{"in_features": 128, "out_features": 41}', "dense_2.weight.*41 x 128"),
        ("modules.json", '[{"type": "x.Router", "path": "r"}]', "modules.json.*Router.*not implemented"),
        ("modules.json", '[{"type": "x.Pooling", "path": "../p"}]', "a folder beside"),
        ("modules.json", "{}", "modules.json.*a list"),
    ],
)
def test_bad_modules_are_named(file, text, message, puna, tmp_path):
    folder = write_encoder(tmp_path, "bert-dense")
    (folder / file).unlink()
    if text:
        (folder / file).write_text(text)
    done = puna("embed", "-m", folder, "-p", "w1", check=False)
    assert done.returncode and re.search(message, done.err), done.err


# ---- llama.cpp ----


@contextlib.contextmanager
def llama_server(model):
    program = llama_cpp.prefix() / "bin/llama-server"
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def post(tokens):
        body = json.dumps({"input": tokens, "embd_normalize": -1}).encode()
        with contextlib.suppress(OSError), opener.open(f"http://127.0.0.1:{port}/embedding", body) as reply:
            return [item["embedding"][0] for item in json.load(reply)]
        assert process.poll() is None, process.stderr.read()[-2000:]

    command = [program, "-m", model, "--embeddings", "-t", "1", "-np", "1", "-lv", "1", "--port", str(port)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield lambda tokens: np.array(wait_until(lambda: post(tokens)), np.float32)
        finally:
            process.kill()


@pytest.mark.full
@pytest.mark.parametrize("name", [name for name, v in ENCODERS.items() if v.in_llama_cpp])
def test_llama_cpp_reads_the_converted_file_the_same_way(name, puna, encoder_folder, tmp_path):
    tokenizer, want = tokenizer_of(ENCODERS[name].config), stored(name, "results")
    if ENCODERS[name].pooling == "yes":
        tokens = [tokenizer.encode(QUESTION.format(*pair), add_special_tokens=False).ids for pair in PAIRS]
    else:
        tokens = [tokenizer.encode(*([text] if isinstance(text, str) else text)).ids for text in inputs_of(name)]
    with llama_server(convert(puna, encoder_folder(name), tmp_path / "m.gguf")) as compute:
        assert worst_error(compute(tokens)[:, : want.shape[1]], want) < GPU_TOLERANCE


@pytest.mark.full
def test_nomic_with_experts_agrees_with_llama_cpp(puna, tmp_path):
    """transformers lacks this form. Its second layer has the experts."""
    weights = {name: array for name, array in weights_of("nomic-bert").items() if ".mlp." not in name}
    shapes = {"0.mlp.fc1.weight": (256, WIDTH), "0.mlp.fc1.bias": (256,), "0.mlp.fc2.weight": (WIDTH, 256)}
    shapes |= {"0.attn.Wqkv.bias": (3 * WIDTH,), "1.mlp.router.layer.weight": (4, WIDTH)}
    shapes |= dict.fromkeys(["1.mlp.experts.mlp.w1", "1.mlp.experts.mlp.w2"], (4 * 256, WIDTH))
    weights |= seeded({f"encoder.layers.{name}": (shape, 0) for name, shape in shapes.items()})
    changes = {"moe_every_n_layers": 2, "num_experts": 4, "moe_top_k": 2, "activation_function": "gelu"}
    folder = write_encoder(tmp_path, "nomic-bert", changes, weights)
    tokens = [tokenizer_of(ENCODERS["nomic-bert"].config).encode(text).ids for text in TEXTS]
    with llama_server(convert(puna, folder, tmp_path / "m.gguf")) as compute:
        assert worst_error(embed(puna, folder, TEXTS, "--quant", "f32"), compute(tokens)) < GPU_TOLERANCE


# ---- Real weights ----

SENTENCES = [
    "A cat sleeps on the warm windowsill.",
    "query: ¿Cuántas personas viven en Lima? 利马",
    "Lima, the capital of Peru, has about ten million inhabitants.",
    " ".join(f"Step {i} of the recipe takes {i % 7} minutes." for i in range(48)),
]


def download(repository):
    from huggingface_hub import snapshot_download

    return snapshot_download(repository, allow_patterns=["*.json", "model.safetensors"], ignore_patterns="onnx/*")


@pytest.mark.full
@pytest.mark.parametrize("repository", ["sentence-transformers/all-MiniLM-L6-v2", "intfloat/e5-small-v2"])
def test_real_embeddings(repository, puna, tmp_path):
    from transformers import AutoModel, AutoTokenizer

    folder = download(repository)
    batch = AutoTokenizer.from_pretrained(folder)(SENTENCES, padding=True, return_tensors="pt")
    hidden = AutoModel.from_pretrained(folder)(**batch).last_hidden_state
    want = (hidden * batch.attention_mask[..., None]).sum(1).detach().numpy()
    want /= np.linalg.norm(want, axis=1, keepdims=True)
    file = convert(puna, folder, tmp_path / "m.gguf")
    for model, flags, least in ((folder, [], 0.9999), (file, [], 0.9999), (file, ["--quant", "q8_0"], 0.999)):
        cosine = (embed(puna, model, SENTENCES, "--embd-normalize", 2, *flags) * want).sum(1).min()
        print(repository, flags, cosine)
        assert cosine > least


@pytest.mark.full
def test_real_scores(puna, tmp_path):
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    folder = download("cross-encoder/ms-marco-MiniLM-L6-v2")
    pairs = [("How many people live in Lima?", sentence) for sentence in SENTENCES]
    batch = AutoTokenizer.from_pretrained(folder)(pairs, padding=True, return_tensors="pt")
    want = AutoModelForSequenceClassification.from_pretrained(folder)(**batch).logits.detach().numpy()
    for model in (folder, convert(puna, folder, tmp_path / "m.gguf")):
        error = np.abs(embed(puna, model, pairs) - want).max()
        print(want.ravel(), error)
        assert error < 0.01
