"""Patterns against Python's re, numbers against fractions, and formats against their checkers."""

import calendar
import ipaddress
import itertools
import json
import random
import re
from fractions import Fraction

import pytest
from jsonschema import Draft202012Validator


def spelled(text):
    return json.dumps(text, ensure_ascii=False)


def random_pattern(rng, depth, assertions=True):
    kind = rng.randrange(8) if depth else 0
    if kind < 2:
        atoms = ["a", "b", '"', "é", ".", "[ab]", "[^a]", r"[\"-a]", r"\x61", r"\S"] + ["^", "$"] * 2 * assertions
        return rng.choice(atoms)
    inner = random_pattern(rng, depth - 1, assertions and kind != 6)
    if kind < 6:
        return f"(?:{inner}{'|' * (kind == 5)}{random_pattern(rng, depth - 1, assertions)})"
    if kind == 6:
        return f"({inner})" + rng.choice(["*", "+", "?", "{2}", "{1,2}", "{2,}", "*?"])
    return rng.choice(["(?={})", "(?!{})", "(?:{})?"] if assertions else ["({})"]).format(inner)


def test_random_patterns(grammars):
    rng = random.Random(3)
    texts = ["".join(letters) for length in range(4) for letters in itertools.product('ab"é', repeat=length)]
    patterns = [rng.choice(["^{}$", "^{}", "{}"]).format(random_pattern(rng, 4)) for _ in range(300)]
    schemas = [{"type": ["string", "null"], "pattern": pattern} for pattern in patterns]
    answers = grammars.answers([{"schemas": {"root": schema}, "accepts": [*map(spelled, texts)]} for schema in schemas])
    for pattern, answer in zip(patterns, answers, strict=True):
        assert answer["warnings"] == [], pattern
        assert answer["accepts"] == [bool(re.search(pattern, text)) for text in texts], pattern


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        (r"^\w\d$", ["a1", "_0"], ["é1", "a٣"]),
        (r"^\W\D[^\w]$", ["-é€"], ["é--", "-٣-", "--é"]),
        (r"^[\s\S][\w\W]$", ["\x85é", "\ufeff\n"], [""]),
        (r"^.$", ["😀", "\t", "\x01", "\\"], ["\n", "\r", "\u2028"]),
        (r"^\p{Lu}\p{L}\PN$", ["Éж-"], ["éж-", "Éж3"]),
        (r"(?i)^[a-cé]x$", ["BX", "Éx"], ["Dx"]),
        (r"^\ud83d\ude00\u{1F600}\cJ\0[\b]$", ["😀😀\n\0\b"], ["😀"]),
        (r"^(?<year>\d{4})[\w-.]{x}$", ["2024-{x}", "2024.{x}"], ["2024,{x}"]),
        (r"^[^]$", ["\n"], [""]),
    ],
)
def test_pattern_syntax_and_dialects(grammars, pattern, good, bad):
    texts = [*map(spelled, good + bad)]
    assert grammars.accepted(texts, schemas={"root": {"pattern": pattern}}) == texts[: len(good)]


def test_lengths_count_characters_in_any_spelling(grammars):
    good = ['"ab"', '"é😀你"', r'"\ud83d\ude00\n"', r'"\u00E9\/\""']
    bad = ['"😀"', r'"\ud83d\ude00"', '"abcd"', r'"\ud83da"', r'"\ude00a"', '"a\nb"', r'"a\x"']
    assert grammars.accepted(good + bad, schemas={"root": {"minLength": 2, "maxLength": 3}}) == good
    texts = [spelled("é" * length) for length in (99_999, 100_000, 100_001)]
    assert grammars.accepted(texts, schemas={"root": {"maxLength": 100_000, "pattern": "^[^,]*$"}}) == texts[:2]


def test_random_number_ranges(grammars):
    rng = random.Random(4)
    bounds = [
        "-1000",
        "-100.5",
        "-10",
        "-9.99",
        "-1",
        "-0.05",
        "0",
        "1e-05",
        "0.1",
        "0.25",
        "1",
        "1.0",
        "9",
        "10",
        "10.01",
        "99.5",
        "100",
        "150",
        "999",
        "1234",
    ]
    tests = {
        "minimum": Fraction.__ge__,
        "maximum": Fraction.__le__,
        "exclusiveMinimum": Fraction.__gt__,
        "exclusiveMaximum": Fraction.__lt__,
        "multipleOf": lambda value, step: value % step == 0,
    }
    near = {Fraction(bound) + step * Fraction(1, 10**k) for bound in bounds for step in (-1, 0, 1) for k in (0, 2, 5)}
    texts = sorted({f"{float(value):.5f}".rstrip("0").rstrip(".") for value in near} | {"0.0", "10.0", "-1.00", "0.10"})
    cases = []
    for _ in range(200):
        case = {name: rng.choice(bounds) for name in rng.sample([*tests][:4], rng.randrange(1, 3))}
        case |= {"multipleOf": rng.choice(["3", "10", "0.01", "0.25", "1.5"])} if rng.random() < 0.3 else {}
        cases.append((rng.choice(["integer", "number"]), case))
    schemas = [{"type": [kind, "null"], **{k: json.loads(v) for k, v in case.items()}} for kind, case in cases]
    answers = grammars.answers([{"schemas": {"root": schema}, "accepts": texts, "sample": 3} for schema in schemas])
    for (kind, case), answer in zip(cases, answers, strict=True):
        for text, accepted in [*zip(texts, answer["accepts"], strict=True), *((t, True) for t in answer["sample"])]:
            valid = text == "null" or all(tests[name](Fraction(text), Fraction(bound)) for name, bound in case.items())
            assert accepted == (valid and (kind == "number" or "." not in text)), (kind, case, text)


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"type": "integer"}, ["0", "-9223372036854775807"], ["9223372036854775808", "01", "-0", "1.0", "1e3", "+1"]),
        ({"type": "number"}, ["1", "-0.5", "1e-308", "2.5E+10", "0.30000000000000004"], ["1.", ".5", "1e999", "NaN"]),
        ({"exclusiveMaximum": 1}, ["0.999999999999999"], ["0.99999999999999999", "1.0"]),
        ({"exclusiveMinimum": 0}, ["0.000000000000000000001"], ["0.0", "-0.0"]),
        ({"minimum": 3, "exclusiveMinimum": True}, ["3.1"], ["3"]),
        ({"minimum": -1.7976931348623157e308, "maximum": 1.7976931348623157e308}, ["-5", "0.5"], ["1e400"]),
        ({"enum": [3.141592653589793, 2.0, 5e-324, -(2**63)]}, ["3.141592653589793", "2", str(-(2**63))], ["3.14"]),
        ({"oneOf": [{"type": "integer"}, {"type": "number"}]}, ["1.5"], ["1", "1.0"]),
    ],
)
def test_number_spellings(grammars, schema, good, bad):
    assert grammars.accepted(good + bad, schemas={"root": schema}) == good


EXAMPLES = {
    "date": "2024-02-29",
    "time": "23:59:01.5+05:30",
    "date-time": "2026-01-05T09:07:03Z",
    "email": "first.last+tag@mail.example-1.org",
    "ipv4": "192.0.2.255",
    "ipv6": "2001:db8::8a2e:370:7334",
    "uuid": "123e4567-E89B-12d3-a456-426614174000",
    "uri": "https://user@example.org:8080/a%20b/c.html?q=1&r=/#top",
    "uri-reference": "../a/b?c#d",
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_formats_pass_their_checkers(grammars, name):
    checker = Draft202012Validator.FORMAT_CHECKER
    assert name in checker.checkers
    answer = grammars.answer(schemas={"root": {"format": name}}, accepts=[spelled(EXAMPLES[name]), '" "'], sample=40)
    assert answer["accepts"] == [True, False]
    for reply in answer["sample"]:
        checker.check(json.loads(reply), name)


def test_dates_follow_the_calendar(grammars):
    days = [(year, 2, 29) for year in range(1, 2500)] + [*itertools.product([2023], range(1, 13), range(27, 33))]
    texts = {day: '"{:04}-{:02}-{:02}"'.format(*day) for day in days}
    real = [text for (year, month, day), text in texts.items() if day <= calendar.monthrange(year, month)[1]]
    assert grammars.accepted([*texts.values()], schemas={"root": {"format": "date"}}) == real


def test_every_ipv6_shape(grammars):
    addresses = [ipaddress.IPv6Address(":".join(groups)) for groups in itertools.product(["0", "a1"], repeat=8)]
    texts = [spelled(form) for address in addresses for form in (address.compressed, address.exploded)]
    assert grammars.accepted(texts, schemas={"root": {"format": "ipv6"}}) == texts


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("duration", ["P1Y2M3DT4H5M6S", "PT90S", "P2W"], ["P", "PT", "P1S", "P1W2D"]),
        ("hostname", ["a-1.example.org", "a" * 63], ["-a", "a.", "a" * 64, "a." * 127 + "a"]),
        ("base64", ["", "YQ==", "YWI=", "YWJj"], ["YQ", "YR==", "Y==="]),
        ("json-pointer", ["", "/a~1b/0"], ["a", "/~2"]),
    ],
)
def test_other_formats(grammars, name, good, bad):
    texts = [*map(spelled, good + bad)]
    assert grammars.accepted(texts, schemas={"root": {"format": name}}) == texts[: len(good)]
