"""Split models against the same model in one piece, which test_families.py holds to transformers."""

import functools
import re
import sys
from dataclasses import replace

import numpy as np
import pytest
from conftest import ROOT
from model.encoders import TEXTS, embed, write_encoder
from model.files import write_folder
from model.measure import GPU_TOLERANCE
from model.predictors import as_published
from model.variants import VARIANTS
from split.conftest import SANITIZED

sys.path.append(str(ROOT / "bench"))
import synth_model

# Dense with 4 layers and with odd sizes, experts, latent attention, and two hybrids.
CHOSEN = ["smollm3", "llama-odd-sizes", "qwen2moe", "deepseek3", "qwen35moe", "nemotron-h"]
ROUNDING = 1e-4  # of F32, over the logits' spread


def distance(got, want):
    return np.sqrt(np.mean((got - want) ** 2)) / want.std()


@pytest.fixture(scope="module")
def whole(results, family):
    return functools.cache(lambda name: results([family(name)])[0][0])


def check(names, got, whole, mode):
    limit = ROUNDING if mode == "tensor" else 0
    assert [name for name, logits in zip(names, got, strict=True) if distance(logits, whole(name)) > limit] == []


@pytest.mark.parametrize("mode", ["layer", "tensor"])
@pytest.mark.parametrize("ranks", [3] if SANITIZED else [2, 3, 4])
def test_ranks(ranks, mode, results, family, whole):
    got, log = results([family(name) for name in CHOSEN], mode, shares=",".join("1" * ranks), ranks=ranks)
    check(CHOSEN, got, whole, mode)
    assert log.count(f"rank {ranks - 1} (CPU)") == len(CHOSEN)


def test_layers_that_pass_on_more_than_the_residual(results, family, whole):
    names = ["gemma4-per-layer-shared-kv", "glm-dsa", "deepseek4"]
    check(names, results([family(name) for name in names], "layer", "CPU,CPU,CPU")[0], whole, "layer")


SLOW = [("layer", "1,2"), ("tensor", "1,1"), ("tensor", "1,9"), ("tensor", "1,1,1,1,1,1,1")]


@pytest.mark.parametrize(
    ("mode", "shares"), [("tensor", "2,1,1"), *(pytest.param(*case, marks=pytest.mark.full) for case in SLOW)]
)
def test_every_family(mode, shares, results, family, whole, request):
    names = list(VARIANTS)[:: 6 if SANITIZED and not request.config.getoption("--full") else 1]
    devices = re.sub(r"\d", "CPU", shares)
    check(names, results([family(name) for name in names], mode, devices, shares)[0], whole, mode)


@pytest.mark.parametrize("name", ["llama", "qwen2moe", "deepseek3", "qwen35moe", "kimi-linear", "lfm2"])
def test_a_layer_has_two_sums(name, puna, family):
    plan = puna("fit", "-m", family(name), "-dev", "CPU,CPU", "-sm", "tensor").out
    assert f"with {2 * VARIANTS[name].config['num_hidden_layers']} sums" in plan


def test_the_output_is_divided_for_a_predictor_too(puna, tmp_path):
    run = ["run", "-m", write_folder(tmp_path, *as_published("glm4moe")), "-dev", "CPU,CPU", "-sm", "tensor", "--raw"]
    logs = [puna(*run, "-p", "Hi", "-n", 1, "-v", "--spec-type", kind).err for kind in ("none", "draft-mtp")]
    without, drafting = (sizes(log[log.index("share 0") :], "weights") for log in logs)
    assert drafting == without


def sizes(plan, part):
    units = {"KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30}
    return [float(number) * units[unit] for number, unit in re.findall(rf"{part} ([\d.]+) (.iB)", plan)]


@pytest.fixture(scope="module")
def quantised(tmp_path_factory):
    """Widths of three K-quant blocks, and two KV heads. All experts are used, so no near tie matters."""

    @functools.cache
    def write(experts):
        path = tmp_path_factory.mktemp("quantised") / "model.gguf"
        base = synth_model.SHAPES["tiny-moe" if experts else "tiny"]
        shape = replace(
            base, layers=2, heads=8, kv_heads=2, head_size=128, ffn=768, experts=experts, experts_used=experts
        )
        with pytest.MonkeyPatch.context() as patch:
            patch.setitem(synth_model.SHAPES, "tiny", shape)
            synth_model.write(str(path), "tiny", "Q4_K_M", 0)
        return path

    return write


@pytest.mark.parametrize("experts", [0, 4])
@pytest.mark.parametrize("shares", [2, 4])
def test_quantised_weights_and_the_cache_are_divided(shares, experts, quantised, results):
    (want,), alone = results([quantised(experts)], quant="-")
    (got,), log = results([quantised(experts)], "tensor", ",".join(["CPU"] * shares), quant="-")
    assert 0 < distance(got, want) < 0.02  # activations are rounded to 8 bits, and now and then the other way
    assert max(sizes(log, "weights")) < (1 / shares + 0.08) * sizes(alone, "weights")[0]
    assert max(sizes(log, "cache")) < 0.51 * sizes(alone, "cache")[0]


@pytest.mark.parametrize("mode", ["layer", "tensor"])
def test_encoders(mode, puna, tmp_path):
    model, texts = write_encoder(tmp_path, "bert"), TEXTS * 3
    want = embed(puna, model, texts, "--quant", "f32")
    got = embed(puna, model, texts, "--quant", "f32", "-dev", "CPU,CPU", "-sm", mode)
    assert distance(got, want) <= (0.002 if mode == "tensor" else 0)


@pytest.mark.parametrize("mode", ["layer", "tensor"])
@pytest.mark.parametrize("devices", ["GPU", "GPU,GPU", "GPU,GPU,GPU", "GPU,CPU", "CPU,GPU"])
def test_on_a_gpu(devices, mode, tool, results, family, whole):
    """One share alone sums over NCCL, if that is installed."""
    gpus = re.findall(r"(\S+) gpu", tool("logits")().out)
    if not gpus:
        pytest.skip("needs a GPU")
    names = ["smollm3", "llama-odd-sizes", "qwen2moe", "deepseek3", "qwen35", "nemotron-h"]
    got, log = results([family(name) for name in names], mode, devices.replace("GPU", gpus[0]))
    if mode == "tensor":
        by_itself = "sums use NCCL" if devices == "GPU" and "cannot use NCCL" not in log else "sums use copies"
        assert (by_itself if "CPU" not in devices and "CUDA" in gpus[0] else "sums pass through the host") in log
    assert max(distance(logits, whole(name)) for name, logits in zip(names, got, strict=True)) < GPU_TOLERANCE
