"""Sentences embedded per second through /v1/embeddings, by servers that take turns on the same file.

    bench/embed.py model.gguf "build/puna serve -t 2" "llama-server -t 2 -np 16 -kvu"

The sentences are seeded, have 5 to 30 words, and are never sent twice to one server.
"""

import argparse
import contextlib
import http.client
import json
import random
import shlex
import socket
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator

WORDS = (
    "the a of and to in is was for on with as by river city people water mountain system language model history "
    "music market energy garden winter quickly between several unusual measurement photosynthesis, (1984) it's"
)


def sentences(count: int, seed: int) -> list[str]:
    draw = random.Random(seed)
    return [" ".join(draw.choices(WORDS.split(), k=draw.randint(5, 30))) + "." for _ in range(count)]


def post(port: int, path: str, request: object) -> bytes:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as link:
        link.request("POST", path, json.dumps(request))
        reply = link.getresponse()
        body = reply.read()
    if reply.status != 200:
        raise OSError(body.decode())
    return body


def embed(port: int, texts: list[str], encoding: str) -> bytes:
    return post(port, "/v1/embeddings", {"input": texts, "encoding_format": encoding})


def warm_up(port: int) -> bytes:
    return embed(port, sentences(32, -1), "float")


@contextlib.contextmanager
def serve(command: str, flags: list[str], first_request: Callable[[int], object]) -> Iterator[int]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    words = [*shlex.split(command), *flags, "--port", str(port)]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            deadline = time.monotonic() + 120
            while process.poll() is None and time.monotonic() < deadline:
                with contextlib.suppress(OSError):
                    first_request(port)
                    break
                time.sleep(0.05)
            else:
                raise SystemExit(f"no answer came from: {shlex.join(words)}")
            yield port
        finally:
            process.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("servers", nargs="+", help="commands, without the model and the port")
    parser.add_argument("--sentences", type=int, default=256, help="in one request (default: 256)")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--encoding", choices=["base64", "float"], default="base64")
    args = parser.parse_args()
    with contextlib.ExitStack() as stack:
        flags = ["-m", args.model, "--embeddings"]
        ports = [stack.enter_context(serve(command, flags, warm_up)) for command in args.servers]
        rates: list[list[float]] = [[] for _ in ports]
        tokens = 0
        for seed in range(args.rounds):
            texts = sentences(args.sentences, seed)
            for port, found in zip(ports, rates, strict=True):
                start = time.perf_counter()
                body = embed(port, texts, args.encoding)
                found.append(len(texts) / (time.perf_counter() - start))
                tokens += json.loads(body)["usage"]["prompt_tokens"]
    print(f"{tokens / (args.rounds * args.sentences * len(ports)):.1f} tokens a sentence; median (least to most)")
    for command, found in zip(args.servers, rates, strict=True):
        print(f"{statistics.median(found):8.1f} ({min(found):.1f} to {max(found):.1f})  {command}")


if __name__ == "__main__":
    main()
