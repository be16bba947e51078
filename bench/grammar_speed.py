#!/usr/bin/env python3
"""Times grammars against their targets, and exits with 1 if one is missed. Needs a build with PUNA_TESTS.

Each case compiles a grammar and follows one reply through it, starting with nothing cached, as a request does."""

import argparse
import json
import random
import statistics
import string
import subprocess
import sys
from pathlib import Path
from typing import Any

MOST_MASK_MS = 0.2  # on average over a reply's tokens, for a vocabulary of 128,000
MOST_COMPILE_MS = 50.0
RUNS = 5

Json = dict[str, Any]

PROSE = (
    "The parcel left the depot on Monday, but the driver found the street closed and wrote “try again” on the slip. "
    "Nobody called.\nOn the third day a neighbour, Señora Núñez, signed for it at 10:45 and kept it dry."
)
STRING, INTEGER = {"type": "string"}, {"type": "integer"}


def record(**properties: Json) -> Json:
    return {"type": "object", "properties": properties, "required": [*properties], "additionalProperties": False}


def text(most: int, **more: Any) -> Json:
    return {"type": "string", "maxLength": most, **more}


def schema_case(schema: Json, value: Any, indent: int | None = None) -> Json:
    return {"schemas": {"root": schema}, "replay": json.dumps(value, ensure_ascii=False, indent=indent)}


def order() -> Json:
    line = record(
        name=text(80, minLength=1),
        count=INTEGER | {"minimum": 1, "maximum": 999},
        price={"type": "number", "exclusiveMinimum": 0},
        size={"enum": ["small", "medium", "large"]},
    )
    schema = record(
        id=STRING | {"format": "uuid"},
        placed=STRING | {"format": "date-time"},
        customer=record(name=STRING, email=STRING | {"format": "email"}, site=STRING | {"format": "uri"}),
        lines={"type": "array", "items": {"$ref": "#/$defs/line"}, "minItems": 1, "maxItems": 50},
        note={"anyOf": [text(2000), {"type": "null"}]},
    )
    names = ["Walnut desk organiser", "Brass reading lamp", "Linen notebook, dotted"]
    value = {
        "id": "3f2b8c1e-9d4a-4e6b-8a71-5c0d2e9f7b34",
        "placed": "2026-01-05T09:07:03Z",
        "customer": {"name": "Example Trading", "email": "orders@example.org", "site": "https://example.org/about/us"},
        "lines": [{"name": name, "count": 12, "price": 34.95, "size": "medium"} for name in names],
        "note": PROSE,
    }
    return schema_case(schema | {"$defs": {"line": line}}, value, 2)


def tool_calls() -> Json:
    arguments = record(path=STRING, pattern=STRING, limit=INTEGER | {"minimum": 0}, recursive={"type": "boolean"})
    calls = [record(name={"const": f"tool_{i}"}, arguments=arguments) for i in range(40)]
    call = {"name": "tool_17", "arguments": {"path": "src/main.c", "pattern": "free", "limit": 20, "recursive": True}}
    return {
        "gbnf": 'root ::= "<tool_call>\\n" call "\\n</tool_call>"',
        "schemas": {"call": {"oneOf": calls}},
        "triggers": ["<tool_call>"],
        "replay": f"Let me look for it in the sources.\n<tool_call>\n{json.dumps(call)}\n</tool_call>",
    }


def cases() -> dict[str, Json]:
    tree = record(title=STRING, parts={"type": "array", "items": {"$ref": "#"}})
    outline: Json = {"title": "Why the sky is blue", "parts": []}
    for title in ["Scattering by small particles", "Light and its colours", "A short history of optics"]:
        outline = {"title": title, "parts": [outline, {"title": "Exercises and further reading", "parts": []}]}
    patterns = record(
        code=text(12, pattern=r"^[A-Z]{3}-\d+$"),
        slug=text(60, pattern="^[a-z0-9]+(-[a-z0-9]+)*$"),
        title=STRING | {"pattern": "^[A-Z].{5,80}$"},
    )
    named = {"code": "ABC-20451", "slug": "parcel-left-with-a-neighbour", "title": "The parcel was left next door."}
    bounded = record(
        site=text(2083, minLength=1, format="uri"), email=text(254, format="email"), about=text(500, pattern=r"\S")
    )
    contact = {"site": "https://example.org/shop/desks?sort=price", "email": "orders@example.org", "about": PROSE}
    rng = random.Random(0)
    places = ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(5, 14))).title() for _ in range(5000)]
    thousands = INTEGER | {"multipleOf": 1000, "minimum": 5000, "maximum": 90_000_000}
    return {
        "an order: formats, ranges, bounds": order(),
        "40 tools, after free text": tool_calls(),
        "a recursive outline": schema_case(tree, outline, 2),
        "any JSON object": schema_case({"type": "object"}, json.loads(order()["replay"])),
        "maxLength 100,000": schema_case(record(story=text(100_000)), {"story": PROSE * 4}),
        "patterns with lengths": schema_case(patterns, named),
        "a bounded uri, email and pattern": schema_case(bounded, contact),
        "a uri near its bound": schema_case(text(48, format="uri"), contact["site"]),
        "an email near its bound": schema_case(text(30, format="email"), "orders.and.returns@example.org"),
        "a pattern near its bound": schema_case(text(len(PROSE), pattern=r"\S"), PROSE),
        "a pattern before its minimum": schema_case(STRING | {"minLength": 200, "pattern": r"\S"}, PROSE),
        "an enum of 5,000 strings": schema_case(record(place={"enum": places}), {"place": places[4321]}),
        "multipleOf 1,000 in a range": schema_case(record(budget=thousands), {"budget": 1_250_000}),
        "GBNF: a list of lines": {
            "gbnf": 'root ::= ("- " [^\\n]{1,200} "\\n"){1,10}',
            "replay": "".join(f"- {line}\n" for line in PROSE.splitlines() * 2),
        },
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a GGUF file, or a folder with tokenizer.json")
    parser.add_argument("--build", type=Path, default=Path(__file__).resolve().parent.parent / "build")
    args = parser.parse_args()
    driver = args.build / "tests" / "grammar_driver"
    if not driver.exists():
        parser.error(f"{driver} is missing; build with -DPUNA_TESTS=ON")

    requests = cases()
    command = [driver, args.model]
    done = subprocess.run(command, input=json.dumps([*requests.values()] * RUNS).encode(), stdout=subprocess.PIPE)
    if done.returncode:
        return 1
    answers = json.loads(done.stdout)
    print("| Grammar | Tokens | Compile, ms | Mask, mean ms | Slowest mask, ms |\n|---|---:|---:|---:|---:|")
    missed = []
    for position, name in enumerate(requests):
        runs = answers[position :: len(requests)]
        if "error" in runs[0]:
            sys.exit(f"{name}: {runs[0]['error']}")
        compiling = 1e3 * statistics.median(run["seconds"] for run in runs)
        mean, slowest = (1e3 * statistics.median(of(run["replay"]) for run in runs) for of in (statistics.mean, max))
        print(f"| {name} | {len(runs[0]['replay'])} | {compiling:.2f} | {mean:.3f} | {slowest:.2f} |")
        missed += [name] * (compiling > MOST_COMPILE_MS or mean > MOST_MASK_MS)
    print(
        f"\nTargets: {MOST_COMPILE_MS:g} ms to compile, {MOST_MASK_MS} ms a mask. Missed: {'; '.join(missed) or 'none'}"
    )
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
