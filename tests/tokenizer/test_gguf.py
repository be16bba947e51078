"""The kinds of tokenizer that a GGUF file can hold."""

import base64
import itertools
import json
import lzma
import random
import re
import struct

import pytest
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers

from tokenizer import kit

SAMPLES = kit.texts("gguf")


@pytest.mark.parametrize("name", ["bert-bge", "deepseek-llm", "gpt-2", "llama-spm", "phi-3", "refact", "starcoder"])
def test_published_vocabulary(driver, shared, tmp_path, name):
    stem = shared / "data" / "vocab" / f"ggml-vocab-{name}.gguf"
    path = tmp_path / stem.name
    path.write_bytes(lzma.decompress(stem.with_suffix(".gguf.xz").read_bytes()))
    samples = stem.with_suffix(".gguf.inp").read_bytes().split(b"\n__ggml_vocab_test__\n")[:-1]
    expected = [list(map(int, line.split())) for line in stem.with_suffix(".gguf.out").read_text().splitlines()]
    assert len(samples) == 46
    driver.assert_encodes(path, samples, expected)
    if name != "bert-bge":
        assert driver.decode(path, expected, at_start=True) == [text.decode() for text in samples]


def character_keys(reference):
    tokens = kit.spellings(reference)
    types = [kit.UNKNOWN, kit.CONTROL, kit.CONTROL] + [kit.NORMAL] * (len(tokens) - 259) + [kit.BYTE] * 256
    return {"tokens": tokens, "token_type": types}


def merge_by_score(symbols, scores):
    """SentencePiece's definition, done the slow way."""
    symbols = list(symbols)
    while pairs := [(-scores[a + b], i) for i, (a, b) in enumerate(itertools.pairwise(symbols)) if a + b in scores]:
        at = min(pairs)[1]
        symbols[at : at + 2] = [symbols[at] + symbols[at + 1]]
    return symbols


@pytest.mark.parametrize("add_space_prefix", [True, False])
def test_sentencepiece(driver, tmp_path, add_space_prefix):
    keys = character_keys(kit.characters())
    ids = {token: i for i, token in enumerate(keys["tokens"])}
    rng = random.Random(1)
    scores = {token: float(-rng.randrange(20)) for token in ids}  # with many ties

    def expected(text):
        symbols = merge_by_score((" " * add_space_prefix + text).replace(" ", "▁") if text else "", scores)
        spelled = ([s] if s in ids else [kit.BYTE_TOKENS[byte] for byte in s.encode()] for s in symbols)
        return [1, *(ids[token] for tokens in spelled for token in tokens)]

    path = kit.write_gguf(
        tmp_path / "v.gguf", model="llama", scores=[*scores.values()], add_space_prefix=add_space_prefix, **keys
    )
    driver.assert_encodes(path, SAMPLES, map(expected, SAMPLES), kit.ADD_SPECIAL)


def test_merges_by_id_where_kimi_has_none(driver, tmp_path):
    tokens = ["a", "b", "c", "bc", "ab", "cab"]
    path = kit.write_gguf(tmp_path / "v.gguf", model="gpt2", pre="kimi-k2", tokens=tokens)
    assert driver.encode(path, ["abc", "cab", "aab"]) == [[0, 3], [5], [0, 4]]


def test_gemma4(driver, tmp_path):
    reference = kit.characters()
    reference.pre_tokenizer = pre_tokenizers.Split(Regex(r"[^\n]+|\n+"), "isolated")
    keys = character_keys(reference)
    keys = {"tokens": [*keys["tokens"], "\n" * 7], "token_type": [*keys["token_type"], kit.NORMAL]}
    path = kit.write_gguf(
        tmp_path / "v.gguf", model="gemma4", merges=kit.merges(reference), bos_token_id=1, add_bos_token=False, **keys
    )
    ids = [[1, *reference.encode(text).ids] for text in SAMPLES]
    driver.assert_encodes(path, SAMPLES, ids, kit.ADD_SPECIAL)
    assert driver.decode(path, ids, at_start=True) == [text.replace("▁", " ") for text in SAMPLES]
    assert driver.encode(path, ["\n" * 7]) == [[len(keys["tokens"]) - 1]]


@pytest.mark.parametrize("scheme", ["first", "never"])
def test_prepend_scheme(driver, tmp_path, scheme):
    reference = kit.characters()
    reference.normalizer, reference.pre_tokenizer = None, pre_tokenizers.Metaspace("▁", scheme, split=False)
    keys = {"merges": kit.merges(reference), "metaspace.prepend_scheme": scheme, **character_keys(reference)}
    path = kit.write_gguf(tmp_path / "v.gguf", model="gpt2", pre="sarvam-moe", **keys)
    driver.assert_agrees(path, reference, [text for text in kit.texts("scheme", extra=["<s>"]) if "\n" not in text])


def test_whitespace(driver, tmp_path):
    reference = kit.characters(byte_fallback=False, unk_token=None)
    reference.normalizer, reference.pre_tokenizer = normalizers.Lowercase(), pre_tokenizers.WhitespaceSplit()
    keys = {"merges": kit.merges(reference), "normalizer.lowercase": True, **character_keys(reference)}
    driver.assert_agrees(kit.write_gguf(tmp_path / "v.gguf", model="whitespace", **keys), reference, SAMPLES)


def test_wordpiece_wraps_a_text(driver, tmp_path):
    tokens = ["[UNK]", "[CLS]", "[SEP]", "▁un", "able", "▁!"]
    ids = {"unknown_token_id": 0, "cls_token_id": 1, "seperator_token_id": 2}
    path = kit.write_gguf(tmp_path / "v.gguf", model="bert", tokens=tokens, token_type=[3, 3, 3, 1, 1, 1], **ids)
    assert driver.encode(path, ["Ünable! unfit"], kit.ADD_SPECIAL) == [[1, 3, 4, 5, 0, 2]]


def charsmap(rules):
    """SentencePiece's double-array trie, with a block of 256 units for each node."""
    prefixes = sorted({key.encode()[:n] for key in rules for n in range(len(key.encode()) + 1)})
    blocks = {prefix: 256 * (i + 1) for i, prefix in enumerate(prefixes)}
    units, replacements = [blocks[b""] << 10] + [0] * (256 * len(blocks) + 255), b""
    for prefix in prefixes[1:]:
        place = blocks[prefix[:-1]] ^ prefix[-1]
        units[place] = (place ^ blocks[prefix]) << 10 | prefix[-1]
        if (replacement := rules.get(prefix.decode(errors="replace"))) is not None:
            units[place] |= 0x100
            units[blocks[prefix]] = 1 << 31 | len(replacements)
            replacements += replacement.encode() + b"\0"
    return struct.pack(f"<{len(units) + 1}I", 4 * len(units), *units) + replacements


RULES = {"ﬁ": "fi", "\t": " ", "\u3000": " ", "…": "...", "\x04": ""}


def test_unigram(driver, tmp_path):
    tokens = ["<pad>", "</s>", "<unk>", *kit.spellings(kit.characters())[3:-256]]
    rng = random.Random(2)
    scores = [-rng.randrange(256, 4096) / 256 for _ in tokens]
    reference = Tokenizer(models.Unigram(list(zip(tokens, scores, strict=True)), 2))
    reference.normalizer = normalizers.Sequence([
        normalizers.Precompiled(charsmap(RULES)), normalizers.Replace(Regex(r"\A +| +\z"), ""),
        normalizers.Replace(Regex(" +"), "▁"), normalizers.Prepend("▁"),
    ])  # fmt: skip
    driver.assert_agrees(kit.write_folder(tmp_path, reference), reference, [*SAMPLES, "a…\u0301 ﬁ\u0301\u0301"])

    # That package replaces a whole grapheme when a rule matches its start, which SentencePiece does not.
    samples = [text for text in SAMPLES if not re.search("[ﬁ…\u3000]\u0301", text)]
    expected = [reference.encode(text).ids for text in samples]
    path = kit.write_gguf(
        tmp_path / "v.gguf", model="t5", tokens=tokens, scores=scores, precompiled_charsmap=charsmap(RULES),
        add_space_prefix=True, remove_extra_whitespaces=True,
    )  # fmt: skip
    driver.assert_encodes(path, samples, [[*ids, 1] for ids in expected], kit.ADD_SPECIAL)


def test_a_damaged_charsmap_is_refused_or_harmless(driver, tmp_path):
    spec, rng, requests = json.loads(kit.characters().to_str()), random.Random(3), []
    good = charsmap(RULES)
    used = [at for at, byte in enumerate(good) if byte]
    for attempt in range(60):
        table = bytearray(good)
        for _ in range(3):
            table[min(rng.choice(used) + rng.randrange(3), len(table) - 1)] = rng.randrange(256)
        spec["normalizer"] = {"type": "Precompiled", "precompiled_charsmap": base64.b64encode(table).decode()}
        requests += [{"load": str(kit.write_folder(tmp_path / str(attempt), spec))}, kit.encoding("é".join(RULES))]
    errors = [answer["error"] for answer in driver.ask(requests) if "error" in answer]
    assert 0 < len(errors) < len(requests)
    assert all("precompiled_charsmap is malformed" in error for error in errors)


def test_rwkv(driver, tmp_path):
    words = [
        *dict.fromkeys(
            [bytes([byte]) for byte in range(256)] + [w.encode()[:n] for w in kit.WORDS + kit.SPACES for n in (2, 5, 9)]
        )
    ]
    longest_first = re.compile(b"|".join(map(re.escape, sorted(words, key=len, reverse=True))))
    path = kit.write_gguf(tmp_path / "v.gguf", model="rwkv", tokens=[repr(word)[2:-1] for word in words])
    ids = [[words.index(word) for word in longest_first.findall(text.encode())] for text in SAMPLES]
    driver.assert_encodes(path, SAMPLES, ids)
    assert driver.decode(path, ids) == SAMPLES


@pytest.mark.full
@pytest.mark.parametrize(("kind", "model_type"), [("llama", "bpe"), ("t5", "unigram")])
def test_against_sentencepiece(driver, tmp_path, kind, model_type):
    import sentencepiece
    from sentencepiece import sentencepiece_model_pb2

    llama = {"normalization_rule_name": "identity", "remove_extra_whitespaces": False, "byte_fallback": True}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(kit.texts("training", 2000)), model_prefix=tmp_path / "sp", model_type=model_type,
        vocab_size=800, character_coverage=0.99, minloglevel=2, **(llama if kind == "llama" else {}),
    )  # fmt: skip
    model = sentencepiece_model_pb2.ModelProto.FromString((tmp_path / "sp.model").read_bytes())
    keys = {"precompiled_charsmap": model.normalizer_spec.precompiled_charsmap} if kind == "t5" else {}
    path = kit.write_gguf(
        tmp_path / "v.gguf", model=kind, tokens=[p.piece for p in model.pieces], scores=[p.score for p in model.pieces],
        token_type=[p.type for p in model.pieces], unknown_token_id=0, add_space_prefix=True,
        remove_extra_whitespaces=model.normalizer_spec.remove_extra_whitespaces, **keys,
    )  # fmt: skip
    samples = kit.texts("sentencepiece", 2000)
    driver.assert_encodes(
        path, samples, sentencepiece.SentencePieceProcessor(str(tmp_path / "sp.model")).encode(samples)
    )
