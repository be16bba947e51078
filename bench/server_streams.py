#!/usr/bin/env python3
"""Compare the tokens per second that `puna serve` streams with those of the bare engine.

    server_streams.py build/puna M.gguf --streams 64
    server_streams.py build/puna M.gguf --streams 1 --rounds 5 -- -t 4

The streams are chat completions with default sampling, whose prompts are in the cache. They are timed from the first
connection to the last byte. The engine alone generates as many tokens at the same depth, in `puna batched-bench`, or
for one stream in `puna bench`. Flags after -- go to both. Needs only the standard library.
"""

import argparse
import json
import selectors
import shlex
import socket
import statistics
import subprocess
import time
from typing import Any

from server_load import HOST, serving, text_of


def stream_all(port: int, prompts: list[str], tokens: int) -> tuple[float, list[dict[str, Any]]]:
    """Returns the seconds and each reply's usage. Parsing waits for the end, or this client would set the pace."""
    replies = [bytearray() for _ in prompts]
    began = time.monotonic()
    with selectors.DefaultSelector() as links:
        for prompt, reply in zip(prompts, replies, strict=True):
            options = {"max_tokens": tokens, "ignore_eos": True, "stream_options": {"include_usage": True}}
            body = json.dumps({"messages": [{"role": "user", "content": prompt}], "stream": True} | options)
            head = f"POST /v1/chat/completions HTTP/1.1\r\nHost: {HOST}\r\nConnection: close\r\n"
            link = socket.create_connection((HOST, port))
            link.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
            links.register(link, selectors.EVENT_READ, (link, reply))
        while links.get_map():
            for key, _ in links.select():
                link, reply = key.data
                piece = link.recv(1 << 16)
                reply += piece
                if not piece:
                    links.unregister(link)
                    link.close()
    return time.monotonic() - began, [usage_in(reply, tokens) for reply in replies]


def usage_in(reply: bytearray, tokens: int) -> dict[str, Any]:
    events = [line[len("data: ") :] for line in reply.split(b"\n") if line.startswith(b"data: {")]
    usage: dict[str, Any] = json.loads(events[-1]).get("usage", {}) if events else {}
    if usage.get("completion_tokens") != tokens:
        raise SystemExit(f"a stream did not give {tokens} tokens: {bytes(reply[-300:])!r}")
    return usage


def engine_speed(args: argparse.Namespace, depth: int) -> float:
    if args.streams == 1:
        test, key = f"bench -p 0 -n {args.tokens} -d {depth} -r 1 -o jsonl", "avg_ts"
    else:
        test = f"batched-bench -npp {depth} -ntg {args.tokens} -npl {args.streams} --output-format jsonl"
        key = "speed_tg"
    done = subprocess.run([args.program, *test.split(), "-m", args.model, *args.flags], capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    return float(json.loads(done.stdout.splitlines()[-1])[key])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("program", help="the path of puna")
    parser.add_argument("model")
    parser.add_argument("flags", nargs="*")
    parser.add_argument("--streams", type=int, default=64)
    parser.add_argument("--prompt-tokens", type=int, default=100, help="before the chat template adds its own")
    parser.add_argument("--tokens", type=int, default=256)
    parser.add_argument("--rounds", type=int, default=1, help="of engine and server in turn; the medians are shown")
    args = parser.parse_intermixed_args()

    context = args.streams * (args.prompt_tokens + args.tokens + 256)
    words = [args.program, "serve", "-m", args.model, "-c", str(context), "-np", str(args.streams), *args.flags]
    served, alone = [], []
    with serving(shlex.join(words) + " --port {port}") as port:
        prompts = [f"{i} {text_of(port, args.prompt_tokens, str(i))}" for i in range(args.streams)]
        depth = round(statistics.mean(usage["prompt_tokens"] for usage in stream_all(port, prompts, 8)[1]))
        for _ in range(args.rounds):
            alone.append(engine_speed(args, depth))
            served.append(args.streams * args.tokens / stream_all(port, prompts, args.tokens)[0])
    server, engine = statistics.median(served), statistics.median(alone)
    print("| streams | depth | tokens | server, tokens/s | engine, tokens/s | ratio |\n|--:|--:|--:|--:|--:|--:|")
    print(f"| {args.streams} | {depth} | {args.tokens} | {server:.1f} | {engine:.1f} | {server / engine:.3f} |")


if __name__ == "__main__":
    main()
