"""puna tokenize, devices, check and fit."""

import json
import re

import pytest
import tokenizers


def byte_ids(text):
    return [3 + byte for byte in text.encode()]


@pytest.fixture
def tokenize(puna, scripted_with):
    vocabulary = scripted_with(weights=False)
    return lambda *args, **options: puna("tokenize", "-m", vocabulary, *args, **options).out


def test_tokenize_formats(tokenize):
    assert tokenize("-p", "a b") == "     1 -> '<s>'\n   100 -> 'a'\n   259 -> ' '\n   101 -> 'b'\n"
    assert tokenize("-p", "a", "--ids", "--show-count") == "[1, 100]\nTotal number of tokens: 2\n"
    assert tokenize("-p", "", "--ids", "--no-bos") == "[]\n"


@pytest.mark.parametrize(
    "flags, expected",
    [
        ([], [2, *byte_ids("\n")]),
        (["--no-escape"], [2, *byte_ids("\\n")]),
        (["--no-parse-special"], byte_ids("</s>\n")),
    ],
)
def test_tokenize_flags(tokenize, flags, expected):
    assert json.loads(tokenize("-p", "</s>\\n", "--ids", "--no-bos", *flags)) == expected


def test_tokenize_takes_files_byte_for_byte(tokenize, tmp_path):
    text = "\ufeffa\0\r\n"
    (tmp_path / "file").write_bytes(text.encode())
    expected = f"{[1, *byte_ids(text)]}\n"
    assert tokenize("--ids", "-f", tmp_path / "file") == tokenize("--ids", "--stdin", input=text.encode()) == expected


def test_tokenize_a_folder_without_weights(puna, tmp_path):
    reference = tokenizers.ByteLevelBPETokenizer()
    reference.train_from_iterator(["the cat sat on the mat"] * 3, show_progress=False)
    reference.save(str(tmp_path / "tokenizer.json"))
    text = "the cat, über the mat"
    assert json.loads(puna("tokenize", "-m", tmp_path, "-p", text, "--ids").out) == reference.encode(text).ids


def listed(text):
    assert text.startswith("Available devices:\n")
    return re.findall(r"^  (\S+): (.+) \(\d+ MiB, \d+ MiB free\)$", text, re.M)


def test_devices(puna):
    text = puna("devices").out
    names = [name for name, _ in listed(text)]
    gpus = names[: names.index("CPU")]
    assert bool(re.search(r"^No GPU: \w", text, re.M)) != bool(gpus)
    assert [name for name, _ in listed(puna("run", "--list-devices").out)] == gpus


def test_an_unknown_instruction_set_lists_the_valid_ones(puna, scripted):
    done = puna("run", "-m", scripted, "-p", "!", env={"PUNA_CPU_ISA": "sse9"}, check=False)
    assert done.returncode
    valid = re.search(r"PUNA_CPU_ISA is 'sse9'; it can be (.*)", done.err)[1]
    assert valid in ("amx, avx512, avxvnni, avx2 or scalar", "i8mm, dotprod, neon or scalar")
    for level in re.split(", | or ", valid):
        assert "CPU" in dict(listed(puna("devices", env={"PUNA_CPU_ISA": level.upper()}).out))


def test_check_names_and_describes_each_device(puna):
    text = puna("check", "--filter", "norm", "-t", 1).out
    for name, description in listed(puna("devices").out)[:-1]:
        assert re.search(rf"^norm\S* +{name} .* ok$", text, re.M)
        assert re.search(rf"^{name} +[1-9]\d* +0 +\d+  {re.escape(description)}$", text, re.M)


def test_check_one_device(puna):
    rows = re.findall(r"^norm\S* +(\S+)", puna("check", "--filter", "norm", "--device", "cpu").out, re.M)
    assert set(rows) == {"CPU"}


@pytest.mark.parametrize("flag", ["--device", "--filter"])
def test_check_of_nothing_fails(puna, flag):
    done = puna("check", flag, "nonesuch", check=False)
    assert done.returncode == 1 and "nonesuch" in done.err


def test_fit_follows_the_flags(puna, scripted):
    plan = puna("fit", "-m", scripted, "-c", 1234, "-ctk", "q8_0", "-np", 3, "-dev", "none").out
    assert re.search(r"context 1234.* 3 sequences.*keys q8_0, values f16", plan, re.I)
