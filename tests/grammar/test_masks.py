"""Token masks against partial matching in the regex package, and the rules for control tokens and free text."""

import itertools
import random

import pytest
import regex
from grammar.kit import EOS, SEP, THINK, TOOL

TAIL = rb"[\x80-\xbf]"
WIDE = (
    rb"[\xc2-\xdf]%b|(?:\xe0[\xa0-\xbf]|\xed[\x80-\x9f]|[\xe1-\xec\xee\xef]%b)%b"
    rb"|(?:\xf0[\x90-\xbf]|[\xf1-\xf3]%b|\xf4[\x80-\x8f])%b{2}" % ((TAIL,) * 5)
)


def character(excluded):
    return rb"(?:[^\x80-\xff%b]|%b)" % (excluded, WIDE)


@pytest.mark.parametrize(
    ("gbnf", "pattern"),
    [
        (r'"\"" [^"\\\n]* "\","', rb'"%b*",' % character(rb'"\\\n')),
        (r'[^"]{26,40} "\"" [^"]{3} "}"', rb'%b{26,40}"%b{3}\}' % (character(b'"'), character(b'"'))),
        (r'([a-z]{1,30} ",")+', rb"(?:[a-z]{1,30},)+"),
        (r"[a-zA-Z]{2,9} [0-9] [a-zA-Z ]{0,26}", rb"[a-zA-Z]{2,9}[0-9][a-zA-Z ]{0,26}"),
        (r'([a-z] [a-z] [A-Z]?)* "é" [ -~]{5}', rb"(?:[a-z][a-z][A-Z]?)*\xc3\xa9[ -~]{5}"),
        (r'("a" [a-z]{3} | [b-z] [a-z]{5}) ","', rb"(?:a[a-z]{3}|[b-z][a-z]{5}),"),
        (r'("a"+ [b-z] | [b-z]) [a-z]{2} [0-9]', rb"(?:a+[b-z]|[b-z])[a-z]{2}[0-9]"),
        (r'([a-z]+ " "?){2,4} ","', rb"[a-z](?:[a-z]+| [a-z]+)(?: [a-z]+){0,2} ?,|[a-z]{2,}(?: [a-z]+){3} ?,"),
        (r'.* "ab" .{3}', rb"%b*ab%b{3}" % (character(b""), character(b""))),
    ],
    ids=range(9),
)
def test_masks_hold_exactly_the_tokens_that_can_continue(wordy, gbnf, pattern):
    rng, pieces, compiled = random.Random(2), wordy.vocabulary.pieces, regex.compile(pattern)
    for _ in range(4):
        text, ids, expected = b"", [], []
        while True:
            fits = [i for i, piece in enumerate(pieces) if piece and compiled.fullmatch(text + piece, partial=True)]
            expected.append({*fits, *([EOS] if compiled.fullmatch(text) else [])})
            if not fits or len(ids) == 14:
                break
            ids.append(rng.choice(fits))
            text += pieces[ids[-1]]
        assert wordy.masks(ids, gbnf="root ::= " + gbnf) == expected


@pytest.mark.parametrize(
    ("pattern", "most", "ending"),
    [("^[ab ]*$", 60, ""), ("^[ab ]*1{9}$", 70, "1" * 9), ("^[ab ]*(1{40})+$", 90, "1" * 40)],
)
def test_a_length_bound_is_felt_from_the_right_distance(wordy, pattern, most, ending):
    pieces, schema = wordy.vocabulary.pieces, {"type": "string", "pattern": pattern, "maxLength": most}
    words = {i: len(piece) for i, piece in enumerate(pieces) if piece and regex.fullmatch(b"[ab ]+", piece)}
    room = most - len(ending)
    masks = wordy.masks(wordy.vocabulary.ids('"', *"a" * room), schemas={"root": schema})
    for written, mask in enumerate(masks[1:]):
        assert mask & words.keys() == {i for i, length in words.items() if written + length <= room}
        assert (wordy.vocabulary.ids('"')[0] in mask) == (not ending)


@pytest.mark.parametrize("pattern", ["^[ab ]*$", "^[ab ]{0,70}$", "^[ab ]+(1[ab]*)?$"])
def test_a_least_length_is_felt_from_the_right_distance(wordy, pattern):
    pieces, schema = wordy.vocabulary.pieces, {"type": "string", "pattern": pattern, "minLength": 60, "maxLength": 70}
    words = {i: piece for i, piece in enumerate(pieces) if piece and regex.fullmatch(b'[ab ]+"?|"', piece)}
    masks = wordy.masks(wordy.vocabulary.ids('"', *"a" * 65), schemas={"root": schema})
    for written, mask in enumerate(masks[1:]):
        lengths = {i: (written + len(piece.rstrip(b'"')), piece.endswith(b'"')) for i, piece in words.items()}
        assert mask & words.keys() == {i for i, (length, ends) in lengths.items() if 60 * ends <= length <= 70}


def test_a_long_enum_takes_its_members_only(grammars):
    texts = ["".join(letters) for length in range(6) for letters in itertools.product("abé", repeat=length)]
    members = random.Random(3).sample(texts, 150)
    accepted = grammars.accepted([f'"{text}"' for text in texts], schemas={"root": {"enum": members}})
    assert {text[1:-1] for text in accepted} == set(members)


@pytest.mark.parametrize("step", [10, 60, 1000, 2500])
def test_round_multiples(grammars, step):
    numbers = range(-5100, 5101, 5)
    accepted = grammars.accepted([*map(str, numbers)], schemas={"root": {"type": "integer", "multipleOf": step}})
    assert accepted == [str(number) for number in numbers if number % step == 0]


def test_long_counted_reply_outlives_its_states(grammars):
    ids = grammars.vocabulary.ids
    request = {"gbnf": 'root ::= "[" [^"]{30000} "]"', "masks": ids("[", *["a" * 23] * 1304)}
    last = int(grammars.answer(**request)["masks"][-1], 16)
    assert [last >> token & 1 for token in ids("abc", "a" * 23, EOS)] == [1, 0, 0]
    assert grammars.masks(request["masks"] + ids(*"a" * 8), gbnf=request["gbnf"])[-1] == set(ids("]"))


def test_control_tokens_are_not_text(grammars):
    (mask,) = grammars.masks([], gbnf="root ::= .+")
    assert not mask & {EOS, TOOL, SEP, THINK, THINK + 1}
    assert "does not allow token" in grammars.error(gbnf="root ::= .+", masks=[TOOL])
    assert "does not allow token" in grammars.error(gbnf="root ::= .*", masks=[10**6])


def test_literal_matches_a_control_token_or_its_spelling(grammars):
    ids, gbnf = grammars.vocabulary.ids, 'root ::= "<|tool|>f<|sep|>"'
    assert grammars.masks(ids(TOOL, "f", SEP), gbnf=gbnf) == [{TOOL, *ids("<")}, {*ids("f")}, {SEP, *ids("<")}, {EOS}]
    assert grammars.masks(ids("<|tool|>f", SEP), gbnf=gbnf)[-1] == {EOS}


def test_named_tokens(grammars):
    ids, pieces = grammars.vocabulary.ids, grammars.vocabulary.pieces
    (word,) = ids("abc")
    everything = {TOOL, SEP, THINK} | {i for i, piece in enumerate(pieces) if piece}
    gbnf = f'root ::= <|think|> !<[{SEP}]>* <[{SEP}]> !<[{word}]> (<[{word}]> | "x")'
    masks = grammars.masks(ids(THINK, "ab", TOOL, SEP, "ab", "abc"), gbnf=gbnf)
    assert masks == [{THINK}, everything, everything, everything, everything - {word}, {word, *ids("x")}, {EOS}]


def test_a_stop_token_must_complete_the_grammar(grammars):
    ids = grammars.vocabulary.ids
    assert grammars.masks(ids("x"), gbnf='root ::= "x" <|eos|>')[-1] == {EOS}
    assert grammars.masks([], gbnf='root ::= <|eos|> "x" | "y"') == [{*ids("y")}]
    assert "no token of this model can continue" in grammars.error(gbnf='root ::= <|eos|> "x"', masks=[])


def test_free_text_stops_at_the_first_marker(grammars):
    markers = ["aab", "abab", "bb"]
    texts = ["".join(letters) for length in range(8) for letters in itertools.product("abc", repeat=length)]
    free = [text for text in texts if not any(marker in text for marker in markers)]
    assert grammars.accepted(texts, without={"root": markers}) == free
    ended = [text for text in texts if text[:-1] in set(free) and text.endswith(tuple(markers))]
    assert grammars.accepted(texts, until={"root": markers}) == ended


def test_free_text_holds_control_tokens_and_markers_across_tokens(grammars):
    ids = grammars.vocabulary.ids
    request = {"gbnf": 'root ::= thought "b"', "until": {"thought": ["</think>", "<|sep|>"]}}
    first, second, _, last = grammars.masks(ids(TOOL, "a</", "think>"), **request)
    assert first == second and {TOOL, SEP, *ids("é", "a</")} <= first and not first & {EOS, *ids("</think>a")}
    assert last == {*ids("b")} | {i for i, piece in enumerate(grammars.vocabulary.pieces) if piece == b"b"}
    assert grammars.masks([SEP], **request)[-1] == last
    assert {EOS, TOOL, SEP} & grammars.masks([], without={"root": ["<|sep|>"]})[0] == {EOS, TOOL}


def test_lazy_grammar_starts_at_its_trigger(grammars):
    ids = grammars.vocabulary.ids
    request = {
        "gbnf": 'root ::= "<tool>" first | <|tool|> second',
        "schemas": {"first": {"type": "array", "maxItems": 0}, "second": {"const": 7}},
        "triggers": ["<tool>", "<|tool|>"],
    }
    good, bad = ["", "hello <to", "a<tool>[]", "<<tool>[ ]"], ["a<tool>", "<tool>x<tool>[]", "<tool>[] more"]
    assert grammars.accepted(good + bad, **request) == good
    free, _, _, started = grammars.masks(ids(THINK, "<t", "ool>"), **request)
    assert {EOS, TOOL, THINK} <= free and not free & {*ids("<tool>{")}
    assert started == {*ids("[")}
    assert grammars.masks(ids("ab", TOOL), **request)[-1] == {*ids("7")}
    assert grammars.masks(ids("ab", "<|tool|>"), **request)[-1] == {*ids("7")}
    assert "cannot start with its trigger 'x'" in grammars.error(gbnf='root ::= "y"', triggers=["x"])
