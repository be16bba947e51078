"""llama.cpp's server on a model and its projector."""

import contextlib
import json
import re
import socket
import subprocess
import tempfile
import urllib.request

import pytest
from server.kit import wait_until

from model import llama_cpp


def program():
    path = llama_cpp.prefix() / "bin" / "llama-server"
    if not path.exists():
        pytest.skip(f"there is no {path}")
    return path


def skip_before(build, reason):
    """Older ones do not give their number in this form."""
    done = subprocess.run([program(), "--version"], capture_output=True, text=True)
    found = re.search(r"\(build (\d+)", done.stdout + done.stderr)
    if not found or int(found[1]) < build:
        pytest.skip(f"needs llama.cpp b{build}: {reason}")


@contextlib.contextmanager
def serving(model, mmproj, *flags):
    """Gives its /props, and a function from a path and a request to the reply."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def call(path, request=None):
        body = request and json.dumps(request).encode()
        asked = urllib.request.Request(f"http://127.0.0.1:{port}{path}", body, {"Content-Type": "application/json"})
        with contextlib.suppress(OSError), opener.open(asked) as reply:
            return json.load(reply)
        log.seek(0)
        assert process.poll() is None and not request, log.read()[-2000:]

    command = [program(), "-m", model, "--mmproj", mmproj, "--port", str(port), "-t", "1", "-np", "1", "-c", "2048"]
    command += ["-lv", "1", "--no-warmup", *flags]
    with tempfile.TemporaryFile("a+") as log, subprocess.Popen(command, stderr=log) as process:
        try:
            yield wait_until(lambda: call("/props")), call
        finally:
            process.kill()
