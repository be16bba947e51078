"""Stop strings, context shifts and the plain-text chats of llama-completion."""

import subprocess
import sys

import pytest
from conftest import ROOT


@pytest.mark.parametrize(
    ("flags", "text"),
    [
        (["-p", "!", "-r", "lo w"], "Hel\n"),
        (["-p", "!", "-r", "world!"], "Hello world\n"),
        (["-p", "~", "-r", "x", "-r", "ktickto"], "ticktoc\n"),
        (["-p", "~", "--raw", "-r", "ktickto"], "ticktocktickto\n"),
        (["-p", "~", "-n", 200, "-c", 64, "--context-shift"], "ticktock" * 100 + "\n"),
        (["-p", "~", "-n", 200, "-c", 64, "--context-shift", "--raw", "--keep", -1], "ticktock" * 100 + "\n"),
    ],
)
def test_where_a_reply_ends(run, flags, text):
    done = run("--temp", 0, *flags)
    assert done.out == text and "[stopped]" not in done.err and "cut short" not in done.err


def test_a_shift_keeps_the_start_and_the_newer_half(puna, tmp_path):
    """A bias keeps the random model to letters, so that its text gives the same tokens again."""
    model = tmp_path / "tiny.gguf"
    subprocess.run([sys.executable, ROOT / "bench/synth_model.py", "tiny", "Q8_0", model], check=True)
    prompt = "".join(chr(ord("A") + i * 7 % 26) for i in range(59))
    unspaced = ["-m", model, "--override-kv", "tokenizer.ggml.add_space_prefix=bool:false"]
    ids = puna("tokenize", *unspaced, "-p", prompt, "--ids").out.strip("[]\n").split(", ")
    assert len(ids) == 60
    flags = [*unspaced, "-dev", "none", "--raw", "--temp", 0, "-c", 64, "-l", "+99,".join(set(ids[1:])) + "+99"]
    made = puna("run", *flags, "-p", prompt, "-n", 20, "--context-shift", "--keep", 10).out.strip()
    assert puna("run", *flags, "-p", prompt[:9] + (prompt + made[:4])[36:], "-n", 16).out.strip() == made[4:]


def test_a_stopped_reply_is_remembered_as_it_was_shown(run):
    done = run("--temp", 0, "-cnv", "-r", " w", "--display-prompt", input=b"!\n$\n")
    assert "[user]![assistant]Hello[user]$" in done.out


def test_typed_lines_are_framed_and_added_to_one_text(run, tmp_path):
    flags = ["--temp", 0, "-e", "-p", "Start", "--in-prefix", "\\nQ:", "--in-suffix", "A!", "-o", tmp_path / "log"]
    done = run(*flags, "-if", input=b"one\ntwo\n")
    assert done.out == "Hello world\n" * 2
    assert "User:\nStart\nQ:one\nA!\n" in (tmp_path / "log").read_text()
    first, both = "Start\nQ:one\nA!", "Start\nQ:one\nA!Hello world\nQ:two\nA!"
    assert f"[prompt: {len(first) + 1} tokens" in done.err
    too_long = run(*flags, "-if", "-c", 24, input=b"one\ntwo\n", check=False)
    assert f"the prompt has {len(both) + 1} tokens" in too_long.err


def test_a_template_by_its_name(run):
    assert "<|im_start|>user\nHi<|im_end|>" in run("--chat-template", "chatml", "-p", "Hi", "--display-prompt").out
