"""Fixtures shared by the black-box tests."""

import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("PUNA_BUILD", ROOT / "build")).resolve()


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
        environment = {**os.environ, **(env or {})}
        done = subprocess.run(command, input=input, env=environment, capture_output=True, timeout=timeout)
        done.out, done.err = (stream.decode(errors="replace") for stream in (done.stdout, done.stderr))
        assert done.returncode >= 0 and "Sanitizer" not in done.err and "runtime error:" not in done.err, done.err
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
