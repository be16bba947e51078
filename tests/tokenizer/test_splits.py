"""Each way of splitting that a GGUF file can name, against its regular expressions run by the tokenizers package."""

import pytest
from tokenizers import Regex, pre_tokenizers

from tokenizer import kit

C = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
P = r"[^\r\n\p{L}\p{N}]?"
X = r" ?[^\s\p{L}\p{N}]+"
W = r"\s*[\r\n]+|\s+(?!\S)|\s+"
U = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
L = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
N, N3 = r"\p{N}", r"\p{N}{1,3}"
GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
LLAMA3 = rf"{C}|{P}\p{{L}}+|{N3}|{X}[\r\n]*|{W}"
QWEN2 = LLAMA3.replace(N3, N)
GPT4O = rf"{P}{U}*{L}+{C}?|{P}{U}+{L}*{C}?|{N3}|{X}[\r\n/]*|{W}"
KIMI = r"[\p{Han}]+|" + GPT4O.replace(r"\p{M}]", r"\p{M}&&[^\p{Han}]]").replace("/", "")
CJK = "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+"
ASIAN = "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+"
DEEPSEEK3 = (
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|"""
    + W
)
BLOOM = r" ?[^(\s|[.,!?…。，、।۔،])]+"
JAIS_SPACES = "|".join(rf"\s{{{1 << n}}}(?!\S)" for n in range(9, 1, -1)) + r"|\s{1,2}(?!\S)|\s"

# Names, then the patterns in order. deepseek-llm is left to the conformance data.
SPLITS = {
    "llama3 llama-v3 llama-bpe falcon3 falcon-h1 pixtral midm-2.0 lfm2 jina-v5-nano": [LLAMA3],
    "dbrx smaug-bpe glm4 chatglm-bpe": [LLAMA3],
    "qwen2 deepseek-r1-qwen kormo f2llmv2 hunyuan solar-open grok-2 stablelm2 megrez": [QWEN2],
    "laguna": [r"[^\n]+|\n+", QWEN2],
    "qwen35": [rf"{C}|{P}" + r"[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|" + W],
    "tekken": [GPT4O.replace(C + "?", "").replace(N3, N)],
    "gpt-4o llama4 kanana2 talkie minimax-m2": [GPT4O],
    "granite-embed-multi-97m": [GPT4O],
    "tiny_aya cohere2moe": [r"\d{1,3}(?=(?:\d{3})*\b)", GPT4O],
    "kimi-k2": [KIMI],
    "youtu": ["[가-힣ㄱ-ㆎ]+|[！…“”‘’—：；，、-〿︰-﹏]+|[ㄅ-ㄯ]+|" + CJK, GPT4O.replace(N3, N)],
    "gpt-2 phi-2 jina-es jina-de jina-v2-es jina-v2-de gigachat a.x-4.0 mellum modern-bert exaone4 mpt olmo jais "
    "jina-v1-en jina-v2-code roberta-bpe trillion granite-docling": [GPT2],
    "starcoder refact codeshell exaone minerva-7b mellum2 command-r smollm": [N, GPT2],
    "falcon": [r"[\p{P}$+<=>^~|`]+", GPT2, "[0-9]{3}"],
    "default": [r"[\p{P}$+<=>^~|]+", GPT2, N + "+", "[0-9]{3}"],
    "deepseek-v3 hunyuan-dense joyai-llm": [N3, CJK, DEEPSEEK3],
    "afmoe": [
        r"\p{N}{1,3}(?=(?:\p{N}{3})*(?!\p{N}))",
        "[\u4e00-\u9fff\u3400-\u4dbf\u8c48-\ufaff\u3040-\u30ff\uff65-\uff9f\u2f00-\u2fdf\u0e40-\u0eff\u1780-\u17ff"
        "\u1000-\u109f\uaa60-\uaa7f\ua9e0-\ua9ff\uac00-\ud7af\u1100-\u11ff]+",
        DEEPSEEK3,
    ],
    "deepseek-coder": [r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", ASIAN, N],
    "bailingmoe bailingmoe2 llada-moe": [
        rf"'(?i:[sdmt]|ll|ve|re)|{P}+\p{{L}}+|{N}|{X}+[\r\n]*|\s*[\r\n]|\s+(?!\S)|\s+"
    ],
    "seed-coder": [rf"{C}|{P}\p{{L}}+|{N}|{X}|{W}"],
    "minicpm5": [N3, LLAMA3.replace(N3, N + "+")],
    "exaone-moe": [rf"{C}|{P}" + r"(?:\p{L}\p{M}*(?: \p{L}\p{M}*)*)+|" + rf"{N}|{X}[\r\n/]?|\s*[\r\n]|\s+(?!\S)|\s+"],
    "jais-2": [LLAMA3.replace(r"\s+(?!\S)|\s+", JAIS_SPACES)],
    "bloom gpt3-finnish poro-chat": [BLOOM],
    "viking": [BLOOM, N],
    "superbpe": [N + "+", r"(?=(\d{3})+(?!\d))"],
    "chameleon": [
        "<sentinel:[0-9]+>",
        "(IMGIMG)((A|B|C|D|E|F|G|H|I){1,4})Z",
        r"([\t\n]|    |  )",
        N,
        r"[\p{P}!-/:-@\[-`{-~]",
        GPT2,
    ],
}
WHOLE_WORDS = {"llama3", "tekken", "granite-embed-multi-97m", "youtu", "minicpm5"}
SAMPLES = [*kit.texts("splits"), " " * 1500 + "\n" + " " * 1100 + "a", "1234567890" * 9 + " 1234567a"]


def splitting(patterns, whole_words=False):
    tokenizer = kit.byte_level()
    steps = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in patterns]
    spelling = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*steps, spelling])
    tokenizer.model.ignore_merges = whole_words
    return tokenizer


@pytest.fixture(scope="module")
def vocabulary():
    tokenizer = kit.byte_level()
    return {"model": "gpt2", "tokens": kit.spellings(tokenizer), "merges": kit.merges(tokenizer)}


@pytest.mark.parametrize("names", SPLITS, ids=lambda names: names.split()[0])
def test_split(driver, tmp_path, vocabulary, names):
    reference = splitting(SPLITS[names], names.split()[0] in WHOLE_WORDS)
    expected = driver.assert_agrees(kit.write_folder(tmp_path, reference), reference, SAMPLES)
    for name in names.split():
        driver.assert_encodes(kit.write_gguf(tmp_path / "v.gguf", pre=name, **vocabulary), SAMPLES, expected)


def test_a_file_that_names_no_split_gets_the_default(driver, tmp_path, vocabulary):
    driver.assert_agrees(kit.write_gguf(tmp_path / "v.gguf", **vocabulary), splitting(SPLITS["default"]), SAMPLES)


def test_a_repeated_group_outgrows_the_first_regex_stack(driver, tmp_path, vocabulary):
    path = kit.write_gguf(tmp_path / "v.gguf", pre="exaone-moe", **vocabulary)
    driver.assert_agrees(path, splitting(SPLITS["exaone-moe"]), ["a " * 50_000])


@pytest.mark.parametrize(
    "pattern",
    [r"\w+", r"\W", r"[^\S\r\n]+", r"[\W\d]+", r"\b.", r"\B.", r"^.|.$", r"\h{,2}\.", r"\P{Han}+", r"\p{^Cyrillic}+",
     r"[\p{Hiragana}\p{Katakana}]", r"[a-z&&[^aeiou]&&[^t]]+", r"[^\p{L}&&[^a-z]]+", r"[\u4F60\x{597D}\v]",
     r"[[:upper:]^]+", r"[.,.]", r"a*", r"\p{N}{1,3}+", r"((t|h)e?){1,2}+", r"\x20{2}?\p{L}", r"\d{1,3}?", "é{1}+|{a}"],
)  # fmt: skip
def test_onigurumas_dialect(driver, tmp_path, pattern):
    reference = splitting([pattern])
    driver.assert_agrees(kit.write_folder(tmp_path, reference), reference, SAMPLES)
