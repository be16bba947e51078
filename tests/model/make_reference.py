"""make_reference.py [TABLE...] remakes families/TABLE.npz, encoders.npz or predictors.npz from transformers.

Needs PyTorch.
"""

import itertools
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import load_file
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoModelForSequenceClassification
from transformers.modeling_layers import MtpLayer
from transformers.utils import logging

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from model.files import write_folder
from model.variants import (
    EOS,
    FAMILIES,
    KEPT_ROWS,
    NEW_TOKENS,
    PROMPT_TOKENS,
    TABLES,
    VARIANTS,
    VOCAB,
    noise,
    reference_of,
    seeded,
    weights_of,
)

from model import encoders, predictors

# A choice of token or of experts must win by this many standard deviations, so that rounding cannot change it.
MARGIN = 0.12
ATTEMPTS = 2000


def close_calls(scores, chosen):
    """The rows in which the best `chosen` barely win. Masked scores, of zero or minus infinity, do not count."""
    scores = scores.reshape(-1, scores.shape[-1]).float().numpy()
    if chosen >= scores.shape[1]:
        return []
    ranked = -np.sort(-scores)
    spread = np.ma.masked_where((scores == 0) | np.isinf(scores), scores).std(axis=1).filled(0)
    return np.flatnonzero(ranked[:, chosen - 1] - ranked[:, chosen] <= MARGIN * spread).tolist()


class Routing(torch.overrides.TorchFunctionMode):
    """Notes the tokens whose experts, or groups of them, are a close call."""

    def __init__(self, tokens):
        super().__init__()
        self.tokens, self.close = tokens, set()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function in (torch.topk, torch.Tensor.topk) and args[0].shape[:-1].numel() == self.tokens:
            self.close.update(close_calls(args[0], kwargs.get("k") or args[1]))
        return function(*args, **kwargs)


def run(model, tokens):
    """The logits, and the first token whose routing is a close call, if any."""
    with Routing(len(tokens)) as routing:
        logits = model(torch.tensor([tokens]), use_cache=False).logits[0]
    return logits, min(routing.close, default=None)


def reference_for(name, model):
    """Draws a prompt's tokens again until neither it nor its greedy continuation has a close call."""
    draws = (3 + int(abs(noise(f"{name} {i}", (1,))[0]) * 10000) % (VOCAB - 3) for i in itertools.count())
    tokens = list(itertools.islice(draws, PROMPT_TOKENS))
    for attempt in range(ATTEMPTS):
        logits, close = run(model, tokens)
        if close is None and len(tokens) == PROMPT_TOKENS + NEW_TOKENS - 1:
            return np.array(tokens[:PROMPT_TOKENS], np.int16), logits[KEPT_ROWS].numpy().astype(np.float16)
        if close is None and not close_calls(logits[-1], 1) and logits[-1].argmax() != EOS:
            tokens.append(int(logits[-1].argmax()))
            continue
        # Now and then an earlier token changes too, in case no last one will do.
        del tokens[PROMPT_TOKENS:]
        tokens[min(PROMPT_TOKENS if close is None else close, PROMPT_TOKENS - 1 - (attempt % 50 == 49))] = next(draws)
    sys.exit(f"{name}: every prompt leads to a close call")


def tensors_of(config, folder, auto_class=AutoModelForCausalLM):
    """The shape of each tensor that transformers saves, and whether it starts as ones."""
    (folder / "config.json").write_text(json.dumps(config))
    auto_class.from_config(AutoConfig.from_pretrained(folder), dtype=torch.float32).save_pretrained(folder)
    return {name: (t.shape, int((t == 1).all())) for name, t in sorted(load_file(folder / "model.safetensors").items())}


def load(config, weights, folder, auto_class=AutoModelForCausalLM):
    options = {"dtype": torch.float32, "attn_implementation": "eager", "output_loading_info": True}
    model, report = auto_class.from_pretrained(write_folder(folder, config, weights), **options)
    assert not any(report.values()), report
    return model.eval()


def arrays_for(name, variant):
    config = variant.twin or variant.config
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        tensors = tensors_of(config, Path(folder))
        prompt, logits = reference_for(name, load(config, seeded(tensors, variant.fills), Path(folder)))
    return {
        f"{name}.tensors": np.array(json.dumps(tensors).encode()),
        f"{name}.prompt": prompt,
        f"{name}.logits": logits,
    }


def embedding_of(variant, model, tokens):
    """The hidden states, and what sentence-transformers makes of them."""
    hidden = model(torch.tensor([tokens.ids])).last_hidden_state[0].numpy()
    rows = np.vstack([hidden, {"mean": hidden.mean(0), "cls": hidden[0], "lasttoken": hidden[-1]}[variant.pooling]])
    for dense in encoders.dense_weights(variant):
        rows = rows @ dense["linear.weight"].T
        rows = np.tanh(rows + dense["linear.bias"]) if "linear.bias" in dense else rows
    return rows[:-1], rows[-1]


def scores_of(variant, model, tokenizer, pair):
    if variant.pooling == "yes":
        ids = tokenizer.encode(encoders.QUESTION.format(*pair), add_special_tokens=False).ids
        answers = [tokenizer.token_to_id(word) for word in ("yes", "no")]
        return model(torch.tensor([ids])).logits[0, -1, answers].softmax(0).numpy()
    tokens = tokenizer.encode(*pair)
    types = {"token_type_ids": torch.tensor([tokens.type_ids])} if variant.config["model_type"] == "bert" else {}
    return model(torch.tensor([tokens.ids]), **types).logits[0].numpy()


def arrays_for_encoder(name, variant):
    kind = {"rank": AutoModelForSequenceClassification, "yes": AutoModelForCausalLM}.get(variant.pooling, AutoModel)
    tokenizer = encoders.tokenizer_of(variant.config)
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        tensors = tensors_of(variant.config, Path(folder), kind)
        model = load(variant.config, seeded(tensors, encoders.FILLS), Path(folder), kind)
        arrays = {"tensors": json.dumps(tensors).encode()}
        if variant.ranks:
            arrays["results"] = [scores_of(variant, model, tokenizer, pair) for pair in encoders.PAIRS]
        else:
            found = [embedding_of(variant, model, tokenizer.encode(text)) for text in encoders.TEXTS]
            arrays["results"] = np.float16([pooled for _, pooled in found])
            arrays["rows"] = np.float16(found[0][0][encoders.KEPT_ROWS])
    return {f"{name}.{part}": np.array(array) for part, array in arrays.items()}


def predictor_of(name, model, folder):
    """The extra layer is loaded as the last one of a model, so that transformers arranges its experts."""
    extra, last = predictors.layer_weights(name), model.model.layers[-1]
    moved = {key.replace(predictors.EXTRA, predictors.LAST): extra[key] for key in extra}
    weights = {key: moved.get(key, array) for key, array in weights_of(name).items()}
    layer = MtpLayer(model.config, type(last), type(model.model.norm), 1)
    layer.mtp_block = load(VARIANTS[name].config, weights, folder).model.layers[-1]
    for part, module in ("eh_proj",) * 2, ("enorm",) * 2, ("hnorm",) * 2, ("shared_head.norm", "post_norm"):
        getattr(layer, module).weight.copy_(torch.from_numpy(extra[f"{predictors.EXTRA}{part}.weight"]))
    return layer.eval()


def guesses_after(model, layer, tokens):
    states, tokens, rows = model.model(torch.tensor([tokens[:-1]])).last_hidden_state, tokens[1:], []
    for _ in range(predictors.GUESSES):
        inputs, positions = model.model.embed_tokens(torch.tensor([tokens])), torch.arange(len(tokens))[None] + 1
        mask = torch.full((1, 1, len(tokens), len(tokens)), -torch.inf).triu(1)
        axes = positions.expand(3, 1, -1) if hasattr(model.model.rotary_emb, "mrope_section") else positions
        state = layer(inputs, states, model.model.rotary_emb(inputs, axes), mask, positions, None)[:, -1:]
        rows.append(model.lm_head(state)[0, 0].numpy())
        states, tokens = torch.cat([states, state], 1), [*tokens, int(rows[-1].argmax())]
    return rows


def logits_of_predictor(name):
    reference = reference_of(name)
    tokens = reference.prompt.tolist() + reference.logits[-NEW_TOKENS:].argmax(axis=1).tolist()
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        model = load(VARIANTS[name].config, weights_of(name), Path(folder) / "main")
        layer = predictor_of(name, model, Path(folder) / "extra")
        return np.float16([guesses_after(model, layer, tokens[: PROMPT_TOKENS + 1 + i]) for i in range(NEW_TOKENS)])


def main():
    torch.set_num_threads(1)
    logging.disable_progress_bar()
    for table in sys.argv[1:] or [*TABLES, "encoders", "predictors"]:
        arrays = {}
        if table == "predictors":
            np.savez_compressed(predictors.REFERENCES, **{name: logits_of_predictor(name) for name in predictors.NAMES})
            continue
        if table == "encoders":
            for name, variant in encoders.ENCODERS.items():
                arrays |= arrays_for_encoder(name, variant)
            np.savez_compressed(encoders.REFERENCES, **arrays)
            continue
        for name, variant in TABLES[table].items():
            arrays |= arrays_for(name, variant)
        np.savez_compressed(FAMILIES / f"{table}.npz", **arrays)


if __name__ == "__main__":
    main()
