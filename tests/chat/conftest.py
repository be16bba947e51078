import json

import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

WHOLE = 1 << 30


def summary(message):
    """(reasoning, content, [(name, arguments)])"""
    calls = [(c["function"]["name"], json.loads(c["function"]["arguments"])) for c in message.get("tool_calls", [])]
    return message.get("reasoning_content", ""), message["content"], calls


@pytest.fixture(scope="session")
def turns(tool):
    """Runs the jobs that tools/chat_driver.c describes. Each result gains "parsed": a summary of each reply, which
    must be the same for every size of piece, and must extend what was streamed before the end."""

    def run(jobs, *args):
        tokens = {"bos_token": "<s>", "eos_token": "</s>"}
        jobs = [{"pieces": [WHOLE, 1, 7], "special_tokens": None if args else tokens, **job} for job in jobs]
        done = tool("chat_driver")(*args, input=json.dumps(jobs).encode())
        results = [json.loads(line) for line in done.out.splitlines()]
        for job, result in zip(jobs, results, strict=True):
            result["parsed"] = [summary(messages[0]) for messages in result.get("messages", []) if messages]
            for i, whole in enumerate(result["parsed"]):
                for message in result["messages"][i]:
                    assert summary(message) == whole, job["replies"][i]
                    for early, late in zip(summary(message["streamed"]), whole, strict=True):
                        assert late[: len(early)] == early, job["replies"][i]
            if "message" in result:
                result["reply"] = summary(result["message"])
        return results

    return run


@pytest.fixture(scope="session")
def turn(turns):
    def run(template, request, *args, check=True, **job):
        result = turns([{"template": template, "request": request, **job}], *args)[0]
        assert not check or "error" not in result, result["error"]
        return result

    return run


@pytest.fixture(scope="session")
def vocabulary_with(tmp_path_factory):
    """A tokenizer with one token for each byte and the given ones, and its folder."""

    def make(control, plain=()):
        alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
        tokenizer = Tokenizer(models.BPE({symbol: i for i, symbol in enumerate(alphabet)}, []))
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = decoders.ByteLevel()
        tokenizer.add_special_tokens(control)
        tokenizer.add_tokens(list(plain))
        folder = tmp_path_factory.mktemp("vocabulary")
        tokenizer.save(str(folder / "tokenizer.json"))
        return tokenizer, folder

    return make
