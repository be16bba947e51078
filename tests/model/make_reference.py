"""Remakes reference.npz: what transformers computes for each variant. Needs PyTorch."""

import itertools
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCausalLM

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from model.files import write_folder
from model.variants import EOS, KEPT_ROWS, NEW_TOKENS, PROMPT_TOKENS, REFERENCE, VARIANTS, VOCAB, noise, weights_of

# A choice of token or of expert must win by this many standard deviations, so that rounding cannot change it.
MARGIN = 0.12


def is_clear(scores, chosen):
    ranked = scores.sort(descending=True).values
    return ranked[chosen - 1] - ranked[chosen] > MARGIN * scores.std()


def run(model, tokens):
    """The logits, or None if the last token's experts are a close call."""
    used = getattr(model.config, "num_experts_per_tok", None)
    output = model(torch.tensor([tokens]), use_cache=False, **({"output_router_logits": True} if used else {}))
    if used and not all(is_clear(layer[-1], used) for layer in output.router_logits):
        return None
    return output.logits[0]


def continue_greedily(model, prompt):
    """Logits for the prompt and the tokens after it, or None after a close call or the end of the reply."""
    tokens = list(prompt)
    for _ in range(NEW_TOKENS):
        logits = run(model, tokens)
        if logits is None or not is_clear(logits[-1], 1) or logits[-1].argmax() == EOS:
            return None
        tokens.append(int(logits[-1].argmax()))
    return logits


def reference_for(name, model):
    draws = (int(abs(noise(f"{name} {i}", (1,))[0]) * 10000) % VOCAB for i in itertools.count())
    prompt = []
    while len(prompt) < PROMPT_TOKENS - 1:
        token = next(draws)
        if not hasattr(model.config, "num_experts_per_tok") or run(model, [*prompt, token]) is not None:
            prompt.append(token)
    for token in range(3, VOCAB):
        if (logits := continue_greedily(model, [*prompt, token])) is not None:
            return np.array([*prompt, token], np.int16), logits[KEPT_ROWS].numpy().astype(np.float16)
    sys.exit(f"{name}: every prompt leads to a close call")


def load(name, folder):
    write_folder(folder, VARIANTS[name].config, weights_of(name))
    options = {"dtype": torch.float32, "attn_implementation": "eager", "output_loading_info": True}
    model, report = AutoModelForCausalLM.from_pretrained(folder, **options)
    assert not any(report.values()), report
    return model.eval()


def main():
    torch.set_num_threads(1)
    arrays = {}
    for name in VARIANTS:
        with tempfile.TemporaryDirectory() as folder, torch.no_grad():
            arrays[f"{name}.prompt"], arrays[f"{name}.logits"] = reference_for(name, load(name, Path(folder)))
    np.savez_compressed(REFERENCE, **arrays)


if __name__ == "__main__":
    main()
