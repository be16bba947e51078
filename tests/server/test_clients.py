"""Each dialect, through its makers' own client."""

import json

import anthropic
import ollama
import openai
import pytest
from server.kit import ARGUMENTS, PARAMETERS, SCHEMA, TOOL, said

HISTORY = [
    {"role": "system", "content": "Be brief"},
    {"role": "user", "content": "Weather"},
    {
        "role": "assistant",
        "content": "Looking",
        "reasoning_content": "hmm",
        "tool_calls": [{"id": "c1", "type": "function", "function": {"name": "weather", "arguments": '{"city":"A"}'}}],
    },
    {"role": "tool", "tool_call_id": "c1", "content": "Sun"},
    {"role": "user", "content": "!"},
]


@pytest.fixture
def gpt(server):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0) as client:
        yield client


@pytest.fixture
def claude(server):
    with anthropic.Anthropic(base_url=server.url, api_key="none", max_retries=0) as client:
        yield client


@pytest.fixture
def llama(server):
    return ollama.Client(host=server.url)


@pytest.fixture
def history_tokens(server):
    """Puts HISTORY in the cache. Another dialect wrote the same prompt if all but its last token is found there."""
    usage = server.call("/v1/chat/completions", {"messages": HISTORY, "tools": [TOOL]})["usage"]
    return usage["prompt_tokens"]


def chat(gpt, is_stream, text, **options):
    if not is_stream:
        return gpt.chat.completions.create(model="m", messages=said(text), **options)
    usage = {"include_usage": True}
    with gpt.chat.completions.stream(model="m", messages=said(text), stream_options=usage, **options) as stream:
        return stream.get_final_completion()


def respond(gpt, is_stream, text, **options):
    if not is_stream:
        return gpt.responses.create(model="m", input=text, **options)
    with gpt.responses.stream(model="m", input=text, **options) as stream:
        numbers = [event.sequence_number for event in stream]
        assert numbers == list(range(len(numbers)))
        return stream.get_final_response()


def message(claude, is_stream, text, **options):
    options = {"model": "m", "max_tokens": 50, "messages": said(text)} | options
    if not is_stream:
        return claude.messages.create(**options)
    with claude.messages.stream(**options) as stream:
        return stream.get_final_message()


both_ways = pytest.mark.parametrize("is_stream", [False, True], ids=["whole", "stream"])


@both_ways
def test_openai_chat(gpt, is_stream):
    reply = chat(gpt, is_stream, "%", n=2)
    for choice in reply.choices:
        got = choice.message.reasoning_content, choice.message.content, choice.finish_reason
        assert got == ("hmm", "Hello world", "stop")
    assert [choice.index for choice in reply.choices] == [0, 1] and reply.model == "scripted.gguf"
    assert reply.usage.completion_tokens == 12

    strict = TOOL | {"function": TOOL["function"] | {"strict": True}}
    choice = chat(gpt, is_stream, "@", tools=[strict]).choices[0]
    (call,) = choice.message.tool_calls
    assert (call.function.name, json.loads(call.function.arguments)) == ("weather", ARGUMENTS)
    assert call.id and choice.finish_reason == "tool_calls" and not choice.message.content

    wanted = {"type": "json_schema", "json_schema": {"name": "n", "schema": SCHEMA}}
    assert json.loads(chat(gpt, is_stream, "*", response_format=wanted).choices[0].message.content) == {"n": 7}

    scores = chat(gpt, is_stream, "!", logprobs=True, top_logprobs=2).choices[0].logprobs.content
    assert [(score.token, len(score.top_logprobs)) for score in scores] == [("Hello", 2), (" world", 2), ("</s>", 2)]


@pytest.mark.filterwarnings("ignore:deprecated")
def test_openai_completions_and_models(gpt):
    reply = gpt.completions.create(model="m", prompt=["!", "$"], echo=True)
    assert [choice.text for choice in reply.choices] == ["!Hello world", "$€"]
    chunks = gpt.completions.create(model="m", prompt="~", max_tokens=3, echo=True, stream=True)
    assert "".join(chunk.choices[0].text for chunk in chunks) == "~ticktocktick"
    assert gpt.completions.create(model="m", prompt="a", suffix="b").choices[0].text == "Hello world"
    assert [model.id for model in gpt.models.list()] == ["scripted.gguf"]
    with pytest.raises(openai.BadRequestError, match="top_p"):
        gpt.completions.create(model="m", prompt="!", top_p=2)


@both_ways
def test_responses(gpt, is_stream):
    reply = respond(gpt, is_stream, "%")
    assert [item.type for item in reply.output] == ["reasoning", "message"] and reply.status == "completed"
    assert (reply.output[0].content[0].text, reply.output_text) == ("hmm", "Hello world")

    (call,) = respond(gpt, is_stream, "@", tools=[{"type": "function"} | TOOL["function"]]).output
    assert (call.type, call.name, json.loads(call.arguments)) == ("function_call", "weather", ARGUMENTS)

    wanted = {"format": {"type": "json_schema", "name": "n", "schema": SCHEMA}}
    assert json.loads(respond(gpt, is_stream, "*", extra_body={"text": wanted}).output_text) == {"n": 7}


def test_a_response_that_was_cut_says_so(gpt):
    last = list(gpt.responses.create(model="m", input="~", max_output_tokens=2, stream=True))[-1]
    assert last.type == "response.incomplete"
    for reply in last.response, gpt.responses.create(model="m", input="~", max_output_tokens=2):
        assert (reply.status, reply.incomplete_details.reason) == ("incomplete", "max_output_tokens")
        assert reply.output_text == "ticktock"


def test_a_response_history_gives_the_same_prompt(gpt, history_tokens):
    items = [
        {"role": "user", "content": [{"type": "input_text", "text": "Weather"}]},
        {"type": "reasoning", "id": "r", "summary": [], "content": [{"type": "reasoning_text", "text": "hmm"}]},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Looking"}]},
        {"type": "function_call", "call_id": "c1", "name": "weather", "arguments": '{"city":"A"}'},
        {"type": "function_call_output", "call_id": "c1", "output": "Sun"},
        {"role": "user", "content": "!"},
    ]
    tools = [{"type": "function"} | TOOL["function"]]
    usage = gpt.responses.create(model="m", instructions="Be brief", input=items, tools=tools).usage
    assert (usage.input_tokens, usage.input_tokens_details.cached_tokens) == (history_tokens, history_tokens - 1)


ANTHROPIC_TOOL = {"name": "weather", "description": "The forecast", "input_schema": PARAMETERS}


@both_ways
def test_anthropic(claude, is_stream):
    reply = message(claude, is_stream, "%")
    assert (reply.content[0].thinking, reply.content[1].text, reply.stop_reason) == ("hmm", "Hello world", "end_turn")
    assert reply.usage.output_tokens == 6

    reply = message(claude, is_stream, "@", tools=[ANTHROPIC_TOOL], tool_choice={"type": "tool", "name": "weather"})
    assert (reply.content[0].name, reply.content[0].input, reply.stop_reason) == ("weather", ARGUMENTS, "tool_use")

    reply = message(claude, is_stream, "!", stop_sequences=["o w"])
    assert (reply.content[0].text, reply.stop_reason, reply.stop_sequence) == ("Hell", "stop_sequence", "o w")

    reply = message(claude, is_stream, "&", thinking={"type": "enabled", "budget_tokens": 3})
    assert reply.content[0].thinking == "lalalala" and reply.content[1].text == "Hello world"

    reply = message(claude, is_stream, "*", output_config={"format": {"type": "json_schema", "schema": SCHEMA}})
    assert json.loads(reply.content[0].text) == {"n": 7}


def test_an_anthropic_history_gives_the_same_prompt(claude, history_tokens):
    assistant = [
        {"type": "thinking", "thinking": "hmm", "signature": ""},
        {"type": "text", "text": "Looking"},
        {"type": "tool_use", "id": "c1", "name": "weather", "input": {"city": "A"}},
    ]
    user = [{"type": "tool_result", "tool_use_id": "c1", "content": "Sun"}, {"type": "text", "text": "!"}]
    messages = [*said("Weather"), {"role": "assistant", "content": assistant}, *said(user)]
    options = {"model": "m", "system": "Be brief", "messages": messages, "tools": [ANTHROPIC_TOOL]}
    usage = claude.messages.create(max_tokens=9, **options).usage
    assert (usage.input_tokens, usage.cache_read_input_tokens) == (1, history_tokens - 1)
    assert claude.messages.count_tokens(**options).input_tokens == history_tokens


def test_claude_codes_checksum_does_not_defeat_the_cache(claude):
    for checksum in "1a2b3", "4c5d6":
        system = [{"type": "text", "text": f"x-anthropic-billing-header: cc_version=2; cch={checksum};"}]
        usage = message(claude, False, "!", system=system).usage
    assert usage.input_tokens == 1


@both_ways
def test_ollama(llama, is_stream):
    def chunks(method, **options):
        reply = method(model="m", stream=is_stream, **options)
        parts = list(reply) if is_stream else [reply]
        assert [part.done for part in parts] == [False] * (len(parts) - 1) + [True]
        return parts

    parts = chunks(llama.chat, messages=said("%"), think=True)
    assert "".join(part.message.thinking or "" for part in parts) == "hmm"
    assert "".join(part.message.content for part in parts) == "Hello world"
    assert (parts[-1].done_reason, parts[-1].eval_count) == ("stop", 6)

    (call,) = chunks(llama.chat, messages=said("@"), tools=[TOOL])[0].message.tool_calls
    assert (call.function.name, call.function.arguments) == ("weather", ARGUMENTS)

    parts = chunks(llama.generate, prompt="~", options={"num_predict": 3})
    assert ("".join(part.response for part in parts), parts[-1].done_reason) == ("ticktocktick", "length")
    assert json.loads("".join(part.response for part in chunks(llama.generate, prompt="*", format=SCHEMA))) == {"n": 7}
    assert chunks(llama.generate, prompt="!", raw=True)[-1].prompt_eval_count == 2
    assert chunks(llama.generate)[-1].done_reason == "load"


def test_ollama_describes_the_model(llama, server):
    assert [model.model for model in llama.list().models + llama.ps().models] == ["scripted.gguf"] * 2
    shown = llama.show("m")
    assert shown.capabilities == ["completion", "tools", "thinking", "insert"]
    assert (shown.modelinfo["llama.context_length"], shown.modelinfo["llama.embedding_length"]) == (65536, 320)
    assert server.call("/api/version")["version"].count(".") == 2
    with pytest.raises(ollama.ResponseError, match="start this one with --embeddings"):
        llama.embed(model="m", input="a")
