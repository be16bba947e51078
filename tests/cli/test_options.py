"""The option table: spelling, values, variables, and the help, manual and completions made from it."""

import re
import shutil
import subprocess

import pytest

COMMANDS = ["run", "bench", "batched-bench", "tokenize", "fit", "devices", "check"]


@pytest.mark.parametrize(
    "line, message",
    [
        ("rnu", "did you mean 'run'?"),
        ("-m x.gguf", "a command goes before the flags"),
        ("run --tmep 0", "unknown flag --tmep; did you mean --temp?"),
        ("run --ctx 8", "did you mean --ctx-size?"),
        ("run -top-k 8", "did you mean --top-k?"),
        ("run --frobnicate", "unknown flag --frobnicate; 'puna help run'"),
        ("run --ctx-size=512", "write --ctx-size 512"),
        ("run --ids", "--ids is not a flag of 'puna run'"),
        ("run hello", "unexpected argument 'hello'"),
        ("run -c", "-c needs a value"),
        ("run -c 8k", "-c: '8k' is not a whole number"),
        ("run -c -1", "-c: '-1'"),
        ("run -c 99999999999999999999", "-c: '99999999999999999999'"),
        ("run --top_p 1.5", "--top_p: '1.5' is not a number from 0 to 1"),
        ("run --temp nan", "--temp: 'nan'"),
        ("run -s -2", "-s: '-2'"),
        ("run -ngl most", "-ngl: 'most'"),
        ("run -ctk q4_k", "-ctk: 'q4_k' is not one of f16|f32|bf16|q8_0"),
        ("run -fa perhaps", "-fa: 'perhaps'"),
        ("run --control-vector x", "--control-vector: applying control vectors is not implemented"),
        ("run --rope_scale -2", "--rope_scale: '-2'"),
        ("run --override-kv a=4", "--override-kv: 'a=4' is not like KEY=int:4"),
        ("run --override-kv a=int:1,b=int:1.5", "'b=int:1.5' is not"),
        ("run --override-kv a=int:99999999999999999999", "is not like"),
        ("run --override-kv a=bool:", "'a=bool:' is not"),
        ("run --control-vector-scaled x:1", "--control-vector-scaled: applying"),
        ("run --chat-template-kwargs [1]", "not a JSON object"),
        ("run --chat-template-kwargs {", "--chat-template-kwargs"),
        ("bench -p 8,", "-p: '8,'"),
        ("bench -p 8-4", "-p: '8-4'"),
        ("bench -p 0-8*2", "-p: '0-8*2'"),
        ("bench -p 1-100000", "256 values at most"),
        ("bench -pg 8", "-pg: '8' is not a pair"),
        ("bench -ctv f16,f8", "-ctv: 'f8'"),
        ("bench -sm layer,column", "-sm: 'column'"),
        ("bench -p 0 -n 0", "no test to run"),
        ("tokenize -p a --stdin", "exactly one of"),
        ("completions csh", "bash, zsh or fish"),
    ],
)
def test_mistakes_are_named(puna, line, message):
    done = puna(*line.split(), check=False)
    assert (done.returncode, done.out) == (1, "")
    assert message in done.err


def test_last_value_wins_and_underscores_equal_dashes(run):
    assert run("-p", "!", "-p", "~", "-n", 9, "--n_predict", 3).out == "ticktocktick\n"


def test_a_value_may_look_like_a_flag(run):
    assert run("-p", "--help", "--display-prompt").out.startswith("[user]--help")


def test_flags_beat_variables(puna, scripted):
    env = {"LLAMA_ARG_MODEL": str(scripted), "LLAMA_ARG_N_PREDICT": "1", "LLAMA_ARG_CTX_SIZE": ""}
    assert puna("run", "-p", "~", env=env).out == "tick\n"
    assert puna("run", "-p", "~", "-n", 2, env=env).out == "ticktock\n"
    assert puna("run", "-p", "!", "-m", scripted, env={"LLAMA_ARG_HF_REPO": "no/such"}).out == "Hello world\n"


@pytest.mark.parametrize(
    "name, value, shown", [("SHOW", "enabled", True), ("SHOW", "off", False), ("NO_SHOW", "0", False)]
)
def test_boolean_variables(run, name, value, shown):
    assert ("[prompt:" in run("-p", "!", env={f"LLAMA_ARG_{name}_TIMINGS": value}).err) == shown


@pytest.mark.parametrize("name, value", [("CTX_SIZE", "big"), ("OFFLINE", "maybe"), ("IMAGE_MAX_TOKENS", "x")])
def test_bad_variables_are_named(run, name, value):
    done = run("-p", "!", env={f"LLAMA_ARG_{name}": value}, check=False)
    assert done.returncode == 1 and f"LLAMA_ARG_{name}: " in done.err


@pytest.fixture
def settings(tmp_path):
    file = tmp_path / "config" / "llama.cpp" / "config.ini"
    file.parent.mkdir(parents=True)
    return file


@pytest.mark.parametrize(
    "text",
    [
        "n-predict = 1",
        "\ufeffversion = 1\r\n; a remark\r\n\r\n  n=1  # another\r\nport = 8080\r\n",
        "LLAMA_ARG_N_PREDICT = 1",
        "n_predict = 1\n[*]\nn_predict = 5\n[some/model]\nn_predict = 6",
        "[*]\nn = 1\nno-display-prompt = true",
    ],
)
def test_settings_rank_below_variables(run, settings, text):
    settings.write_bytes(text.encode())
    done = run("-p", "~")
    assert done.out == "tick\n" and str(settings) in done.err
    assert run("-p", "~", env={"LLAMA_ARG_N_PREDICT": "2"}).out == "ticktock\n"


@pytest.mark.parametrize("line", ["ctx-size = big", "--temp = 1", "temp 1", "offline = maybe", "control-vector = x"])
def test_bad_settings_are_placed(puna, run, settings, line):
    settings.write_text(f"# first\n{line}\n")
    done = run("-p", "!", check=False)
    assert done.returncode == 1 and f"{settings}:2: " in done.err
    assert "--ctx-size" in puna("run", "--help").out


def test_a_typical_llama_cpp_command_runs(run):
    flags = "-ngl 99 -fa on --no-mmap -fa -ctk Q8_0 -ctv q8_0 -b 2048 -ub 512 -mg 0 -sm layer --spec-ngram-x 1"
    done = run(*flags.split(), "-p", "!")
    assert done.out == "Hello world\n"
    assert re.findall(r"^ignoring (\S+):", done.err, re.M) == ["-fa", "-fa", "--spec-ngram-x"]


def test_logging(run, tmp_path):
    assert run("-p", "!", "-fa", "--log-disable").err == ""
    assert run("-p", "!", "-lv", 1).err == ""
    done = run("-p", "!", "--log-file", tmp_path / "log")
    assert (tmp_path / "log").read_text() == done.err != ""


def test_version(puna):
    for done in (puna("--version"), puna("run", "--version")):
        assert done.out == "" and re.fullmatch(r"version: \S+ \(build \d+, commit \S+\)\n", done.err)


def flags_in_help(puna, command):
    lines = re.findall(r"^  (-[\w-]+(?:, -[\w-]+)*)", puna(command, "--help").out, re.M)
    return [flag for line in lines for flag in line.split(", ")]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_is_narrow_and_lists_each_flag_once(puna, command):
    text = puna("help", command).out
    assert command in puna().out and max(map(len, text.splitlines())) <= 80
    flags = flags_in_help(puna, command)
    assert "--help" in flags and len(flags) == len(set(flags))


def test_manual_has_every_flag(puna):
    page = puna("manual").out
    words = set(re.findall(r"-[\w-]+", page.replace("\\-", "-")))
    assert {flag for command in COMMANDS for flag in flags_in_help(puna, command)} <= words
    if shutil.which("groff"):
        assert subprocess.run(["groff", "-man", "-ww", "-z"], input=page, capture_output=True, text=True).stderr == ""


@pytest.mark.parametrize(
    "line, expected",
    [
        ("be", "bench"),
        ("run --gram", "--grammar --grammar-file"),
        ("bench -o js", "json jsonl"),
        ("completions z", "zsh"),
    ],
)
@pytest.mark.parametrize("shell", ["bash", "fish"])
def test_completions(puna, tmp_path, shell, line, expected):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    words = ["puna", *line.split()]
    queries = {
        "bash": f"COMP_WORDS=(puna {line}); COMP_CWORD={len(words) - 1}; _puna puna {words[-1]} {words[-2]};"
        ' printf "%s\\n" "${COMPREPLY[@]}"',
        "fish": f"complete -C 'puna {line}'",
    }
    script = tmp_path / "script"  # too long for an argument
    script.write_text(puna("completions", shell).out + queries[shell])
    done = subprocess.run([shell, script], capture_output=True, text=True, check=True)
    assert [line.split()[0] for line in done.stdout.splitlines()] == expected.split()


def test_zsh_completions_parse(puna):
    if not shutil.which("zsh"):
        pytest.skip("zsh is not installed")
    assert subprocess.run(["zsh", "-n"], input=puna("completions", "zsh").stdout).returncode == 0
