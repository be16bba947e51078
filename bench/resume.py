#!/usr/bin/env python3
"""How much sooner a conversation resumes after a restart with --cache-disk than by computing it again.

    bench/resume.py "build/puna serve -m llama-1b-Q4_K_M.gguf -c 8192"

A first server computes the conversation and stops. Later ones get its next turn, with the cache's files dropped from
the system's memory. A time is from the request to its first token. Needs only the standard library.
"""

import argparse
import json
import os
import random
import shlex
import shutil
import tempfile
import time
from pathlib import Path
from typing import Any

from server_load import request, serving

TARGET = 20


def first_token(port: int, prompt: list[int]) -> tuple[float, dict[str, Any]]:
    began = time.monotonic()
    with request(port, "/completion", {"prompt": prompt, "n_predict": 1, "temperature": 0, "n_probs": 100}) as reply:
        answer = dict(json.load(reply))
    return time.monotonic() - began, answer


def wait_for_files(folder: Path) -> None:
    count = -1
    while count != (count := len(list(folder.iterdir()))):
        time.sleep(1)


def drop_from_memory(folder: Path) -> None:
    for path in folder.iterdir() if hasattr(os, "posix_fadvise") else ():
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("server", help="its command, without --port and --cache-disk")
    parser.add_argument("--tokens", type=int, default=4000, help="of the conversation")
    parser.add_argument("--new-tokens", type=int, default=20, help="of its next turn")
    parser.add_argument("--restarts", type=int, default=3)
    parser.add_argument("--folder", type=Path, default=Path(), help="on the disk to measure; the cache goes below it")
    args = parser.parse_args()
    prompt = random.Random(1).choices(range(300, 1000), k=args.tokens + args.new_tokens)

    with tempfile.TemporaryDirectory(dir=args.folder) as scratch:
        cache, saved = Path(scratch, "cache"), Path(scratch, "saved")
        command = f"{args.server} --port {{port}} --cache-disk {shlex.quote(str(cache))}"
        with serving(command) as port:
            computing, _ = first_token(port, prompt[: args.tokens])
            wait_for_files(cache)
            shutil.copytree(cache, saved)
            _, expected = first_token(port, prompt)
        print(f"computing {args.tokens} tokens: {computing:.2f} s")

        slowest, is_same = 0.0, True
        for _ in range(args.restarts):
            shutil.rmtree(cache)
            drop_from_memory(shutil.copytree(saved, cache))
            with serving(command) as port:
                seconds, answer = first_token(port, prompt)
            slowest = max(slowest, seconds)
            is_same &= answer["completion_probabilities"] == expected["completion_probabilities"]
            print(f"after a restart: {seconds:.3f} s, {answer['timings']['cache_n']} tokens from disk", flush=True)
    print(f"at least {computing / slowest:.1f} times sooner (target: {TARGET}); the same log-probabilities: {is_same}")
    return int(computing < TARGET * slowest or not is_same)


if __name__ == "__main__":
    raise SystemExit(main())
