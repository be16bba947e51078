"""Adapters that PEFT itself has made, against what PEFT and llama.cpp compute with them."""

import json
import sys

import numpy as np
import pytest
from model.adapters import FAMILY_NAMES, PROMPT, seeded_pairs, write_gguf_adapter
from model.files import write_gguf
from model.measure import TOLERANCE, row_errors
from model.variants import VARIANTS, weights_of

from model import llama_cpp

pytestmark = pytest.mark.full


def train(name, folder, **settings):
    """Saves a random adapter of all that PEFT can adapt, and returns the model that has it."""
    peft, torch = pytest.importorskip("peft"), pytest.importorskip("torch")
    from model.make_reference import load

    model = load(VARIANTS[name].config, weights_of(name), folder / "base")
    kinds = ("Linear", "Conv1D", "Embedding")
    modules = [
        key
        for key, module in model.named_modules()
        if any(kind.__name__ in kinds for kind in type(module).__mro__)
        and not key.endswith(("wpe", "mixer.out_proj", "feed_forward.router"))
    ]
    parameters = [key for key, value in model.named_parameters() if ".experts." in key and value.ndim == 3]
    torch.manual_seed(1)
    config = peft.LoraConfig(r=4, lora_alpha=6, target_modules=modules, target_parameters=parameters, **settings)
    model = peft.get_peft_model(model, config).eval()
    for key, value in model.named_parameters():
        if "lora_" in key:
            torch.nn.init.normal_(value, std=0.06)
    model.save_pretrained(folder / "adapter")
    return model


def logits_of(model, got):
    import torch

    with torch.no_grad():
        tokens = [*PROMPT, *got[len(PROMPT) - 1 : -1].argmax(axis=1)]
        return model(torch.tensor([tokens]), use_cache=False).logits[0].numpy()


# transformers renames all of DeepSeek-V4's modules, and takes LongRoPE's factors by the prompt's length.
NAMES = [name for name in FAMILY_NAMES if not VARIANTS[name].twin and name not in ("deepseek4", "phi3-longrope")]
CASES = [(name, {}) for name in [*NAMES, "phi3-short-factors-window"]]
PATTERNS = {"rank_pattern": {"v_proj": 9}, "alpha_pattern": {r"1\.mlp\.up_proj": 20, "up_proj": 2}, "use_rslora": True}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("name", "settings"), [*CASES, ("llama", PATTERNS)])
def test_logits_match_peft(name, settings, adapted, tmp_path):
    model = train(name, tmp_path, **settings)
    got, plain = adapted(tmp_path / "base", [tmp_path / "adapter"], ["1", "0"])
    assert row_errors(got, logits_of(model, got)).max() < TOLERANCE
    assert np.median(row_errors(got, plain)) > 10 * TOLERANCE


@pytest.mark.filterwarnings("ignore")
def test_llama_cpps_converter_and_server(adapted, converted, tmp_path):
    prefix = llama_cpp.prefix()
    converter = next((path for home in (prefix / "bin", prefix.parent) for path in home.glob("convert_lora*")), None)
    if not converter:
        pytest.skip("this llama.cpp comes without convert_lora_to_gguf.py")
    model, adapter = train("llama", tmp_path), tmp_path / "adapter.gguf"
    config = VARIANTS["llama"].config | {"architectures": ["LlamaForCausalLM"]}
    (tmp_path / "base/config.json").write_text(json.dumps(config))
    llama_cpp.run(sys.executable, converter, "--base", tmp_path / "base", "--outfile", adapter, tmp_path / "adapter")
    whole, half = adapted(converted("llama"), [adapter], ["1", "0.5"])
    assert row_errors(whole, logits_of(model, whole)).max() < TOLERANCE

    theirs = llama_cpp.logits(converted("llama"), PROMPT, adapter, 0.5)
    assert row_errors(half[: len(PROMPT)], theirs).max() < TOLERANCE


def test_experts_match_llama_cpp(adapted, tmp_path):
    config, weights = VARIANTS["qwen3moe"].config | {"norm_topk_prob": True}, weights_of("qwen3moe")
    model = write_gguf(tmp_path / "m.gguf", config, weights)
    adapter = write_gguf_adapter(tmp_path / "a.gguf", config, seeded_pairs(config, weights, 1, targets="mlp"))
    (got,) = adapted(model, [adapter])
    assert row_errors(got[: len(PROMPT)], llama_cpp.logits(model, PROMPT, adapter)).max() < TOLERANCE
