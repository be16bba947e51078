#!/usr/bin/env python3
"""Times the tokenizer against its targets, and exits with 1 if it misses one. Needs a build with PUNA_TESTS."""

import argparse
import json
import os
import random
import string
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import gguf
from tokenizers import Tokenizer

LEAST_SPEEDUP = 3.0
MOST_GROWTH = 2.0  # of the time per byte, from a run of 1/16 MB to one of 1 MB; quadratic time would give 16
MOST_LOAD_MS = 50.0
MOST_LOAD_MIB = 10.0

TEXT_BYTES = 10_000_000
DOCUMENT_CHARACTERS = 16_384
RUN_BYTES = 1 << 20
VOCABULARY = 150_000


class Figure(NamedTuple):
    name: str
    measured: str
    target: str
    met: bool


def ask(driver: Path, requests: list[dict[str, Any]]) -> list[dict[str, Any]]:
    done = subprocess.run([driver], input=json.dumps(requests).encode(), stdout=subprocess.PIPE, check=True)
    answers: list[dict[str, Any]] = json.loads(done.stdout)
    for answer in answers:
        if "error" in answer:
            sys.exit(answer["error"])
    return answers


def encode(driver: Path, model: Path, texts: list[str]) -> list[dict[str, Any]]:
    parse_special = 2
    requests = [{"encode": text.encode().hex(), "flags": parse_special} for text in texts]
    return ask(driver, [{"load": str(model)}, *requests])[1:]


def read_documents(files: list[Path]) -> list[str]:
    text = "".join(path.read_text(encoding="utf-8", errors="replace") for path in files)
    text = text.encode()[:TEXT_BYTES].decode(errors="ignore")
    return [text[at : at + DOCUMENT_CHARACTERS] for at in range(0, len(text), DOCUMENT_CHARACTERS)]


def python_library() -> list[Path]:
    """The language reference, which is prose, and then the modules with their docstrings."""
    root = Path(sysconfig.get_path("stdlib"))
    return sorted(root.rglob("*.py"), key=lambda path: ("pydoc_data" not in path.parts, len(path.parts), path))


def throughput(driver: Path, folder: Path, documents: list[str]) -> Iterator[Figure]:
    reference = Tokenizer.from_file(str(folder / "tokenizer.json"))
    reference.no_truncation()
    reference.no_padding()
    expected, theirs = [], 0.0
    for document in documents:
        start = time.perf_counter()
        encodings = reference.encode_batch_fast([document], add_special_tokens=False)  # works out no offsets
        theirs += time.perf_counter() - start
        expected.append(encodings[0].ids)

    answers = encode(driver, folder, documents)
    ours = sum(answer["seconds"] for answer in answers)
    megabytes = sum(len(document.encode()) for document in documents) / 1e6
    speeds = f"{theirs / ours:.1f}x ({megabytes / ours:.1f} against {megabytes / theirs:.1f} MB/s)"
    yield Figure(f"{folder.name}, {megabytes:.1f} MB", speeds, f">= {LEAST_SPEEDUP}x", theirs >= LEAST_SPEEDUP * ours)
    wrong = sum(answer["result"] != ids for answer, ids in zip(answers, expected, strict=True))
    yield Figure(f"{folder.name}, documents that differ", f"{wrong} of {len(documents)}", "0", wrong == 0)


def long_runs(driver: Path, model: Path) -> Iterator[Figure]:
    for name, character in {"one letter": "a", "spaces": " ", "newlines": "\n"}.items():
        answers = encode(driver, model, [character * (RUN_BYTES // 16), character * RUN_BYTES] * 3)
        short, long = (min(answer["seconds"] for answer in answers[first::2]) for first in (0, 1))
        growth = long / (16 * short)
        measured = f"{long * 1e3:.0f} ms, growth {growth:.1f}"
        yield Figure(f"{model.name}, 1 MB of {name}", measured, f"growth <= {MOST_GROWTH}", growth <= MOST_GROWTH)


def write_vocabulary(path: Path, kind: str) -> None:
    """Each token joins two earlier ones, and has seven letters on average, as in published vocabularies."""
    rng = random.Random(0)
    tokens, merges = [*string.ascii_letters, "Ġ" if kind == "gpt2" else "▁"], dict[str, str]()
    while len(tokens) < VOCABULARY:
        left, right = (tokens[int(len(tokens) * rng.random() ** 4)] for _ in range(2))
        if len(left + right) <= 10 and left + right not in merges:
            merges[left + right] = f"{left} {right}"
            tokens.append(left + right)
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model(kind)
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.NORMAL.value] * len(tokens))
    if kind == "gpt2":
        writer.add_tokenizer_pre("qwen2")
        writer.add_token_merges([*merges.values()])
    else:
        writer.add_token_scores([-float(i) for i in range(len(tokens))])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()


def loading(driver: Path, kind: str) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "vocabulary.gguf")
        write_vocabulary(path, kind)
        runs = [ask(driver, [{"memory": True}, {"load": str(path)}, {"memory": True}]) for _ in range(5)]
    name = f"loading {VOCABULARY:,} tokens ({kind})"
    ms = 1e3 * min(load["seconds"] for _, load, _ in runs)
    yield Figure(f"{name}, time", f"{ms:.0f} ms", f"<= {MOST_LOAD_MS:.0f} ms", ms <= MOST_LOAD_MS)
    before, _, after = (answer["result"] for answer in runs[0])
    if before is not None:
        mib = (after - before) / 1024
        yield Figure(f"{name}, memory", f"{mib:.1f} MiB", f"<= {MOST_LOAD_MIB:.0f} MiB", mib <= MOST_LOAD_MIB)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, help="folders with tokenizer.json, or GGUF files (runs only)")
    parser.add_argument("--text", nargs="+", type=Path, help="files to encode (default: Python's standard library)")
    parser.add_argument("--only", choices=["throughput", "runs", "loading"])
    parser.add_argument("--build", type=Path, default=Path(__file__).resolve().parent.parent / "build")
    args = parser.parse_args()
    driver = args.build / "tests" / "tokenizer_driver"
    if not driver.exists():
        parser.error(f"{driver} is missing; build with -DPUNA_TESTS=ON")
    os.environ["TOKENIZERS_PARALLELISM"] = "false"

    figures: list[Figure] = []
    for model in args.models:
        if args.only in (None, "throughput") and model.is_dir():
            figures += throughput(driver, model, read_documents(args.text or python_library()))
        if args.only in (None, "runs"):
            figures += long_runs(driver, model)
    if args.only in (None, "loading"):
        figures += [*loading(driver, "gpt2"), *loading(driver, "llama")]
    for figure in figures:
        print(f"{figure.name:<48} {figure.measured:<34} {figure.target:<14} {'ok' if figure.met else 'MISSED'}")
    return 0 if all(figure.met for figure in figures) else 1


if __name__ == "__main__":
    sys.exit(main())
