"""make_reference.py remakes towers.npz from transformers. Needs PyTorch and torchvision."""

import io
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from transformers import AutoImageProcessor, AutoModelForImageTextToText
from transformers.utils import logging

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from model.make_reference import load, tensors_of
from model.vision.towers import (
    FORCED,
    LAST_ROWS,
    MARKER,
    NEW_TOKENS,
    REFERENCES,
    SPREAD_ROWS,
    TEXT,
    TOKENIZER,
    TOWERS,
    pictures_of,
    seeded_for,
    write_tower,
)


def inputs_for(tower, model, folder):
    processor = AutoImageProcessor.from_pretrained(folder)
    options = {"return_row_col_info": True} if tower.config["model_type"] == "idefics3" else {}
    images = [Image.open(io.BytesIO(file)) for file in pictures_of(tower.pictures)]
    text = TEXT
    for image in images:
        text = text.replace(MARKER, tower.spell(processor([image], return_tensors="pt", **options)), 1)
    ids = torch.tensor([TOKENIZER.encode(text, add_special_tokens=False).ids + [FORCED] * (NEW_TOKENS - 1)])

    inputs = dict(processor(images, return_tensors="pt"))
    inputs.pop("num_crops", None), inputs.pop("num_soft_tokens_per_image", None)
    kind = tower.config["model_type"]
    if kind.startswith(("qwen", "gemma")):
        inputs["token_type_ids" if kind == "gemma3" else "mm_token_type_ids"] = (
            ids == model.config.image_token_id
        ).int()
    return inputs | {"input_ids": ids}


def arrays_for(name, tower, folder):
    tensors = tensors_of(tower.config, folder, AutoModelForImageTextToText)
    weights = seeded_for(tower, tensors)
    model = load(tower.config, weights, folder, AutoModelForImageTextToText)
    logits = model(**inputs_for(tower, model, write_tower(folder, tower, weights)), use_cache=False).logits[0]
    spread = np.linspace(12, len(logits) - LAST_ROWS, SPREAD_ROWS, endpoint=False)
    positions = np.int16([*spread, *range(len(logits) - LAST_ROWS, len(logits))])
    arrays = {
        "tensors": json.dumps(tensors).encode(),
        "positions": positions,
        "logits": np.float16(logits.numpy()[positions]),
    }
    return {f"{name}.{part}": np.array(array) for part, array in arrays.items()}


def main():
    torch.set_num_threads(1)
    logging.disable_progress_bar()
    arrays = {}
    for name, tower in TOWERS.items():
        with tempfile.TemporaryDirectory() as folder, torch.no_grad():
            arrays |= arrays_for(name, tower, Path(folder))
    np.savez_compressed(REFERENCES, **arrays)


if __name__ == "__main__":
    main()
