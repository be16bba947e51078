"""An agent's turns on models whose state cannot be rewound. A token is a byte here, so texts give the counts."""

import json
import os

import pytest
from model.files import tokenizer_text, write_folder
from model.variants import VARIANTS, weights_of

ALLOWED_WASTE = 256
REPLY = 400
LETTERS = [[json.loads(tokenizer_text())["model"]["vocab"][letter], 100] for letter in "abcdefgh"]


class Agent:
    """Checks each reply against one that uses no cache, and counts the tokens that were computed needlessly."""

    def __init__(self, server):
        self.server, self.computed, self.waste = server, [""], []

    def ask(self, messages, **options):
        body = {"messages": messages, "max_tokens": REPLY, "seed": len(self.computed), "logit_bias": LETTERS}
        body |= {"logprobs": True, "top_logprobs": 1, "chat_template_kwargs": {"enable_thinking": False}} | options
        prompt = self.server.call("/apply-template", body)["prompt"]
        warm = self.server.call("/v1/chat/completions", body)
        cold = self.server.call("/v1/chat/completions", body | {"cache_prompt": False, "max_tokens": 20})
        assert warm["usage"]["prompt_tokens"] == len(prompt) and cold["timings"]["cache_n"] == 0
        for ours, theirs in zip(warm["choices"], cold["choices"], strict=True):
            assert ours["logprobs"]["content"][:20] == theirs["logprobs"]["content"]

        known = max(len(os.path.commonprefix([prompt, text])) for text in self.computed)
        self.waste.append(known - warm["timings"]["cache_n"])
        reply = warm["choices"][0]["message"]["content"]
        self.computed.append(prompt + reply)
        return {"role": "assistant", "content": reply}


def said(role, text):
    return {"role": role, "content": text * (330 // len(text))}


def converse(server):
    agent, start = Agent(server), [said("system", "Be brief."), said("user", "Why?")]
    agent.ask(start)
    first = agent.ask(start)  # regenerated
    step = [*start, first, said("tool", "1;")]
    second = agent.ask(step)  # a follow-up, which keeps the reasoning
    trimmed = second | {"content": second["content"][:-30]}
    step += [trimmed, said("tool", "2;")]
    step += [agent.ask(step)]
    agent.ask([*step, said("user", "And?")])  # the template drops the reasoning of all three
    agent.ask([*step, said("user", "But?")], n=2)  # the last message is edited
    agent.ask([start[0], said("user", "How?")])  # another conversation
    return agent.waste


@pytest.fixture(scope="module")
def serve_variant(serve, published, tmp_path_factory):
    def start(name, *flags):
        folder = write_folder(tmp_path_factory.mktemp(name), VARIANTS[name].config, weights_of(name))
        (folder / "chat_template.jinja").write_text(published["Qwen3.5-4B.jinja"])
        return serve("-m", folder, "-c", 16384, *flags)

    return start


@pytest.mark.parametrize(
    ("name", "sequences"),
    [("qwen35", 1), ("qwen2-window", 1)]
    + [pytest.param(name, 4, marks=pytest.mark.full) for name in ("qwen35moe", "mamba2", "nemotron-h", "lfm2")],
)
def test_a_turn_computes_little_but_what_changed(serve_variant, name, sequences):
    with serve_variant(name, "-np", sequences) as server:
        waste = converse(server)
    assert max(waste) <= ALLOWED_WASTE, waste


@pytest.mark.full
@pytest.mark.parametrize("flags", [("--cache-ram", 0), ("--ctx-checkpoints", 0)], ids=str)
def test_checkpoints_can_be_turned_off(serve_variant, flags):
    with serve_variant("qwen35", "-np", 1, *flags) as server:
        agent, start = Agent(server), [said("user", "Why?")]
        agent.ask(start)
        agent.ask(start)
    assert agent.waste[1] > ALLOWED_WASTE
