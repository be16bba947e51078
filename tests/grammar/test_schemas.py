"""Whatever can be drawn through a schema's masks must validate under the jsonschema package."""

import contextlib
import datetime
import decimal
import enum
import json
import os
import random
import uuid
from typing import Annotated, Any, Literal

import pytest
from jsonschema import Draft7Validator, Draft202012Validator, validators
from pydantic import BaseModel, ConfigDict, Field

NAMES = ["a", "b", "ab", 'q"', "é"]
VALUES = [None, True, False, 0, 1, -3, 2.5, 12, "", "a", "ab", 'é\n"', [], [1], ["a", None], {}, {"a": 1}, {"b": [2.5]}]
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]


def random_schema(rng, depth, inside=False):
    """Only `inside` an item or a property may it refer back to the whole."""

    def same():
        return random_schema(rng, depth - 1, inside)

    def part():
        return random_schema(rng, depth - 1, True)

    def some(items):
        return rng.sample(items, rng.randrange(1, 4))

    def pick(**makers):
        return {keyword: make() for keyword, make in makers.items() if rng.random() < 0.35}

    def count():
        return rng.randrange(4)

    def bound():
        return rng.choice([-10, -1, 0, 0.5, 1, 2.5, 12, 1000])

    def pattern():
        return rng.choice(["^a", "b$", "^[a-c]+$", "é", r"^\d{2,3}$", "^(?!a)"])

    kind = rng.choice(
        ["string", "number", "value", "other"] + ["array", "object", "object", "logic", "logic"] * (depth > 0)
    )
    if kind == "string":
        return {"type": kind, **pick(minLength=count, maxLength=lambda: 1 + count(), pattern=pattern)}
    if kind == "number":
        limits = pick(minimum=bound, exclusiveMaximum=bound, multipleOf=lambda: rng.choice([2, 7, 0.5]))
        return {"type": rng.choice(["integer", "number"]), **limits}
    if kind == "value":
        return rng.choice([{"const": rng.choice(VALUES)}, {"enum": some(VALUES)}])
    if kind == "other":
        return rng.choice(
            [True, False, {}, {"type": some(TYPES)}, {"required": some(NAMES)}, *[{"$ref": "#"}] * inside]
        )
    if kind == "array":
        keywords = pick(prefixItems=lambda: [part(), part()], minItems=count, maxItems=count)
        return {"type": kind, "items": part(), **keywords}
    if kind == "object":
        keywords = pick(required=lambda: some(NAMES), additionalProperties=part)
        if rng.random() < 0.4:
            keywords |= pick(
                patternProperties=lambda: {pattern(): part() for _ in range(2)},
                propertyNames=lambda: {"maxLength": 1 + count()},
                minProperties=lambda: 1,
                maxProperties=count,
                dependentRequired=lambda: {rng.choice(NAMES): some(NAMES)},
            )
        return {"type": kind, "properties": {name: part() for name in some(NAMES)}, **keywords}
    keyword = rng.choice(["anyOf", "anyOf", "oneOf", "oneOf", "allOf", "not", "if"])
    if keyword in ("not", "if"):
        return {"allOf": [same()], keyword: same(), **pick(**{"then": same, "else": same})}
    return {keyword: [same() for _ in range(rng.randrange(2, 4))]}


def assert_valid(schema, replies):
    checker = Draft202012Validator.FORMAT_CHECKER
    validator = validators.validator_for(schema, Draft202012Validator)(schema, format_checker=checker)
    for reply in filter(lambda reply: reply != "", replies):  # an empty one grew too long
        with contextlib.suppress(RecursionError):  # nested too deep for the validator
            assert validator.is_valid(json.loads(reply)), (json.dumps(schema), reply)


def test_random_schemas(grammars):
    rng = random.Random(int(os.environ.get("PUNA_SEED", 5)))
    schemas = [random_schema(rng, 3) for _ in range(600)]
    answers = grammars.ask([{"schemas": {"root": schema}, "sample": 6} for schema in schemas])
    checked = 0
    for schema, answer in zip(schemas, answers, strict=True):
        assert all("oneOf" in warning or "minProperties" in warning for warning in answer["warnings"]), schema
        if "error" in answer:
            assert "no value can satisfy" in answer["error"], json.dumps(schema)
        elif not answer["warnings"]:
            assert_valid(schema, answer["sample"])
            checked += sum(map(bool, answer["sample"]))
    assert checked > 2400


def test_no_valid_scalar_is_lost(grammars):
    rng = random.Random(6)
    values = [value for value in VALUES if not isinstance(value, list | dict)] + [14, 0.5, "abc", "b", "é", "123"]
    schemas = [{"allOf": [random_schema(rng, 2)], "type": TYPES} for _ in range(400)]
    texts = [json.dumps(value, ensure_ascii=False) for value in values]
    answers = grammars.ask([{"schemas": {"root": schema}, "accepts": texts} for schema in schemas])
    for schema, answer in zip(schemas, answers, strict=True):
        expected = [*map(Draft202012Validator(schema).is_valid, values)]
        assert answer.get("accepts", [False] * len(values)) == expected, json.dumps(schema)


class Color(enum.Enum):
    RED = "red"
    GREEN = "grün"


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = Field(ge=1, le=9)


class Dog(BaseModel):
    kind: Literal["dog"]
    weight: float = Field(gt=0, lt=120.5)


class Tree(BaseModel):
    model_config = ConfigDict(extra="forbid")
    color: Color = Color.RED
    children: list["Tree"] = Field(default=[], max_length=2)


class Order(BaseModel):
    id: uuid.UUID
    code: str = Field(pattern=r"^[A-Z]{2}-\d+$", max_length=8)
    note: str | None = Field(default=None, max_length=100_000)
    pets: list[Annotated[Cat | Dog, Field(discriminator="kind")]] = Field(min_length=1, max_length=3)
    price: decimal.Decimal = Field(max_digits=5, decimal_places=2)
    due: datetime.date
    place: tuple[float, int]
    stock: dict[Color, Annotated[int, Field(multiple_of=5)]]
    labels: dict[Annotated[str, Field(pattern="^x")], bool]
    tree: Tree
    anything: Any = None


def test_pydantic(grammars):
    order = Order(
        id=uuid.UUID(int=7),
        code="AB-123",
        note='line\n"two" é',
        pets=[Dog(kind="dog", weight=3.5), Cat(kind="cat", lives=9)],
        price=decimal.Decimal("123.45"),
        due=datetime.date(2028, 2, 29),
        place=(-1e-7, 4),
        stock={Color.GREEN: -15},
        labels={"xy": True},
        tree=Tree(children=[Tree(children=[Tree()])]),
        anything=[{"k": [None]}],
    )
    texts = [order.model_dump_json(indent=indent, exclude_defaults=indent == 4) for indent in (None, 2, 4)]
    texts.append(json.dumps(order.model_dump(mode="json"), ensure_ascii=False))
    schema = Order.model_json_schema()
    answer = grammars.answer(schemas={"root": schema}, accepts=texts, sample=40)
    assert answer["warnings"] == [] and all(answer["accepts"]) and all(answer["sample"])
    assert_valid(schema, answer["sample"])


def test_the_seventh_draft_as_zod_writes_it(grammars):
    """Tuples as a list of items, references to any place, optional as "not", patterns beside formats."""
    safe = 2**53 - 1
    properties = {
        "mail": {
            "type": "string",
            "format": "email",
            "pattern": r"^(?!\.)(?!.*\.\.)[\w.+-]*\w@([a-z\d]+\.)+[a-z]{2,}$",
        },
        "count": {"type": "integer", "exclusiveMinimum": 0, "maximum": safe},
        "again": {"$ref": "#/properties/count"},
        "pair": {"type": "array", "minItems": 2, "items": [{"type": "null"}, {"$ref": "#/definitions/a~1b%20c"}]},
        "maybe": {"anyOf": [{"not": {}}, {"type": ["string", "null"]}]},
        "word": {"type": "string", "allOf": [{"pattern": r"^a\..*"}, {"pattern": ".*z$"}], "maxLength": 5},
        "record": {"type": "object", "propertyNames": {"type": "string"}, "additionalProperties": {"type": "number"}},
        "both": {"allOf": [{"type": "object", "properties": {key: {"const": key}}, "required": [key]} for key in "xy"]},
        "never": {"not": {}},
        "next": {"$ref": "#"},
    }
    schema = {
        "$schema": Draft7Validator.META_SCHEMA["$id"],
        "type": "object",
        "properties": properties,
        "required": [*properties][:-2],
        "additionalProperties": False,
        "definitions": {"a/b c": {"type": "boolean"}},
    }
    value = {"mail": "a.b@c.de", "count": safe, "again": 1, "pair": [None, True], "maybe": None, "word": "a.z"}
    value |= {"record": {"k": 1.5}, "both": {"x": "x", "y": "y"}}
    answer = grammars.answer(schemas={"root": schema}, accepts=[json.dumps(value | {"next": value})], sample=25)
    assert answer["warnings"] == [] and answer["accepts"] == [True] and all(answer["sample"])
    assert_valid(schema, answer["sample"])


A, B = ({"type": "object", "properties": {name: {"type": "integer"}}, "required": [name]} for name in "ab")
OPTIONAL = {"type": "object", "properties": {"a": {}, "b": {}, "c": {}}}


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({}, [1, "a", [[{"a": None}]]], []),
        ({"type": "object"}, [{}, {"x": [1]}], [[]]),
        ({"type": "OBJECT", "properties": {}, "required": None}, [{}], [{"x": 1}]),
        ({"properties": {"a": {}}}, [{"a": 1}], [1, {"a": 1, "x": 1}]),
        (OPTIONAL, [{}, {"b": 1}, {"a": 1, "c": 1}], [{"c": 1, "a": 1}]),
        (OPTIONAL | {"minProperties": 2, "maxProperties": 2}, [{"b": 1, "c": 1}], [{"a": 1}, {"a": 1, "b": 1, "c": 1}]),
        (A | {"additionalProperties": True}, [{"a": 1, "aa": "x", "": 2}], [{"aa": 1}]),
        ({"oneOf": [A, B]}, [{"a": 1}, {"b": 1}], [{"a": 1, "b": 1}]),
        (OPTIONAL | {"oneOf": [{"required": ["a"]}, {"required": ["b"]}]}, [{"a": 1, "c": 1}], [{}, {"a": 1, "b": 1}]),
        (OPTIONAL | {"if": A, "then": {"required": ["b"]}}, [{}, {"a": "x"}, {"a": 1, "b": 1}], [{"a": 1}]),
        (OPTIONAL | {"dependentSchemas": {"c": A}}, [{"a": ""}, {"a": 1, "c": 1}], [{"c": 1}, {"a": "", "c": 1}]),
        ({"oneOf": [{"items": {"type": kind}} for kind in ("null", "string")]}, [[None], ["a", "b"]], [[]]),
        ({"enum": [{"k": [1, {}]}, "x"]}, [{"k": [1, {}]}, "x"], [{"k": [1]}, {"k": [1, {}, 2]}]),
        ({"items": {"type": "null"}, "minItems": 5000, "maxItems": 100000}, [[None] * 5000], [[None] * 4999]),
        ({"$ref": "#n", "$defs": {"x": {"$anchor": "n", "const": 1}}}, [1], [2]),
        ({"$id": "urn:x", "items": {"$ref": "urn:x#/$defs/x"}, "$defs": {"x": {"const": 1}}}, [[1]], [[2]]),
        ({"oneOf": [{"const": f"v{i}"} for i in range(1000)]}, ["v999"], ["v1000"]),
        ({"oneOf": [{"properties": {"k": {"const": i}}, "required": ["k"]} for i in range(150)]}, [{"k": 149}], [{}]),
        ({"properties": {f"p{i}": {"type": "string"} for i in range(3000)}}, [{"p7": "", "p2999": ""}], [{"p": ""}]),
    ],
    ids=lambda value: json.dumps(value)[:40] if isinstance(value, dict) else "",
)
def test_what_is_written(grammars, schema, good, bad):
    answer = grammars.answer(schemas={"root": schema}, accepts=[*map(json.dumps, good + bad)])
    assert answer["warnings"] == [] and answer["accepts"] == [True] * len(good) + [False] * len(bad)


def test_white_space_is_bounded(grammars):
    good = ["[]", "[ ]", "[1,2]", "[\n\t1,\n" + " " * 40 + "2\n]"]
    bad = [" []", "[] ", "[1 ,2]", "[\n\n1]", "[\n" + " " * 41 + "1]", "[1,]"]
    assert grammars.accepted(good + bad, schemas={"root": {"type": "array"}}) == good


def test_schemas_compose_with_their_own_references(grammars):
    schemas = {name: {"$ref": "#/$defs/x", "$defs": {"x": {"const": name}}} for name in "ab"}
    assert grammars.accepted(['"a"="b"', '"a"="a"'], gbnf='root ::= a "=" b', schemas=schemas) == ['"a"="b"']
    request = {"schemas": {"root": {"$ref": "#/x"}}, "document": {"x": {"enum": [True, None]}}, "python": True}
    assert grammars.accepted(["True", "None", "true", "False"], **request) == ["True", "None"]


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        ({"properties": {"a": {"uniqueItems": True}}}, '#/properties/a: "uniqueItems" is not enforced'),
        ({"contains": {}}, '"contains" is not enforced'),
        ({"unevaluatedProperties": False}, '"unevaluatedProperties" is not enforced'),
        ({"anyOf": [{"format": "color"}]}, '#/anyOf/0: "format": "color" is not enforced'),
        ({"format": "uuid", "maxLength": 3}, '"format": "uuid" is not enforced: the pattern or the length'),
        ({"pattern": r"(a)\1"}, "has a back reference"),
        ({"pattern": "(?<=a)b"}, "has a lookbehind"),
        ({"pattern": r"\bx"}, "has a word boundary"),
        ({"pattern": "((?!x).)*"}, "has a repeated anchor or lookahead"),
        ({"multipleOf": 2**40}, '"multipleOf" is not enforced'),
        ({"type": "string", "required": True}, '"required": true is not enforced'),
        ({"type": "object", "minProperties": 2}, '"minProperties" is not enforced if'),
        ({"oneOf": [{"properties": {"a": {}}}, {"properties": {"b": {}}}]}, '"oneOf" is enforced only as "anyOf"'),
    ],
)
def test_unenforced_keywords_are_named(grammars, schema, words):
    (warning,) = grammars.answer(schemas={"root": schema})["warnings"]
    assert words in warning


def nested(depth):
    schema = {}
    for _ in range(depth):
        schema = {"items": schema}
    return schema


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        (3, "a schema must be an object"),
        ({"properties": {"a": "string"}}, "at #/properties/a: a schema must be an object"),
        ({"type": "float"}, 'not "float"'),
        ({"minItems": 10**9}, '"minItems" must be a whole number from 0 to 16777216'),
        ({"items": {"minLength": -1}}, 'at #/items: "minLength" must be a whole number'),
        ({"required": [1]}, '"required" must be a list of names'),
        ({"multipleOf": 0}, "above zero"),
        ({"pattern": "(a"}, "'(' is never closed"),
        ({"pattern": "a**"}, "nothing to repeat"),
        ({"pattern": "(" * 50000}, "nest too deep"),
        ({"$ref": "#/$defs/missing"}, '$ref "#/$defs/missing" points to nothing'),
        ({"$ref": "other.json"}, "is in another document"),
        ({"anyOf": [{"$ref": "#"}]}, "refers to itself"),
        ({"type": "integer", "minimum": 0.2, "maximum": 0.8}, "no value can satisfy"),
        ({"pattern": "^a{4}$", "maxLength": 3}, "no value can satisfy"),
        ({"properties": {"a": {"$ref": "#"}}, "required": ["a"]}, "no value can satisfy"),
        (nested(600), "nests more than 512 deep"),
        ({"allOf": [{"anyOf": [{"required": [f"a{i}"]}, {"required": [f"b{i}"]}]} for i in range(40)]}, "too large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_broken_schemas_are_errors(grammars, schema, words):
    assert words in grammars.error(schemas={"root": schema})
