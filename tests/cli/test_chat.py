"""puna run at a terminal. conftest.py says what the model replies."""

import fcntl
import os
import pty
import re
import select
import shlex
import signal
import stat
import subprocess
import termios
import time

import pytest

CTRL_C, CTRL_D, UP, LEFT, BACKSPACE = "\x03", "\x04", "\x1b[A", "\x1b[D", "\x7f"
CTRL_S, CTRL_Q = "\x13", "\x11"
PASTE_START, PASTE_END = "\x1b[200~", "\x1b[201~"


class Terminal:
    def __init__(self, command):
        self.screen, device = pty.openpty()
        termios.tcsetwinsize(device, (24, 200))
        self.process = subprocess.Popen(
            list(map(str, command)),
            stdin=device,
            stdout=device,
            stderr=device,
            env={**os.environ, "TERM": "xterm", "LC_ALL": "C"},
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(device)
        self.unread = b""

    def type(self, keys):
        os.write(self.screen, keys.encode())

    def read_until(self, text):
        while text.encode() not in self.unread:
            assert select.select([self.screen], [], [], 20)[0], self.unread
            self.unread = re.sub(rb"\x1b\[\?2004[hl]", b"", self.unread + os.read(self.screen, 65536))
        before, _, self.unread = self.unread.partition(text.encode())
        return before.decode().replace("\r\n", "\n")

    def wait_for_prompt(self):
        """libedit prints its prompt once the terminal is in raw mode."""
        return self.read_until("\n> ")

    def say(self, keys):
        self.type(keys + "\r")
        return self.wait_for_prompt()

    def interrupt_key(self):
        return termios.tcgetattr(self.screen)[-1][termios.VINTR].decode()

    def leave(self, keys=CTRL_D):
        self.type(keys)
        assert self.process.wait(20) == 0


@pytest.fixture
def terminal():
    opened = []

    def open_terminal(*command):
        opened.append(Terminal(command))
        return opened[-1]

    yield open_terminal
    for each in opened:
        each.process.kill()
        each.process.wait()
        os.close(each.screen)


@pytest.fixture
def chat(terminal, build, scripted):
    def start(*flags):
        started = terminal(build / "puna", "run", "-m", scripted, "-dev", "none", "--display-prompt", *flags)
        started.wait_for_prompt()
        return started

    return start


def test_turns_add_up_until_cleared(chat):
    user = chat("-sys", "S")
    assert "\n[system]S[user]a!Hello world\n" in user.say("a!")
    assert "\n[system]S[user]a![assistant]Hello world[user]b$€\n" in user.say("b$")
    user.say("/clear")
    assert "\n[system]S[user]c\n" in user.say("c")
    user.leave("/exit\r")


def test_regen_replaces_the_last_reply_even_with_a_seed(chat):
    user = chat("-n", 20, "-s", 1)
    assert "no reply to redo" in user.say("/regen")
    first, second = (re.search(r"\n\[user\]\?(\d{20})\n", user.say(keys))[1] for keys in ("?", "/regen"))
    assert first != second and f"\n[user]?[assistant]{second}[user]a\n" in user.say("a")
    user.leave()


def test_commands_and_messages_that_look_like_them(chat):
    user = chat()
    assert "/regen" in user.say("/help")
    assert "unknown command /claer" in user.say("/claer")
    assert "[user]" not in user.say("  ")
    assert "\n[user]/etc/passwd is\n" in user.say("/etc/passwd is")
    user.leave()


def test_editing_utf8_in_the_c_locale(chat):
    user = chat()
    assert "\n[user]é日-語\n" in user.say(f"é日本{BACKSPACE}語{LEFT}-")
    user.leave()


def test_several_lines_make_one_message(chat):
    user = chat()
    assert "\n[user]pasted\n\n\ttext\n" in user.say("pasted\r\r\ttext")
    user.say("/clear")
    user.type("one\\\r")
    user.read_until("... ")
    assert "\n[user]one\ntwo\n" in user.say("two")
    user.leave()


def test_a_marked_paste_waits_for_enter(chat):
    user = chat()
    user.type(f"see {PASTE_START}one\r\ttwo\r{PASTE_END}")
    user.read_until("two")
    time.sleep(0.1)  # or the next key would pass for part of an unmarked paste
    assert "\n[user]see one\n\ttwo\n!Hello world\n" in user.say("!")
    user.leave()


def test_multiline_input_is_sent_by_a_backslash(chat):
    user = chat("-mli")
    user.type("one\r")
    user.read_until("... ")
    assert "\n[user]one\ntwo\n" in user.say("two\\")
    user.leave()


def test_simple_io(chat):
    user = chat("--simple-io")
    assert "\n[user]a!Hello world\n" in user.say("a!")
    user.leave()


def test_a_chat_may_follow_a_prompt_or_end_after_one_reply(chat):
    assert "\n[user]a![assistant]Hello world[user]b\n" in chat("-cnv", "-p", "a!").say("b")
    chat("-st").leave("!\r")


def test_a_missing_file_does_not_end_the_chat(chat):
    user = chat()
    assert "error: cannot open /no/such" in user.say("/read /no/such")
    assert "\n[user]a\n" in user.say("a")
    user.leave()


def test_ctrl_c_stops_a_reply_and_keeps_the_chat(chat):
    user = chat()
    user.type("~\r")
    user.read_until("ticktock")
    user.type(CTRL_C)
    assert "[stopped]" in user.wait_for_prompt()
    assert re.search(r"\n\[user\]~\[assistant\](tick|tock)+\[user\]!Hello world\n", user.say("!"))
    user.leave()


def test_ctrl_c_drops_the_line(chat):
    user = chat()
    user.type("oops")
    user.read_until("oops")
    user.type(CTRL_C)
    user.wait_for_prompt()
    user.type(CTRL_C)
    assert "Ctrl-D" in user.wait_for_prompt()
    assert "\n[user]!Hello world\n" in user.say("!")
    user.leave()


def test_ctrl_c_is_never_lost_among_keys(chat):
    user = chat()
    for keys in ("oops" * 30, f"{PASTE_START}endless", f"{UP}{LEFT}", "\x12search"):
        user.type(keys + CTRL_C)
        user.wait_for_prompt()
    assert "\n[user]!Hello world\n" in user.say("!")
    assert user.interrupt_key() != CTRL_C  # a signal could fall between two reads
    user.leave()
    assert user.interrupt_key() == CTRL_C


def test_ctrl_c_while_the_terminal_takes_no_output(chat):
    user = chat()
    user.type("~\r")
    user.read_until("ticktock")
    user.type(CTRL_S)
    time.sleep(0.1)  # for the program to block; if it has not, the test only proves less
    user.process.send_signal(signal.SIGINT)
    time.sleep(0.1)
    user.type(CTRL_Q)
    assert "[stopped]" in user.wait_for_prompt()
    user.leave()


def test_an_overlong_message_is_left_out(chat):
    user = chat("-c", 64)
    user.say("!")
    assert re.search(r"error: .* 1\d\d tokens.* 64\b.*\n.*/clear", user.say("a" * 100))
    assert "\n[user]![assistant]Hello world[user]$€\n" in user.say("$")
    user.leave()


def test_the_model_cannot_drive_the_terminal(chat):
    user = chat()
    shown = user.say("^").partition("[user]^")[2]
    assert shown.startswith("^[]0;owned^G<U+009B>2J^Mover\n") and "\x1b" not in shown
    user.leave()


def test_history_is_private_and_lasts(chat, tmp_path):
    first, second, secret = chat(), chat(), chat("--no-history")
    for user, line in ((first, "één two"), (second, "later"), (secret, "hidden")):
        user.say(line)
        user.leave()
    file = tmp_path / "state" / "puna" / "history"
    assert (stat.S_IMODE(file.stat().st_mode), stat.S_IMODE(file.parent.stat().st_mode)) == (0o600, 0o700)
    assert "\n[user]één two\n" in chat().say(UP + UP)


def test_a_typed_pipeline_may_be_slow(terminal, build, scripted):
    run = shlex.join([str(build / "puna"), "run", "-m", str(scripted), "--display-prompt", "-p", "a!"])
    shell = terminal("bash", "--norc", "-m", "-c", f"(sleep 4; echo late) | {run}; read")
    assert shell.read_until("Hello world").endswith("[user]late\n\na!")
