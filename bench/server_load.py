#!/usr/bin/env python3
"""Time servers with llama-server's API, one after another, under the same load.

    server_load.py "build/puna serve -m M.gguf -c 65536 -np 16 --port {port}" \\
                   "llama-server -m M.gguf -c 65536 -np 16 --port {port}"

Clients hold conversations of several turns that start with the same system prompt. Then one stream runs alone, for
comparison with the `tg` figure of `puna bench`. Needs only the standard library.
"""

import argparse
import contextlib
import json
import random
import shlex
import socket
import statistics
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPResponse
from typing import Any

HOST = "127.0.0.1"
WORDS = ["time", "year", "people", "way", "day", "thing", "world", "life", "hand", "part", "place", "work", "case"]


@contextlib.contextmanager
def request(port: int, path: str, body: dict[str, Any] | None = None) -> Iterator[HTTPResponse]:
    with contextlib.closing(HTTPConnection(HOST, port, timeout=3600)) as link:
        data = json.dumps(body) if body else None
        link.request("POST" if data else "GET", path, data, {"Content-Type": "application/json"})
        reply = link.getresponse()
        if reply.status != 200:
            raise ConnectionError(f"{path}: HTTP {reply.status} {reply.read()[:200]!r}")
        yield reply


@contextlib.contextmanager
def serving(command: str) -> Iterator[int]:
    with socket.create_server((HOST, 0)) as free:
        port = free.getsockname()[1]
    words = shlex.split(command.replace("{port}", str(port)))
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                with contextlib.suppress(ConnectionError), request(port, "/health"):
                    break
                time.sleep(0.05)
            else:
                raise SystemExit(f"the server ended at once: {shlex.join(words)}")
            yield port
        finally:
            process.terminate()


def text_of(port: int, tokens: int, seed: str) -> str:
    text = " ".join(random.Random(seed).choices(WORDS, k=tokens))
    with request(port, "/tokenize", {"content": text}) as reply:
        return text[: len(text) * tokens // len(json.load(reply)["tokens"])]


@dataclass
class Turn:
    text: str
    first_token_seconds: float
    seconds: float


def ask(port: int, messages: list[dict[str, str]], tokens: int) -> Turn:
    body = {"messages": messages, "max_tokens": tokens, "ignore_eos": True, "stream": True, "seed": 1}
    began, first, text = time.monotonic(), 0.0, ""
    with request(port, "/v1/chat/completions", body) as reply:
        for line in reply:
            if not line.startswith(b"data: {"):
                continue
            event = json.loads(line[len("data: ") :])
            if "error" in event:
                raise SystemExit(f"the server failed: {event['error']}")
            delta = event["choices"][0]["delta"]
            text += delta.get("content") or delta.get("reasoning_content") or ""
            first = first or (time.monotonic() - began if text else 0)
    seconds = time.monotonic() - began
    return Turn(text, first or seconds, seconds)


def measure(port: int, args: argparse.Namespace) -> list[float]:
    system = text_of(port, args.system_tokens, "system")
    questions = [[text_of(port, 32, f"{c} {t}") for t in range(args.turns)] for c in range(args.clients)]

    def converse(own: list[str]) -> list[float]:
        messages, waits = [{"role": "system", "content": system}], []
        for question in own:
            messages.append({"role": "user", "content": question})
            turn = ask(port, messages, args.reply_tokens)
            messages.append({"role": "assistant", "content": turn.text})
            waits.append(turn.first_token_seconds)
        return waits

    began = time.monotonic()
    with ThreadPoolExecutor(args.clients) as pool:
        waits = [wait for own in pool.map(converse, questions) for wait in own]
    seconds = time.monotonic() - began
    alone = [ask(port, [{"role": "user", "content": "Hi"}], 128) for _ in range(3)]
    speed = statistics.median(127 / (turn.seconds - turn.first_token_seconds) for turn in alone)
    return [len(waits) / seconds, statistics.median(waits) * 1000, speed]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("commands", nargs="+", help="each starts a server, with {port} for its port")
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--system-tokens", type=int, default=2000)
    parser.add_argument("--reply-tokens", type=int, default=32)
    args = parser.parse_args()
    if not all("{port}" in command for command in args.commands):
        parser.error("each command needs {port}")
    print("| server | requests/s | median first token, ms | one stream, tokens/s |\n|---|--:|--:|--:|")
    for command in args.commands:
        with serving(command) as port:
            rate, wait, speed = measure(port, args)
        print(f"| {shlex.split(command)[0]} | {rate:.2f} | {wait:.0f} | {speed:.1f} |", flush=True)


if __name__ == "__main__":
    main()
