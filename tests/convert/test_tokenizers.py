"""A converted tokenizer gives the tokens of the tokenizers package."""

import base64
import json

import pytest
from convert.kit import inspected, refusal
from model.files import write_folder
from model.variants import decoder, decoder_weights
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

from model import llama_cpp
from tokenizer import kit, test_dna, test_gguf

WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|%s| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
PLAIN = ["Hello world", "the camelCase École, 1234567 tokens!", "I'll see\n你好 世界"]


def byte_level(*splits, normalizer=None, ignore_merges=False, use_regex=False):
    tokenizer = kit.byte_level()
    last = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=use_regex)
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizers.Sequence([*splits, last])
    tokenizer.model.ignore_merges = ignore_merges
    tokenizer.add_special_tokens(["<|im_end|>"])
    return tokenizer


def split(pattern):
    return pre_tokenizers.Split(Regex(pattern), "isolated")


def sentencepiece(prefix):
    # llama.cpp cuts a token at a NUL.
    tokenizer = Tokenizer.from_str(kit.characters(fuse_unk=True).to_str().replace(r"\u0000", "\u2400"))
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁")] * prefix + [normalizers.Replace(" ", "▁")])
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    return tokenizer


def gemma4():
    tokenizer = sentencepiece(prefix=False)
    tokenizer.pre_tokenizer = split(r"[^\n]+|\n+")
    return tokenizer


def wordpiece():
    trainer = trainers.WordPieceTrainer(vocab_size=900, special_tokens=["[UNK]", "[CLS]", "[SEP]"], show_progress=False)
    parts = normalizers.BertNormalizer(lowercase=False), pre_tokenizers.BertPreTokenizer()
    tokenizer = Tokenizer.from_str(kit.trained(models.WordPiece(unk_token="[UNK]"), trainer, *parts))
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    tokenizer.decoder = decoders.WordPiece()
    return tokenizer


def unigram():
    pieces = ["<unk>", "▁", *sorted(set("".join(PLAIN)) - {" "}), "▁the", "▁wor", "ell", "ase", "123"]
    tokenizer = Tokenizer(models.Unigram([(piece, -1 - i * 0.37 % 3) for i, piece in enumerate(pieces)], 0))
    spec = json.loads(tokenizer.to_str())
    table = base64.b64encode(bytes(test_gguf.charsmap({"H": "h", "É": "e"}))).decode()
    spec["normalizer"] = {"type": "Precompiled", "precompiled_charsmap": table}
    tokenizer = Tokenizer.from_str(json.dumps(spec))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    return tokenizer


KINDS = {
    "gpt2 gpt-2": lambda: byte_level(use_regex=True),
    "gpt2 smollm": lambda: byte_level(pre_tokenizers.Digits(individual_digits=True), use_regex=True),
    "gpt2 qwen2": lambda: byte_level(split(WORDS % r"\p{N}"), normalizer=normalizers.NFC()),
    "gpt2 llama-bpe": lambda: byte_level(split(WORDS % r"\p{N}{1,3}"), ignore_merges=True),
    "gpt2 dbrx": lambda: byte_level(split(WORDS % r"\p{N}{1,3}")),
    "llama default": lambda: sentencepiece(prefix=True),
    "gemma4 gemma4": gemma4,
    "bert default": wordpiece,
    "t5 default": unigram,
}


def model_folder(path, size):
    config = decoder("llama", vocab_size=size, hidden_size=32, intermediate_size=32, num_hidden_layers=1, head_dim=8)
    return write_folder(path, config, decoder_weights(config))


def convert(puna, tmp_path, reference, *flags):
    folder = kit.write_folder(model_folder(tmp_path / "in", reference.get_vocab_size() + 3), reference)
    puna("convert", folder, tmp_path / "m.gguf", *flags)
    return tmp_path / "m.gguf"


@pytest.mark.parametrize("kind", KINDS)
def test_kinds(puna, tool, tmp_path, kind):
    reference = KINDS[kind]()
    path = convert(puna, tmp_path, reference)
    keys = inspected(puna, path)["metadata"]
    assert [keys[f"tokenizer.ggml.{key}"]["value"] for key in ("model", "pre")] == kind.split()
    samples = PLAIN + ([] if kind.startswith("t5") else kit.texts(kind, 60))
    samples = [text.replace("▁", "") for text in samples] if kind.startswith("bert") else samples
    kit.Driver(tool("tokenizer_driver")).assert_agrees(path, reference, samples)


@pytest.mark.full
@pytest.mark.parametrize("kind", KINDS)
def test_kinds_in_llama_cpp(puna, tmp_path, kind):
    if kind == "bert default":
        llama_cpp.need_b10470()
    reference, program = KINDS[kind](), llama_cpp.prefix() / "bin" / "llama-tokenize"
    if not program.exists():
        pytest.skip(f"needs {program}")
    path = convert(puna, tmp_path, reference)
    for text in PLAIN:
        assert json.loads(llama_cpp.run(program, "-m", path, "--ids", "-p", text)) == reference.encode(text).ids


def test_hybrid_dna(puna, tool, tmp_path):
    folder = test_dna.write_folder(model_folder(tmp_path / "in", 5632), later=True)
    puna("convert", folder, tmp_path / "m.gguf")
    driver, samples = kit.Driver(tool("tokenizer_driver")), [*test_dna.TAGGED, "see gattaca."]
    driver.assert_encodes(tmp_path / "m.gguf", samples, driver.encode(folder, samples))


def test_an_unknown_split_is_refused_until_one_is_named(puna, tmp_path):
    reference = byte_level(split("..."))
    path = convert(puna, tmp_path, reference, "--override-kv", "tokenizer.ggml.pre=str:qwen2")
    assert puna("inspect", path, "--key", "tokenizer.ggml.pre").out == "qwen2\n"
    assert "GGUF has no name for" in refusal(puna, "convert", tmp_path / "in", path)
