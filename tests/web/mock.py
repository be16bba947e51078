"""A server for the page's tests. It serves web/ under a prefix, and replies as the test has scripted."""

import json
import mimetypes
import queue
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

WEB = Path(__file__).resolve().parents[2] / "web"
PREFIX = "/prefix/"
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
    "form-action 'none'; base-uri 'none'; require-trusted-types-for 'script'"
)
TIMINGS = {"cache_n": 100, "prompt_n": 20, "predicted_n": 30, "predicted_per_second": 42.5}
HANG_UP = object()


def delta(finish=None, **fields):
    return {"model": "mock.gguf", "choices": [{"index": 0, "delta": fields, "finish_reason": finish}]}


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def start(self, status, content_type):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Security-Policy", POLICY)
        self.end_headers()

    def send_json(self, value, status=200):
        self.start(status, "application/json")
        self.wfile.write(json.dumps(value).encode())

    def refuse(self, status, message):
        self.send_json({"error": {"code": status, "message": message}}, status)

    def admits(self):
        if self.server.loading:
            self.refuse(503, "Loading model")
        elif self.server.key and self.headers["Authorization"] != f"Bearer {self.server.key}":
            self.refuse(401, "Invalid API Key")
        else:
            return True
        return False

    def do_GET(self):
        name = self.path.removeprefix(PREFIX) or "index.html"
        if name == "v1/models":
            self.send_json({"data": [{"id": model} for model in self.server.models]})
        elif name == "props":
            if self.admits():
                settings = {"n_ctx": 4096, "params": {"top_p": 0.949999988}}
                self.send_json({"default_generation_settings": settings, "modalities": self.server.modalities})
        elif name in self.server.files:
            self.start(200, mimetypes.guess_type(name)[0])
            self.wfile.write((WEB / name).read_bytes())
        else:
            self.refuse(404, "Not found")

    def do_POST(self):
        assert self.path == PREFIX + "v1/chat/completions"
        self.server.requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        if not self.admits():
            return
        steps = self.server.replies.get_nowait()
        if isinstance(steps[0], int):
            return self.refuse(*steps)
        self.start(200, "text/event-stream")
        with suppress(ConnectionError):
            self.stream(steps)

    def stream(self, steps):
        ending = [] if steps[-1] == delta("length") else [delta("stop")]
        for step in [delta(role="assistant", content=None), *steps, *ending, {"choices": [], "timings": TIMINGS}]:
            if step is HANG_UP:
                return
            if isinstance(step, threading.Event):
                self.pause(step)
                continue
            chunk = delta(content=step) if isinstance(step, str) else step
            self.wfile.write(f"data: {json.dumps(chunk, ensure_ascii=False)}\r\n\r\n".encode())
        self.wfile.write(b"data: [DONE]\n\n")

    def pause(self, until):
        try:
            while not until.wait(0.02):
                self.wfile.write(b":\n\n")
        except ConnectionError:
            self.server.disconnected.set()
            raise


class Mock(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}{PREFIX}"
        self.files = {path.relative_to(WEB).as_posix() for path in WEB.rglob("*.*")}
        self.models = ["mock.gguf"]
        self.modalities = {"vision": False, "audio": False}
        self.key = None
        self.loading = False
        self.requests = []
        self.replies = queue.SimpleQueue()
        self.disconnected = threading.Event()

    def reply(self, *steps):
        """A step is text, a chunk, an Event to wait for, or HANG_UP. A status and a message make a refusal."""
        self.replies.put(steps)

    def sent(self):
        return [(message["role"], message["content"]) for message in self.requests[-1]["messages"]]
