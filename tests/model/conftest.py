import functools
import json
import os
import subprocess

import numpy as np
import pytest
from conftest import BUILD, SOFTWARE_GPUS
from model.files import write_folder
from model.measure import row_errors
from model.variants import KEPT_ROWS, NEW_TOKENS, VARIANTS, VOCAB, reference_of, weights_of

from model import adapters

# A software GPU takes seconds over a tiny model. Without --full it runs only these, which have every kernel.
USUAL_ON_SOFTWARE = {
    "Vulkan": {
        "test_families.py": "llama-odd-sizes llama4 gemma4-experts-keys-as-values gpt2 gpt-oss deepseek3 deepseek4 "
        "kimi-linear nemotron-h-moe qwen3moe qwen35",
        "test_encoders.py": "modern-bert",
        "test_towers.py": "qwen2.5vl",
    },
    "OpenCL": {"test_families.py": "llama qwen3 qwen3moe qwen35 deepseek4", "test_encoders.py": "bert"},
}


@functools.cache
def devices_present(with_software=False):
    """Whether each is a GPU, by name."""
    env = os.environ | SOFTWARE_GPUS if with_software else None
    listing = subprocess.run([BUILD / "tests" / "logits"], env=env, capture_output=True, text=True, check=True).stdout
    return {name: kind == "gpu" for name, kind in map(str.split, listing.splitlines())}


def pytest_generate_tests(metafunc):
    """A test that takes `device` and `is_gpu` runs on every device present."""
    if "is_gpu" in metafunc.fixturenames:
        devices = devices_present(with_software=True)
        metafunc.parametrize(("device", "is_gpu"), devices.items(), ids=list(devices))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """PoCL is the slower, and gets no other files' tests even with --full."""
    for item in [item for item in items if "is_gpu" in getattr(item, "fixturenames", ())]:
        params = item.callspec.params
        if params["device"] in devices_present():
            continue
        api = params["device"].rstrip("0123456789")
        usual = USUAL_ON_SOFTWARE[api].get(item.path.name, "").split()
        if api == "OpenCL" and not usual:
            items.remove(item)
        elif params.get("name") not in usual:
            item.add_marker(pytest.mark.full)


def pytest_terminal_summary(terminalreporter):
    """One table of the errors that test_families.py recorded."""
    reports = [report for outcome in ("passed", "failed") for report in terminalreporter.getreports(outcome)]
    errors = dict(value for report in reports for name, value in report.user_properties if name == "family_error")
    variants, devices = (list(dict.fromkeys(key[part] for key in errors)) for part in (0, 1))
    if not errors:
        return
    terminalreporter.section("worst row's error against transformers, over its spread")
    terminalreporter.line(f"{'':32}" + "".join(f"{device:>12}" for device in devices))
    for name in sorted(variants):
        terminalreporter.line(f"{name:32}" + "".join(f"{errors.get((name, d), np.nan):12.4f}" for d in devices))


@pytest.fixture(scope="session")
def logits(tool):
    """A row for each token of the prompt, and for each greedy token but the last."""

    def run(model, prompt, device="none", quant="-", new_tokens=1, flags=()):
        done = tool("logits")(*flags, model, device, quant, new_tokens, *prompt)
        assert "warning" not in done.err, done.err  # such as ops that left the device
        return np.frombuffer(done.stdout, np.float32).reshape(len(prompt) + new_tokens - 1, -1)

    return run


@pytest.fixture(scope="session")
def adapted(tool):
    """The same for requests that run together, each with its scales for the adapters."""

    def run(model, paths, requests=("-",), device="none", quant="f32"):
        lists = (",".join(map(str, items)) for items in (paths, adapters.PROMPT))
        done = tool("adapted")(model, device, quant, adapters.NEW_TOKENS, *lists, *requests)
        assert "warning" not in done.err, done.err
        return np.frombuffer(done.stdout, np.float32).reshape(len(requests), -1, VOCAB)

    return run


@pytest.fixture(scope="session")
def network(tool):
    """The description that tools/network.c gives."""
    return lambda *args: json.loads(tool("network")(*args).out)


@pytest.fixture(scope="session")
def refusal(tool):
    """The message with which a model is refused. It must name the file, and end in a cure."""

    def run(model, file=None):
        done = tool("logits")(model, "none", "-", 1, 5, check=False)
        assert done.returncode == 1, done.err
        message = done.err.splitlines()[-1]
        assert str(model / file if file else model) in message and "; " in message, message
        return message

    return run


@pytest.fixture(scope="session")
def error_of(logits):
    def measure(name, model, quant="f32", rows=KEPT_ROWS, **options):
        got = logits(model, reference_of(name).prompt, quant=quant, new_tokens=NEW_TOKENS, **options)
        return row_errors(got[rows], reference_of(name).logits[: len(rows)]).max()

    return measure


@pytest.fixture(scope="session")
def folder_of(tmp_path_factory):
    return functools.cache(
        lambda name: write_folder(tmp_path_factory.mktemp("tiny"), VARIANTS[name].config, weights_of(name))
    )


@pytest.fixture(scope="session")
def converted(folder_of, puna, tmp_path_factory):
    @functools.cache
    def convert(name):
        path = tmp_path_factory.mktemp(name) / "m.gguf"
        puna("convert", folder_of(name), "--outfile", path, "--outtype", "f32")
        return path

    return convert
