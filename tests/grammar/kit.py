"""What the grammar tests share: small vocabularies, and a client for grammar_driver."""

import json
import random

from tokenizer.kit import BYTE, BYTE_TOKENS, CONTROL, NORMAL, UNUSED, write_gguf

CONTROLS = ["<|eos|>", "<|tool|>", "<|sep|>", "<|think|>"]
EOS, TOOL, SEP, THINK = range(4)
WORDS = [
    *[
        '{"',
        '":',
        '",',
        '"}',
        '"]',
        '"},',
        '","',
        '":"',
        '["',
        "[{",
        "}]",
        "true",
        "false",
        "null",
        "00",
        "12",
        "999",
        ".5",
        "e-",
        "-1",
        "\\n",
        '\\"',
        "\\u00",
        "\\ud83d",
        'a"b',
    ],
    *[
        "é",
        "你好",
        "😀",
        "é,",
        "ab",
        "abc",
        "aB",
        "Abc",
        "<t",
        "ool>",
        "<tool>{",
        "<|tool|>",
        "</think>a",
        "a</",
        "think>",
    ],
    *[" a", " ab", " Ab", "a b", ": ", ", ", "\n  ", "a\nb", "a\u2028", "a" * 23, "a" * 24, "a" * 25, " " * 30],
]


class Vocabulary:
    """Control tokens, an unused one, all bytes, and words that cross every boundary. Some tokens spell the same."""

    def __init__(self, path, random_words=0):
        rng = random.Random(0)
        alphabets = ["ab", "abAB", "ab ", "ab1-é", 'ab"\\,\n}']
        made = {"".join(rng.choices(rng.choice(alphabets), k=rng.randrange(1, 9))) for _ in range(random_words)}
        words = [word for word in dict.fromkeys([*WORDS, *sorted(made)]) if word not in CONTROLS]
        self.pieces = [None] * (len(CONTROLS) + 1) + [bytes([byte]) for byte in range(256)]
        self.pieces += [word.encode() for word in words]
        self.path = write_gguf(
            path,
            model="llama",
            tokens=[*CONTROLS, "<unused>", *BYTE_TOKENS, *(word.replace(" ", "▁") for word in words)],
            token_type=[CONTROL] * len(CONTROLS) + [UNUSED] + [BYTE] * 256 + [NORMAL] * len(words),
            scores=[0.0] * len(self.pieces),
            eos_token_id=EOS,
            add_space_prefix=False,
        )

    def ids(self, *parts):
        """Numbers stand for themselves; a text is one token if it can be, and otherwise its bytes."""
        ids = []
        for part in parts:
            if isinstance(part, int):
                ids.append(part)
            elif part.encode() in self.pieces:
                ids.append(self.pieces.index(part.encode()))
            else:
                ids += [self.pieces.index(bytes([byte])) for byte in part.encode()]
        return ids


class Driver:
    def __init__(self, run, vocabulary):
        self.run, self.vocabulary = run, vocabulary

    def ask(self, requests):
        return json.loads(self.run(self.vocabulary.path, input=json.dumps(requests).encode(), timeout=120).stdout)

    def answers(self, requests):
        answers = self.ask(requests)
        for request, answer in zip(requests, answers, strict=True):
            assert "error" not in answer, (answer["error"], str(request)[:2000])
        return answers

    def answer(self, **request):
        return self.answers([request])[0]

    def error(self, **request):
        return self.ask([request])[0].get("error", "no error")

    def accepted(self, texts, **request):
        verdicts = self.answer(accepts=texts, **request)["accepts"]
        return [text for text, verdict in zip(texts, verdicts, strict=True) if verdict]

    def masks(self, ids, **request):
        return [allowed(mask) for mask in self.answer(masks=ids, **request)["masks"]]


def allowed(mask):
    return {token for token, bit in enumerate(reversed(f"{int(mask, 16):b}")) if bit == "1"}
