#!/usr/bin/env python3
"""What splitting a model over two ranks of one thread gains, beside one process, and what a network takes away.

    bench/split_speed.py build/puna M.gguf                      one process, and both modes over shared memory
    bench/split_speed.py build/puna M.gguf --latency 1          and between two network namespaces, as root
    bench/split_speed.py build/puna M.gguf --latency 1 --megabits 1000

A speed is the best of the rounds. Over a network, the cost model of docs/splitting.md gives the speeds in brackets.
Needs only the standard library.
"""

import argparse
import json
import re
import subprocess
import sys
from dataclasses import dataclass

from two_hosts import two_hosts

PROMPT, GENERATED, PIECES = 512, 32, 8
MODES = ("layer", "tensor")
EAGER_BYTES = 65536  # Open MPI asks before it sends more over TCP, which takes two more hops
WITH_PEAK = """import resource, subprocess, sys
code = subprocess.call(sys.argv[1:])
print("peak", resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> 10, file=sys.stderr)
sys.exit(code)"""


@dataclass
class Result:
    prompt: float  # tokens a second
    generation: float
    peaks: list[int]  # MiB, by rank
    sums: int


def measure(args: argparse.Namespace, launcher: list[str], flags: str) -> Result:
    tests = f"-p {PROMPT} -n {GENERATED} -r {args.rounds} --no-warmup -o json -dev none {flags}".split()
    command = [*launcher, sys.executable, "-c", WITH_PEAK, args.puna, "bench", "-m", args.model, *tests]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    prompt, generation = (max(row["samples_ts"]) for row in json.loads(done.stdout))
    sums = re.search(r"with (\d+) sums", done.stderr)
    peaks = sorted(map(int, re.findall(r"peak (\d+)", done.stderr)))
    return Result(prompt, generation, peaks, int(sums[1]) if sums else 0)


def predict(args: argparse.Namespace, mode: str, near: Result) -> tuple[float, float]:
    """From the speeds without a network."""
    keys = subprocess.check_output([args.puna, "inspect", args.model], text=True)
    width, vocabulary = map(int, re.findall(r" token_embd\.weight .*\[(\d+), (\d+)\]", keys)[0])

    def message(floats: float) -> float:
        hops = 3 if 4 * floats > EAGER_BYTES else 1
        return float(hops * args.latency / 1e3 + (32 * floats / (args.megabits * 1e6) if args.megabits else 0))

    def step(tokens: int) -> float:
        if mode == "tensor":
            return near.sums * message(tokens * width) + message(vocabulary / 2)
        pieces = PIECES if tokens > 1 else 1
        return pieces * message(tokens / pieces * width) + message(width)

    return PROMPT / (PROMPT / near.prompt + step(PROMPT)), 1 / (1 / near.generation + step(1))


def show(name: str, result: Result, expected: tuple[float, float] | None = None) -> None:
    speeds = [f"{speed:7.1f}" for speed in (result.prompt, result.generation)]
    if expected:
        speeds = [f"{speed} ({guess:.1f})" for speed, guess in zip(speeds, expected, strict=True)]
    print(f"{name:24} pp{PROMPT} {speeds[0]:16} tg{GENERATED} {speeds[1]:16} peak MiB {result.peaks}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("puna")
    parser.add_argument("model")
    parser.add_argument("--latency", type=float, help="milliseconds to add each way")
    parser.add_argument("--megabits", type=int, default=0, help="a limit on the network's speed")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=["single", *MODES], default=["single", *MODES])
    args = parser.parse_args()

    if "single" in args.only:
        show("one process, 1 thread", measure(args, [], "-t 1"))
        show("one process, 2 threads", measure(args, [], "-t 2"))
    for mode in (mode for mode in MODES if mode in args.only):
        near = measure(args, ["mpirun", "--allow-run-as-root", "-n", "2"], f"-t 1 -sm {mode}")
        show(f"{mode}, shared memory", near)
        if args.latency is not None:
            with two_hosts(args.latency / 1e3, args.megabits) as launcher:
                far = measure(args, [*launcher, "--mca", "mpi_yield_when_idle", "1"], f"-t 1 -sm {mode}")
            show(f"{mode}, network", far, predict(args, mode, near))


if __name__ == "__main__":
    main()
