"""What the hub tests share."""

import json
import random
from pathlib import Path

MODEL = "Tiny-Q4_K_M.gguf"
SIZE = 200_000


def contents(*names, size=SIZE):
    return {name: random.Random(name).randbytes(size) for name in names}


def folder_files(shards=()):
    files = contents("config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja", size=100)
    if not shards:
        return files | contents("model.safetensors")
    index = {"weight_map": {f"layer.{i}": shards[i % len(shards)] for i in range(10)}}
    return files | {"model.safetensors.index.json": json.dumps(index).encode()} | contents(*shards)


def path_of(done):
    return Path(done.out.splitlines()[0])


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def snapshot_of(cache):
    (snapshot,) = cache.glob("models--*/snapshots/*")
    return files_in(snapshot)
