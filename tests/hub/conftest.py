import os

# It reads its variables once, which must be before any test points them at a mock hub.
import huggingface_hub.constants  # noqa: F401
import pytest
from hub.kit import MODEL, contents
from hub.mock import REPO, Hub


@pytest.fixture
def serve():
    """Starts more servers."""
    servers = []

    def start(*args, **options):
        servers.append(Hub(*args, **options))
        return servers[-1]

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def cache(monkeypatch, tmp_path):
    """An empty cache, in a home of its own, with none of the user's settings."""
    for name in list(os.environ):
        if name.upper().endswith("_PROXY") or name.startswith(("HF_", "HUGGING", "LLAMA_", "MODEL_", "XDG_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    return tmp_path / ".cache/huggingface/hub"


@pytest.fixture
def hub(serve, cache, monkeypatch):
    server = serve(contents(MODEL))
    monkeypatch.setenv("HF_ENDPOINT", server.url)
    return server


@pytest.fixture
def get(tool, hub):
    """Looks the mock's repository up. With `fails`, expects an error that has those words."""

    def run(*args, tag=None, repo=REPO, fails=None, env=None):
        done = tool("hub_driver")(f"{repo}:{tag}" if tag else repo, *args, env=env, check=not fails, timeout=60)
        assert not fails or (done.returncode != 0 and fails in done.err.partition("error: ")[2]), done.err
        return done

    return run
