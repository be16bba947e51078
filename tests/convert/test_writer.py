"""What every tool that writes GGUF promises: the input and the old output survive anything."""

import resource
import shutil
import signal
import subprocess
import time

import numpy as np
import pytest
from convert.kit import model_of, refusal
from model.files import write_folder, write_gguf
from model.variants import decoder, decoder_weights


@pytest.mark.parametrize("link", ["none", "symlink_to", "hardlink_to"])
def test_the_input_is_never_written_over(puna, model, tmp_path, link):
    before, target = model.read_bytes(), tmp_path / ".." / tmp_path.name / model.name
    if link != "none":
        target = tmp_path / "other.gguf"
        getattr(target, link)(model)
    for command in (["quantize", "Q8_0"], ["split", "--merge"], ["inspect", "--override-kv", "a=int:1"], ["convert"]):
        assert "overwrite the input" in refusal(puna, command[0], model, target, *command[1:])
    assert model.read_bytes() == before


def test_nor_is_another_shard_or_a_file_of_a_folder(puna, model, tmp_path):
    puna("split", model, tmp_path / "s", "--split-max-tensors", 15)
    first, second = sorted(tmp_path.glob("s-*"))
    assert "overwrite the input" in refusal(puna, "split", "--merge", first, second)
    assert "overwrite the input" in refusal(puna, "quantize", "--keep-split", first, tmp_path / "s.gguf", "Q8_0")
    folder = write_folder(tmp_path / "folder", *model_of("llama"))
    for name in ("model.safetensors", "config.json"):
        assert "overwrite the input" in refusal(puna, "convert", folder, folder / name)
    for _ in range(2):
        puna("convert", folder, folder / "model.gguf")


@pytest.mark.parametrize(("target", "words"), [(".", "regular file"), ("absent/m.gguf", "No such file")])
def test_a_bad_output(puna, model, tmp_path, target, words):
    assert words in refusal(puna, "quantize", model, tmp_path / target, "Q8_0")


@pytest.mark.parametrize(
    ("value", "kind", "words"),
    [
        (np.nan, "f32", "NaN in row 5"),
        (-np.inf, "q8_0", "infinite"),
        (1e6, "f16", "too large for F16"),
        (-3000, "nvfp4", "too large for NVFP4"),
    ],
)
def test_bad_weights_are_named(puna, tmp_path, value, kind, words):
    config, weights = model_of("llama")
    name = "model.layers.1.mlp.up_proj.weight"
    damaged = weights | {name: weights[name].copy()}
    damaged[name][5, 7] = value
    folder, out = write_folder(tmp_path / "in", config, damaged), tmp_path / "out.gguf"
    out.write_text("old")
    message = refusal(puna, "convert", folder, out, "--outtype", kind)
    assert "blk.1.ffn_up.weight" in message and words in message
    assert out.read_text() == "old" and set(tmp_path.iterdir()) == {folder, out}


def test_a_failed_write_leaves_the_old_file(build, model, tmp_path):
    def limit_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    out = tmp_path / "out.gguf"
    out.write_text("old")
    command = [build / "puna", "quantize", model, out, "Q8_0"]
    done = subprocess.run(command, preexec_fn=limit_size, capture_output=True, text=True)
    assert done.returncode == 1 and f"cannot write {out}" in done.stderr
    assert out.read_text() == "old" and set(tmp_path.iterdir()) == {model, out}


def in_own_mounts(script, *args):
    """Runs a shell script where what it mounts is its own."""
    command = ["unshare", "--mount", "--map-root-user", "sh", "-c"]
    if (
        not shutil.which("unshare")
        or subprocess.run([*command, "mount -t tmpfs x /mnt"], capture_output=True).returncode
    ):
        pytest.skip("this system does not let a process mount")
    return subprocess.run([*command, script, "sh", *map(str, args)], capture_output=True, text=True)


def test_a_small_disk_is_refused_before_writing(build, model):
    script = """mount -t tmpfs -o size=800k x /mnt && echo old >/mnt/m.gguf
        "$1" split --merge "$2" /mnt/m.gguf
        "$1" split --split-max-tensors 4 "$2" /mnt/m
        ls -A /mnt; cat /mnt/m.gguf"""
    done = in_own_mounts(script, build / "puna", model)
    assert done.stderr.count("make room") == 2 and done.stdout == "m.gguf\nold\n"


def test_drafts_that_need_a_name(build, model, tmp_path):
    """With /proc/self/fd hidden, a file without a name could not be given one."""
    script = """mount -t tmpfs x /proc/$$/fd && exec "$@" """
    out = tmp_path / "out.gguf"
    done = in_own_mounts(script, build / "puna", "split", "--merge", model, out)
    assert done.returncode == 0 and out.read_bytes() == model.read_bytes(), done.stderr
    damaged = tmp_path / "nan.gguf"
    damaged.write_bytes(model.read_bytes()[:-64] + b"\xff" * 64)
    assert "NaN" in in_own_mounts(script, build / "puna", "quantize", damaged, out, "Q8_0").stderr
    assert out.read_bytes() == model.read_bytes() and set(tmp_path.iterdir()) == {model, out, damaged}


def test_a_kill_leaves_the_old_file(build, tmp_path):
    config = decoder("llama", hidden_size=256, intermediate_size=2048)
    source, out = write_gguf(tmp_path / "in.gguf", config, decoder_weights(config)), tmp_path / "out.gguf"
    out.write_text("old")
    with subprocess.Popen([build / "puna", "quantize", source, out, "IQ3_S", "1"]) as process:
        written = 0
        while written < 30_000 and process.poll() is None:
            time.sleep(0.002)
            with open(f"/proc/{process.pid}/io") as counters:
                written = int(counters.read().split()[3])
        process.kill()
    assert process.returncode == -signal.SIGKILL and out.read_text() == "old"


def test_the_bytes_do_not_depend_on_the_threads(puna, model, tmp_path):
    for threads in (1, 3):
        puna("quantize", model, tmp_path / f"{threads}.gguf", "Q4_K_M", threads)
    assert (tmp_path / "1.gguf").read_bytes() == (tmp_path / "3.gguf").read_bytes()
