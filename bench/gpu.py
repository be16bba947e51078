#!/usr/bin/env python3
"""Check Puna on a GPU: every op, every family, and each speed against its target.

Needs the build that scripts/test leaves, and its Python. The targets are tokens per second on one H100.
"""

import argparse
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import synth_families
import synth_model

ROOT = Path(__file__).resolve().parent.parent
PARTS = ("ops", "families", "speed")


@dataclass(frozen=True)
class Test:
    model: str
    name: str
    command: str
    llama_cpp: int
    floor: int
    aim: int | None = None


def batched(sequences: int) -> str:
    return f"batched-bench -npp 256 -ntg 64 -npl {sequences}"


GENERATE, SHORT_PROMPT, PROMPT = "bench -p 0 -n 128", "bench -p 512 -n 0", "bench -p 4096 -n 0"
TESTS = [
    Test("llama-8b Q4_K_M", "tg128", GENERATE, 262, 370, 520),
    Test("llama-8b Q8_0", "tg128", GENERATE, 232, 275, 330),
    Test("llama-1b Q4_K_M", "tg128", GENERATE, 867, 1300, 2400),
    Test("moe-30b Q4_K_M", "tg128", GENERATE, 296, 450, 900),
    Test("llama-8b Q4_K_M", "tg128 at depth 16384", f"{GENERATE} -d 16384 -r 2", 203, 275, 370),
    Test("llama-8b Q4_K_M", "pp512", SHORT_PROMPT, 9200, 16000, 30000),
    Test("llama-8b Q4_K_M", "pp4096", PROMPT, 10600, 24000, 36000),
    Test("moe-30b Q4_K_M", "pp4096", PROMPT, 11300, 20000, 45000),
    Test("llama-8b Q4_K_M", "16 sequences", batched(16), 1960, 3500, 6000),
    Test("llama-8b Q4_K_M", "64 sequences", batched(64), 4130, 8000, 14000),
    Test("moe-30b Q4_K_M", "64 sequences", batched(64), 1580, 4000, 7500),
    Test("moe-30b Q4_K_M", "pp4096, --cpu-moe", f"{PROMPT} --cpu-moe -t 16 -r 2", 4940, 5900, 9000),
    Test("moe-30b Q4_K_M", "tg128, --cpu-moe", f"{GENERATE} --cpu-moe -t 16 -r 2", 25, 30, 50),
]
# llama.cpp's figures are with CUDA here too.
TESTS_BY_API = {
    "Vulkan": [
        Test("llama-8b Q4_K_M", "tg128", GENERATE, 262, 210, 262),
        Test("llama-8b Q4_K_M", "pp512", SHORT_PROMPT, 9200, 5000, 9200),
    ],
    "OpenCL": [
        Test("llama-8b Q4_K_M", "tg128", GENERATE, 262, 130),
        Test("llama-8b Q4_K_M", "pp512", SHORT_PROMPT, 9200, 1500),
    ],
}
# llama.cpp's tg128 and pp512 for llama-8b, which Puna must beat by 1.2 and 1.4 times.
TYPES = {
    "Q4_0": (324, 11460),
    "Q2_K": (285, 6060),
    "Q3_K": (194, 8350),
    "Q5_K": (257, 9770),
    "Q6_K": (196, 8160),
    "IQ4_XS": (317, 11220),
    "IQ3_XXS": (269, 8790),
    "IQ2_XXS": (285, 9370),
    "IQ1_S": (294, 9850),
}
# The same for other families, to be beaten by 1.3 times.
FAMILIES = {
    "gemma3-4b Q4_K_M": (293, 12849),
    "qwen35-9b Q4_K_M": (217, 7970),
    "qwen35-35b Q4_K_M": (238, 5008),
    "gpt-oss-20b MXFP4": (343, 9867),
    "deepseek2-lite Q4_K_M": (311, 10450),
}


def beating(model: str, llama_cpp: tuple[int, int], margins: tuple[float, float]) -> list[Test]:
    kinds = zip(("tg128", "pp512"), (GENERATE, SHORT_PROMPT), llama_cpp, margins, strict=True)
    return [Test(model, name, command, figure, round(margin * figure)) for name, command, figure, margin in kinds]


TESTS += [test for kind, figures in TYPES.items() for test in beating(f"llama-8b {kind}", figures, (1.2, 1.4))]
TESTS += [test for model, figures in FAMILIES.items() for test in beating(model, figures, (1.3, 1.3))]


def model_path(folder: Path, model: str) -> Path:
    path = folder / f"{model.replace(' ', '-')}.gguf"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        shape, mix = model.split()
        writer = synth_model if shape in synth_model.SHAPES else synth_families
        writer.write(f"{path}.part", shape, mix, 0)
        os.rename(f"{path}.part", path)
    return path


def tokens_per_second(args: argparse.Namespace, test: Test) -> float:
    is_batched = test.command.startswith("batched")
    command = [str(args.build / "puna"), *test.command.split(), "--output-format" if is_batched else "-o", "jsonl"]
    command += ["--device", args.device, "-m", str(model_path(args.models, test.model))]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr[-500:]}")
    return float(json.loads(done.stdout)["speed_tg" if is_batched else "avg_ts"])


def check_speed(args: argparse.Namespace) -> bool:
    for_device = TESTS_BY_API.get(args.device.rstrip("0123456789"), TESTS)
    tests = [test for test in for_device if args.only in f"{test.model} {test.name}"]
    if not tests:
        sys.exit(f"no test has '{args.only}' in its model and name")
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda model: model_path(args.models, model), {test.model for test in tests}))
    print("| Model | Test | Puna | llama.cpp | Must reach | Aim |\n|---|---|--:|--:|--:|--:|")
    reached = True
    for test in tests:
        speed = tokens_per_second(args, test)
        reached &= speed >= test.floor
        cells = ["" if figure is None else f"{figure:,.0f}" for figure in (speed, test.llama_cpp, test.floor, test.aim)]
        if speed < test.floor:
            cells[0] = f"**{cells[0]}**"
        print("|", " | ".join([test.model, test.name, *cells]), "|", flush=True)
    return reached


def check_ops(args: argparse.Namespace) -> bool:
    return subprocess.call([args.build / "puna", "check", "--device", args.device]) == 0


def check_families(args: argparse.Namespace) -> bool:
    command = [sys.executable, "-m", "pytest", "-q", "tests/model/test_families.py", "tests/model/test_gpu.py"]
    command += ["tests/model/test_adapters.py", "tests/model/test_cache_tiers.py", "-k", args.device]
    return subprocess.call(command, cwd=ROOT, env={**os.environ, "PUNA_BUILD": str(args.build)}) == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=lambda text: Path(text).resolve(), default=ROOT / "build")
    parser.add_argument("--models", type=Path, default=ROOT / "build-models", help="for the synthetic models (120 GB)")
    parser.add_argument("--device", default="CUDA0")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--only", default="", help="time only tests with this in 'MODEL TEST', such as 'Q4_K_M pp'")
    args = parser.parse_args()
    checks = dict(zip(PARTS, (check_ops, check_families, check_speed), strict=True))
    failed = [part for part in args.parts if not checks[part](args)]
    if failed:
        print(f"failed: {', '.join(failed)}", file=sys.stderr)
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
