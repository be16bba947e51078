#!/usr/bin/env python3
"""Quantise a model with Puna and with llama-quantize, and compare size, KL divergence and processor time.

    quantize.py measure MODEL.gguf CALIBRATION.txt TEST.txt FOLDER --llama-cpp PREFIX --mixes Q4_K_M IQ2_M
    quantize.py report FOLDER... --plot sizes.svg

MODEL has F16 weights. llama-perplexity gives its logits, and one engine (--judge) runs the files of both.
Results stay in FOLDER, and a later run measures only what is missing.
"""

import argparse
import json
import math
import re
import resource
import subprocess
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CONTEXT = 256

# The program that quantises, and the one whose importance file it is given.
WAYS = {
    "llama": ("llama", "llama"),
    "puna": ("puna", "puna"),
    "puna-llama": ("puna", "llama"),
    "llama-plain": ("llama", None),
    "puna-plain": ("puna", None),
}
# The aim is a divergence this many times llama-quantize's.
AIM = 0.85


@dataclass(frozen=True)
class Result:
    mix: str
    way: str
    size: int
    divergence: float
    seconds: float


def run(*command: object) -> tuple[str, float]:
    """The command's output and processor time."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        sys.exit(f"{command[0]} failed:\n{done.stderr[-2000:]}")
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return done.stdout + done.stderr, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def command(args: argparse.Namespace, program: str, tool: str) -> list[object]:
    return [args.puna, tool] if program == "puna" else [args.llama_cpp / "bin" / f"llama-{tool}"]


def importance_file(args: argparse.Namespace, program: str) -> Path:
    path: Path = args.folder / f"{program}-imatrix.gguf"
    if not path.exists():
        draft = path.with_suffix(".draft.gguf")
        text = ["-f", args.calibration, "-c", CONTEXT, "--chunks", args.calibration_chunks]
        run(*command(args, program, "imatrix"), "-m", args.model, *text, "-o", draft, "-t", 1, "--no-ppl")
        draft.rename(path)
    return path


def divergence(args: argparse.Namespace, model: Path) -> float:
    base = args.folder / "base-logits.bin"
    flags = ["-c", CONTEXT, "-t", 1, "--kl-divergence-base"]
    if not base.exists():
        draft = base.with_suffix(".draft")
        text = ["-f", args.test, "--chunks", args.test_chunks, "-b", CONTEXT]
        run(*command(args, "llama", "perplexity"), "-m", args.model, *text, *flags, draft)
        draft.rename(base)
    output, _ = run(*command(args, args.judge, "perplexity"), "-m", model, *flags, base, "--kl-divergence")
    found = re.search(r"Mean\s+KLD:\s+([\d.]+)", output)
    if not found:
        sys.exit(f"no divergence in:\n{output[-2000:]}")
    return float(found[1])


def measure_one(args: argparse.Namespace, mix: str, way: str) -> Result:
    program, importance = WAYS[way]
    flags: list[object] = ["--imatrix", importance_file(args, importance)] if importance else []
    path = args.folder / f"{way}-{mix}.gguf"
    target = ["--size", mix, "-t", 1] if mix[0].isdigit() else [mix, 1]
    _, seconds = run(*command(args, program, "quantize"), *flags, args.model, path, *target)
    result = Result(mix, way, path.stat().st_size, divergence(args, path), seconds)
    path.unlink()
    return result


def measure(args: argparse.Namespace) -> None:
    args.folder.mkdir(parents=True, exist_ok=True)
    for mix in args.mixes:
        for way in args.ways:
            record = args.folder / f"{way}-{mix}.json"
            if not record.exists() and (WAYS[way][0] == "puna" or not mix[0].isdigit()):
                record.write_text(json.dumps(asdict(measure_one(args, mix, way))))
                print(record.read_text(), flush=True)


def results_in(folder: Path) -> list[Result]:
    return sorted((Result(**json.loads(path.read_text())) for path in folder.glob("*.json")), key=lambda r: -r.size)


def print_table(name: str, results: list[Result]) -> None:
    print(f"\n{name}\n\n| Mix | Importance | MB | KL divergence | Ratio | Seconds |\n|---|---|--:|--:|--:|--:|")
    pairs = {"puna": "llama", "puna-llama": "llama", "puna-plain": "llama-plain"}
    labels = {"puna": "each its own", "puna-llama": "llama.cpp's", "puna-plain": "none"}
    found = {(r.mix, r.way): r for r in results}
    for way, peer in pairs.items():
        for ours in (r for r in results if r.way == way and (r.mix, peer) in found):
            theirs = found[ours.mix, peer]
            ratio = ours.divergence / theirs.divergence
            print(
                f"| {ours.mix} | {labels[way]} | {ours.size / 1e6:.1f} / {theirs.size / 1e6:.1f} "
                f"| {ours.divergence:.4f} / {theirs.divergence:.4f} | {ratio:.2f}{'' if ratio <= AIM else ' (misses)'} "
                f"| {ours.seconds:.1f} / {theirs.seconds:.1f} |"
            )


PANEL, HEIGHT, LEFT, TOP, BOTTOM = 400, 320, 55, 50, 40
CURVES = {"llama": ("llama.cpp", "#c2571a"), "puna": ("Puna", "#1f66b3")}


def label(x: float, y: float, text: str, anchor: str = "middle", style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}"{style}>{text}</text>'


def panel(name: str, results: list[Result]) -> list[str]:
    """Size across, and the divergence upwards on a logarithmic scale."""
    shown = [r for r in results if r.way in CURVES]
    least, most = min(r.size for r in shown) / 1e6 - 5, max(r.size for r in shown) / 1e6 + 8
    low, high = (math.log(pick(r.divergence for r in shown) * room) for pick, room in ((min, 0.7), (max, 1.5)))

    def across(megabytes: float) -> float:
        return LEFT + (megabytes - least) / (most - least) * (PANEL - LEFT - 10)

    def up(value: float) -> float:
        return TOP + (high - math.log(value)) / (high - low) * (HEIGHT - TOP - BOTTOM)

    parts = [label(LEFT, 20, f"{name}: mean KL divergence", "start", ' font-weight="bold"')]
    parts.append(label((LEFT + PANEL) / 2, HEIGHT - 6, "File size (MB)"))
    for tick in (t for t in (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3) if low < math.log(t) < high):
        parts.append(f'<path d="M{LEFT} {up(tick):.0f}H{PANEL - 10}" stroke="#ddd"/>')
        parts.append(label(LEFT - 6, up(tick) + 4, f"{tick:g}", "end"))
    step = max(10, 10 ** math.floor(math.log10((most - least) / 2)))
    parts += [label(across(t), HEIGHT - 24, str(t)) for t in range(math.ceil(least / step) * step, int(most), step)]
    for index, (way, (title, colour)) in enumerate(CURVES.items()):
        points = [(across(r.size / 1e6), up(r.divergence), r.mix) for r in shown if r.way == way]
        line = " ".join(f"{x:.0f},{y:.0f}" for x, y, _ in points)
        parts.append(f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts += [f'<circle cx="{x:.0f}" cy="{y:.0f}" r="3.5" fill="{colour}"/>' for x, y, _ in points]
        parts.append(label(LEFT + 80 * index, 38, title, "start", f' fill="{colour}" font-weight="bold"'))
        if way == "llama":
            parts += [label(x + 5, y - 5, mix, "start", ' font-size="10"') for x, y, mix in points]
    return parts


def report(args: argparse.Namespace) -> None:
    width = PANEL * len(args.folders)
    svg = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{HEIGHT}" font-family="sans-serif" '
        'font-size="12" fill="#333"><rect width="100%" height="100%" fill="#fff"/>'
    ]
    for index, folder in enumerate(args.folders):
        results = results_in(folder)
        print_table(folder.name, results)
        if args.plot:
            svg += [f'<g transform="translate({index * PANEL})">', *panel(folder.name, results), "</g>"]
    if args.plot:
        args.plot.write_text("\n".join([*svg, "</svg>\n"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    steps = parser.add_subparsers(required=True)
    first = steps.add_parser("measure")
    for name in ("model", "calibration", "test", "folder"):
        first.add_argument(name, type=Path)
    first.add_argument("--llama-cpp", type=Path, required=True, help="the folder that holds llama.cpp's bin")
    first.add_argument("--puna", type=Path, default=ROOT / "build" / "puna")
    first.add_argument("--mixes", nargs="+", default=["Q4_K_M"], help="names, or sizes such as 70M for Puna alone")
    first.add_argument("--ways", nargs="+", choices=WAYS, default=["llama", "puna"])
    first.add_argument("--judge", choices=("puna", "llama"), default="puna")
    first.add_argument("--calibration-chunks", type=int, default=16)
    first.add_argument("--test-chunks", type=int, default=8)
    first.set_defaults(step=measure)
    second = steps.add_parser("report")
    second.add_argument("folders", nargs="+", type=Path)
    second.add_argument("--plot", type=Path)
    second.set_defaults(step=report)
    args = parser.parse_args()
    args.step(args)


if __name__ == "__main__":
    main()
