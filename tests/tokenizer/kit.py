"""What the tokenizer tests share: seeded texts, small trained vocabularies, and a client for tokenizer_driver."""

import functools
import json
import random

import gguf
import pytest
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers

ADD_SPECIAL, PARSE_SPECIAL = 1, 2
NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE = range(1, 7)
BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]

_WORDS = (
    "the The THE a I it of tokens camelCase HTTPServer snake_case x86 don t s re ve m ll d S LL "
    "IMGIMGABZ <sentinel:12> "
    "École ÉCOLE cafe\u0301s naïve straße İstanbul ǅungla ſ привет Мир приветМир ΟΔΟΣ λόγος שָׁלוֹם مَرْحَبًا नमस्ते दुनिया "
    "สวัสดีครับ ພາສາ 你好 世界 漢字abc ひらがな カタカナ ｶﾞ 々 ㄅㄆ "
    "한국어 \u1112\u1161\u11ab Tiếng a\u0301\u0323 ﬁne Ｗｉｄｅ ʰ "
    "0 7 42 123 2024 1234567 ٣٤٥٦ ५ ² ½ Ⅳ 😀 👍🏽 👩\u200d👩\u200d👧 🇵🇪 ❤\ufe0f 𠀀 𐐀𐐨"
)
_SIGNS = "' ' ' ’ . , ! ? ... / // - _ ( ) [ ] { } < > = + $ ^ ` | ~ \" # \\ 。 、 ， … — « ¿ € © ▁ \u0301"
WORDS, SIGNS = _WORDS.split(), _SIGNS.split()
SPACES = [
    *"      \n\n\t\r\x0b\x85\xa0\u180e\u200b\u2003\u2028\u3000\ufeff\0\x04\x1c",
    "  ",
    "    ",
    "\r\n",
    " \n",
    " " * 9,
]


def texts(seed, count=150, extra=()):
    """Words of many scripts, marks, numbers, emoji, signs and white space, in any order."""
    rng = random.Random(seed)
    pools = [WORDS, WORDS, SIGNS, SPACES, SPACES, *([extra] if extra else [])]
    return ["".join(rng.choice(rng.choice(pools)) for _ in range(rng.randrange(30))) for _ in range(count)]


def broken_texts(seed, extra=()):
    """Bytes from both sides of each of UTF-8's limits, among whole characters."""
    rng = random.Random(seed)
    parts = [bytes([byte]) for byte in bytes.fromhex("20 41 80 8f 90 9f a0 bf c0 c1 c2 df e0 e1 ed ef f0 f1 f4 f5 ff")]
    parts += [*(character.encode() for character in "é你😀"), *extra]
    return [b"".join(rng.choices(parts, k=rng.randrange(12))) for _ in range(1000)]


def trained(model, trainer, normalizer=None, pre_tokenizer=None):
    tokenizer = Tokenizer(model)
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
    tokenizer.train_from_iterator(texts("training", 1200), trainer)
    return tokenizer.to_str()


@functools.cache
def _byte_level():
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=2000, initial_alphabet=alphabet, show_progress=False)
    return trained(models.BPE(), trainer, None, pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False))


def byte_level():
    """Trained on unsplit text, so that merges lie across every kind of boundary and a wrong split shows."""
    return Tokenizer.from_str(_byte_level())


@functools.cache
def _characters():
    trainer = trainers.BpeTrainer(
        vocab_size=1200, limit_alphabet=200, special_tokens=["<unk>", "<s>", "</s>"], show_progress=False
    )
    return trained(models.BPE(), trainer, normalizers.Replace(" ", "▁"))


def characters(byte_fallback=True, **options):
    """BPE over characters, as Llama 2's is. Some characters are unknown to it."""
    spec = json.loads(_characters())
    vocab = spec["model"]["vocab"]
    vocab.update({token: len(vocab) + i for i, token in enumerate(BYTE_TOKENS)})
    spec["model"].update({"unk_token": "<unk>", "byte_fallback": byte_fallback, **options})
    return Tokenizer.from_str(json.dumps(spec))


def spellings(tokenizer):
    return [tokenizer.id_to_token(i) for i in range(tokenizer.get_vocab_size())]


def merges(tokenizer):
    return [" ".join(pair) for pair in json.loads(tokenizer.to_str())["model"]["merges"]]


def write_gguf(path, name="test", **keys):
    """A vocabulary file. The keys go under tokenizer.ggml."""
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_name(name)
    for key, value in keys.items():
        add = {str: writer.add_string, bool: writer.add_bool, int: writer.add_uint32}.get(type(value), writer.add_array)
        add(f"tokenizer.ggml.{key}", value)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path


def write_folder(path, tokenizer, **configs):
    """`tokenizer` is a Tokenizer or its parsed JSON; `configs` are the other JSON files, by name."""
    path.mkdir(exist_ok=True)
    spec = tokenizer.to_str() if isinstance(tokenizer, Tokenizer) else json.dumps(tokenizer)
    (path / "tokenizer.json").write_text(spec, encoding="utf-8")
    for name, content in configs.items():
        (path / f"{name}.json").write_text(json.dumps(content))
    return path


def encoding(text, flags=0, literal=()):
    return {"encode": (text if isinstance(text, bytes) else text.encode()).hex(), "flags": flags, "literal": literal}


class Driver:
    def __init__(self, run):
        self.run = run

    def ask(self, requests):
        return json.loads(self.run(input=json.dumps(requests).encode(), timeout=120).stdout)

    def results(self, path, requests):
        answers = self.ask([{"load": str(path)}, *requests])
        for answer in answers:
            assert "error" not in answer, answer["error"]
        return [answer["result"] for answer in answers]

    def describe(self, path):
        return self.results(path, [])[0]

    def refusal(self, path):
        return self.ask([{"load": str(path)}])[0].get("error", "it loads")

    def encode(self, path, samples, flags=0, literal=()):
        return self.results(path, [encoding(text, flags, literal) for text in samples])[1:]

    def stream(self, path, id_lists, **options):
        return self.results(path, [{"decode": ids, **options} for ids in id_lists])[1:]

    def decode(self, path, id_lists, **options):
        return ["".join(parts) for parts in self.stream(path, id_lists, **options)]

    def assert_encodes(self, path, samples, expected, flags=0):
        results = zip(samples, self.encode(path, samples, flags), expected, strict=True)
        wrong = [(text, got, want) for text, got, want in results if got != want]
        if wrong:
            text, got, want = min(wrong, key=lambda case: len(case[0]))
            pytest.fail(f"{len(wrong)} texts differ; {text[:300]!a} gives\n{got[:99]}, not\n{want[:99]}")

    def assert_agrees(self, path, reference, samples):
        expected = [reference.encode(text).ids for text in samples]
        self.assert_encodes(path, samples, expected, ADD_SPECIAL | PARSE_SPECIAL)
        return expected
