"""A running server, and a model whose replies are scripted: the user's last character picks one."""

import contextlib
import http.client
import json
import os
import re
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from cli.conftest import BYTES, SCRIPTS, TOKENS, write_model

CALL = ["<tool_call>", '{"name":▁"weather",▁', '"arguments":▁{"city":▁"Lima",', '▁"hours":▁0.1}}', "</tool_call>"]
CODE = ["a\n", "▁▁b\n", "▁c\n"]
FIM = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"]
VOCABULARY = [*TOKENS, *CALL, *CODE, *FIM, "<think>", "hmm", "</think>", "<think>la", "la", '{"n":▁']
REPLIES = [
    *SCRIPTS,  # ! says Hello world, ~ ticks for ever, $ spells a euro sign in bytes, ? writes random digits
    [BYTES[ord("@")], *CALL],
    [BYTES[ord("%")], "<think>", "hmm", "</think>", "Hello"],
    [BYTES[ord("&")], "<think>la", "la", "la"],  # reasons for ever
    [BYTES[ord(">")], "Hello"],  # after reasoning that was closed for it
    [BYTES[ord("#")], BYTES[0xFF], "Hello"],
    [BYTES[ord("=")], *CODE],
    [BYTES[ord("*")], '{"n":▁', "Hello"],  # goes astray unless a schema holds it
    [FIM[2], "Hello"],
]
TEMPLATE = (
    "{% for tool in tools or [] %}[tool]{{ tool | tojson }}{% endfor %}"
    "{% for m in messages %}[{{ m.role }}]"
    "{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content or '' }}"
    "{% for call in m.tool_calls or [] %}"
    '<tool_call>{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}</tool_call>'
    "{% endfor %}</s>{% endfor %}"
    "{% if add_generation_prompt %}[assistant]"
    "{% set cue = (messages[-1].content or ' ')[-1] %}{% if cue in '~$@%&#*' %}{{ cue }}{% endif %}"
    "{% if messages[-1].content in ['!', '?'] %}{{ cue }}{% endif %}{% endif %}"
)
ARGUMENTS = {"city": "Lima", "hours": 0.1}
PARAMETERS = {
    "type": "object",
    "properties": {"city": {"type": "string"}, "hours": {"type": "number"}},
    "required": ["city"],
}
TOOL = {"type": "function", "function": {"name": "weather", "description": "The forecast", "parameters": PARAMETERS}}
SCHEMA = {"type": "object", "properties": {"n": {"const": 7}}, "required": ["n"], "additionalProperties": False}
CHAT = "/v1/chat/completions"


def write_scripted(path, template=TEMPLATE):
    return write_model(path, template, tokens=VOCABULARY, scripts=REPLIES)


def said(text):
    return [{"role": "user", "content": text}]


def wait_until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)
    return result


class Server(contextlib.ExitStack):
    """Takes a free port on loopback. On leaving, it must end cleanly and with no report from a sanitizer."""

    def __init__(self, command, env=None, wait=True):
        super().__init__()
        self.log_path = Path(self.enter_context(tempfile.TemporaryDirectory())) / "log"
        with self.log_path.open("wb") as log:
            words = [*map(str, command), "--port", "0"]
            self.process = subprocess.Popen(words, stdin=subprocess.DEVNULL, stderr=log, env=env)
        self.callback(self.stop)
        try:
            wait_until(lambda: ("ready: " if wait else "listening") in self.log() or self.process.poll() is not None)
            assert self.process.poll() is None, self.log()
        except BaseException:
            self.close()
            raise
        found = re.search(r"listening on (https?://127.0.0.1:(\d+))", self.log())
        self.url, self.port = (found[1], int(found[2])) if found else (None, None)

    def log(self):
        return self.log_path.read_text(errors="replace")

    def stop(self):
        self.process.send_signal(
            signal.SIGINT if os.environ.get("PUNA_WINE") else signal.SIGTERM
        )  # Windows has no TERM
        try:
            code = self.process.wait(20)
        finally:
            self.process.kill()
        assert code == 0 and "Sanitizer" not in self.log(), self.log()

    def send(self, path, body=None, headers=None, method=None):
        link = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        link.request(method or ("GET" if body is None else "POST"), path, data, headers or {})
        return link

    def fetch(self, *args, **options):
        with contextlib.closing(self.send(*args, **options)) as link:
            reply = link.getresponse()
            reply.text = reply.read().decode()
        return reply

    def call(self, *args, status=200, **options):
        reply = self.fetch(*args, **options)
        assert reply.status == status, reply.text
        return json.loads(reply.text)

    def refusal(self, *args, status=400, **options):
        error = self.call(*args, status=status, **options)["error"]
        return error if isinstance(error, str) else error["message"]

    def events(self, path, body):
        reply = self.fetch(path, body | {"stream": True})
        assert reply.status == 200 and reply.getheader("Content-Type") == "text/event-stream", reply.text
        return [json.loads(line[6:]) for line in reply.text.split("\n") if line.startswith("data: {")]

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), 60)

    def busy(self):
        return sum(slot["is_processing"] for slot in self.call("/slots"))


def raw_request(path, body, version="1.1", headers=""):
    data = json.dumps(body)
    head = f"POST {path} HTTP/{version}\r\nHost: localhost\r\n{headers}Content-Length: {len(data)}\r\n\r\n"
    return (head + data).encode()
