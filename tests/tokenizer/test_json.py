"""Tokenizers from tokenizer.json, against the tokenizers package."""

import collections
import json
import math
import random
import string

import numpy as np
import pytest
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, processors, trainers
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre

from tokenizer import kit

SAMPLES = kit.texts("json")
WITH_SPECIALS = kit.texts("specials", extra=["<s>", "</s>", "<unk>", "<s", "<<s>>"])
BYTES = pre.ByteLevel(add_prefix_space=False, use_regex=False)
BEHAVIORS = ["isolated", "removed", "merged_with_previous", "merged_with_next", "contiguous"]


def check(driver, tmp_path, reference, samples=SAMPLES):
    saved = Tokenizer.from_file(str(kit.write_folder(tmp_path, reference) / "tokenizer.json"))
    return driver.assert_agrees(tmp_path, saved, samples)


def check_both_ways(driver, tmp_path, reference, samples=SAMPLES):
    ids = check(driver, tmp_path, reference, samples)
    assert driver.decode(tmp_path, ids, at_start=True) == [reference.decode(one) for one in ids]


@pytest.mark.parametrize(
    "normalizer",
    [
        norm.NFC(), norm.NFD(), norm.NFKC(), norm.NFKD(), norm.Lowercase(), norm.StripAccents(), norm.Nmt(),
        norm.Strip(), norm.Strip(left=False), norm.Strip(right=False), norm.Prepend("▁"),
        norm.Replace("...", "…"), norm.Replace(Regex(" {2,}"), " "), norm.Replace(Regex(r"\d"), ""),
        norm.BertNormalizer(), norm.BertNormalizer(lowercase=False),
        norm.BertNormalizer(clean_text=False, handle_chinese_chars=False, strip_accents=False),
        norm.Sequence([norm.NFD(), norm.Sequence([norm.StripAccents(), norm.Lowercase()])]),
    ],
    ids=lambda part: type(part).__name__,
)  # fmt: skip
def test_normalizer(driver, tmp_path, normalizer):
    reference = kit.byte_level()
    reference.normalizer = normalizer
    check(driver, tmp_path, reference)


@pytest.mark.parametrize(
    "pre_tokenizer",
    [
        pre.Whitespace(), pre.WhitespaceSplit(), pre.BertPreTokenizer(),
        pre.Digits(), pre.Digits(individual_digits=True),
        pre.Punctuation(), pre.Punctuation("contiguous"), pre.CharDelimiterSplit("."), pre.Split(".", "removed"),
        *(pre.Split(Regex(r"[\s']"), behavior, invert) for behavior in BEHAVIORS for invert in (False, True)),
        *(pre.Metaspace("▁", scheme, split) for scheme in ("always", "first", "never") for split in (False, True)),
    ],
    ids=lambda part: type(part).__name__,
)  # fmt: skip
def test_pre_tokenizer(driver, tmp_path, pre_tokenizer):
    reference = kit.byte_level()
    reference.pre_tokenizer = pre.Sequence([pre_tokenizer, BYTES])
    reference.add_special_tokens(["<s>"])
    check(driver, tmp_path, reference, WITH_SPECIALS)


@pytest.mark.parametrize("add_prefix_space", [False, True])
def test_gpt2_style(driver, tmp_path, add_prefix_space):
    reference = kit.byte_level()
    reference.pre_tokenizer, reference.decoder = pre.ByteLevel(add_prefix_space=add_prefix_space), decoders.ByteLevel()
    reference.add_special_tokens(["<s>", "</s>"])
    check_both_ways(driver, tmp_path, reference, WITH_SPECIALS)


@pytest.mark.parametrize("legacy", [False, True])
def test_llama2_style(driver, tmp_path, legacy):
    reference = kit.characters(fuse_unk=True)
    reference.normalizer = norm.Sequence([norm.Prepend("▁"), norm.Replace(" ", "▁")]) if legacy else None
    reference.pre_tokenizer = None if legacy else pre.Metaspace("▁", "first", split=False)
    reference.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    reference.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    )
    check(driver, tmp_path, reference, WITH_SPECIALS)
    check_both_ways(driver, tmp_path, reference, [text for text in SAMPLES if text.strip(" ▁")])


@pytest.mark.parametrize("options", [{}, {"fuse_unk": True}, {"unk_token": None}], ids=str)
def test_unknown_characters(driver, tmp_path, options):
    check(driver, tmp_path, kit.characters(byte_fallback=False, **options))


@pytest.mark.parametrize(("ignore_merges", "expected"), [(False, [3, 2]), (True, [4])])
def test_a_word_that_merges_cannot_reach(driver, tmp_path, ignore_merges, expected):
    vocab = {"a": 0, "b": 1, "c": 2, "ab": 3, "abc": 4}
    reference = Tokenizer(models.BPE(vocab, [("a", "b")], ignore_merges=ignore_merges))
    assert check(driver, tmp_path, reference, ["abc"]) == [expected]


def test_control_characters_in_the_vocabulary(driver, tmp_path):
    """The JSON library takes no NUL in a key, so these reach it in disguise."""
    merges = [("\0", "\0"), ("\1", "0"), ("\1", "1"), ("\\", "u"), ("\\u", "0"), ('"', "\0")]
    merges += [("\\u" + "0" * n, "0") for n in (1, 2, 3)]
    tokens = [*'\0\1\\u01":', *map("".join, merges)]
    reference = Tokenizer(models.BPE({token: i for i, token in enumerate(tokens)}, merges))
    assert check(driver, tmp_path, reference, tokens) == [[i] for i in range(len(tokens))]


def test_an_older_file(driver, tmp_path):
    """It has no model type, merges as strings, a byte order mark and CRLF."""
    reference = kit.byte_level()
    spec = json.loads(reference.to_str())
    del spec["model"]["type"]
    spec["model"]["merges"] = kit.merges(reference)
    (tmp_path / "tokenizer.json").write_text(json.dumps(spec, indent=1), encoding="utf-8-sig", newline="\r\n")
    driver.assert_agrees(tmp_path, reference, SAMPLES)


def test_wordpiece(driver, tmp_path):
    trainer = trainers.WordPieceTrainer(
        vocab_size=500, limit_alphabet=120, special_tokens=["[UNK]", "[CLS]", "[SEP]"], show_progress=False
    )
    model = models.WordPiece(unk_token="[UNK]", max_input_chars_per_word=12)
    reference = Tokenizer.from_str(kit.trained(model, trainer, norm.BertNormalizer(), pre.BertPreTokenizer()))
    reference.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    reference.decoder = decoders.WordPiece()
    check_both_ways(driver, tmp_path, reference)


@pytest.mark.parametrize("byte_fallback", [False, True])
def test_unigram(driver, tmp_path, byte_fallback):
    counted = kit.characters()
    counts = collections.Counter(token for text in kit.texts("counts", 600) for token in counted.encode(text).tokens)
    vocab = [(token, math.log((1 + counts[token]) / 1e5)) for token in kit.spellings(counted)]
    reference = Tokenizer(models.Unigram(vocab, 0, byte_fallback))
    reference.add_special_tokens(["<unk>", "</s>"])
    reference.pre_tokenizer = pre.Metaspace()
    reference.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 2)])
    check(driver, tmp_path, reference)
    if not byte_fallback:
        reference.decoder = decoders.Metaspace()
        check_both_ways(driver, tmp_path, reference, ["the tokens of it", "  École  42 "])


def test_unigram_ties_fall_as_in_the_package(driver, tmp_path):
    """Runs have many spellings of equal worth, among which the last bits of the scores decide."""
    rng = random.Random(7)
    vocab = [(letter * n, float(np.float32(rng.uniform(-14, -8)))) for letter in string.ascii_letters for n in (1, 3)]
    runs = [letter * n for letter in string.ascii_letters for n in (7, 16, 40)]
    check(driver, tmp_path, Tokenizer(models.Unigram(vocab)), runs)


def test_added_tokens(driver, tmp_path):
    reference = kit.byte_level()
    reference.normalizer = norm.Lowercase()
    reference.add_tokens(
        [
            AddedToken("<l>", lstrip=True, normalized=False),
            AddedToken("<r>", rstrip=True, normalized=False),
            AddedToken("<b>", lstrip=True, rstrip=True, special=True),
            AddedToken("word", single_word=True, normalized=False),
            AddedToken("Loud", normalized=True),
            AddedToken("<l>>", normalized=False),
            AddedToken("<l>>>>", normalized=False),
        ]
    )
    extra = ["<l>", "<r>", "<b>", "word", "LOUD", "loud", ">", "<L>"]
    check(driver, tmp_path, reference, kit.texts("added", 400, extra))


@pytest.mark.parametrize(
    "processor",
    [
        processors.RobertaProcessing(("</s>", 2), ("<s>", 1)),
        processors.Sequence(
            [processors.ByteLevel(), processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])]
        ),
        processors.TemplateProcessing(
            "a b $A b a", special_tokens=[("a", 7), {"id": "b", "ids": [8, 9], "tokens": ["x", "y"]}]
        ),
    ],
    ids=lambda part: type(part).__name__,
)
def test_post_processor(driver, tmp_path, processor):
    reference = kit.characters()
    reference.post_processor = processor
    check(driver, tmp_path, reference, ["", "the"])
    assert driver.encode(tmp_path, ["the"]) == [reference.encode("the", add_special_tokens=False).ids]


def test_long_runs(driver, tmp_path):
    runs = [unit * 30_000 for unit in ("a", " ", "\n", "7", "the")] + ["".join(SAMPLES).replace(" ", "")]
    check(driver, tmp_path, kit.characters(), runs)


def test_invalid_utf8_reads_as_replacement_characters(driver, tmp_path):
    reference = kit.byte_level()
    reference.normalizer, reference.pre_tokenizer = norm.NFC(), pre.ByteLevel()
    reference.add_special_tokens([AddedToken("<s>", lstrip=True, rstrip=True)])
    broken = kit.broken_texts("encoding", [b"<s>", "\u2003".encode()])
    expected = [reference.encode(text.decode(errors="replace")).ids for text in broken]
    driver.assert_encodes(kit.write_folder(tmp_path, reference), broken, expected, kit.PARSE_SPECIAL)


@pytest.mark.parametrize("style", [{"ensure_ascii": False, "indent": 2}, {"separators": (",", ":"), "sort_keys": True}])
@pytest.mark.parametrize("joined_merges", [False, True])
def test_tables_in_any_layout(driver, tmp_path, style, joined_merges):
    reference = kit.characters()
    spec = json.loads(reference.to_str())
    if joined_merges:
        spec["model"]["merges"] = kit.merges(reference)
    spec = {"decoy": ['"model": {"vocab": {', {"model": {"vocab": {"a": 0}}}], **spec}
    text = "\ufeff" + json.dumps(spec, **style).replace("\n", "\r\n")
    (tmp_path / "tokenizer.json").write_bytes(text.encode())
    driver.assert_agrees(tmp_path, reference, kit.texts("layout"))


@pytest.mark.parametrize("entry", [b'"x": 01', b'"x": 1,', b'"\xff": 1', b'"\\q": 1', b'"\t": 1', b'"x" 1', b'"x\\'])
def test_a_damaged_table_is_placed(driver, tmp_path, entry):
    (tmp_path / "tokenizer.json").write_bytes(b'{"model": {"merges": [["a", "a"]],\n"vocab": {"a": 0,\n%s}}}' % entry)
    assert "invalid JSON at line 3" in driver.refusal(tmp_path)
