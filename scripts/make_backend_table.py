#!/usr/bin/env python3
"""Rewrite the table of ops and types in docs/backends.md, from the cases of `puna check` that each back end accepts.

Needs the build that scripts/test leaves. A back end that has no device here keeps its column.
"""

import os
import re
import subprocess
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs/backends.md"
BACK_ENDS = ("CPU", "CUDA", "Vulkan", "OpenCL")
HEADER = f"| | | {' | '.join(BACK_ENDS)} |\n|---|---|{'---|' * len(BACK_ENDS)}\n"
TABLE = re.compile(re.escape(HEADER) + r"((?:\|.*\n)*)")
KINDS = ("Ops", "Weights", "Cache")
TYPED_BY = {"matmul": "Weights", "experts": "Weights", "rope_store": "Cache", "attention": "Cache"}
NOT_OPS = ("layer", "pages")

Subject = tuple[str, str]  # one of KINDS, and a name
Verdicts = dict[Subject, dict[str, str]]  # by back end


def subjects_of(variant: str) -> list[Subject]:
    op, _, types = variant.partition("/")
    subjects = [] if op in NOT_OPS else [("Ops", op)]
    if op in TYPED_BY and types.isupper():
        subjects += [(TYPED_BY[op], name) for name in types.split("+")]
    return subjects


def verdicts_from(answers: str) -> Verdicts:
    accepted: dict[Subject, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for back_end, variant, cases, taken in map(str.split, answers.splitlines()):
        for subject in subjects_of(variant):
            accepted[subject][back_end].add("yes" if taken == cases else "no" if taken == "0" else "some")
    return {
        subject: {back_end: words.pop() if len(words) == 1 else "some" for back_end, words in row.items()}
        for subject, row in accepted.items()
    }


def verdicts_in(table: str) -> Verdicts:
    verdicts = {}
    for line in table.splitlines():
        kind, names, *cells = (cell.strip() for cell in line.strip("|").split("|"))
        for name in re.findall("`(.*?)`", names):
            verdicts[kind, name] = dict(zip(map(str.lower, BACK_ENDS), cells, strict=True))
    return verdicts


def rewritten(page: str, answers: str) -> str:
    """Names that have the same verdicts share a row."""
    table = TABLE.search(page)
    assert table, f"{PAGE} has lost its table"
    known = verdicts_in(table[1])
    rows = defaultdict(list)
    for (kind, name), row in verdicts_from(answers).items():
        merged = known.get((kind, name), {}) | row
        rows[kind, " | ".join(merged.get(back_end.lower(), "?") for back_end in BACK_ENDS)].append(f"`{name}`")
    in_order = sorted(rows.items(), key=lambda item: KINDS.index(item[0][0]))
    lines = [f"| {kind} | {', '.join(names)} | {cells} |\n" for (kind, cells), names in in_order]
    return page[: table.start(1)] + "".join(lines) + page[table.end(1) :]


if __name__ == "__main__":
    asker = Path(os.environ.get("PUNA_BUILD", ROOT / "build")) / "tests/accepted"
    listing = subprocess.check_output(asker, env=os.environ | {"PUNA_SOFTWARE_GPUS": "1"}, text=True)
    PAGE.write_text(rewritten(PAGE.read_text(), listing))
