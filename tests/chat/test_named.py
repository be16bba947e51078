"""The formats that --chat-template knows by name."""

import ctypes
import os
import re
from pathlib import Path

import pytest
from chat.notations import QUESTION, TOOLS

DOCS = (Path(__file__).parents[2] / "docs" / "templates.md").read_text()
NAMES = re.findall(r"`([^`]+)`", DOCS.split("The names are")[1].split("\n\n")[0])
CHAT = [
    {"role": "system", "content": " Be brief. "},
    {"role": "user", "content": " Hi * "},
    {"role": "assistant", "content": " Hello @ "},
    {"role": "user", "content": "Bye"},
]


def test_chatml(turn):
    turns = "".join(f"<|im_start|>{m['role']}\n{m['content']}<|im_end|>\n" for m in CHAT)
    assert turn("ChatML", {"messages": CHAT})["prompt"] == turns + "<|im_start|>assistant\n"


def test_an_unknown_name_is_an_error(turn):
    assert "no chat template is named 'llama9'" in turn("llama9", {"messages": CHAT}, check=False)["error"]


def test_each_takes_tools(turns):
    reply = '<tool_call>\n{"name": "weather", "arguments": {"city": "Lima"}}\n</tool_call>'
    jobs = [{"template": n, "request": {"messages": [QUESTION], "tools": TOOLS}, "replies": [reply]} for n in NAMES]
    assert len(jobs) > 50
    for name, result in zip(NAMES, turns(jobs), strict=True):
        assert "weather_log" in result["prompt"], name
        assert result["parsed"] == [("", "", [("weather", {"city": "Lima"})])], name


@pytest.mark.full
@pytest.mark.parametrize("chat", [CHAT, CHAT[1:]])
def test_prompts_match_llama_cpp(turns, chat):
    prefix = Path(os.environ.get("LLAMA_CPP", "/nonexistent"))
    found = [*prefix.glob("lib/libllama.so"), *prefix.glob("bin/libllama.so")]
    if not found:
        pytest.skip("LLAMA_CPP has no libllama.so")
    apply = ctypes.CDLL(str(found[0])).llama_chat_apply_template
    messages = (ctypes.c_char_p * (2 * len(chat)))(*(m[key].encode() for m in chat for key in ("role", "content")))
    results = turns([{"template": name, "request": {"messages": chat}} for name in NAMES])
    theirs, ours = {}, {}
    for name, result in zip(NAMES, results, strict=True):
        text = ctypes.create_string_buffer(4096)
        length = apply(name.encode(), messages, ctypes.c_size_t(len(chat)), True, text, len(text))
        if length >= 0 and name != "yandex":  # it has no system turn, so llama.cpp drops that message
            theirs[name], ours[name] = text.raw[:length].decode(), result["prompt"]
    assert ours == theirs and len(ours) > 40
