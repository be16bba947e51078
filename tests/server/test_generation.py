"""What replies hold, and which requests are refused."""

import contextlib
import json
import math

import pytest
from server.kit import ARGUMENTS, CHAT, FIM, SCHEMA, TOOL, VOCABULARY, said, write_scripted


def lazily(**trigger):
    return {"grammar_lazy": True, "grammar_triggers": [trigger]}


@pytest.mark.parametrize(
    ("prompt", "options", "text", "stop_type"),
    [
        ("!", {}, "Hello world", "eos"),
        ("!", {"n_predict": 10**12}, "Hello world", "eos"),
        ("!", {"n_predict": 0}, "", "limit"),
        ("!", {"stop": ["world", "lo w"]}, "Hel", "word"),
        ("!", {"stop": "world!"}, "Hello world", "eos"),
        ("~", {"stop": ["tock!"], "n_predict": 2}, "ticktock", "limit"),
        ("~", {"stop": ["", "ktickto"]}, "ticktoc", "word"),
        ("$", {}, "€", "eos"),
        ("$", {"n_predict": 2}, "\ufffd", "limit"),
        ("#", {}, "\ufffdHello world", "eos"),
        ("=", {"n_indent": 2}, "a\n  b\n ", "limit"),
        ("!", {"logit_bias": [[VOCABULARY.index("▁world"), False]]}, "Hello", "eos"),
        ("!", {"logit_bias": {"x": 1000}, "n_predict": 2}, "xx", "limit"),
        ("!", {"grammar": 'root ::= "no"'}, "no", "eos"),
        ("!", {"grammar": 'root ::= "lo!"'} | lazily(type=1, value="lo"), "Hello!", "eos"),
        ("$", {"grammar": 'root ::= "lo!"'} | lazily(type=1, value="lo"), "€", "eos"),
        ("!", {"preserved_tokens": ["</s>"]}, "Hello world</s>", "eos"),
        ([1, "!"], {}, "Hello world", "eos"),
    ],
)
def test_whole_and_streamed_text(server, prompt, options, text, stop_type):
    body = {"prompt": prompt} | options
    whole, events = server.call("/completion", body), server.events("/completion", body)
    assert (whole["content"], whole["stop_type"]) == (text, stop_type)
    assert ("".join(event["content"] for event in events), events[-1]["stop_type"]) == (text, stop_type)
    assert [event["stop"] for event in events] == [False] * (len(events) - 1) + [True]
    assert events[-1]["tokens_predicted"] == whole["tokens_predicted"]


def test_copies_share_the_prompt_and_differ_by_seed(server):
    body = {"prompt": "copies " * 40 + "?", "n": 3, "temperature": 1, "seed": 5, "n_predict": 20}
    first, second = server.call("/completion", body), server.call("/completion", body)
    assert len({reply["content"] for reply in first}) == 3
    assert [reply["content"] for reply in first] == [reply["content"] for reply in second]
    assert all(reply["timings"]["cache_n"] >= 256 for reply in first[1:])


def test_reports_that_are_asked_for(server):
    body = {"prompt": "!", "cache_prompt": False, "return_progress": True, "timings_per_token": True}
    events = server.events("/completion", body)
    assert events[0]["prompt_progress"] | {"time_ms": 0} == {"total": 2, "cache": 0, "processed": 2, "time_ms": 0}
    assert [event["timings"]["predicted_n"] for event in events] == [0, 1, 2, 3, 3]
    fields = {"prompt": "!", "top_p": 0.1, "return_tokens": True}
    fields["response_fields"] = ["tokens", "generation_settings/top_p"]
    ids = [VOCABULARY.index(token) for token in ("Hello", "▁world", "</s>")]
    assert server.call("/completion", fields) == {"tokens": ids, "generation_settings/top_p": 0.1}
    assert server.events(CHAT, {"messages": said("!")})[-1]["timings"]["predicted_n"] == 3


def test_probabilities_follow_the_weights(server):
    """After ?, the logit of 7 is 0.01 times the square root of the width above those of the other nine digits."""
    lead = math.exp(0.01 * math.sqrt(320))
    body = {"prompt": "?", "n_predict": 1, "n_probs": 2}
    (step,) = server.call("/completion", body)["completion_probabilities"]
    assert (step["token"], step["bytes"]) == ("7", [ord("7")])
    expected = [math.log(lead / (lead + 9)), math.log(1 / (lead + 9))]
    assert [top["logprob"] for top in step["top_logprobs"]] == pytest.approx(expected, abs=2e-3)
    body |= {"post_sampling_probs": True, "temperature": 1, "top_k": 2}
    (step,) = server.call("/completion", body)["completion_probabilities"]
    assert step["top_probs"][0]["prob"] == pytest.approx(lead / (lead + 1), abs=2e-3)
    (step,) = server.call("/completion", body | {"top_k": 0, "top_p": 0.01, "min_keep": 2})["completion_probabilities"]
    assert step["top_probs"][0]["prob"] == pytest.approx(lead / (lead + 1), abs=2e-3)


def test_a_call_is_streamed_in_pieces(server):
    body = {"messages": said("@"), "tools": [TOOL]}
    choices = [event["choices"][0] for event in server.events(CHAT, body)]
    first, *rest = [call for choice in choices for call in choice["delta"].get("tool_calls", [])]
    assert first["id"] and first["function"]["name"] == "weather" and choices[-1]["finish_reason"] == "tool_calls"
    assert rest and all(call.keys() == {"index", "function"} and call["index"] == 0 for call in rest)
    assert json.loads("".join(call["function"]["arguments"] for call in [first, *rest])) == ARGUMENTS

    tool = {"type": "function"} | TOOL["function"]
    cut = server.events("/v1/responses", {"input": "@", "tools": [tool], "max_output_tokens": 3})[-1]["response"]
    assert (cut["output"][0]["type"], cut["output"][0]["status"]) == ("function_call", "incomplete")


def test_reasoning_can_be_ended_from_outside(server):
    body = {"messages": said("&"), "stream": True, "max_tokens": -1, "reasoning_budget_message": "enough"}
    with contextlib.closing(server.send(CHAT, body)) as link:
        events = (json.loads(line[6:]) for line in link.getresponse() if line.startswith(b"data: {"))
        order = {"id": next(events)["id"], "action": "reasoning_end"}
        assert server.call(CHAT + "/control", order) == {"success": True}
        deltas = [event["choices"][0]["delta"] for event in events]
    assert "".join(delta.get("reasoning_content", "") for delta in deltas).endswith("laenough")
    assert "".join(delta.get("content", "") for delta in deltas) == "Hello world"
    assert not server.call(CHAT + "/control", order)["success"]


def test_an_echo_scores_the_prompt_as_generation_does(serve, tiny):
    with serve("-m", tiny, "-ub", "16") as server:
        prompt = list(range(300, 340))
        body = {"prompt": prompt, "max_tokens": 6, "temperature": 0, "logprobs": 2, "ignore_eos": True}
        made = server.call("/v1/completions", body)["choices"][0]["logprobs"]
        body |= {"prompt": prompt + [step["id"] for step in made["content"]], "max_tokens": 0, "echo": True}
        echoed = server.call("/v1/completions", body)["choices"][0]["logprobs"]
    assert len(echoed["tokens"]) == 46 and echoed["token_logprobs"][0] is None
    assert all(echoed[key][-6:] == made[key] for key in ("tokens", "token_logprobs", "top_logprobs"))


def test_tokens_and_templates(server):
    text = "<s>é\0"
    tokens = server.call("/tokenize", {"content": text})["tokens"]
    assert tokens == [1, 3 + 0xC3, 3 + 0xA9, 3]
    assert server.call("/detokenize", {"tokens": tokens})["content"] == text
    options = {"add_special": True, "parse_special": False, "with_pieces": True}
    pieces = server.call("/tokenize", {"content": "<s>é"} | options)["tokens"]
    assert [token["piece"] for token in pieces] == ["<s>", "<", "s", ">", [0xC3], [0xA9]]
    halves = rb'{"messages": [{"role": "user", "content": "\ud83d \ud83d\ude00 \\ud83d \ude00"}]}'
    assert server.call("/apply-template", halves)["prompt"].endswith("[user]\ufffd 😀 \\ud83d \ufffd</s>[assistant]")


def test_infill(server, serve, tiny):
    body = {"input_prefix": "a", "prompt": "b", "input_suffix": "c", "input_extra": [{"filename": "f", "text": "d"}]}
    reply = server.call("/infill", body)
    assert (reply["prompt"], reply["content"]) == (f"<s>d\n\n{FIM[0]}ab{FIM[1]}c{FIM[2]}", "Hello world")
    with serve("--spm-infill") as other:
        assert other.call("/infill", body)["prompt"] == f"<s>d\n\n{FIM[1]}c{FIM[0]}ab{FIM[2]}"
    with serve("-m", tiny) as other:
        assert "cannot infill" in other.refusal("/infill", body, status=501)


def test_a_full_context(serve):
    body = {"prompt": "x" * 40 + "~", "n_predict": 200, "temperature": 0}
    with serve("-c", "64") as server:
        reply = server.call("/completion", body)
        assert (reply["tokens_predicted"], reply["truncated"], reply["stop_type"]) == (22, True, "limit")
        error = server.call("/completion", {"prompt": "x" * 64, "stream": True}, status=400)["error"]
        assert error == {
            "code": 400,
            "message": "request (65 tokens) exceeds the available context size (64 tokens), try increasing it",
            "type": "exceed_context_size_error",
            "n_prompt_tokens": 65,
            "n_ctx": 64,
        }
    with serve("-c", "64", "--context-shift") as server:
        reply = server.call("/completion", body)
        assert (reply["content"], reply["truncated"]) == ("ticktock" * 100, True)


def test_a_shift_keeps_the_start_and_the_newer_half(serve, tiny):
    with serve("-m", tiny, "-c", "64", "--context-shift", "--keep", "10") as server:
        prompt, options = list(range(300, 360)), {"temperature": 0, "ignore_eos": True, "return_tokens": True}
        made = server.call("/completion", {"prompt": prompt, "n_predict": 20} | options)["tokens"]
        window = prompt[:10] + (prompt + made[:4])[37:]
        assert server.call("/completion", {"prompt": window, "n_predict": 16} | options)["tokens"] == made[4:]


def test_flags_are_the_defaults_of_requests(serve):
    flags = ["-a", "first, second", "-n", "200", "--temp", "0", "-j", json.dumps(SCHEMA), "--no-cache-prompt"]
    with serve(*flags, "-np", "3") as server:
        for _ in range(2):
            reply = server.call(CHAT, {"messages": said("*")})
        assert json.loads(reply["choices"][0]["message"]["content"]) == {"n": 7}
        assert (reply["model"], reply["timings"]["cache_n"]) == ("first", 0)
        assert json.loads(server.call("/completion", {"prompt": "!"})["content"]) == {"n": 7}
        reply = server.call("/completion", {"prompt": "!", "grammar": 'root ::= "x"+', "ignore_eos": True})
        assert reply["content"] == "x" * 200
        props = server.call("/props")
        assert (props["total_slots"], props["default_generation_settings"]["params"]["n_predict"]) == (3, 200)
        assert server.call("/v1/models")["data"][0]["aliases"] == ["first", "second"]


def test_stop_strings_for_all_requests(serve):
    with serve("--temp", "0", "-r", "wor", "-r", "\\n") as server:
        bodies = {"prompt": "!"}, {"prompt": "=", "stop": []}, {"prompt": "!", "stop": "ld"}
        assert [server.call("/completion", body)["content"] for body in bodies] == ["Hello ", "a", "Hello wor"]


def test_what_describes_the_model(server):
    assert server.call("/v1/models")["data"][0]["meta"]["vocab_type"] == 1
    assert server.call("/props")["media_marker"] == "<__media__>"


def test_a_model_without_a_template_completes_text(serve, tmp_path):
    with serve("-m", write_scripted(tmp_path / "base.gguf", None), "--temp", "0") as server:
        assert "template" in server.refusal(CHAT, {"messages": said("!")}, status=501)
        assert server.call("/api/generate", {"prompt": "!", "stream": False})["response"] == "Hello world"


IMAGE = said([{"type": "image_url", "image_url": {"url": "data:,"}}])
MISTAKES = [
    (CHAT, {"temperature": "hot"}, "temperature"),
    (CHAT, {"max_tokens": 1.5}, "max_tokens"),
    (CHAT, {"stream": "yes"}, "stream"),
    (CHAT, {"stop": [7]}, "stop"),
    (CHAT, {"stop": ["a"] * 257}, "stop"),
    (CHAT, {"n": 0}, '"n"'),
    (CHAT, {"seed": "x"}, "seed"),
    (CHAT, {"logit_bias": {"99999": 1}}, "logit_bias"),
    (CHAT, {"logit_bias": [[-1, 1]]}, "logit_bias"),
    (CHAT, {"logit_bias": [7]}, "logit_bias"),
    (CHAT, {"top_logprobs": 3}, "top_logprobs"),
    (CHAT, {"samplers": ["top_q"]}, "samplers"),
    (CHAT, {"lora": [{"id": 0, "scale": 1}]}, "lora"),
    (CHAT, {"messages": IMAGE}, "takes only text, not images"),
    (CHAT, {"grammar": 'root ::= root "a" | "b"'}, "grammar"),
    (CHAT, {"grammar": 'root ::= "a"', "tools": [TOOL]}, "grammar"),
    (CHAT, {"tools": [TOOL], "tool_choice": {"type": "function", "function": {"name": "other"}}}, "tool_choice"),
    (CHAT, {"min_keep": -1}, "min_keep"),
    (CHAT, {"grammar": 'root ::= "a"', "grammar_lazy": True}, "grammar_triggers"),
    (CHAT, {"grammar": 'root ::= "a"'} | lazily(type=2, value="a+"), "grammar_triggers[0]"),
    (CHAT + "/control", {"id": "x", "action": "stop"}, "action"),
    ("/completion", {"prompt": None}, "prompt"),
    ("/completion", {"prompt": []}, "prompt"),
    ("/completion", {"prompt": ["a"] * 257}, "prompt"),
    ("/completion", {"prompt": {"prompt_string": "a", "multimodal_data": ["AA"]}}, "multimodal_data"),
    ("/completion", {"json_schema": {"type": "thing"}}, "json_schema"),
    ("/completion", {"prompt": "~", "n_probs": 1000}, "log-probabilities"),
    ("/v1/completions", {"best_of": 2}, "best_of"),
    ("/detokenize", {"tokens": [99999]}, "tokens"),
    ("/tokenize", {"content": 7}, "content"),
    ("/infill", {}, "input_prefix"),
    ("/v1/messages", {"messages": None}, "messages"),
    ("/v1/messages", {"messages": said([{"type": "image", "source": {}}])}, "image"),
    ("/v1/messages", {"tool_choice": "auto"}, "tool_choice"),
    ("/v1/messages", {"stop_sequences": "a"}, "stop_sequences"),
    ("/v1/messages", {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "web_search"),
    ("/v1/responses", {"prompt": None, "input": "!", "previous_response_id": "resp_1"}, "previous_response_id"),
    ("/v1/responses", {"input": said([{"type": "input_file"}])}, "input_file"),
    ("/v1/responses", {"input": 7}, "input"),
    ("/api/chat", {"options": {"num_predict": "x"}}, "num_predict"),
    ("/api/chat", {"format": "xml"}, "format"),
    ("/api/generate", {"images": ["AA"]}, "images"),
]


@pytest.mark.parametrize(("path", "fields", "name"), MISTAKES)
def test_a_mistake_is_named(server, path, fields, name):
    assert name in server.refusal(path, {"messages": said("!"), "prompt": "!"} | fields)


def test_no_value_in_any_field_is_a_fault_of_the_server(server):
    names = {name for _, fields, _ in MISTAKES for name in fields}
    names |= {"system", "thinking", "output_config", "text", "reasoning", "think", "suffix", "response_format"}
    base = {"messages": said("!"), "input": "!", "max_tokens": 2, "options": {"num_predict": 2}, "stream": False}
    for path in CHAT, "/v1/completions", "/v1/messages", "/v1/responses", "/api/chat", "/api/generate":
        prompt = {} if "responses" in path else {"prompt": "!"}
        for name in sorted(names):
            for value in 3, "", [[]], [{}], {"type": []}:
                assert server.fetch(path, base | prompt | {name: value}).status in (200, 400), (path, name, value)


def test_fields_without_effect_are_listed(server):
    reply = server.fetch("/completion", {"prompt": "!", "n_discard": 1, "samplers": ["top_k", "infill"], "novel": 1})
    assert (reply.status, reply.getheader("Puna-Ignored")) == (200, "samplers.infill, n_discard")


def test_a_broken_call_in_the_history_blocks_nothing(server):
    call = {"id": "c", "type": "function", "function": {"name": "weather", "arguments": '{"city'}}
    messages = [*said("a"), {"role": "assistant", "tool_calls": [call]}, *said("!")]
    assert server.call(CHAT, {"messages": messages})["choices"][0]["message"]["content"] == "Hello world"
