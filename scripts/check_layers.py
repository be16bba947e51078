"""Checks from the #include lines that a folder of src/ uses only the folders before it, and only base the system."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

LAYERS = [
    *("base", "quant", "format", "graph", "backend", "model", "cache"),
    *("tokenizer", "jinja", "grammar", "sample", "chat", "media"),
    *("split", "engine", "convert", "hub", "server", "router", "cli"),
]
# Text and media know nothing of back ends.
FORBIDDEN = {
    layer: {"backend", "model", "cache"} for layer in LAYERS[LAYERS.index("tokenizer") : LAYERS.index("split")]
}
SYSTEM_HEADER = re.compile(
    r"(sys|linux|mach|mach-o)/.*|(unistd|pthread|dlfcn|fcntl|dirent|fnmatch|termios|poll|sched|windows|winsock2|io)\.h"
)
INCLUDE = re.compile(r'\s*#\s*include\s*(?:"([^"]+)"|<([^>]+)>)')
SOURCE_SUFFIXES = {".c", ".h", ".cu", ".cuh"}


def complaint(layer: str, header: str) -> str | None:
    used = header.split("/")[0]
    if ".." in header.split("/"):
        return "headers are named from src/"
    if layer != "base" and SYSTEM_HEADER.fullmatch(header):
        return "only base may use the operating system"
    if used in LAYERS[LAYERS.index(layer) + 1 :] or used in FORBIDDEN.get(layer, ()):
        return f"{layer} may not use {used}"
    return None


def faults(source: Path) -> Iterator[str]:
    for path in sorted(path for path in source.rglob("*") if path.suffix in SOURCE_SUFFIXES):
        layer = path.relative_to(source).parts[0]
        if layer not in LAYERS:
            yield f"{path}: add {layer} to the layers in {Path(__file__).name}"
            continue
        for number, line in enumerate(path.read_text(encoding="utf-8-sig").splitlines(), 1):
            match = INCLUDE.match(line)
            if match and (reason := complaint(layer, header := match[1] or match[2])):
                yield f"{path}:{number}: includes {header}, but {reason}"


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path(sys.argv[1]))) or 0)
