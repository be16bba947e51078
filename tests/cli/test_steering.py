"""The flags for grammars and samplers, on the scripted model: ! leads to "Hello world", ~ to a loop, ? to digits."""

import json
import shutil

import gguf
import pytest

SEVEN = 3 + ord("7")  # the id of the likeliest digit
GREEDY = ["--temp", 0, "-n", 30]


def test_a_grammar_overrules_the_model(run):
    assert run("-p", "!", *GREEDY, "--grammar", 'root ::= "Hello" ("," | " there")').out in (
        "Hello,\n",
        "Hello there\n",
    )
    assert run("-p", "~", *GREEDY, "--grammar", 'root ::= ("tick" | "tock"){3}', "--ignore-eos").out == "ticktocktick\n"
    assert run("-p", "!", "--grammar", "").out == "Hello world\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_editors_save_them(run, tmp_path, encoding):
    (tmp_path / "g").write_text('# one\nroot ::= "é" end\nend ::= "."\n', encoding=encoding, newline="\r\n")
    assert run("-p", "!", "--grammar-file", tmp_path / "g").out == "é.\n"
    (tmp_path / "s").write_text('{\n"const": "é"\n}\n', encoding=encoding, newline="\r\n")
    assert run("-p", "!", "-jf", tmp_path / "s").out == '"é"\n'


@pytest.mark.parametrize("mode", [[], ["--raw"]])
def test_a_schema_gives_json_and_one_warning(run, mode):
    schema = {"items": {"type": "integer", "minimum": 5, "maximum": 6}, "minItems": 2, "maxItems": 2, "contains": {}}
    done = run("-p", "?", "-s", 1, "-j", json.dumps(schema), *mode)
    assert json.loads(done.out) in ([5, 5], [5, 6], [6, 5], [6, 6])
    assert done.err.count('"contains" is not enforced') == 1
    assert json.loads(run("-p", "!", *GREEDY, "-j", "{}", "-l", f"{3 + ord('}')}+9", *mode).out) == {}


def test_logit_bias(run):
    assert run("-p", "?", *GREEDY).out == "7" * 30 + "\n"
    assert run("-p", "?", *GREEDY, "-l", f"{SEVEN}-inf", "-l", f"{SEVEN + 1}+0.1").out == "8" * 30 + "\n"


def test_padding_at_the_end_of_a_tokenizer_is_never_drawn(run, scripted, tmp_path):
    padded = shutil.copy(scripted, tmp_path)
    types = gguf.GGUFReader(padded, "r+").fields["tokenizer.ggml.token_type"]
    types.parts[types.data[-1]][0] = gguf.TokenType.UNUSED
    flags = ["-p", "!", "-n", 3, "-l", f"{len(types.data) - 1}+1000"]
    assert run(*flags).out == "\rover" * 3 + "\n"
    assert run(*flags, "-m", padded).out == "Hello world\n"


def test_a_model_may_recommend_rarer_samplers(run, scripted_with, monkeypatch):
    def add_with_recommendations(writer, count):
        writer.add_uint32("llama.block_count", count)
        writer.add_sampling_sequence("min_p;xtc")
        writer.add_sampling_xtc_probability(1)
        writer.add_sampling_xtc_threshold(0.05)

    monkeypatch.setattr(gguf.GGUFWriter, "add_block_count", add_with_recommendations)
    flags = ["-m", scripted_with(), "-p", "?", *GREEDY]
    assert run(*flags).out == "9" * 30 + "\n"
    assert run(*flags, "--samplers", "temperature").out == "7" * 30 + "\n"


def test_dry_breaks_a_loop(run):
    dry = ["-p", "~", "--temp", 0, "-n", 8, "--dry-multiplier", 100]
    assert run(*dry).out == "ticktock" * 2 + "\n"
    assert run(*dry, "--dry-allowed-length", 3).out == "ticktock" * 2 + "tick\n"
    for change in (["--dry-sequence-breaker", r"\x6b"], ["--samplers", "top_k;temperature"], ["--sampling-seq", "et"]):
        assert run(*dry, *change).out == "ticktock" * 4 + "\n"
    assert run(*dry, "--dry-sequence-breaker", "k", "--dry-sequence-breaker", "none").out == "ticktock" * 2 + "\n"


@pytest.mark.parametrize(
    ("flags", "sevens"),
    [
        ("--xtc-probability 1 --xtc-threshold 0.05", [0]),
        ("--typical 0.5", [0]),
        ("--top-nsigma 0.001", [60]),
        ("--mirostat 2 --mirostat-ent 0 --mirostat-lr 0", [60]),
        ("--dynatemp-range 1 --dynatemp-exp 1000 --temp 0.001 --top-k 0 --min-p 0 --top-p 1", [60]),
        ("--adaptive-target 1 --adaptive-decay 0 --temp 0.05", range(58, 61)),
        ("", range(1, 20)),
    ],
)
def test_each_sampler_has_its_flags(run, flags, sevens):
    assert run("-p", "?", "-s", 1, "-n", 60, "--temp", 1, *flags.split()).out.count("7") in sevens


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--grammar", 'root ::= root "a"'], "rule 'root' is left-recursive"),
        (["--grammar-file", "missing.gbnf"], "missing.gbnf"),
        (["-j", "{"], "--json-schema: invalid JSON at line 1"),
        (["-j", '{"type": "text"}'], 'not "text"'),
        (["-j", "{}", "--grammar", 'root ::= "a"'], "not both"),
        (["-l", "5"], "--logit-bias: '5' is not"),
        (["-l", "5+1,"], "--logit-bias: '' is not"),
        (["-l", "5+"], "--logit-bias: '5+' is not"),
        (["-l", "99999+1"], "for token 99999"),
        (["--samplers", "top_k;tfs_z"], "unknown sampler 'tfs_z'"),
        (["--sampler-seq", "kk"], "listed twice"),
    ],
)
def test_mistakes_are_named(run, flags, words):
    done = run("-p", "!", *flags, check=False)
    assert done.returncode == 1 and words in done.err and done.out == ""
