"""What differs in the program for Windows. scripts/test-windows runs it under Wine."""

import contextlib
import os
import shutil
import signal
import subprocess
import termios

import gguf
import pytest
from cli.test_chat import CTRL_C, Terminal
from hub.kit import contents
from hub.mock import REPO, Hub
from server.kit import CHAT, Server, said, wait_until, write_scripted


def on_drive(path):
    return "Z:" + str(path).replace("/", "\\")


@pytest.fixture(autouse=True)
def own_environment(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.upper().endswith("_PROXY") or name.startswith(("HF_", "HUGGING", "LLAMA_", "MODEL_", "XDG_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", on_drive(tmp_path / "caché"))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_scripted(tmp_path_factory.mktemp("ñ模型") / "🦙 é.gguf")


@pytest.fixture
def run(model):
    return ["run", "-m", on_drive(model), "-t", "2", "--temp", "0"]


def test_arguments_and_streams_keep_their_bytes(puna, run, tmp_path):
    log = tmp_path / "日誌.txt"
    done = puna(*run, "--display-prompt", "--log-file", on_drive(log), "-v", "-p", "é語🦙 $")
    assert done.out == "[user]é語🦙 $</s>[assistant]$€\n" and log.stat().st_size
    assert "a\n\x1ac" in puna(*run, "--display-prompt", input=b"a\n\x1ac").out  # text mode would stop at Ctrl-Z


def test_an_error_names_the_file(puna, tmp_path):
    done = puna("run", "-m", on_drive(tmp_path / "なし.gguf"), "-p", "a", check=False)
    assert done.returncode == 1 and "なし.gguf" in done.err


def test_a_chat_from_a_pipe(puna, run):
    assert puna(*run, "-cnv", input=b"!\r\n$\n").out.split() == ["Hello", "world", "€"]


def test_a_chat_at_a_console_survives_ctrl_c(build, run):
    user = Terminal(["env", "LC_ALL=C.UTF-8", build / "puna", *run, "--display-prompt"])
    with contextlib.ExitStack() as stack:
        for step in ((os.close, user.screen), (user.process.wait,), (user.process.kill,)):
            stack.callback(*step)
        user.read_until(">")
        wait_until(lambda: not termios.tcgetattr(user.screen)[3] & termios.ICANON)  # Wine has begun to read keys
        user.type("é$\r")
        user.read_until("[user]é$")
        user.read_until("€")
        user.read_until(">")
        user.type("~\r")
        user.read_until("tock")
        user.type(CTRL_C)
        user.read_until(">")
        user.leave()


def test_ctrl_c_ends_a_single_reply(build, run):
    with subprocess.Popen([build / "puna", *run, "-p", "~"], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as child:
        assert child.stdout.read(8) == b"ticktock"
        child.send_signal(signal.SIGINT)
        assert len(child.communicate(timeout=20)[0]) < 100_000  # the context would hold far more


def test_quantizing_replaces_a_file_and_leaves_no_draft(puna, model, run, tmp_path):
    output = tmp_path / "出力.gguf"
    output.write_text("old")
    puna("quantize", on_drive(model), on_drive(output), "Q8_0")
    assert list(tmp_path.iterdir()) == [output]
    assert gguf.GGMLQuantizationType.Q8_0 in {tensor.tensor_type for tensor in gguf.GGUFReader(output).tensors}
    assert puna(*run, "-m", on_drive(output), "-p", "!").out == "Hello world\n"


def test_a_program_uses_the_dll(tool, tmp_path):
    path = write_scripted(tmp_path / "m.gguf", "{{ messages[-1].content }}!")
    assert tool("example_chat")(on_drive(path)).out.strip() == "Hello world"


def test_serving_until_ctrl_c(puna, build, model):
    with Server([build / "puna", "serve", "-m", on_drive(model), "-t", "2", "--temp", "0"]) as server:
        assert server.call(CHAT, {"messages": said("$")})["choices"][0]["message"]["content"] == "€"
        assert server.call("/v1/models")["data"][0]["id"] == model.name
        rival = puna("serve", "-m", on_drive(model), "--port", server.port, check=False, timeout=30)
        assert rival.returncode == 1 and "choose another with --port" in rival.err


def test_pull_list_and_remove(puna, monkeypatch, tmp_path):
    files = contents("Tiny-Q4_0.gguf", size=2048)
    hub = Hub(files)
    monkeypatch.delenv("HF_HUB_OFFLINE")
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    try:
        puna("pull", f"{REPO}:Q4_0")
    finally:
        hub.shutdown()
        hub.server_close()
    assert {path.name: path.read_bytes() for path in tmp_path.glob("caché/*/snapshots/*/*")} == files
    assert f"{REPO}:Q4_0" in puna("list").out
    puna("rm", REPO)
    assert not list(tmp_path.glob("caché/models--*"))


def test_a_copy_under_the_name_of_a_llama_cpp_program(build, model, tmp_path):
    copy = shutil.copy(build.parent / "puna.exe", tmp_path / "llama-server.exe")
    with Server(["wine", on_drive(copy), "-m", on_drive(model), "-t", "2", "--temp", "0"]) as server:
        assert server.call("/completion", {"prompt": "!"})["content"] == "Hello world"
