import os
import subprocess
import sys
from pathlib import Path

import pytest
from server.kit import Server, write_scripted


@pytest.fixture(scope="module", autouse=True)
def own_environment(tmp_path_factory):
    """No server sees the user's settings or reaches a hub, and no client goes through a proxy."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("LLAMA_", "OPENAI_", "ANTHROPIC_", "OLLAMA_")) or name.lower().endswith("_proxy"):
                patch.delenv(name)
        patch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config")))
        patch.setenv("HF_HUB_OFFLINE", "1")
        yield


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_scripted(tmp_path_factory.mktemp("served") / "scripted.gguf")


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """Random weights, so that every logit depends on the whole prompt."""
    path = tmp_path_factory.mktemp("served") / "tiny.gguf"
    writer = Path(__file__).parents[2] / "bench/synth_model.py"
    subprocess.run([sys.executable, writer, "tiny", "Q4_K_M", path], check=True)
    return path


@pytest.fixture(scope="module")
def serve(build, model, own_environment):
    """Starts a server of the scripted model, unless a later -m names another. Use it in a `with`."""
    command = [build / "puna", "serve", "-m", model, "-dev", "none", "-t", "1"]
    return lambda *flags, **options: Server([*command, *flags], **options)


@pytest.fixture(scope="module")
def server(serve):
    with serve("--temp", "0", "-n", "2000", "--metrics") as running:
        yield running
