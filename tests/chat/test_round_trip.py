"""What a template renders parses back to the same message, and its grammar takes that and refuses what is wrong."""

import json
import os
import random
import re

import jsonschema
import pytest
from chat.notations import QUESTION, TEMPLATES, TOOLS, call

WEATHER = ("weather", {"city": "東京", "unit": "celsius"})
LOG = (
    "weather_log",
    {
        "text": 'Zoë\'s "big" trip 🚀\n<a & b>\\',
        "days": 12,
        "price": 2500.5,
        "sure": False,
        "stops": ["Zürich", "São Paulo"],
        "place": {"lat": -1e-07, "tags": ["a"]},
    },
)
RIGHT = [
    [WEATHER],
    [LOG],
    [("ping", {})],
    [("weather", {"city": "12"})],
    [("weather", {"city": '{"a": [true]}'})],
    [("weather", {"city": "  two\n\nlines, (and) more: x "})],
    [WEATHER, LOG],
]
WRONG = [
    [("rain", {"city": "Lima"})],
    [("weather", {})],
    [("weather", {"city": "Lima", "unit": "stones"})],
    [("weather_log", {"text": "a", "days": "many"})],
    [("weather_log", {"text": "a", "days": 0})],
    [("weather_log", {"text": "a", "days": 1, "place": {"lat": "north"}})],
]
IDS = ["abc123XYZ", "def456UVW", "ghi789RST"]


def answer(calls, as_text=False, **more):
    made = [call(name, json.dumps(given) if as_text else given, IDS[i]) for i, (name, given) in enumerate(calls)]
    return {"role": "assistant", "content": "", **({"tool_calls": made} if made else {}), **more}


class Model:
    """Writes replies as a template renders them."""

    def __init__(self, name, source, render_all, defaults):
        self.name, self.source = name, source
        self.render_all, self.defaults = render_all, {**defaults, "functions": "[]", "datetime": "today"}

    def replies(self, messages, thinking):
        base = {"tools": TOOLS, "enable_thinking": thinking, "thinking": thinking}
        jobs = [{**base, "messages": [QUESTION], "add_generation_prompt": True}]
        jobs += [{**base, "messages": [QUESTION, m], "add_generation_prompt": False} for m in messages]
        prompt, *texts = (r.get("text") for r in self.render_all([(self.source, j) for j in jobs], self.defaults))
        return [text and self.after(prompt, text) for text in texts]

    @staticmethod
    def after(prompt, text):
        """Templates render the past a little differently from the prompt, so back up to the start of a marker."""
        prompt, text = (t.rsplit(QUESTION["content"], 1)[-1].removeprefix("/nothink") for t in (prompt, text))
        if "<|SYSTEM_TOKEN|>Write" in prompt:  # Command R+ puts its instructions last
            return text.split("<|CHATBOT_TOKEN|>")[1]
        same = os.path.commonprefix([prompt, text])
        return text[len(re.sub(r"<[^<>]*$", "", same)) :]

    def call_replies(self, cases):
        """None for a case that the template does not render."""
        for as_text, content in [(False, ""), (True, ""), (True, None)]:
            texts = self.replies([answer(calls, as_text, content=content) for calls in cases], False)
            if texts[0] and "weather" in texts[0] and "{'city'" not in texts[0]:
                pairs = zip(texts, cases, strict=True)
                return [text if text and all(name in text for name, _ in calls) else None for text, calls in pairs]
        return []

    def job(self, thinking=False, request=(), **more):
        base = {"messages": [QUESTION], "tools": TOOLS, "chat_template_kwargs": {"enable_thinking": thinking}}
        return {"name": self.name, "template": self.source, "request": {**base, **dict(request)}, **more}


@pytest.fixture(scope="module", params=["invented", "published"])
def models(request, render_all, chat_defaults):
    sources = TEMPLATES if request.param == "invented" else request.getfixturevalue("published")
    return [Model(name, source, render_all, chat_defaults) for name, source in sources.items()]


@pytest.fixture(scope="module")
def callers(models):
    """(model, right replies, wrong ones) for each template that renders calls."""
    found = [(model, model.call_replies(RIGHT + WRONG)) for model in models]
    found = [(model, texts[: len(RIGHT)], texts[len(RIGHT) :]) for model, texts in found if texts]
    assert len(found) >= min(len(models), 50)
    return found


def test_calls_parse_back(callers, turns):
    jobs = [model.job(replies=[text or "" for text in right]) for model, right, _ in callers]
    faults = []
    for job, result in zip(jobs, turns(jobs), strict=True):
        assert "error" not in result, (job["name"], result["error"])
        for text, calls, parsed, sent in zip(job["replies"], RIGHT, result["parsed"], result["messages"], strict=True):
            ids = {c["id"] for c in sent[0].get("tool_calls", [])}
            if text and (parsed != ("", "", calls) or len(ids) < len(calls) or (IDS[0] in text) != (IDS[0] in ids)):
                faults.append((job["name"], text, parsed))
    assert not faults


def test_reasoning_and_content_parse_back(models, turns):
    thought, said = "Let me see.\nYes.", "It is <b>warm</b>.\n\nBye."
    more = {"content": said, "reasoning_content": thought, "thinking": thought, "reasoning": thought}
    jobs = []
    for model in models:
        texts = model.replies([answer([], **more), answer([WEATHER], **more)], True)
        jobs.append(model.job(True, replies=[text for text in texts if text and thought in text]))
        jobs.append(model.job(replies=model.replies([answer([], content=said)], False)))
    faults = []
    for job, result in zip(jobs, turns(jobs), strict=True):
        for text, parsed in zip(job["replies"], result["parsed"], strict=True):
            calls = [WEATHER] if "celsius" in text else []
            if parsed != (thought if thought in text else "", said if said in text else "", calls):
                faults.append((job["name"], text, parsed))
    assert not faults


def test_a_call_cut_short_is_content(callers, turns):
    jobs = [model.job(replies=[right[1][: right[1].index("2500") + 4]]) for model, right, _ in callers]
    for job, result in zip(jobs, turns(jobs), strict=True):
        _, content, calls = result["parsed"][0]
        assert not calls and "weather_log" in content and job["replies"][0].endswith(content), job["name"]


def test_damaged_replies_do_not_depend_on_the_cut(callers, turns):
    rng = random.Random(5)

    def damage(text):
        start, other = rng.randrange(len(text)), rng.randrange(len(text))
        patch = rng.choice(["", " ", "\n", "\\", text[other : other + 25]])
        return text[:start] + patch + text[start + rng.randrange(6) :]

    jobs = [
        model.job(rng.random() < 0.5, pieces=[1 << 30, 1], replies=[damage(right[-1] or right[1]) for _ in range(8)])
        for model, right, _ in callers
    ]
    assert all(len(result["parsed"]) == 8 for result in turns(jobs))


def sent_calls(message):
    return [(c["function"]["name"], c["function"]["arguments"]) for c in message.get("tool_calls", [])]


def test_arguments_stream_and_are_never_taken_back(callers, tool):
    """Each start of a reply, whole or damaged, is parsed too, to see what had been sent by then."""
    rng, jobs = random.Random(7), []
    for model, right, _ in callers:
        text = right[-1] or right[1]
        at = rng.randrange(len(text))
        for reply in text, text[:at] + rng.choice(["", "\\", "'", "}", "<"]) + text[at + 1 :]:
            ends = sorted({*rng.sample(range(len(reply)), 12), text.index(" trip") + 5, len(reply)})
            replies, settings = [reply[:end] for end in ends], {"streams_calls": True}
            jobs.append(model.job(replies=replies, pieces=[1 << 30, 5], settings=settings, intact=reply == text))
            jobs[-1]["special_tokens"] = {"bos_token": "<s>", "eos_token": "</s>"}
    lines = tool("chat_driver")(input=json.dumps(jobs).encode()).out.splitlines()
    for job, line in zip(jobs, lines, strict=True):
        messages = json.loads(line)["messages"]
        for reply, (whole, cut) in zip(job["replies"], messages, strict=True):
            assert (sent_calls(whole), whole["content"]) == (sent_calls(cut), cut["content"]), reply
            early = sent_calls(whole["streamed"])
            for late in sent_calls(whole), sent_calls(messages[-1][0]):
                assert len(early) <= len(late), reply
                assert all(a[0] == b[0] and b[1].startswith(a[1]) for a, b in zip(early, late, strict=False)), reply
            if job["intact"] and reply.endswith(" trip"):
                assert early[-1][0] == "weather_log" and "Zo" in early[-1][1], reply
                assert "weather_log" in whole["content"] and not sent_calls(whole)[-1][1].endswith("}"), reply
        if job["intact"]:
            name, arguments = sent_calls(messages[-1][0])[-1]
            assert (name, json.loads(arguments), messages[-1][0]["content"]) == (*LOG, ""), job["name"]


def test_bounds_hold_in_every_notation(callers, turns):
    properties = {
        "city": {"type": "string", "pattern": "^[A-Z]", "minLength": 3, "maxLength": 6},
        "day": {"type": "string", "format": "date"},
        "stops": {"type": "array", "items": {"type": "string", "maxLength": 2}, "minItems": 1, "maxItems": 2},
    }
    schema = {"type": "object", "properties": properties}
    tools = [{"type": "function", "function": {"name": "weather", "description": "", "parameters": schema}}]
    cases = [{"city": city} for city in ["Zürich", "Rio", "lima", "Ur", "Potosí!"]]
    cases += [{"day": "2024-02-29"}, {"day": "2023-02-29"}]
    cases += [{"stops": stops} for stops in [["a"], ["a", "bc"], ["abc"], ["a", "b", "c"]]]
    valid = jsonschema.Draft202012Validator(schema, format_checker=jsonschema.FormatChecker()).is_valid
    jobs = []
    for model, _, _ in callers:
        texts = [as_generated(text) for text in model.call_replies([[("weather", case)] for case in cases])]
        jobs.append(model.job(request={"tools": tools, "tool_choice": "required"}, texts=texts))
    for job, result in zip(jobs, turns(jobs), strict=True):
        assert "error" not in result, (job["name"], result["error"])
        # Under a pattern, JSON has one spelling for each character.
        wanted = [valid(case) and "\\u" not in text for case, text in zip(cases, job["texts"], strict=True)]
        assert (result["accepted"], result["warnings"]) == (wanted, []), job["name"]


def as_generated(text):
    """Without empty reasoning, which the prompt holds, and without what follows the token that ends the turn."""
    text = re.sub(r"^\s*(<think>\s*)?</[a-z:]*think>", "", text)
    return re.split(r"<\|END_OF_TURN_TOKEN\|>|<\|START_OF_TURN|<\|eot_id\|>|<｜end▁of▁sentence｜>", text)[0].rstrip()


CHOICES = {
    "auto": ({}, lambda calls: True),
    "required": ({"tool_choice": "required"}, lambda calls: len(calls) > 0),
    "none": ({"tool_choice": "none"}, lambda calls: not calls),
    "single": ({"parallel_tool_calls": False}, lambda calls: len(calls) <= 1),
    "named": (
        {"tool_choice": {"type": "function", "function": {"name": "weather"}}},
        lambda calls: [name for name, _ in calls] == ["weather"],
    ),
}


@pytest.mark.parametrize("choice", CHOICES)
def test_grammars(callers, turns, choice):
    options, allows = CHOICES[choice]
    jobs = []
    for model, right, wrong in callers:
        cases = [(text, allows(calls)) for text, calls in zip(right, RIGHT, strict=True)]
        # Where calls have no marker of their own, one with an unknown name is ordinary text.
        cases += [(text, False) for text in wrong[allows([]) :]]
        cases += [(model.replies([answer([], content="Hello.")], False)[0], allows([]))]
        cases = [(as_generated(text), wanted) for text, wanted in cases if text]
        jobs.append(model.job(request=options, texts=[text for text, _ in cases], wanted=[w for _, w in cases]))
    faults = []
    for job, result in zip(jobs, turns(jobs), strict=True):
        assert "error" not in result, (job["name"], result["error"])
        verdicts = zip(job["texts"], job["wanted"], result["accepted"], strict=True)
        faults += [(job["name"], text, got) for text, wanted, got in verdicts if wanted != got]
    assert not faults


def test_whatever_a_grammar_allows_is_a_valid_call(callers, turns, vocabulary_with):
    """Random tokens, with the markers as control tokens."""
    texts = "".join(text or "" for _, right, _ in callers for text in right)
    control = sorted(set(re.findall(r"<[|｜][^<> ]*>|\[[A-Z_]+\]|</?[a-z_]*tool_call[|]?>", texts)))
    plain = sorted(
        {*re.findall(r"</[^<>]*>", texts), "]<]minimax[>[</", "<|close|>argument", "')", "',"} - set(control)
    )
    _, folder = vocabulary_with(control, plain)
    schemas = {tool["function"]["name"]: tool["function"]["parameters"] for tool in TOOLS}
    jobs = [model.job(request={"tool_choice": "required"}, walks=12) for model, _, _ in callers]
    faults, finished = [], 0
    for job, result in zip(jobs, turns(jobs, folder), strict=True):
        assert "error" not in result, (job["name"], result["error"])
        for message in filter(None, result["walks"]):
            calls = [call["function"] for call in message.get("tool_calls", [])]
            valid = [
                jsonschema.Draft202012Validator(schemas[c["name"]]).is_valid(json.loads(c["arguments"])) for c in calls
            ]
            finished += 1
            if not calls or not all(valid) or message["content"]:
                faults.append((job["name"], str(message)))
    assert not faults and finished > 6 * len(jobs)
