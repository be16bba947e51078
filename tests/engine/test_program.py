"""The example and `puna fit`, and the memory that a real process takes."""

import re
import subprocess
import sys

import pytest
from model.files import write_folder
from model.variants import VARIANTS, weights_of

MIB = 1 << 20


@pytest.fixture
def synthesize(shared, tmp_path):
    def write(shape, weight_type):
        path = tmp_path / "model.gguf"
        subprocess.run([sys.executable, shared / "tools/synth_model.py", shape, weight_type, path], check=True)
        return path

    yield write
    (tmp_path / "model.gguf").unlink(missing_ok=True)


def test_the_example_streams_a_reply_or_an_error(tool, synthesize, tmp_path):
    assert len(tool("example_chat")(synthesize("tiny", "Q4_K_M")).out) > 1
    missing = tool("example_chat")(tmp_path / "missing.gguf", check=False)
    assert missing.returncode == 1 and "missing.gguf" in missing.err


def test_fit_prints_the_plan_that_run_follows(puna, synthesize):
    options = ["-m", synthesize("tiny-moe", "Q4_K_M"), "--device", "none", "-t", 1, "-c", 512, "-ctk", "q8_0"]
    plan = puna("fit", *options).out.splitlines()
    assert any("context 512" in line and "keys q8_0, values f16" in line for line in plan)
    log = puna("run", *options, "-n", 1, "-p", "hello").err
    assert all(line in log for line in plan)


def test_a_cache_beyond_the_ram_is_refused_with_a_context_that_fits(puna, synthesize):
    options = ["fit", "-m", synthesize("tiny", "Q4_K_M"), "--device", "none"]
    refusal = puna(*options, "-c", 1 << 28, check=False)
    if refusal.returncode == 0:
        pytest.skip("this machine has 256 GiB of RAM free")
    context = int(re.search(r"cache 256\.0 GiB.* is free; try -c (\d+)", refusal.err)[1])
    puna(*options, "-c", context // 2)


# A child starts with its parent's peak, so the parent must be a small process.
PEAK_OF_CHILD = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


@pytest.mark.full
@pytest.mark.parametrize(
    ("shape", "weight_type", "cache_bytes_a_token"),
    [("qwen3-0.6b", "Q8_0", 28 * 8 * 128 * 4), ("llama-1b", "Q4_K_M", 16 * 8 * 64 * 4)],
)
def test_peak_memory_is_the_file_and_the_cache_in_use(build, synthesize, shape, weight_type, cache_bytes_a_token):
    model, tokens = synthesize(shape, weight_type), 600
    command = [build / "puna", "run", "-m", model, "--device", "none", "-t", "2", "--raw", "-n", "8"]
    command += ["-p", "\x01" * tokens]  # each byte is a token
    peak_kib = subprocess.run([sys.executable, "-c", PEAK_OF_CHILD, *command], check=True, capture_output=True).stdout
    assert int(peak_kib) * 1024 <= 1.05 * model.stat().st_size + tokens * cache_bytes_a_token + 80 * MIB


def test_a_cache_type_must_suit_the_head_size(puna, tmp_path):
    folder = write_folder(tmp_path, VARIANTS["llama-odd-sizes"].config, weights_of("llama-odd-sizes"))
    assert "keys bf16, values f32" in puna("fit", "-m", folder, "-dev", "none", "-ctk", "BF16", "-ctv", "f32").out
    refused = puna("fit", "-m", folder, "-dev", "none", "-ctv", "iq4_nl", check=False).err
    assert "iq4_nl cache needs a head size that is a multiple of 32, but the model's is 18; use f16" in refused
