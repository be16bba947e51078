"""puna run with a prompt. conftest.py says what the model replies."""

import codecs
import os
import re
import shutil
import signal
import subprocess

import pytest


@pytest.fixture
def command(build, scripted):
    return [build / "puna", "run", "-m", scripted, "-dev", "none"]


@pytest.fixture
def prompt_of(run):
    """The prompt as the model gets it. It must end in a character that has no reply."""
    return lambda *args, **options: run("--display-prompt", *args, **options).out.removesuffix("\n")


def test_only_the_reply_goes_to_stdout(run):
    done = run("-p", "hi!")
    assert done.out == "Hello world\n"
    assert re.search(r"\[prompt: \d+ tokens, [\d.]+/s \| reply: 3 tokens, [\d.]+/s\]\n$", done.err)
    assert "\r" not in done.err and "\x1b" not in done.err


def test_a_character_split_over_tokens(run):
    assert run("-p", "$").out == "€\n"


def test_a_pipe_gets_the_exact_bytes(run):
    assert run("-p", "^").out == "\x1b]0;owned\x07\x9b2J\rover\n"


def test_parts_of_the_prompt(prompt_of, tmp_path):
    file = tmp_path / "file"
    file.write_text("file\n")
    assert prompt_of(input=b"piped\n") == "[user]piped"
    assert prompt_of("-f", "-", input=b"piped") == "[user]piped"
    assert prompt_of("-p", "asked", "-f", file, input=b"piped\n") == "[user]file\n\npiped\n\nasked"
    assert prompt_of("-sys", "be brief", "-p", "a") == "[system]be brief[user]a"
    assert prompt_of("-sysf", file, "-p", "a", "--raw") == "file\n\na"


def test_escapes_are_expanded_only_when_asked(prompt_of):
    assert prompt_of("-p", r"C:\new") == r"[user]C:\new"
    assert prompt_of("-e", "-p", r"a\tb\x41\\n\q\x4z") == "[user]a\tbA\\n\\q\\x4z"


@pytest.mark.parametrize(
    "mark, encoding",
    [(b"", "utf-8"), (codecs.BOM_UTF8, "utf-8"), (codecs.BOM_LE, "utf-16-le"), (codecs.BOM_BE, "utf-16-be")],
)
def test_files_as_people_save_them(prompt_of, tmp_path, mark, encoding):
    content = mark + "é 🦙\r\nb\r\n".encode(encoding)
    (tmp_path / "file").write_bytes(content)
    assert prompt_of("-f", tmp_path / "file") == prompt_of(input=content) == "[user]é 🦙\nb"


def test_invalid_utf8_is_replaced_with_a_warning(run):
    for done in (run("--display-prompt", input=b"caf\xe9 a"), run("--display-prompt", "-p", "caf\udce9 a")):
        assert done.stdout == "[user]caf\ufffd a\n".encode() and "is not UTF-8" in done.err


@pytest.mark.parametrize(
    "args, piped, message",
    [
        ([], b"", "the prompt is empty"),
        (["-p", ""], b"\n", "the prompt is empty"),
        ([], b"PK\3\4\0\0", "standard input holds binary data"),
        (["-f", "/no/such"], b"", "/no/such"),
        (["-f", "/dev/zero"], b"", "limit of 64"),
        (["-m", "/no/such.gguf", "-p", "a"], b"", "/no/such.gguf"),
        (["-m", "some/one", "-p", "a"], b"", "write -hf some/one"),
        (["-o", "/no/such/file", "-p", "a"], b"", "/no/such/file"),
        (["-cnv"], b"/read /no/such\n!\n", "/no/such"),
        (["-cnv"], b"/glob /no/*.such\n", "no file matches /no/*.such"),
        (["--raw", "-c", 64], b"a" * 99, "100 tokens, but the context holds 64"),
        (["--quant", "q9", "-p", "a"], b"", "q9"),
        (["-dev", "TPU0", "-p", "a"], b"", "TPU0"),
    ],
)
def test_bad_input(run, args, piped, message):
    done = run(*args, input=piped, check=False)
    assert (done.returncode, done.out) == (1, "") and message in done.err


def test_an_idle_stdin_does_not_hang(command):
    reading, writing = os.pipe()
    done = subprocess.run([*command, "-p", "!"], stdin=reading, capture_output=True, text=True, timeout=60)
    os.close(reading)
    os.close(writing)
    assert done.stdout == "Hello world\n" and "without standard input" in done.stderr


def test_a_closed_stdin_is_empty(command):
    done = subprocess.run(["sh", "-c", '"$@" -p ! <&-', "sh", *command], capture_output=True, text=True)
    assert done.stdout == "Hello world\n"


def test_template_flags(prompt_of, tmp_path):
    assert prompt_of("-p", "a", "--chat-template-kwargs", '{"note": "N"}', "-rea", "off") == "NFalse[user]a"
    assert prompt_of("-p", "a", "--reasoning-effort", "low") == "low[user]a"
    source = "<{{ messages[0].content }}>"
    (tmp_path / "template").write_bytes(codecs.BOM_UTF8 + source.encode() + b"\r\n")
    assert prompt_of("-p", "a", "--chat-template", source) == "<a>"
    assert prompt_of("-p", "a", "--chat-template-file", tmp_path / "template") == "<a>"


def test_control_tokens_are_shown_when_asked(run):
    assert run("-p", "!", "-sp").out == "Hello world</s>\n"


def test_piped_lines_are_turns_of_a_conversation(run, tmp_path):
    done = run("-cnv", "-p", "a!", "-o", tmp_path / "said", input="é$\r\n\nb\\\nc!".encode())
    assert done.out == "Hello world\n€\nHello world\n"
    turns = [("a!", "Hello world"), ("é$", "€"), ("b\nc!", "Hello world")]
    assert (tmp_path / "said").read_text() == "".join(f"User:\n{a}\n\nAssistant:\n{b}\n\n" for a, b in turns)
    assert not (tmp_path / "state").exists()


def test_a_failed_start_keeps_the_old_transcript(run, tmp_path):
    (tmp_path / "said").write_text("old")
    run("-m", "/no/such.gguf", "-p", "a", "-o", tmp_path / "said", check=False)
    assert (tmp_path / "said").read_text() == "old"


@pytest.mark.parametrize(
    "command, names",
    [
        ("/read a.c", ["a.c"]),
        ("/read 'b c.h' ", ["b c.h"]),
        ("/glob *.[ch]", ["a.c", "b c.h"]),
        ("/glob **/*.c", ["a.c", "d/e/f.c"]),
        ("/glob d/**", ["d/g.h", "d/e/f.c"]),
        ("/glob */e/?.c", ["d/e/f.c"]),
        ("/read a.c\n/clear", []),
    ],
)
def test_files_go_with_the_next_message(prompt_of, tmp_path, monkeypatch, command, names):
    monkeypatch.chdir(tmp_path)
    for name in ["a.c", "b c.h", "d/e/f.c", "d/g.h", ".hidden/i.c"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"in {name}\n")
    (tmp_path / "binary.c").write_bytes(b"\0")
    files = "".join(f"--- File: {name} ---\nin {name}\n\n" for name in names)
    assert prompt_of("-cnv", input=f"{command}\nz\n".encode()) == f"[user]{files}z"


def test_too_many_files_are_refused(run, tmp_path):
    for number in range(101):
        (tmp_path / f"{number}.txt").touch()
    assert "more than 100 files" in run("-cnv", input=f"/glob {tmp_path}/*.txt\n".encode(), check=False).err


def test_a_model_with_no_template_continues_the_text(run, scripted_with):
    done = run("-m", scripted_with(template=None), "-p", "!", "--display-prompt")
    assert done.out == "!Hello world\n" and "no chat template" in done.err


def test_a_broken_template_is_an_error_unless_raw(run, scripted_with):
    model = scripted_with(template="{% for")
    done = run("-m", model, "-p", "!", check=False)
    assert done.returncode == 1 and str(model) in done.err and "--raw" in done.err
    assert run("-m", model, "-p", "!", "--raw").out == "Hello world\n"


def test_a_full_context_is_reported(run):
    done = run("-p", "~", "-c", 64)
    assert done.out.startswith("ticktock") and "context is full" in done.err


def test_seeds(run):
    same, again, other, fresh, fresher = (run("-p", "?", "-n", 30, "-s", seed).out for seed in (1, 1, 2, -1, -1))
    assert same == again and len({same, other, fresh, fresher}) == 4


@pytest.mark.parametrize("flags", ["--temp 0", "--top-k 1", "--top-p 0.01", "--min-p 0.99"])
def test_flags_that_leave_one_token(run, flags):
    assert run("-p", "?", "-n", 20, *flags.split()).out == "7" * 20 + "\n"


@pytest.mark.parametrize("flag", ["--repeat-penalty", "--presence-penalty", "--frequency-penalty"])
def test_penalties(run, flag):
    flags = ["-p", "?", "-n", 10, "--temp", 0, flag, 1.5]
    assert sorted(run(*flags).out.strip()) == list("0123456789")
    assert run(*flags, "--repeat-last-n", 0).out == "7" * 10 + "\n"


def test_flags_beat_the_models_sampling_values(run, scripted_with):
    flags = ["-m", scripted_with(temperature=0), "-p", "?", "-n", 20, "-s", 1]
    assert run(*flags).out == "7" * 20 + "\n" != run(*flags, "--temp", 1).out


def test_suppressed_tokens_are_never_generated(run, scripted_with):
    model = scripted_with(suppressed=[f"<0x3{digit}>" for digit in range(10) if digit != 4])
    assert run("-m", model, "-p", "?", "-n", 9, "--temp", 0).out == "4" * 9 + "\n"


def test_ignore_eos(run):
    assert "reply: 9 tokens" in run("-p", "!", "-n", 9, "--ignore-eos").err


@pytest.mark.parametrize("ignore_signal", [False, True])
def test_a_reader_that_leaves_ends_the_run(command, ignore_signal):
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*command, "-p", "~"], restore_signals=not ignore_signal, **streams) as process:
        assert process.stdout.read(4) == b"tick"
        process.stdout.close()
        assert process.wait(60) == (1 if ignore_signal else -signal.SIGPIPE)
        assert (b"cannot write the output" in process.stderr.read()) == ignore_signal


@pytest.mark.parametrize("flags", [["-p", "~"], ["--help"]])
def test_a_full_disk_is_an_error(command, flags):
    with open("/dev/full", "wb") as full:
        done = subprocess.run([*command, *flags], input=b"", stdout=full, stderr=subprocess.PIPE, timeout=60)
    assert done.returncode == 1 and b"cannot write the output" in done.stderr


def cache_in_hub(tmp_path, model, repo):
    folder, commit = tmp_path / "hub" / f"models--{repo.replace('/', '--')}", "0" * 40
    (folder / "snapshots" / commit).mkdir(parents=True)
    (folder / "refs").mkdir()
    (folder / "refs" / "main").write_text(commit)
    shutil.copy(model, folder / "snapshots" / commit / "model-F16.gguf")


def test_a_cached_repository(puna, scripted, tmp_path):
    cache_in_hub(tmp_path, scripted, "some/one")
    for flags in (["some/one:f16"], ["some/one", "-hff", "model-F16.gguf"]):
        assert puna("run", "--offline", "-p", "!", "-hf", *flags).out == "Hello world\n"


def test_the_default_model_comes_with_advice(puna, scripted, tmp_path):
    cache_in_hub(tmp_path, scripted, "HuggingFaceTB/SmolLM2-135M-Instruct")
    done = puna("run", "-p", "!")
    assert done.out == "Hello world\n" and "SmolLM2" in done.err and "-hf " in done.err
