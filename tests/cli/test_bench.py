"""puna bench and puna batched-bench: the tests that they run, and output that scripts for llama.cpp can read."""

import csv
import io
import json
import re
import shlex
import shutil
import sqlite3
import statistics
import subprocess
import sys

import gguf
import pytest

FIELDS = """build_commit build_number cpu_info gpu_info backends model_filename model_type model_size model_n_params
n_batch n_ubatch n_threads cpu_mask cpu_strict poll type_k type_v n_gpu_layers n_cpu_moe split_mode main_gpu
no_kv_offload flash_attn devices tensor_split tensor_buft_overrides load_mode embeddings no_op_offload no_host
fit_target fit_min_ctx n_prompt n_gen n_depth test_time avg_ns stddev_ns avg_ts stddev_ts"""


@pytest.fixture
def bench(puna, scripted):
    return lambda flags, model=scripted, **options: puna("bench", "-m", model, *flags.split(), **options)


def columns(rows, names):
    return [tuple(row[name] for name in names.split()) for row in rows]


def table(text):
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines() if line.startswith("|")]


def test_json_fields_and_statistics(bench, scripted):
    prompt, generation = json.loads(bench("-t 1 -r 3 -o json").out)
    assert list(prompt) == [*FIELDS.split(), "samples_ns", "samples_ts"]
    assert columns([prompt, generation], "n_prompt n_gen n_depth") == [(512, 0, 0), (0, 128, 0)]
    tensors = gguf.GGUFReader(scripted).tensors
    assert prompt["model_n_params"] == sum(tensor.n_elements for tensor in tensors)
    assert prompt["model_size"] == sum(tensor.n_bytes for tensor in tensors)
    assert prompt["n_ubatch"] > 0 and re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", prompt["test_time"])
    speeds = [512e9 / ns for ns in prompt["samples_ns"]]
    assert len(speeds) == 3 and prompt["samples_ts"] == pytest.approx(speeds)
    assert prompt["avg_ts"] == pytest.approx(statistics.mean(speeds))
    assert prompt["stddev_ts"] == pytest.approx(statistics.stdev(speeds))
    assert prompt["stddev_ns"] == pytest.approx(statistics.stdev(prompt["samples_ns"]), abs=1)


def test_lists_and_ranges_of_tests_share_one_engine(bench):
    done = bench("-t 1 -r 1 -p 2-8*2 -p 9 -n 1-5+4 -pg 3,4 -d 0,7 -o json")
    tests = [(2, 0), (4, 0), (8, 0), (9, 0), (0, 1), (0, 5), (3, 4)]
    assert columns(json.loads(done.out), "n_depth n_prompt n_gen") == [(d, *test) for d in (0, 7) for test in tests]
    assert re.findall(r"^context (\d+)", done.err, re.M) == ["16"]


def test_every_combination_runs(bench):
    done = bench("-t 1-2 -ub 4 -ctk f16,q8_0 -ub 8 -r 1 -p 16 -n 0 -fa 1 -mmp 0 -ngl auto -o jsonl")
    rows = [json.loads(line) for line in done.out.splitlines()]
    expected = [(ubatch, kind, threads) for ubatch in (4, 8) for kind in ("f16", "q8_0") for threads in (1, 2)]
    assert columns(rows, "n_ubatch type_k n_threads") == expected
    assert len(re.findall(r"^context ", done.err, re.M)) == 1


def test_variables_are_not_read(bench):
    (row,) = json.loads(bench("-t 1 -r 1 -p 16 -n 0 -o json", env={"LLAMA_ARG_CACHE_TYPE_K": "q8_0"}).out)
    assert row["type_k"] == "f16"


def test_markdown(bench):
    text = bench("-t 1 -r 2 -p 8 -n 2 -pg 8,2 -d 4 -dev none").out
    header, _, *rows = table(text)
    assert header == ["model", "size", "params", "backend", "threads", "dev", "test", "t/s"]
    assert [row[-2] for row in rows] == ["pp8 @ d4", "tg2 @ d4", "pp8+tg2 @ d4"]
    assert all(row[3] == "CPU" and re.fullmatch(r"\d+\.\d\d ± \d+\.\d\d", row[-1]) for row in rows)
    assert len({len(line) for line in text.splitlines()[:5]}) == 1
    assert re.search(r"\n\nbuild: \S+ \(\d+\)\n$", text)


def test_csv_and_sql_quote_their_values(bench, scripted, tmp_path):
    model = shutil.copy(scripted, tmp_path / 'it\'s "é".gguf')
    done = bench("-t 1 -r 1 -p 4 -n 2 -o sql -oe csv --log-disable", model)
    database = sqlite3.connect(":memory:")
    database.executescript(done.out)
    stored = database.execute("SELECT model_filename, n_gen FROM llama_bench").fetchall()
    assert stored == [(str(model), 0), (str(model), 2)]
    rows = list(csv.DictReader(io.StringIO(done.err)))
    assert list(rows[0]) == FIELDS.split()
    assert columns(rows, "model_filename n_gen") == [(str(model), "0"), (str(model), "2")]


def test_side_by_side_reads_the_result(build, scripted, shared):
    engine = f"{shlex.quote(str(build / 'puna'))} bench"
    flags = ["--puna", engine, "--peer", f"{engine} -fa 1", "--test", "-p 0 -n 4 -d 8", "--rounds", "1"]
    command = [sys.executable, shared / "tools" / "side_by_side.py", scripted, *flags]
    assert "x the best peer" in subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.mark.full
@pytest.mark.skipif(not shutil.which("llama-bench"), reason="llama-bench is not on PATH")
def test_llama_bench_runs_the_same_tests(bench, scripted):
    flags = "-t 1 -r 1 -p 4,8 -n 2 -pg 4,2 -d 0,4 -ub 4,8 -o json"
    theirs = json.loads(subprocess.check_output(["llama-bench", "-m", scripted, *flags.split()]))
    names = "model_size model_n_params n_ubatch n_threads type_k n_prompt n_gen n_depth"
    assert columns(json.loads(bench(flags).out), names) == columns(theirs, names)


def test_results_before_a_failure_stay_readable(bench):
    done = bench("-m /no/such.gguf -t 1 -r 1 -p 4 -n 0 -o json", check=False)
    assert done.returncode == 1 and "/no/such.gguf" in done.err and len(json.loads(done.out)) == 1


@pytest.mark.parametrize(
    "flags, prompts, n_kv", [("", 5, 5 * 93), ("-tgs", 5, 5 * 93), ("-pps", 1, 5 * 93), ("-pps -kvu", 1, 63 + 5 * 30)]
)
def test_batched_speeds_are_totals(puna, scripted, flags, prompts, n_kv):
    line = f"-npp 63 -ntg 30 -npl 5 --output-format jsonl {flags}"
    row = json.loads(puna("batched-bench", "-m", scripted, *line.split()).out)
    names = "n_kv_max n_batch n_ubatch flash_attn is_pp_shared n_gpu_layers n_threads n_threads_batch pp tg pl n_kv"
    assert list(row) == [*names.split(), "t_pp", "speed_pp", "t_tg", "speed_tg", "t", "speed"]
    assert columns([row], "pp tg pl n_kv") == [(63, 30, 5, n_kv)]
    tokens = [row[f"speed{phase}"] * row[f"t{phase}"] for phase in ("_pp", "_tg", "")]
    assert tokens == pytest.approx([63 * prompts, 150, 63 * prompts + 150], rel=0.02)


def test_batched_table_skips_what_exceeds_the_context(puna, scripted):
    done = puna("batched-bench", "-m", scripted, "-npp", "8,16", "-ntg", 4, "-npl", "1,4", "-c", 64)
    header, _, *rows = table(done.out)
    assert header == ["PP", "TG", "B", "N_KV", "T_PP s", "S_PP t/s", "T_TG s", "S_TG t/s", "T s", "S t/s"]
    assert [" ".join(row[:4]) for row in rows] == ["8 4 1 12", "8 4 4 48", "16 4 1 20"]
    assert "skipping PP 16, TG 4, B 4" in done.err
