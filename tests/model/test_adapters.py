"""LoRA adapters against the same weights merged with numpy."""

import re

import gguf
import numpy as np
import pytest
from model.adapters import (
    EMBEDDINGS,
    FAMILY_NAMES,
    FIRST_OF_TYPE,
    NEW_TOKENS,
    PROMPT,
    Pair,
    merged,
    seeded_pairs,
    write_gguf_adapter,
    write_peft,
)
from model.files import write_folder, write_gguf
from model.measure import GPU_TOLERANCE, TOLERANCE, row_errors
from model.variants import VARIANTS, weights_of

from model import encoders


@pytest.fixture(scope="session")
def refused(tool):
    def run(model, adapter, scales="-"):
        done = tool("adapted")(model, "none", "f32", 1, adapter, 5, scales, check=False)
        assert done.returncode == 1, done.err
        return done.err.splitlines()[-1]

    return run


@pytest.fixture
def errors_from(logits, tmp_path):
    """Each row's error against a plain model that reads the same tokens."""

    def measure(got, config, weights):
        tokens = [*PROMPT, *got[len(PROMPT) - 1 : -1].argmax(axis=1)]
        return row_errors(got, logits(write_folder(tmp_path / "merged", config, weights), tokens, quant="f32"))

    return measure


def parts_of(name):
    """With an output matrix of its own, since merging into a tied one would change both of its uses."""
    config, weights = VARIANTS[name].config, weights_of(name)
    if not any(key.endswith("head.weight") for key in weights):
        table = next(key for key in weights if re.search(r"(embed_tokens|\.wte|\.embeddings)\.weight", key))
        weights = weights | {"lm_head.weight": weights[table]}
    return config | {"tie_word_embeddings": False}, weights


@pytest.mark.parametrize("name", FAMILY_NAMES)
def test_every_matrix_of_every_family(name, device, is_gpu, adapted, errors_from, folder_of, tmp_path):
    if not is_gpu and device != "CPU" and name not in ("llama", "qwen3moe"):
        pytest.skip("the CPU's levels share the graph")
    config, weights = parts_of(name)
    first, second = seeded_pairs(config, weights, 1), seeded_pairs(config, weights, 2, rank=7, targets=r"\.0\.")
    adapters = [write_peft(tmp_path / "first", first), write_peft(tmp_path / "second", second)]
    both, plain = adapted(folder_of(name), adapters, ["0.75,-1", "0"], device)
    (alone,) = adapted(folder_of(name), adapters, ["0.75,-1"], device)

    changed = merged(config, weights, (first, 0.75), (second, -1))
    for got, want in ((both, changed), (alone, changed), (plain, weights)):
        errors = errors_from(got, config, want)
        # On a GPU, a near tie between two experts may fall the other way.
        assert np.median(errors) < GPU_TOLERANCE if is_gpu else errors.max() < TOLERANCE
    assert np.median(row_errors(both, plain)) > 3 * GPU_TOLERANCE
    assert is_gpu or np.array_equal(both, alone)


@pytest.mark.parametrize("name", FAMILY_NAMES)
def test_a_peft_folder_fits_the_converted_model_too(name, adapted, folder_of, converted, tmp_path):
    adapter = write_peft(tmp_path, seeded_pairs(*parts_of(name), 1))
    np.testing.assert_array_equal(adapted(converted(name), [adapter]), adapted(folder_of(name), [adapter]))


@pytest.mark.parametrize("name", ["llama", "gpt2", "qwen3moe"])
def test_gguf_adapters(name, adapted, errors_from, folder_of, tmp_path):
    config, weights = parts_of(name)
    pairs = seeded_pairs(config, weights, 1)
    adapter = write_gguf_adapter(tmp_path / "a.gguf", config, pairs)
    for model in (folder_of(name), write_gguf(tmp_path / "m.gguf", config, weights)):
        (got,) = adapted(model, [adapter])
        assert errors_from(got, config, merged(config, weights, (pairs, 1))).max() < TOLERANCE


@pytest.mark.parametrize("name", ["llama", "gpt2", FIRST_OF_TYPE["qwen3_5_text"], FIRST_OF_TYPE["deepseek_v3"]])
@pytest.mark.parametrize("quant", ["f32", "q4_0"])
def test_a_scale_of_zero_gives_the_base_models_bits(name, quant, adapted, logits, folder_of, tmp_path):
    adapter = write_peft(tmp_path, seeded_pairs(*parts_of(name), 1, targets=r"^(?!.*\.experts\.)"))
    _, zero = adapted(folder_of(name), [adapter], ["1", "0"], quant=quant)
    np.testing.assert_array_equal(zero, logits(folder_of(name), PROMPT, quant=quant, new_tokens=NEW_TOKENS))


@pytest.mark.parametrize("kind", ["F16", "BF16", "Q8_0"])
def test_types_of_an_adapter(kind, adapted, errors_from, folder_of, tmp_path):
    config, weights = parts_of("llama")
    pairs, stored = seeded_pairs(config, weights, 1, rank=32, alpha=32), gguf.GGMLQuantizationType[kind]
    pairs = {module: pair for module, pair in pairs.items() if not re.search(EMBEDDINGS, module)}
    # An alpha of zero stands for the rank.
    (got,) = adapted(folder_of("llama"), [write_gguf_adapter(tmp_path / "a.gguf", config, pairs, 0, kind)])
    for pair in pairs.values():
        pair.a, pair.b = (gguf.dequantize(gguf.quantize(half, stored), stored) for half in (pair.a, pair.b))
    assert errors_from(got, config, merged(config, weights, (pairs, 1))).max() < TOLERANCE


@pytest.mark.parametrize("is_rslora", [False, True])
def test_ranks_and_alphas_by_module(is_rslora, adapted, errors_from, folder_of, tmp_path):
    config, weights = parts_of("qwen3moe")
    alphas = {r"layers\.1\.self_attn\.q_proj": 3, "q_proj": 20, "proj": 1000, r"experts\.[14]\.up_proj": 12.5}
    pairs = seeded_pairs(config, weights, 1) | seeded_pairs(config, weights, 2, 9, targets=r"v_proj|\.2\.down_proj")
    del pairs["model.layers.0.mlp.experts.3.gate_proj"]
    for module, pair in pairs.items():
        alpha = 20 if "q_proj" in module else 12.5 if re.search(r"s\.[14]\.up_proj", module) else 8
        pair.scale = (3 if "1.self_attn.q_proj" in module else alpha) / len(pair.a) ** (0.5 if is_rslora else 1)
    adapter = write_peft(tmp_path / "a", pairs, alpha_pattern=alphas, rank_pattern={"v_proj": 9}, use_rslora=is_rslora)
    (got,) = adapted(folder_of("qwen3moe"), [adapter])
    assert errors_from(got, config, merged(config, weights, (pairs, 1))).max() < TOLERANCE


@pytest.mark.parametrize("name", ["bert", "nomic-bert", "modern-bert"])
def test_encoders(name, puna, tmp_path):
    config, weights = encoders.ENCODERS[name].config, encoders.weights_of(name)
    pairs = seeded_pairs(config, weights, 1, targets=r"layers?\.\d")
    base = encoders.write_encoder(tmp_path / "base", name)
    whole = encoders.write_encoder(tmp_path / "merged", name, weights=merged(config, weights, (pairs, 1)))
    got, want, plain = (
        encoders.embed(puna, model, encoders.TEXTS, "--quant", "f32", *flags)
        for model, *flags in ([base, "--lora", write_peft(tmp_path / "a", pairs)], [whole], [base])
    )
    assert row_errors(got, want).max() < TOLERANCE < row_errors(got, plain).min() / 10


def test_experts_saved_the_other_way_round(adapted, folder_of, tmp_path):
    """As PEFT does for Llama 4. Its gate and up matrices are square here, so only the third shows it."""
    pairs = seeded_pairs(*parts_of("llama4"), 1, targets=r"\.experts\.")
    turned = {module: Pair(pair.b.swapaxes(1, 2), pair.a.swapaxes(1, 2), 2) for module, pair in pairs.items()}
    got, expected = (adapted(folder_of("llama4"), [write_peft(tmp_path, each)]) for each in (turned, pairs))
    np.testing.assert_array_equal(got, expected)


def test_folders_as_people_have_them(adapted, folder_of, tmp_path):
    config, weights = parts_of("llama")
    pairs = seeded_pairs(config, weights, 1)
    expected = adapted(folder_of("llama"), [write_peft(tmp_path / "plain", pairs)])

    untrained = Pair(np.ones((4, 8), np.float32), np.zeros((8, 4), np.float32), 1)
    nested = {module.replace("model.", "model.language_model.", 1): pair for module, pair in pairs.items()}
    copy = {"base_model.model.lm_head.base_layer.weight": weights["lm_head.weight"]}
    folder = write_peft(tmp_path / "m\u00e9 lora", nested | {"vision_tower.q_proj": untrained}, extra=copy)
    settings = folder / "adapter_config.json"
    settings.write_bytes(b"\xef\xbb\xbf" + settings.read_bytes().replace(b"\n", b"\r\n"))
    for path in (f"{folder}/", folder / "adapter_model.safetensors"):
        np.testing.assert_array_equal(adapted(folder_of("llama"), [path]), expected)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"use_dora": True}, "'use_dora' (DoRA)"),
        ({"use_qalora": True}, "use_qalora"),
        ({"modules_to_save": ["lm_head"]}, "modules_to_save"),
        ({"bias": "all"}, "'bias'"),
        ({"lora_bias": True}, "lora_bias"),
        ({"layer_replication": [[0, 2]]}, "layer_replication"),
        ({"trainable_token_indices": [0]}, "trainable_token_indices"),
        ({"alora_invocation_tokens": [5]}, "alora_invocation_tokens"),
        ({"init_lora_weights": "pissa_niter_4"}, "pissa_niter_4"),
        ({"peft_type": "IA3"}, "IA3"),
        ({"lora_alpha": "8"}, "lora_alpha"),
        ({"use_rslora": "yes"}, "use_rslora"),
        ({"alpha_pattern": {"(": 1}}, "regular expression"),
        ({"extra": {"base_model.model.model.norm.weight": np.ones(128, np.float32)}}, "model.norm.weight"),
        ({"extra": {"x.lora_B.weight": np.ones((2, 2), np.float32)}}, "'x.lora_B.weight' lacks"),
    ],
)
def test_what_is_not_applied_is_refused(settings, words, refused, folder_of, tmp_path):
    adapter = write_peft(tmp_path, seeded_pairs(*parts_of("llama"), 1, targets="q_proj"), **settings)
    message = refused(folder_of("llama"), adapter)
    assert str(adapter) in message and words in message, message


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda w, t: w.add_type("model"), "not an adapter"),
        (lambda w, t: w.add_string("adapter.type", "control_vector"), "control_vector"),
        (lambda w, t: w.add_array("adapter.alora.invocation_tokens", [5]), "aLoRA"),
        (lambda w, t: w.add_string("general.architecture", "qwen2"), "architecture qwen2, not llama"),
        (lambda w, t: t.update({"blk.0.attn_norm.weight": np.ones(128, np.float32)}), "blk.0.attn_norm.weight"),
        (lambda w, t: t.pop("blk.1.attn_q.weight.lora_a"), "blk.1.attn_q.weight.lora_b"),
        (lambda w, t: t["blk.1.attn_q.weight.lora_a"].fill(np.inf), "not finite"),
        (lambda w, t: t.update({"blk.1.attn_q.weight.lora_a": np.ones((5, 128), np.float32)}), "an A of 5 x 128"),
        (lambda w, t: t.clear(), "changes none"),
    ],
)
def test_bad_gguf_adapters(edit, words, refused, folder_of, tmp_path):
    config, weights = parts_of("llama")
    pairs = seeded_pairs(config, weights, 1, targets="q_proj")
    message = refused(folder_of("llama"), write_gguf_adapter(tmp_path / "a.gguf", config, pairs, edit=edit))
    assert "a.gguf" in message and words in message, message


@pytest.mark.parametrize(
    ("module", "inputs"),
    [("model.layers.0.mlp.up_proj", 96), ("model.layers.2.mlp.up_proj", 128), ("transformer.h.0.mlp.c_fc", 128)],
)
def test_an_adapter_for_another_base_is_refused_by_name(module, inputs, refused, folder_of, tmp_path):
    pairs = seeded_pairs(*parts_of("llama"), 1, targets="q_proj")
    pairs[module] = Pair(np.ones((4, inputs), np.float32), np.ones((256, 4), np.float32), 1)
    message = refused(folder_of("llama"), write_peft(tmp_path, pairs))
    assert f"{tmp_path} is not an adapter for {folder_of('llama')}" in message
    assert module in message and message.endswith("tiny/base")


def test_missing_files_and_bad_scales(refused, folder_of, tmp_path):
    model, adapter = (
        folder_of("llama"),
        write_peft(tmp_path / "a", seeded_pairs(*parts_of("llama"), 1, targets="q_proj")),
    )
    assert "scales for 2 adapters" in refused(model, adapter, "1,1")
    assert all("must be from -1000 to 1000" in refused(model, adapter, scale) for scale in ("nan", "1e30"))
    assert "at most 64" in refused(model, ",".join(["a"] * 65))
    assert "adapter_config.json is missing" in refused(model, model)
    assert "nowhere.gguf" in refused(model, tmp_path / "nowhere.gguf")
    (adapter / "adapter_model.safetensors").rename(adapter / "adapter_model.bin")
    assert ".bin files are not read" in refused(model, adapter)
