"""Files that are damaged, or ask for what is not implemented."""

import copy
import json
import random

import pytest
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from tokenizer import kit

TOKENS = ["<s>", "▁", "a", "b", "ab", "▁a", "##b", "<0x0A>"]
VOCAB = {token: i for i, token in enumerate(TOKENS)}
MODELS = [
    models.BPE(VOCAB, [("a", "b"), ("▁", "a")], unk_token="<s>", byte_fallback=True),
    models.Unigram([(token, -1.0) for token in TOKENS], 0),
    models.WordPiece(VOCAB, unk_token="<s>"),
]
PROBE = " ab a<s> é\nB<x> <dna>ACGT</dna> 1234\u0301".encode() + b"\xff"


def spec_with(model):
    tokenizer = Tokenizer(model)
    tokenizer.add_tokens([AddedToken("<s>", special=True), AddedToken("<X>", lstrip=True, single_word=True)])
    tokenizer.normalizer = normalizers.Sequence([normalizers.BertNormalizer(), normalizers.Replace("b", "ab")])
    split = pre_tokenizers.Split(Regex(r"[\p{N}&&[^\S1]]{1,3}|\u00e9\b"), "isolated")
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([split, pre_tokenizers.Metaspace()])
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.WordPiece()])
    return json.loads(tokenizer.to_str())


def changed(spec, place, value):
    spec = node = copy.deepcopy(spec)
    for key in place[:-1]:
        node = node[key]
    node[place[-1]] = value
    return spec


def split(pattern):
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated"}


@pytest.mark.parametrize(
    ("place", "value", "cause"),
    [
        ("normalizer", {"type": "Reverse"}, "the normalizer 'Reverse' is not implemented"),
        ("pre_tokenizer", {"type": "UnicodeScripts"}, "the pre_tokenizer 'UnicodeScripts' is not implemented"),
        ("post_processor", {"type": "Novel"}, "the post_processor 'Novel' is not implemented"),
        ("decoder", {"type": "CTC"}, "the decoder 'CTC' is not implemented"),
        ("decoder", {"type": "Strip", "content": " ", "start": 0, "stop": 1}, "a Strip decoder"),
        ("decoder", {"type": "Replace", "pattern": {"Regex": "a"}, "content": " "}, "a Replace decoder"),
        ("model.type", "WordLevel", "the model 'WordLevel' is not implemented"),
        ("model.dropout", 0.1, "dropout is not implemented"),
        ("model.end_of_word_suffix", "</w>", "end_of_word_suffix is not implemented"),
        ("pre_tokenizer", {**split("a"), "behavior": "Shuffled"}, "the behavior 'Shuffled' is not implemented"),
        ("pre_tokenizer", split("(?m)."), "(?m) in the regular expression"),
        ("pre_tokenizer", split("(" * 5000), "deeply nested groups"),
        ("pre_tokenizer", split("a" * 70_000), "longer than 65536 bytes"),
        ("pre_tokenizer", split("[" * 5000), "deeply nested classes"),
        ("pre_tokenizer", split("(a"), "the regular expression '(a' is invalid"),
        ("pre_tokenizer", split("[a"), "the regular expression '[a' is invalid"),
        ("pre_tokenizer", split(r"\C"), "is invalid"),
        ("normalizer.normalizers", [{"type": "NFC"}] * 100, "more than 48 steps"),
        ("normalizer", {}, 'a normalizer has no "type"'),
        ("model", None, '"model" is missing'),
        ("model.vocab", {}, '"vocab" is missing or empty'),
        ("model.vocab.a", 2**40, "the token 'a' has no valid id"),
        ("model.merges", "a b", '"merges" should be a list'),
        ("model.merges", ["ab"], 'item 0 of "merges" should be two tokens'),
        ("model.merges", ["b a"], "makes 'ba', which is not in \"vocab\""),
        ("model.unk_token", "<unk>", "the unk_token '<unk>' is not in \"vocab\""),
        ("post_processor.special_tokens.<s>.ids", [99], "is not the id of one of the 9 tokens"),
    ],
)
def test_tokenizer_json(driver, tmp_path, place, value, cause):
    message = driver.refusal(kit.write_folder(tmp_path, changed(spec_with(MODELS[0]), place.split("."), value)))
    assert message.startswith(f"{tmp_path}/tokenizer.json: ")
    assert cause in message
    assert message.endswith(("; download the file again", "; use a GGUF file of this model"))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("tokenizer.json", '{"model": {', "cut short"),
        ("tokenizer.json", "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "Git LFS"),
        ("tokenizer_config.json", '{"eos_token": "<end>"}', "the eos_token '<end>' is not in tokenizer.json"),
        ("tokenizer_config.json", '{"add_bos_token": "yes"}', "should be true or false"),
        ("tokenizer_config.json", '{"added_tokens_decoder": {"x": {"content": "y"}}}', "'y' has no valid id"),
        ("special_tokens_map.json", '{"bos_token": 1}', '"bos_token" should be a string'),
        ("generation_config.json", '{"eos_token_id": ["2"]}', "should be an id or a list of ids"),
        ("generation_config.json", '{"suppress_tokens": ["2"]}', "should be a list of ids"),
    ],
)
def test_the_damaged_file_is_named(driver, tmp_path, name, content, cause):
    (kit.write_folder(tmp_path, spec_with(MODELS[0])) / name).write_text(content)
    message = driver.refusal(tmp_path)
    assert message.startswith(str(tmp_path / name))
    assert cause in message
    assert message.endswith(
        ("; download the file again", " or download it again", "; run 'git lfs pull' in its folder")
    )


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"k": 5}, 'a "k" other than 6 is not implemented'),
        ({"tail": "char"}, "the tail 'char' is not implemented"),
        ({"auto_dna_tags": True}, '"auto_dna_tags" without "tail" is not implemented'),
        ({"dna_start_id": 2**63 - 1}, '"dna_start_id" is no valid id'),
    ],
)
def test_dna_config(driver, tmp_path, config, cause):
    named = {"tokenizer_class": "HybridDNATokenizer"}
    kit.write_folder(tmp_path, spec_with(MODELS[0]), tokenizer_config=named, dna_config=config)
    assert driver.refusal(tmp_path).startswith(f"{tmp_path}/dna_config.json: {cause}")


def test_a_folder_without_tokenizer_json(driver, tmp_path):
    assert "has no tokenizer.json" in driver.refusal(tmp_path)
    (tmp_path / "tokenizer.model").touch()
    assert "has tokenizer.model, but Puna needs tokenizer.json" in driver.refusal(tmp_path)
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "HybridDNATokenizer"}')
    assert driver.refusal(tmp_path).endswith("has no dna_config.json; download it from the model's repository")


# No piece is ever long, but there are twice as many after each round.
DOUBLING = [{"type": "ByteLevel", "add_prefix_space": False, "use_regex": False}, split(".")]


@pytest.mark.parametrize(
    ("place", "value", "text", "cause"),
    [
        (
            "normalizer.normalizers",
            [{"type": "Replace", "pattern": {"String": "a"}, "content": "a" * 99}] * 9,
            "a",
            "too long",
        ),
        ("pre_tokenizer", {"type": "Sequence", "pretokenizers": DOUBLING * 18}, "€", "too long"),
        ("pre_tokenizer", split("(a|aa)+[^a]"), "a" * 99, "too much work"),
    ],
)
def test_runaway_rules_fail_the_text(driver, tmp_path, place, value, text, cause):
    kit.write_folder(tmp_path, changed(spec_with(MODELS[0]), place.split("."), value))
    assert cause in driver.ask([{"load": str(tmp_path)}, kit.encoding(text)])[1]["error"]


GGUF_KEYS = {
    "model": "llama",
    "tokens": TOKENS,
    "scores": [0.0] * 8,
    "token_type": [3, 1, 1, 1, 1, 1, 4, 6],
    "merges": ["a b", "b a"],
}


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"model": "plamo2"}, "the tokenizer 'plamo2' (tokenizer.ggml.model) is not implemented"),
        ({"model": "no_vocab"}, "there is no tokenizer"),
        ({"model": "gpt2", "pre": "gpt"}, "the pre-tokenizer 'gpt' (tokenizer.ggml.pre) is not implemented"),
        ({"model": "gpt2", "merges": []}, "tokenizer.ggml.merges is missing or empty"),
        ({"tokens": []}, "tokenizer.ggml.tokens is missing or empty"),
        ({"tokens": [1, 2]}, "tokenizer.ggml.tokens"),
        ({"scores": [0.0]}, "tokenizer.ggml.scores has 1 items, but there are 8 tokens"),
        ({"token_type": [1] * 9}, "tokenizer.ggml.token_type has 9 items, but there are 8 tokens"),
        ({"metaspace.prepend_scheme": "last"}, "prepend_scheme is 'last', not always, first or never"),
        ({"bos_token_id": 8}, "tokenizer.ggml.bos_token_id is 8, but there are only 8 tokens"),
        ({"model": "t5", "precompiled_charsmap": b"\xff\xff\xff\xff"}, "precompiled_charsmap is malformed"),
    ],
)
def test_gguf(driver, tmp_path, keys, cause):
    what, cure = driver.refusal(kit.write_gguf(tmp_path / "v.gguf", **{**GGUF_KEYS, **keys})).split("; ", 1)
    assert cause in what
    assert "model" in cure or "download" in cure


def assert_refused_or_usable(driver, paths):
    probes = [kit.encoding(PROBE, kit.ADD_SPECIAL | kit.PARSE_SPECIAL), {"decode": [*range(12)], "show_control": True}]
    answers = driver.ask([request for path in paths for request in ({"load": str(path)}, *probes)])
    usable = [
        (load["result"], ids["result"])
        for load, ids in zip(answers[::3], answers[1::3], strict=True)
        if "result" in load
    ]
    assert len(paths) / 10 < len(usable) < len(paths)
    assert all(0 <= token < tokenizer["size"] for tokenizer, ids in usable for token in ids)


def places(node):
    for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield (key,)
        yield from ((key, *rest) for rest in places(node[key]))


def test_mutated_json(driver, tmp_path):
    rng, paths = random.Random(5), []
    values = [None, True, -1, 0, 11, 2**40, 1e308, "", "a", "\0", "é\\", "[^", [], [[]], {}, {"type": "Sequence"}]
    for spec in map(spec_with, MODELS):
        for place in places(spec):
            for value in rng.sample(values, 2):
                paths.append(kit.write_folder(tmp_path / str(len(paths)), changed(spec, place, value)))
    assert_refused_or_usable(driver, paths)


def test_mutated_gguf(driver, tmp_path):
    rng, paths = random.Random(6), []
    for model in ("llama", "gpt2", "gemma4", "hybriddna", "whitespace", "bert", "t5", "rwkv"):
        tokens = [*TOKENS[:4], "<dna>", "</dna>", "<oov>", r"\x41"]
        keys = {**GGUF_KEYS, "model": model, **({"tokens": tokens} if model in ("hybriddna", "rwkv") else {})}
        good = kit.write_gguf(tmp_path / "good.gguf", **keys).read_bytes()
        for _ in range(100):
            content = bytearray(good)
            content[rng.choice([at for at, byte in enumerate(good) if byte])] = rng.choice(
                b"\0\1\3\4\\\x80\xc3\xe2\xff"
            )
            paths.append(tmp_path / f"{len(paths)}.gguf")
            paths[-1].write_bytes(content)
    assert_refused_or_usable(driver, paths)
