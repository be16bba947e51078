"""Remakes listeners.npz from transformers. Needs PyTorch."""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForSeq2SeqLM, WhisperFeatureExtractor

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from model.hearing.listeners import FEATURES, LISTENERS, REFERENCES, samples_of, seeded_for, text_for
from model.make_reference import load, tensors_of
from model.vision.towers import FORCED, MARKER, NEW_TOKENS, TOKENIZER

ROWS = 24


def qwen_inputs(extractor, sounds):
    got = extractor(sounds, sampling_rate=16000, return_attention_mask=True, return_tensors="pt")
    counts = ((got["attention_mask"].sum(-1) - 1) // 2 + 1 - 2) // 2 + 1
    return {"input_features": got["input_features"], "feature_attention_mask": got["attention_mask"]}, counts.tolist()


def voxtral_inputs(extractor, sounds):
    options = {"padding": True, "truncation": False, "pad_to_multiple_of": 480000, "return_tensors": "pt"}
    chunks = [
        extractor(samples, sampling_rate=16000, **options)["input_features"].split(3000, -1) for samples in sounds
    ]
    return {"input_features": torch.cat(sum(chunks, ()))}, [375 * len(some) for some in chunks]


def arrays_for(name, listener, folder):
    inputs, counts = (voxtral_inputs if name == "voxtral" else qwen_inputs)(
        WhisperFeatureExtractor(FEATURES["feature_size"]), samples_of(listener.pictures)
    )
    text = text_for(listener.pictures)
    for count in counts:
        text = text.replace(MARKER, listener.spell(count), 1)
    ids = torch.tensor([TOKENIZER.encode(text, add_special_tokens=False).ids + [FORCED] * (NEW_TOKENS - 1)])

    tensors = tensors_of(listener.config, folder, AutoModelForSeq2SeqLM)
    model = load(listener.config, seeded_for(tensors), folder, AutoModelForSeq2SeqLM)
    logits = model(input_ids=ids, attention_mask=torch.ones_like(ids), use_cache=False, **inputs).logits[0].numpy()
    positions = np.linspace(7, len(logits) - 1, ROWS).astype(np.int16)
    arrays = {"tensors": json.dumps(tensors).encode(), "positions": positions, "logits": np.float16(logits[positions])}
    return {f"{name}.{part}": np.array(array) for part, array in arrays.items()}


def main():
    torch.set_num_threads(1)
    arrays = {}
    for name, listener in LISTENERS.items():
        with tempfile.TemporaryDirectory() as folder, torch.no_grad():
            arrays |= arrays_for(name, listener, Path(folder))
    np.savez_compressed(REFERENCES, **arrays)


if __name__ == "__main__":
    main()
