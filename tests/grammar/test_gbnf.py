"""GBNF against the languages that its rules define, worked out by brute force."""

import itertools
import random

import pytest

LONGEST = 6
TEXTS = ["".join(letters) for length in range(LONGEST + 1) for letters in itertools.product("ab", repeat=length)]
NAMES = ["root", "x", "y-2"]


def random_tree(rng, depth):
    kind = rng.choice(["text", "text", "class", "rule"] + ["seq", "seq", "seq", "alt", "alt", "repeat"] * (depth > 0))
    if kind in ("seq", "alt"):
        return kind, random_tree(rng, depth - 1), random_tree(rng, depth - 1)
    if kind == "repeat":
        bounds = rng.choice([(0, None), (1, None), (0, 1), (2, 2), (2, None), (1, 3), (0, 0), (0, 100000)])
        return kind, random_tree(rng, depth - 1), *bounds
    return kind, rng.choice({"text": ["", "a", "b", "ab", "ba"], "class": ["[a-b]", "[^a]", "."], "rule": NAMES}[kind])


def spell(tree):
    kind, first, *rest = tree
    if kind == "repeat":
        least, most = rest
        short = {(0, None): "*", (1, None): "+", (0, 1): "?", (2, 2): "{2}"}
        return f"({spell(first)})" + short.get((least, most), f"{{{least},{'' if most is None else most}}}")
    if rest:
        return f"({spell(first)} {'|' * (kind == 'alt')} {spell(rest[0])})"
    return f'"{first}"' if kind == "text" else first


def joined(left, right):
    return {a + b for a in left for b in right if len(a + b) <= LONGEST}


def language(tree, rules):
    kind, first, *rest = tree
    if kind == "repeat":
        part, power, texts = language(first, rules), {""}, set()
        for count in range(min(LONGEST if rest[1] is None else rest[1], LONGEST) + 1):
            texts |= power if count >= rest[0] else set()
            power = joined(power, part)
        return texts
    if rest:
        return (joined if kind == "seq" else set.union)(language(first, rules), language(rest[0], rules))
    return rules[first] if kind == "rule" else {first} if kind == "text" else {"b"} if first == "[^a]" else {"a", "b"}


def leftmost(tree, languages):
    kind, first, *rest = tree
    if kind == "repeat":
        return set() if rest[1] == 0 else leftmost(first, languages)
    if rest:
        reaches_second = kind == "alt" or "" in language(first, languages)
        return leftmost(first, languages) | (leftmost(rest[0], languages) if reaches_second else set())
    return {first} if kind == "rule" else set()


def test_random_grammars_match_their_languages(grammars):
    rng = random.Random(1)
    cases = [{name: random_tree(rng, 3) for name in NAMES} for _ in range(250)]
    sources = ["\n".join(f"{name} ::= {spell(tree)}" for name, tree in rules.items()) for rules in cases]
    answers = grammars.ask([{"gbnf": source, "accepts": TEXTS} for source in sources])
    refused = 0
    for rules, source, answer in zip(cases, sources, answers, strict=True):
        languages, before = {name: set() for name in NAMES}, None
        while languages != before:
            languages, before = {name: language(tree, languages) for name, tree in rules.items()}, languages
        reach = {name: leftmost(tree, languages) for name, tree in rules.items()}
        for _ in NAMES:
            reach = {name: found.union(*(reach[other] for other in found)) for name, found in reach.items()}
        if any(name in reach[name] for name in NAMES):
            assert "left-recursive" in answer.get("error", ""), source
            refused += 1
        else:
            assert set(itertools.compress(TEXTS, answer["accepts"])) == languages["root"], source
    assert 30 < refused < 170


@pytest.mark.parametrize(
    ("gbnf", "good", "bad"),
    [
        (r'root ::= "\x41\u00e9\U0001F600\t\r\n\\\"\[\]"', ['Aé😀\t\r\n\\"[]'], ["A"]),
        (r'root ::= "\xe9" "\x00"', ["é\0"], ["é"]),
        ("root ::= [ぁ-ゟ]+", ["ぁ", "ひらがなゟ"], ["", "カ", "\u3040", "\u30a0"]),
        (r"root ::= [^\x00-\u07ff\U00010000-\U0010ffff]", ["\u0800", "\ud7ff", "\ue000", "\uffff"], ["\u07ff", "😀"]),
        (r"root ::= [-+] [a-] [\]\-^]", ["-a]", "+--", "+a^"], [",a]", "-b]"]),
        ("root ::= . .", ["\n😀", "ab"], ["a", "abc"]),
        ('root ::= "ab"{2} "c"{ 1 , 2 }', ["ababc", "ababcc"], ["abbc", "ababccc"]),
        ('root ::= | " "', ["", " "], ["  "]),
        ('# c\nroot ::= # c\n  "#" | # c\n [#] ( "a" # c\n "b" )\n\n\nunused ::= "x" # c', ["#", "#ab"], ["x"]),
        ('\ufeffroot ::= a B_1\r\na ::= "a" # c\r\nB_1 ::= "b"\r\n', ["ab"], ["a"]),
        ('root ::= "a"\nroot ::= "b"', ["b"], ["a"]),
        ('root ::= "a" root', [], ["", "aaa"]),
        ("root ::= [a]{99999,100000}", ["a" * 99999, "a" * 100000], ["a" * 99998, "a" * 100001]),
        ('root ::= "(" root ")" | ""', ["(" * 100000 + ")" * 100000], ["(" * 100000 + ")" * 99999]),
        ('root ::= t "+" root | t "-" root | t\nt ::= "(" root ")" | "1"', ["(" * 300 + "1" + "+1)" * 300], ["(1"]),
        ("root ::= " + '"a"? ' * 200, ["", "a" * 200], ["a" * 201]),
        ("root ::= " + " | ".join(f'"w{i}"' for i in range(20000)), ["w0", "w19999"], ["w20000"]),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_syntax_and_size(grammars, gbnf, good, bad):
    assert grammars.accepted(good + bad, gbnf=gbnf) == good


@pytest.mark.parametrize(
    ("gbnf", "words"),
    [
        ("", "no rule named 'root'"),
        ("a ::= root", "no rule named 'root'"),
        ('root ::= "a"\n  b\n', "line 2: rule 'b' is not defined"),
        ('root ::= root "a" | "b"', "rule 'root' is left-recursive"),
        ('root ::= x\nx ::= "a"* y\ny ::= x "b" | "c"', "left-recursive"),
        ('root ::= "a"\nx ::= "é" "b', "line 2, column 11: the quote is never closed"),
        ("root ::= [a-", "column 10: '[' is never closed"),
        ("root ::= []", "holds no character"),
        ("root ::= [z-a]", "column 11: the range runs backwards"),
        ('root ::= ("a"\nx ::= "b"', "line 1, column 10: '(' is never closed"),
        ('root ::= "a")', "column 13: ')' closes nothing"),
        ("root ::= 'a'", "unexpected '''; text goes in double quotes"),
        ("root ::= *", "unexpected '*'"),
        ('root = "a"', "line 1, column 1: expected a rule"),
        (r"root ::= [\d]", r"unknown escape '\d'"),
        (r'root ::= "\u12"', r"\u needs 4 hexadecimal digits"),
        (r'root ::= "\ud800"', "not a Unicode character"),
        ('root ::= "a"{3,2}', "least count is above"),
        ('root ::= "a"{x}', "expected {m}"),
        ('root ::= "a"{99999999999}', "larger than 2147483647"),
        ("root ::= <nothing>", "<nothing> is not one token"),
        ("root ::= <[99999]>", "no token 99999"),
        ("root ::= <[x]>", "expected a token's id"),
        ("root ::= " + "(" * 50000, "nest more than 128 deep"),
        ('root ::= "' + "a" * 2_000_000 + '"', "too large"),
    ],
    ids=lambda value: value[:30],
)
def test_broken_grammars_are_errors(grammars, gbnf, words):
    assert words in grammars.error(gbnf=gbnf)


def test_ambiguity_without_bound_is_an_error(grammars):
    assert "too ambiguous" in grammars.error(gbnf='root ::= "a" root root "b"? | ""', accepts=["a" * 20000])


def test_long_chain_of_rules_is_an_error(grammars):
    chain = "".join(f"r{i} ::= r{i + 1}\n" for i in range(50000))
    assert "too deep" in grammars.error(gbnf=f'root ::= r0\n{chain}r50000 ::= "a"', accepts=["a"])
