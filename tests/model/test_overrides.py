"""Flags that override a model's keys must give the model whose config says the same, which transformers vouches for."""

import math

import pytest
from model.files import write_folder, write_gguf
from model.variants import TUNED_YARN, VARIANTS, YARN, decoder, weights_of

LINEAR = {"rope_scaling": {"type": "linear", "factor": 4.0}}
YARN_FLAGS = "--rope-scaling yarn --rope-scale 8 --rope-freq-base 1000 --yarn-orig-ctx 32"
TUNING = f"--yarn-beta-fast 2 --yarn-beta-slow 0.05 --yarn-attn-factor {0.8 / (1 + 0.1 * math.log(8))}"
UNSET = "--rope-freq-base 0 --rope-freq-scale 0 --yarn-orig-ctx 0 --yarn-ext-factor -1 --yarn-beta-fast -1"


@pytest.fixture(scope="module")
def reply(puna):
    def run(model, flags="", **options):
        sampling = ["--raw", "-p", "the quick brown fox " * 3, "-n", 24, "--temp", 0, "--ignore-eos"]
        return puna("run", "-m", model, "-dev", "none", "-t", 1, "--quant", "f32", *sampling, *flags.split(), **options)

    return run


def both_forms(folder, settings):
    folder.mkdir()
    config, weights = decoder("llama", **settings), weights_of("llama")
    return write_folder(folder, config, weights), write_gguf(folder / "m.gguf", config, weights)


@pytest.mark.parametrize(
    ("own", "flags", "wanted"),
    [
        ({}, "--rope-freq-base 500", {"rope_theta": 500.0}),
        ({}, "--rope-scale 4", LINEAR),
        ({}, "--rope-scale 2 --rope-freq-scale 0.25", LINEAR),
        ({}, "--rope-scaling yarn --rope-scale 4 --yarn-ext-factor 0", LINEAR),
        (LINEAR, "--rope-scaling none", {}),
        ({}, YARN_FLAGS, {"rope_parameters": YARN}),
        ({"rope_parameters": YARN}, TUNING, {"rope_parameters": TUNED_YARN}),
        (
            {},
            "--override-kv llama.rope.scaling.type=str:linear,llama.rope.scaling.factor=float:4 "
            "--override-kv llama.attention.layer_norm_rms_epsilon=float:0.25",
            LINEAR | {"rms_norm_eps": 0.25},
        ),
    ],
)
def test_flags_equal_the_config(reply, tmp_path, own, flags, wanted):
    for model, reference in zip(both_forms(tmp_path / "own", own), both_forms(tmp_path / "as", wanted), strict=True):
        assert reply(model).stdout != reply(model, flags).stdout == reply(reference).stdout


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return both_forms(tmp_path_factory.mktemp("overrides") / "m", {"rope_parameters": YARN})


def test_zero_and_minus_one_leave_the_models_values(reply, models):
    assert reply(models[1], UNSET).stdout == reply(models[1]).stdout


def test_the_tokenizer_of_a_gguf_file_obeys(puna, models):
    def ids(flag):
        key = f"tokenizer.ggml.add_bos_token=bool:{flag}"
        return puna("tokenize", "-m", models[1], "-p", "a", "--ids", "--override-kv", key).out

    assert ids("true") == "[1, " + ids("false")[1:]


def test_a_string_may_hold_commas_and_a_new_key_is_reported(puna, models):
    keys = "tokenizer.chat_template=str:{{ [1, 2] }},x,llama.contxt_length=int:9"
    done = puna("run", "-m", models[1], "-dev", "none", "-p", "a", "-n", 0, "--display-prompt", "--override-kv", keys)
    assert done.out.startswith("[1, 2],x") and "no key 'llama.contxt_length'" in done.err


@pytest.mark.parametrize(
    ("form", "key", "message"),
    [
        (1, "llama.block_count=int:3", "loads as it is, so check --override-kv"),
        (1, "llama.block_count=str:2", "must hold a whole number"),
        (1, "general.architecture=str:gpt2", "cannot be overridden"),
        (0, "tokenizer.ggml.add_bos_token=bool:false", "tokenizer_config.json"),
    ],
)
def test_bad_overrides_are_explained(reply, models, form, key, message):
    done = reply(models[form], f"--override-kv {key}", check=False)
    assert done.returncode == 1 and message in done.err and "download" not in done.err


@pytest.mark.parametrize("threads", ["-t 1 -tb 3", "-t 3 -tb 1"])
def test_batch_threads_change_no_token(reply, models, threads):
    done = reply(models[1], threads)
    assert done.stdout == reply(models[1]).stdout and f"prompts and batches: {threads[-1]}" in done.err


def test_a_short_context_takes_longropes_short_factors(reply, tmp_path):
    def model(name, long, short):
        rope = {"type": "longrope", "long_factor": [long] * 24, "short_factor": [short] * 24}
        config = VARIANTS["phi3-longrope"].config | {"rope_scaling": rope, "original_max_position_embeddings": 128}
        return write_folder(tmp_path / name, config, weights_of("phi3-longrope"))

    both = model("both", 9.0, 1.0)
    short, long = reply(model("short", 1.0, 1.0)).stdout, reply(model("long", 9.0, 9.0)).stdout
    assert short != long
    assert [reply(both, flags).stdout for flags in ("-c 128", "-c 129", "")] == [short, long, long]
