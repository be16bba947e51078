"""HybridDNA. In the expected tokens, text is written a character at a time, with _ for a space."""

import itertools
import random
import re

import pytest
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers

from tokenizer import kit

MARK = "\ue000"
TEXT = [*map(chr, range(33, 127)), "Ġ", "Ċ", "ĉ", "zz"]
TAGS = ["<dna>", "</dna>", "<oov>"]
SPELLED = str.maketrans("ĠĊĉ", " \n\t")


def groups(length):
    return ["".join(bases).ljust(6, "N") + MARK for bases in itertools.product("ATCG", repeat=length)]


def write_folder(path, later):
    """As the publisher saves it: the text's tokenizer, and the settings from which Python code makes the rest."""
    text = Tokenizer(models.BPE({token: i for i, token in enumerate(TEXT[:-1])}, []))
    text.pre_tokenizer, text.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    text.add_tokens([AddedToken(TEXT[-1], normalized=True)])
    config = {"k": 6, "dna_start_id": len(TEXT), "auto_dna_tags": later} | ({"tail": "pad_n"} if later else {})
    return kit.write_folder(path, text, tokenizer_config={"tokenizer_class": "HybridDNATokenizer"}, dna_config=config)


@pytest.fixture(params=["gguf", "folder"])
def carbon(driver, tmp_path, request):
    """Gives the tokens of each text. The later models pad with N and recognise DNA without tags."""

    def tokenize(samples, later):
        tokens = TEXT + TAGS + groups(6) + [token for length in range(1, 6) for token in groups(length) if later]
        path = kit.write_gguf(
            tmp_path / "v.gguf", model="hybriddna", pre="qwen2", tokens=tokens, merges=["z z"], dna_auto_tags=later
        )
        path = write_folder(tmp_path, later) if request.param == "folder" else path
        return [[tokens[i].rstrip(MARK).translate(SPELLED) for i in ids] for ids in driver.encode(path, samples)]

    return tokenize


TAGGED = {
    "<dna>acgtacCT</dna>": "<dna> ACGTAC CT.... </dna>",
    "<dna> ACGTAC\n\u3000</dna>": "<dna> ACGTAC </dna>",
    "<dna>ACG TACGT</dna>": "<dna> <oov> CGT... </dna>",
    "<dna>ACGTAéACGTAC</dna>": "<dna> <oov> ACGTAC </dna>",
    "<dna>ACGTACGN": "<dna> ACGTAC <oov>",
    "ACGTAC</dna>ok": "ACGTAC </dna> o k",
    "Hi there</dna>": "<oov> <oov> </dna>",
    "x<dna></dna>y<dna>A</dna>C</dna>": "x <dna> </dna> y <dna> A..... </dna> C..... </dna>",
}


@pytest.mark.parametrize(("later", "padding"), [(False, "A"), (True, "N")])
def test_tags(carbon, later, padding):
    assert carbon(TAGGED, later) == [tokens.replace(".", padding).split() for tokens in TAGGED.values()]


def auto_tagged(text):
    """The publisher's two rules, as regular expressions."""

    def join(match):
        bases = re.sub(r"[ \t]", "", match[0])
        return bases if len(bases) >= 12 else match[0]

    def tag(match):
        others = len(re.sub("(?i)[ACGT]", "", match[0]))
        is_dna = len(match[0]) >= 12 and 5 * others <= len(match[0]) if others else len(match[0]) >= 6
        return f"<dna>{match[0]}</dna>" if is_dna else match[0]

    text = re.sub(r"(?<![A-Za-z])(?:[ACGT]{1,5}[ \t]+){5,}[ACGT]{1,5}(?![A-Za-z])", join, text)
    return re.sub("(?i)[ACGTRYSWKMBDHVN]+", tag, text)


def test_auto_tagging(carbon):
    assert carbon(["e gattaca."], True) == [["e", " ", "<dna>", "GATTAC", "ANNNNN", "</dna>", "."]]
    assert carbon(["gattaca"], False) == [list("gattaca")]

    rng = random.Random(4)
    parts = ["A ", "GC ", "ATG ", "TTT\t ", "ACGTA "] * 4 + ["ACGT", "acgt", "ACGTACGT", "N", "r", "e", ".", "\n", " "]
    samples = ["".join(rng.choices(parts, k=rng.randrange(16))) for _ in range(600)]
    tagged = [auto_tagged(text) for text in samples]
    expected = [
        [token for i, part in enumerate(re.split("</?dna>", text)) for token in (region(part) if i % 2 else part)]
        for text in tagged
    ]
    assert carbon(samples, True) == expected


def region(dna):
    cut = re.findall(".{1,6}", dna.upper())
    return ["<dna>", *(group.ljust(6, "N") if re.fullmatch("[ACGT]+", group) else "<oov>" for group in cut), "</dna>"]


def test_decoding_drops_the_mark_and_the_n_padding(driver, tmp_path):
    tokens = [*TAGS, "ACGTAA" + MARK, "CTNNNN" + MARK]
    path = kit.write_gguf(tmp_path / "v.gguf", model="hybriddna", tokens=tokens, merges=["z z"])
    assert driver.decode(path, [[0, 3, 4, 1]]) == ["<dna>ACGTAACT</dna>"]


def test_a_folder_decodes_text_and_dna(driver, tmp_path):
    text = "So zz <dna>ACGTAACT</dna>\n"
    assert driver.decode(tmp_path, driver.encode(write_folder(tmp_path, True), [text])) == [text]


def test_a_vocabulary_without_the_tags_is_plain_bpe(driver, tmp_path):
    path = kit.write_gguf(tmp_path / "v.gguf", model="hybriddna", tokens=TEXT, merges=["z z"])
    assert driver.encode(path, ["<dna>A"]) == [[TEXT.index(character) for character in "<dna>A"]]
