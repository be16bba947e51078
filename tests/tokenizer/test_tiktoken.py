"""Folders with tiktoken.model, against the tiktoken package."""

import base64
import json
import random

import gguf
import pytest
import tiktoken
from model.files import write_folder
from model.variants import decoder, decoder_weights
from tokenizer.test_splits import KIMI

from tokenizer import kit

SAMPLES = kit.texts("tiktoken", extra=["<|im_end|>", "aaaaaaa", "ababab"])


def make_ranks():
    """Pieces of text in no order of training, so that a token may rank before its halves, or have several pairs."""
    rng, text = random.Random(1), "".join(SAMPLES).encode()
    pieces = (text[at : at + rng.randrange(2, 7)] for at in rng.choices(range(len(text)), k=6000))
    return {token: rank for rank, token in enumerate(dict.fromkeys([*(bytes([b]) for b in range(256)), *pieces]))}


RANKS = make_ranks()
SPECIAL = {"[BOS]": len(RANKS), "[EOS]": len(RANKS) + 1, "<|im_end|>": len(RANKS) + 4}
LINES = [f"{base64.b64encode(token).decode()} {rank}" for token, rank in RANKS.items()]
REFERENCE = tiktoken.Encoding("kimi", pat_str=KIMI, mergeable_ranks=RANKS, special_tokens=SPECIAL)


def write_ranks(folder, text):
    (folder / "tiktoken.model").write_bytes(text.encode())
    added = {str(token): {"content": name, "special": True} for name, token in SPECIAL.items()}
    config = {"added_tokens_decoder": added, "bos_token": "[BOS]", "eos_token": "[EOS]"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


@pytest.mark.parametrize("text", ["\n".join(LINES) + "\n", "\ufeff" + "\r\n".join(LINES)], ids=["clean", "bom-crlf"])
def test_the_tokens_are_tiktokens(driver, tmp_path, text):
    folder = write_ranks(tmp_path, text)
    expected = [REFERENCE.encode(sample, allowed_special="all") for sample in SAMPLES]
    driver.assert_encodes(folder, SAMPLES, expected, kit.ADD_SPECIAL | kit.PARSE_SPECIAL)
    assert driver.decode(folder, [REFERENCE.encode_ordinary(sample) for sample in SAMPLES]) == SAMPLES
    assert driver.describe(folder)["stops"] == [SPECIAL["[EOS]"], SPECIAL["<|im_end|>"]]


@pytest.mark.parametrize("line", ["YQ== 7", "YQ==", "Y!Q= 1", " 1", "YWFh" * 400 + " 1"], ids=range(5))
def test_a_damaged_line_is_named(driver, tmp_path, line):
    message = driver.refusal(write_ranks(tmp_path, f"{LINES[0]}\n{line}\n"))
    assert "tiktoken.model" in message and "rank 1; download" in message


def test_it_converts(driver, puna, tmp_path):
    """GGUF's kimi-k2 reaches a token only by merges, as is true of every token that training made."""
    ranks = {bytes([byte]): byte for byte in range(256)}
    for pair in [b"th", b"he", b"the", b" the", b"\xe4\xbd", "你".encode(), b"12", b"123"]:
        ranks[pair] = len(ranks)
    config = decoder("llama", vocab_size=len(ranks))
    folder = write_folder(tmp_path / "m", config, decoder_weights(config))
    (folder / "tokenizer.json").unlink()
    (folder / "tiktoken.model").write_bytes(b"".join(b"%s %d\n" % (base64.b64encode(t), r) for t, r in ranks.items()))
    puna("convert", folder, "--outfile", tmp_path / "m.gguf", "--outtype", "f32")
    assert gguf.GGUFReader(tmp_path / "m.gguf").fields["tokenizer.ggml.pre"].contents() == "kimi-k2"
    reference = tiktoken.Encoding("small", pat_str=KIMI, mergeable_ranks=ranks, special_tokens={})
    driver.assert_encodes(tmp_path / "m.gguf", SAMPLES, map(reference.encode, SAMPLES))
