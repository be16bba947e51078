#!/usr/bin/env python3
"""Time Puna on the CPU beside llama.cpp and ik_llama.cpp, and hold each figure against its target.

The engines take turns, and each one's best round counts, since noise only ever slows a run. Needs an idle machine,
the build that scripts/test leaves, and native builds of the peers' llama-bench and llama-batched-bench.
"""

import argparse
import math
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import synth_model

MIB = 1 << 20
BANDWIDTH_AIM = 0.92


@dataclass(frozen=True)
class Model:
    shape: str
    mix: str

    def __str__(self) -> str:
        return f"{self.shape} {self.mix}"

    def kv_bytes(self, tokens: int) -> int:
        shape = synth_model.SHAPES[self.shape]
        return tokens * shape.layers * shape.kv_heads * shape.head_size * 2 * 2

    def bytes_per_token(self, depth: int) -> float:
        shape = synth_model.SHAPES[self.shape]
        total = float(self.kv_bytes(depth))
        for name, dims, kind in synth_model.tensors(shape, self.mix):
            block = synth_model.BLOCKS[kind]
            share = shape.experts_used / shape.experts if "_exps" in name else 1
            if shape.tied or name != "token_embd.weight":
                total += math.prod(dims) / block.weights * block.size * share
        return total


@dataclass(frozen=True)
class Test:
    model: Model
    name: str
    floor: float
    aim: float | None = None  # None: BANDWIDTH_AIM
    prompt: int = 0
    generated: int = 0
    depth: int = 0
    sequences: int = 1


Q4_0, Q4_K = Model("llama-1b", "Q4_0"), Model("llama-1b", "Q4_K_M")
MOE, Q8_0 = Model("moe-4b", "Q4_K_M"), Model("qwen3-0.6b", "Q8_0")
MODELS = (Q4_0, Q4_K, MOE, Q8_0)
TESTS = (
    Test(Q4_0, "pp512", 1.7, 2.5, prompt=512),
    Test(Q4_K, "pp512", 1.15, 1.6, prompt=512),
    Test(MOE, "pp512", 1.15, 1.6, prompt=512),
    Test(Q8_0, "pp512", 1.2, 1.6, prompt=512),
    Test(Q8_0, "pp2048", 1.2, 1.6, prompt=2048),
    *(Test(model, "tg32", 1.05, generated=32) for model in MODELS),
    *(Test(model, "tg32 at depth 4096", 1.05, generated=32, depth=4096) for model in MODELS),
    Test(Q4_K, "tg32, 8 sequences", 1.2, 1.8, prompt=16, generated=32, sequences=8),
)

# Its floor is a share of Puna's own speed.
BUSY_NEIGHBOUR = Test(Q4_K, "tg32 beside a busy process", 0.4, generated=32)

# --sixteen-cores, with AMX: the floor and the aim of each model's pp512; then those of all four.
WIDE_PROMPTS: dict[Model, tuple[float, float]] = {
    Model("llama-8b", "Q4_K_M"): (2, 5),
    Q4_K: (2, 5),
    Q4_0: (1.5, 3),
    Q8_0: (1.5, 3),
}
WIDE_GENERATION = 1.15, 0.9  # the aim is a share of the bandwidth
WIDE_WITHOUT_AMX = 1.3, 2  # of ik_llama.cpp
MOST_REPEATED_BYTES = 2 << 30  # the peers take seconds over a larger model's prompt

# --by-type: llama-1b's matrices in one type, with fewer layers and a vocabulary too small to matter. Generation needs
# enough layers to overflow the processor's caches.
for layers in 3, 8:
    synth_model.SHAPES[f"llama-{layers}-layers"] = replace(synth_model.SHAPES["llama-1b"], layers=layers, vocab=1024)
TYPES = [name for name in sorted(synth_model.BLOCKS) if name != "F32"]
TYPE_FLOOR = 1.2  # of llama.cpp
LEVEL_WITH_IK = {"Q2_K", "Q3_K", "Q5_0", "IQ4_XS", "IQ4_NL", "IQ3_XXS", "MXFP4"}
NOT_IN_IK = {"TQ1_0", "TQ2_0", "NVFP4", "Q2_0"}


@dataclass(frozen=True)
class Engine:
    name: str
    bench: list[str]
    batched_bench: list[str]

    def command(self, test: Test, repetitions: int = 1) -> list[str]:
        prompt, generated = str(test.prompt), str(test.generated)
        if test.sequences > 1:
            return [*self.batched_bench, "-c", "2048", "-npp", prompt, "-ntg", generated, "-npl", str(test.sequences)]
        flags = ["-p", prompt, "-n", generated]
        if test.depth and self.name == "ik_llama.cpp":
            flags = ["-p", "0", "-n", "0", "-gp", f"{test.depth},{generated}"]
        elif test.depth:
            flags += ["-d", str(test.depth)]
        return [*self.bench, *flags, "-r", str(repetitions), "-o", "json"]


@dataclass(frozen=True)
class Run:
    output: str
    seconds: float
    peak_bytes: int


def run(command: list[str], **variables: str) -> Run:
    """Runs in a folder of its own, since ik_llama.cpp leaves a log."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+", errors="replace") as output:
        start = time.monotonic()
        process = subprocess.Popen(command, stdout=output, stderr=output, cwd=folder, env=os.environ | variables)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.monotonic() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        text = output.read()
    if process.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{text[-500:]}")
    return Run(text, seconds, usage.ru_maxrss * 1024)


def tokens_per_second(done: Run) -> float:
    if found := re.search(r'"avg_ts": ([^,\s]+)', done.output):
        return float(found[1])
    return float(re.findall(r"^\|(?:[ \d.]+\|){7} *([\d.]+)", done.output, re.MULTILINE)[-1])  # S_TG


def best_repetition(done: Run, test: int = 0) -> float:
    return max(float(sample) for sample in re.findall(r'"samples_ts": \[([^]]+)', done.output)[test].split(","))


def share_of(bandwidth: float, bytes_per_second: float) -> str:
    return f", {bytes_per_second / bandwidth / 1e9:.0%} of {bandwidth} GB/s"


class Table:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.missed = 0
        puna, cpu = str(args.build / "puna"), ["--device", "none"]
        self.engines = [Engine("Puna", [puna, "bench", *cpu], [puna, "batched-bench", *cpu])]
        peers: tuple[tuple[str, Path, list[str], list[str]], ...] = (
            ("llama.cpp", args.llama_cpp, [], []),
            ("ik_llama.cpp", args.ik, ["-rtr", "1"], ["-rtr"]),
        )
        for name, folder, flags, batched_flags in peers:
            bench, batched = str(folder / "llama-bench"), str(folder / "llama-batched-bench")
            self.engines.append(Engine(name, [bench, "-fa", "1", *flags], [batched, "-fa", "on", *batched_flags]))

    def path(self, model: Model) -> Path:
        path: Path = self.args.models / f"{model.shape}-{model.mix}.gguf"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            synth_model.write(f"{path}.part", model.shape, model.mix, 0)
            os.rename(f"{path}.part", path)
        return path

    def rounds(self, test: Test, figure: Callable[[Run], float], count: int) -> list[list[float]]:
        """Each engine's figures, Puna's first."""
        flags = ["-m", str(self.path(test.model)), "-t", str(self.args.threads)]
        rounds = [[figure(run([*engine.command(test), *flags])) for engine in self.engines] for _ in range(count)]
        return [list(figures) for figures in zip(*rounds, strict=True)]

    def row(self, test: Test, figures: list[str], result: str, floor: str, aim: str, reached: bool) -> None:
        self.missed += not reached
        cells = [str(test.model), test.name, *figures, result if reached else f"**{result}**", floor, aim]
        print("|", " | ".join(cells), "|", flush=True)

    def read_bandwidth(self, threads: int) -> float:
        return float(run([str(self.args.build / "tests/read_bandwidth"), str(threads)]).output)

    def speed(self, test: Test) -> None:
        before = 0 if test.aim else self.read_bandwidth(self.args.threads)
        best = [max(speeds) for speeds in self.rounds(test, tokens_per_second, self.args.rounds)]
        if test.aim:
            self.against(test, best, f"{test.aim}x")
            return
        bandwidth = max(before, self.read_bandwidth(self.args.threads))
        note = share_of(bandwidth, best[0] * test.model.bytes_per_token(test.depth))
        self.against(test, best, f"{BANDWIDTH_AIM:.0%}", note)

    def against(self, test: Test, speeds: list[float], aim: str, note: str = "") -> None:
        """A speed of zero leaves that peer out."""
        ratio = speeds[0] / max(speeds[1:])
        figures = [f"{speed:.1f}" if speed else "" for speed in speeds]
        self.row(test, figures, f"{ratio:.2f}x{note}", f"{test.floor}x", aim, ratio >= test.floor)

    def beside_busy_process(self, test: Test) -> None:
        """On two processors, one of them shared. Medians count here, since bad luck is part of what is measured."""
        command = [*self.engines[0].command(test, 3), "-m", str(self.path(test.model)), "-t", "2"]
        shared, other = sorted(os.sched_getaffinity(0))[:2]
        command = ["taskset", "-c", f"{shared},{other}", *command]
        alone, beside = [], []
        for _ in range(self.args.rounds):
            alone.append(tokens_per_second(run(command)))
            with subprocess.Popen(["taskset", "-c", str(shared), sys.executable, "-c", "while True: pass"]) as busy:
                try:
                    beside.append(tokens_per_second(run(command)))
                finally:
                    busy.kill()
        speed, whole = statistics.median(beside), statistics.median(alone)
        result = f"{speed / whole:.0%} of {whole:.1f}"
        self.row(test, [f"{speed:.1f}", "", ""], result, f"{test.floor:.0%}", "", speed >= test.floor * whole)

    def wide(self, model: Model) -> None:
        """One process of each engine gives both of its figures."""
        path = self.path(model)
        both = Test(model, "", 0, prompt=512, generated=32)
        repetitions = 1 if path.stat().st_size > MOST_REPEATED_BYTES else 3
        flags = ["-m", str(path), "-t", "16"]
        commands = [[*engine.command(both, repetitions), *flags] for engine in self.engines]
        prompt_only = [*self.engines[0].command(replace(both, generated=0), repetitions), *flags]
        rounds, bandwidth = [], 0.0
        for _ in range(self.args.rounds):
            bandwidth = max(bandwidth, self.read_bandwidth(16))
            rounds.append([*map(run, commands), run(prompt_only, PUNA_CPU_ISA="avx512")])
        runs = list(zip(*rounds, strict=True))
        *prompts, without_amx = [max(map(best_repetition, own)) for own in runs]
        generation = [max(best_repetition(done, 1) for done in own) for own in runs[:-1]]

        floor, aim = WIDE_PROMPTS[model]
        self.against(Test(model, "pp512", floor), prompts, f"{aim}x")
        floor, aim = WIDE_WITHOUT_AMX
        self.against(Test(model, "pp512 without AMX", floor), [without_amx, 0, prompts[2]], f"{aim}x")
        floor, aim = WIDE_GENERATION
        note = share_of(bandwidth, generation[0] * model.bytes_per_token(0))
        self.against(Test(model, "tg32", floor), generation, f"{aim:.0%}", note)

    def load(self, test: Test) -> None:
        best = [min(times) for times in self.rounds(test, lambda done: done.seconds, self.args.rounds + 1)]
        ratio = min(best[1:]) / best[0]
        self.row(test, [f"{seconds:.2f}" for seconds in best], f"{ratio:.2f}x", "1x", "2x", ratio >= 1)

    def memory(self, test: Test) -> None:
        peaks = [peak for (peak,) in self.rounds(test, lambda done: done.peak_bytes / MIB, 1)]
        limit = (1.05 * self.path(test.model).stat().st_size + test.model.kv_bytes(test.prompt)) / MIB + 80
        self.row(test, [f"{peak:.0f}" for peak in peaks], f"{peaks[0]:.0f}", f"{limit:.0f}", "", peaks[0] <= limit)

    def type_cells(self, test: Test) -> list[str]:
        """Puna's speed, and its ratio to each peer's. The first of two repetitions stands in for a warm-up."""
        kind, path = test.model.mix, self.path(test.model)
        flags = ["-m", str(path), "-t", str(self.args.threads)]
        engines = self.engines[:2] if kind in NOT_IN_IK else self.engines
        best = [0.0] * len(engines)
        for _ in range(self.args.rounds):
            for i, engine in enumerate(engines):
                cold = ["-w", "0"] if engine.name == "ik_llama.cpp" else ["--no-warmup"]
                best[i] = max(best[i], best_repetition(run([*engine.command(test, repetitions=2), *flags, *cold])))
        path.unlink()
        cells = [f"{best[0]:.0f}", "", ""]
        for i, floor in enumerate([test.floor, int(kind in LEVEL_WITH_IK)][: len(best) - 1], 1):
            ratio = best[0] / best[i]
            self.missed += ratio < floor
            cells[i] = f"{ratio:.2f}x" if ratio >= floor else f"**{ratio:.2f}x**"
        return cells

    def by_type(self) -> None:
        print("| Type | pp512 | to llama.cpp | to ik_llama.cpp | tg32 | to llama.cpp | to ik_llama.cpp |")
        print("|---|--:|--:|--:|--:|--:|--:|")
        for kind in TYPES:
            if re.search(self.args.only, kind):
                cells = self.type_cells(Test(Model("llama-3-layers", kind), "pp512", TYPE_FLOOR, prompt=512))
                cells += self.type_cells(Test(Model("llama-8-layers", kind), "tg32", TYPE_FLOOR, generated=32))
                print("|", " | ".join([kind, *cells]), "|", flush=True)


def absolute(text: str) -> Path:
    return Path(text).resolve()


def arguments(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--llama-cpp", type=absolute, required=True, help="the folder of llama.cpp's programs")
    parser.add_argument("--ik", type=absolute, required=True, help="the folder of ik_llama.cpp's programs")
    parser.add_argument("--models", type=absolute, required=True, help="where the synthetic models are kept (5 GB)")
    parser.add_argument("--build", type=absolute, default=Path(__file__).resolve().parent.parent / "build")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", default="", help="a regular expression for 'MODEL TEST', such as 'Q4_0 pp'")
    return parser


def main() -> int:
    parser = arguments(__doc__)
    parser.add_argument("--by-type", action="store_true", help="time each weight type instead; --only picks types")
    parser.add_argument("--sixteen-cores", action="store_true", help="the targets for AMX instead; --only picks models")
    table = Table(parser.parse_args())
    if table.args.by_type:
        table.by_type()
        return int(table.missed > 0)

    print("| Model | Test | Puna | llama.cpp | ik_llama.cpp | Result | Must reach | Aim |")
    print("|---|---|---|---|---|---|---|---|")
    if table.args.sixteen_cores:
        for model in WIDE_PROMPTS:
            if re.search(table.args.only, str(model)):
                table.wide(model)
        return int(table.missed > 0)

    rows = [(table.speed, test) for test in TESTS]
    rows += [(table.beside_busy_process, BUSY_NEIGHBOUR)]
    rows += [(table.load, Test(model, "load and first token, s", 1, generated=1)) for model in MODELS]
    rows += [(table.memory, Test(model, "peak RSS in pp512, MiB", 1, prompt=512)) for model in MODELS]
    for measure, test in rows:
        if re.search(table.args.only, f"{test.model} {test.name}"):
            measure(test)
    return int(table.missed > 0)


if __name__ == "__main__":
    sys.exit(main())
