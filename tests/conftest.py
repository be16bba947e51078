"""Fixtures shared by the black-box tests."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("PUNA_BUILD", ROOT / "build")).resolve()

# A command that names such a device gets software GPUs too, and Vulkan's validation layers if they are installed.
PORTABLE_GPU = r"(Vulkan|OpenCL)\d+"
SOFTWARE_GPUS = {"PUNA_SOFTWARE_GPUS": "1", "VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation"}
# PoCL would otherwise compile each kernel again for its first launch, and vectorise it.
SOFTWARE_GPUS |= {"POCL_WORK_GROUP_SPECIALIZATION": "0", "POCL_WORK_GROUP_METHOD": "loops"}


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the tests marked full")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--full"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("full")])
        items[:] = [item for item in items if not item.get_closest_marker("full")]


@pytest.fixture(scope="session")
def build():
    return BUILD


@pytest.fixture(scope="session")
def shared():
    """The folder of outside data and tools: optional in a clone, required in CI."""
    folder = ROOT.parent / "shared"
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{folder} is missing")
    return folder


def runner(program):
    def run(*args, input=b"", env=None, check=True, timeout=300):
        command = [str(program), *map(str, args)]
        names_portable_gpu = any(re.fullmatch(PORTABLE_GPU, word) for word in command)
        environment = {**os.environ, **(SOFTWARE_GPUS if names_portable_gpu else {}), **(env or {})}
        done = subprocess.run(command, input=input, env=environment, capture_output=True, timeout=timeout)
        done.out, done.err = (stream.decode(errors="replace") for stream in (done.stdout, done.stderr))
        assert done.returncode >= 0 and "Sanitizer" not in done.err and "runtime error:" not in done.err, done.err
        assert not names_portable_gpu or not re.search("Validation (Error|Warning)", done.out), done.out[-2000:]
        assert not check or done.returncode == 0, done.err
        return done

    return run


@pytest.fixture(scope="session")
def puna():
    """Runs the program; the result has text in .out and .err. A crash always fails the test."""
    return runner(BUILD / "puna")


@pytest.fixture(scope="session")
def tool():
    """tool("NAME") runs the program built from tools/NAME.c, in the same way."""
    return lambda name: runner(BUILD / "tests" / name)


@pytest.fixture(scope="session")
def render_all(tool):
    """Renders (template, variables) pairs in one process. Each result has "text" and "origins", or "error"."""

    def run(jobs, defaults=None):
        request = [{"template": source, "variables": variables, "defaults": defaults} for source, variables in jobs]
        done = tool("jinja_render")(input=json.dumps(request).encode())
        return [json.loads(line) for line in done.out.splitlines()]

    return run


@pytest.fixture(scope="session")
def published(shared):
    """Published chat templates, by name. PUNA_TEMPLATES may name a folder with more."""
    folders = [shared / "data/templates", *map(Path, filter(None, [os.environ.get("PUNA_TEMPLATES")]))]
    return {path.name: path.read_bytes().decode() for folder in folders for path in sorted(folder.glob("*.jinja"))}


@pytest.fixture(scope="session")
def conversations(shared):
    return json.loads((shared / "data/conversations.json").read_bytes())


@pytest.fixture(scope="session")
def chat_defaults():
    return {"bos_token": "<s>", "eos_token": "</s>", "tools": None, "documents": None}
