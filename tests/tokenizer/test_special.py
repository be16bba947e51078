"""Control tokens, the tokens that end a reply, and streaming."""

import codecs

import pytest
from tokenizers import AddedToken, Tokenizer, models, normalizers, processors

from tokenizer import kit


def sentencepiece(path, special, **keys):
    """Ids 0 to 255 are bytes, then come "▁", "▁a" and `special`, which maps spellings to types."""
    tokens, types = [*kit.BYTE_TOKENS, "▁", "▁a", *special], [kit.BYTE] * 256 + [kit.NORMAL] * 2 + [*special.values()]
    return kit.write_gguf(path / "v.gguf", model="llama", tokens=tokens, token_type=types, **keys)


@pytest.fixture
def chat(tmp_path):
    special = {"<s>": kit.CONTROL, "<think>": kit.USER_DEFINED, "[PAD]": kit.UNUSED}
    return sentencepiece(tmp_path, special, bos_token_id=258, add_space_prefix=False)


def test_control_tokens_are_parsed_only_on_request(driver, chat):
    assert driver.encode(chat, ["<s><think>[PAD]"]) == [[*b"<s>", 259, *b"[PAD]"]]
    assert driver.encode(chat, ["<s><think>[PAD]"], kit.PARSE_SPECIAL) == [[258, 259, *b"[PAD]"]]


@pytest.mark.parametrize(
    ("literal", "parsed"),
    [
        ([[3, 6]], "101"),
        ([[2, 4]], "001"),
        ([[4, 5]], "101"),
        ([[0, 1], [8, 9]], "010"),
        ([[0, 9]], "000"),
        ([[4, 4]], "111"),
    ],
)
def test_a_control_token_that_overlaps_a_users_text_stays_text(driver, chat, literal, parsed):
    expected = [token for digit in parsed for token in ([258] if digit == "1" else b"<s>")]
    assert driver.encode(chat, ["<s><s><s>"], kit.PARSE_SPECIAL, literal) == [expected]


def test_no_model_or_normalizer_makes_a_control_token_of_text(driver, tmp_path):
    tokenizer = Tokenizer(models.Unigram([("<s>", 0.0), ("<", -1.0), ("s", -1.0), (">", -1.0)]))
    tokenizer.normalizer = normalizers.NFKC()
    tokenizer.add_special_tokens([AddedToken("<s>", normalized=True)])
    kit.write_folder(tmp_path, tokenizer)
    assert driver.encode(tmp_path, ["<s>"]) == [[1, 2, 3]]
    assert driver.encode(tmp_path, ["<s><s>＜s＞"], kit.PARSE_SPECIAL, [[3, 6]]) == [[0, 1, 2, 3, 1, 2, 3]]


@pytest.mark.parametrize(("name", "after_end"), [("Llama", [256, 10, 97]), ("Phi-3 mini", [257])])
def test_space_after_a_control_token(driver, tmp_path, name, after_end):
    path = sentencepiece(tmp_path, {"<|end|>": kit.CONTROL}, name=name)
    assert driver.encode(path, ["a<|end|>\na"], kit.PARSE_SPECIAL) == [[257, 258, *after_end]]


@pytest.mark.parametrize(
    ("special", "stops"),
    [
        ({"x": kit.CONTROL, "<|eot_id|>": kit.CONTROL, "<|im_end|>": kit.USER_DEFINED}, [259, 260]),
        ({"</s>": kit.NORMAL}, []),
        ({"<start_of_turn>": kit.NORMAL, "<end_of_turn>": kit.NORMAL}, [259]),
        ({"<|header_start|>": kit.CONTROL, "<|eom|>": kit.CONTROL, "<|eot|>": kit.CONTROL}, [259, 260]),
        ({"<|message|>": kit.CONTROL, "<|eom|>": kit.CONTROL, "<|eot|>": kit.CONTROL}, [260]),
        ({"</s>": kit.USER_DEFINED, "<eos>": kit.CONTROL}, [259]),
        ({"<|end|>": kit.CONTROL}, [258]),
        ({"<|end|>": kit.CONTROL, "<|call|>": kit.CONTROL, "<|return|>": kit.CONTROL}, [259, 260]),
    ],
)
def test_stops_in_gguf(driver, tmp_path, special, stops):
    path = sentencepiece(tmp_path, special, eos_token_id=9, eot_token_id=5, eom_token_id=7, bos_token_id=2**32 - 1)
    expected = {"size": 258 + len(special), "bos": -1, "eos": 9, "stops": [5, 7, 9, *stops], "suppressed": []}
    assert driver.describe(path) == expected


def letters():
    return Tokenizer(models.BPE({letter: i for i, letter in enumerate("abcdef")}, []))


@pytest.mark.parametrize(
    ("configs", "expected"),
    [
        ({}, (-1, -1, [])),
        ({"config": {"bos_token_id": 1, "eos_token_id": 2}}, (1, 2, [2])),
        ({"config": {"bos_token_id": None, "eos_token_id": 50256}}, (-1, -1, [])),
        ({"config": {"eos_token_id": 2}, "generation_config": {"eos_token_id": [4, 3]}}, (-1, 4, [3, 4])),
        ({"config": {"eos_token_id": 2}, "tokenizer_config": {"bos_token": None, "eos_token": "f"}}, (-1, 5, [2, 5])),
        (
            {
                "special_tokens_map": {"bos_token": {"content": "a"}, "eos_token": "b"},
                "tokenizer_config": {"eos_token": "c"},
            },
            (0, 2, [2]),
        ),
        (
            {"tokenizer_config": {"added_tokens_decoder": {"8": {"content": "<|im_end|>", "special": True}}}},
            (-1, -1, [8]),
        ),
    ],
)
def test_roles_in_a_folder(driver, tmp_path, configs, expected):
    found = driver.describe(kit.write_folder(tmp_path, letters(), **configs))
    assert (found["bos"], found["eos"], found["stops"]) == expected


@pytest.mark.parametrize(
    ("template", "settings", "expected"),
    [
        ("$A", {"add_bos_token": True, "add_eos_token": True}, [0, 2, 1]),
        ("a $A", {"add_bos_token": True, "add_eos_token": False}, [0, 2]),
        ("a $A", {"add_bos_token": False}, [2]),
    ],
)
def test_the_configuration_overrules_the_post_processor(driver, tmp_path, template, settings, expected):
    tokenizer = letters()
    tokenizer.post_processor = processors.TemplateProcessing(template, special_tokens=[("a", 0)])
    kit.write_folder(tmp_path, tokenizer, tokenizer_config={"bos_token": "a", "eos_token": "b", **settings})
    assert driver.encode(tmp_path, ["c"], kit.ADD_SPECIAL) == [expected]


def test_what_decoding_shows(driver, tmp_path):
    path = sentencepiece(tmp_path, {"<s>": kit.CONTROL, "<think>": kit.USER_DEFINED, "[PAD]": kit.UNUSED})
    ids = [[258, 257, 257, 259, 260, 261, -1]]
    assert driver.decode(path, ids) == [" a a<think>"]
    assert driver.decode(path, ids, at_start=True) == ["a a<think>"]
    assert driver.decode(path, ids, show_control=True) == ["<s> a a<think>"]


def test_streaming_gives_whole_characters_as_soon_as_they_are_known(driver, tmp_path):
    samples = kit.broken_texts("streaming")
    pieces = sorted({text[at : at + size] for text in samples for size in (1, 3) for at in range(0, len(text), size)})
    ids = {piece: i for i, piece in enumerate(pieces)}
    path = kit.write_gguf(tmp_path / "v.gguf", model="rwkv", tokens=[repr(piece)[2:-1] for piece in pieces])
    streams = [[text[at : at + size] for at in range(0, len(text), size)] for text in samples for size in (1, 3)]
    for stream, got in zip(streams, driver.stream(path, [[ids[p] for p in s] for s in streams]), strict=True):
        assert "".join(got) == b"".join(stream).decode(errors="replace")
        decoder = codecs.getincrementaldecoder("utf-8")("ignore")
        assert [text.replace("\ufffd", "") for text in got[:-1]] == [decoder.decode(piece) for piece in stream]


def test_suppressed_tokens_outside_the_vocabulary_are_passed_over(driver, tmp_path):
    listed = [2, -1, 0, 99999]
    path = kit.write_gguf(tmp_path / "v.gguf", model="rwkv", tokens=["a", "b", "c"], suppress_tokens=listed)
    kit.write_folder(tmp_path, kit.characters(), generation_config={"suppress_tokens": listed})
    assert driver.describe(path)["suppressed"] == driver.describe(tmp_path)["suppressed"] == [2, 0]
