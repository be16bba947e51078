"""SmolLM2 and GPT-2 from the hub: against transformers, and beside llama.cpp on quantised files."""

import json
from pathlib import Path

import gguf
import numpy as np
import pytest
from model.files import gguf_name, rearrange, write_gguf
from model.measure import centre, centred_rms_error, divergence, median_row_error, rms_error, row_errors

from model import llama_cpp

pytestmark = pytest.mark.full

# GPT-2's width is a multiple of 256, so its K mixes hold K types throughout. Most of SmolLM2's fall back.
REPOSITORIES = {"gpt2": "openai-community/gpt2", "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct"}
MIXES = ["Q8_0", "Q6_K", "Q5_K_M", "Q4_K_M", "Q5_1", "Q5_0", "Q4_1", "Q4_0"]
# In GPT-2 the output matrix causes most of the error, which would hide that of the layers.
MIXES += ["Q4_0-layers", "Q4_K_M-layers"]

TEXT = """The road over the pass opens in May, when the last snow has left the bends below the lake. Herders take it
first, then the trucks that bring flour, diesel and letters to the three villages on the far side. In 1987 a slide
closed it for 41 days, and people still argue about whose idea it was to carry the school's piano across on poles.

"Why is the sky darker up here?" a child asked the driver. He said that there is less air above to scatter the light.

def mean(values):
    if not values:
        raise ValueError("no values")
    return sum(values) / len(values)

Le marché ouvre à six heures; on y vend du fromage, des pommes de terre et de la laine. Prices rose by 3.5% last year,
according to the cooperative, which keeps its accounts in a green notebook and has never been audited. Visitors should
bring water, a warm coat and small change, and should not expect the bus to leave at the time painted on its door."""


class RealModel:
    def __init__(self, folder, scratch):
        from tokenizers import Tokenizer

        self.folder, self.scratch = folder, scratch
        self.config = json.loads((folder / "config.json").read_text())
        self.tokens = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(TEXT).ids
        model = self.load()
        self.logits = self.run(model)
        weights = {name: weight.detach().numpy() for name, weight in model.named_parameters()}
        self.gguf = write_gguf(scratch / "F32.gguf", self.config, weights)

    def load(self):
        from transformers import AutoModelForCausalLM

        return AutoModelForCausalLM.from_pretrained(self.folder, dtype="float32").eval().requires_grad_(False)

    def run(self, model):
        import torch

        torch.set_num_threads(1)
        return model(torch.tensor([self.tokens])).logits[0].numpy()

    def exact_logits(self, path):
        """What transformers computes in F32 from the weights in a quantised file."""
        model, tensors = self.load(), {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}
        for name, weight in model.named_parameters():
            tensor = tensors.pop(gguf_name(self.config, name))
            values = gguf.dequantize(tensor.data, tensor.tensor_type)
            weight.data = weight.new_tensor(rearrange(self.config, name, values, undo=True))
        assert not tensors
        return self.run(model)


@pytest.fixture(scope="module", params=REPOSITORIES)
def real(request, tmp_path_factory):
    from huggingface_hub import hf_hub_download

    try:
        names = ("config.json", "tokenizer.json", "model.safetensors")
        paths = [hf_hub_download(REPOSITORIES[request.param], name) for name in names]
    except OSError as error:
        if request.param == "gpt2":
            raise
        pytest.skip(f"SmolLM2 cannot be downloaded: {error}")
    model = RealModel(Path(paths[0]).parent, tmp_path_factory.mktemp(request.param))
    yield model
    model.gguf.unlink()


def test_logits_match_transformers(real, device, is_gpu, logits):
    count = 24 if device in ("ref", "CPU-scalar") else len(real.tokens)  # they are slow
    for model in (real.folder, real.gguf):
        got, want = logits(model, real.tokens[:count], device, "f32"), real.logits[:count]
        # Rounding keys and values to F16 shifts a few of GPT-2's rows as a whole, in transformers too.
        typical, worst = np.median(row_errors(got, want)), row_errors(centre(got), centre(want)).max()
        print(f"median error {typical:.5f}, worst centred error {worst:.5f}")
        assert max(typical, worst) < (0.2 if is_gpu else 0.01), model


@pytest.mark.parametrize(("quant", "mix"), [("-", "Q8_0"), ("q4_0", "Q4_0")], ids=["default", "q4_0"])
def test_quantising_while_loading_is_as_good_as_llama_quantize(real, quant, mix, logits):
    path = llama_cpp.quantize(real.gguf, real.scratch / "mix.gguf", mix)
    theirs = divergence(logits(path, real.tokens), real.logits)
    ours = divergence(logits(real.folder, real.tokens, quant=quant), real.logits)
    path.unlink()
    print(f"divergence {ours:.5f}, against {theirs:.5f} from the {mix} file")
    assert ours < 1.25 * theirs


@pytest.mark.parametrize("mix", MIXES)
def test_arithmetic_is_as_exact_as_llama_cpps(real, mix, logits):
    """Prints Puna's error over llama.cpp's: in the median row, centred, as a divergence, and raw."""
    path = llama_cpp.quantize(real.gguf, real.scratch / "mix.gguf", mix)
    exact = real.exact_logits(path)
    results = logits(path, real.tokens), llama_cpp.logits(path, real.tokens)
    path.unlink()
    measures = median_row_error, centred_rms_error, divergence, rms_error
    errors = [[measure(result, exact) for result in results] for measure in measures]
    print(mix, *(f"{ours:.2g} / {theirs:.2g} = {ours / theirs:.2f}" for ours, theirs in errors), sep="; ")
    median, centred = (ours / theirs for ours, theirs in errors[:2])
    assert median <= 1.1
    if real.config["model_type"] != "gpt2":
        assert centred <= 1.1
    elif not mix.endswith("-layers"):
        assert centred <= 0.25  # the huge channels of GPT-2's last norm get a remainder
    # Otherwise four rows make up half of the squared error, and any change in rounding moves it by a third.
