"""A hub on loopback, with the routes of the real one, which can be made to lack them or to misbehave."""

import hashlib
import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit

REPO = "maker/Tiny-GGUF"


def is_large(name):
    return name.endswith((".gguf", ".safetensors"))


def git_id(content):
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def blob_id(name, content):
    return hashlib.sha256(content).hexdigest() if is_large(name) else git_id(content)


@dataclass
class Request:
    method: str
    path: str
    headers: dict


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.server.requests.append(Request(self.command, self.path, {k.lower(): v for k, v in self.headers.items()}))
        self.server.answer(self)

    def do_HEAD(self):
        self.do_GET()

    def reply(self, status, body=b"", headers=None, stop_after=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:stop_after])
        self.close_connection = stop_after is not None

    def log_message(self, *args):
        pass


class Hub(ThreadingHTTPServer):
    def __init__(self, files=(), tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.repo = REPO
        self.files = dict(files)
        self.routes = {"refs", "tree", "revision"}
        self.is_plain = False  # an ordinary file server, without the hub's headers
        self.has_ranges = True
        self.page_size = 1000
        self.token = None  # needed for files, as in a gated repository
        self.store = None  # another server, which large files are redirected to
        self.faults = []  # each takes the place of one download of a large file: fault(handler, content)
        self.requests = []
        threading.Thread(target=self.serve_forever, args=[0.005], daemon=True).start()

    def handle_error(self, request, address):
        """Clients hang up on purpose."""

    @property
    def commit(self):
        return git_id(repr([(name, git_id(content)) for name, content in self.files.items()]).encode())

    def downloads(self):
        return [r for r in self.requests if r.method == "GET" and "/resolve/" in r.path]

    def answer(self, handler):
        url = urlsplit(handler.path)
        path = unquote(url.path)
        if path.startswith(api := f"/api/models/{self.repo}/"):
            return self.answer_api(handler, path.removeprefix(api), parse_qs(url.query))
        revision, _, name = path.removeprefix(f"/{self.repo}/resolve/").partition("/")
        if not self.is_allowed(handler):
            return handler.reply(401, headers={"X-Error-Message": "Access is restricted."})
        if name not in self.files or revision not in ["main"] + [self.commit] * (not self.is_plain):
            return handler.reply(404, headers={"X-Error-Code": "EntryNotFound"})
        content = self.files[name]
        etag = f'"{blob_id(name, content)}"'
        if self.store and is_large(name):
            location = f"{self.store.url}/{self.repo}/resolve/main/{quote(name)}"
            linked = {"X-Linked-ETag": etag, "X-Linked-Size": len(content), "X-Repo-Commit": self.commit}
            return handler.reply(302, headers={"Location": location, **linked})
        if self.faults and is_large(name) and handler.command == "GET":
            return self.faults.pop(0)(handler, content)
        if self.is_plain:  # looks like a checksum, and is none
            return self.send(handler, content, {"ETag": f'"{hashlib.sha3_256(content).hexdigest()}"'})
        return self.send(handler, content, {"ETag": etag, "X-Repo-Commit": self.commit})

    def is_allowed(self, handler):
        return not self.token or handler.headers["Authorization"] == f"Bearer {self.token}"

    def send(self, handler, content, headers=None, stop_after=None):
        if not (self.has_ranges and handler.headers["Range"]):
            return handler.reply(200, content, headers, stop_after)
        start = int(handler.headers["Range"].removeprefix("bytes=").removesuffix("-"))
        headers = {**(headers or {}), "Content-Range": f"bytes {start}-{len(content) - 1}/{len(content)}"}
        return handler.reply(206, content[start:], headers, stop_after)

    def answer_api(self, handler, route, query):
        kind, _, revision = route.partition("/")
        if kind not in self.routes or revision not in ("", "main", self.commit):
            return handler.reply(403)
        headers = {"Content-Type": "application/json"}
        if kind == "refs":
            body = {
                "branches": [{"name": "dev", "targetCommit": "0" * 40}, {"name": "main", "targetCommit": self.commit}]
            }
        elif kind == "revision":
            body = {"id": self.repo, "sha": self.commit, "siblings": [{"rfilename": name} for name in self.files]}
        else:
            start = int(query.get("cursor", [0])[0])
            names = list(self.files)[start : start + self.page_size]
            body = [self.describe(name, self.is_allowed(handler)) for name in names]
            body.append({"type": "directory", "path": "folder.gguf", "oid": "0" * 40, "size": 0})
            if start + self.page_size < len(self.files):
                rest = f"{self.url}/api/models/{self.repo}/{route}?cursor={start + self.page_size}"
                headers["Link"] = f'<{rest}>; rel="next"'
        return handler.reply(200, json.dumps(body).encode(), headers)

    def describe(self, name, is_allowed):
        content = self.files[name]
        entry = {"type": "file", "path": name, "size": len(content), "oid": git_id(content)}
        if is_large(name):
            checksum = blob_id(name, content) if is_allowed else "*" * 64
            entry |= {"oid": git_id(b"pointer"), "lfs": {"oid": checksum, "size": len(content), "pointerSize": 134}}
        return entry


def cut_after(count):
    return lambda handler, content: handler.server.send(handler, content, stop_after=count)


def status(code):
    return lambda handler, content: handler.reply(code, b"an error page")


def altered(change):
    return lambda handler, content: handler.server.send(handler, change(content))
