"""The program under mpirun: serving, and every way in which a job can go wrong."""

import base64
import contextlib
import ctypes
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from conftest import BUILD, ROOT
from model.vision import towers
from server.kit import Server, wait_until
from split.conftest import MPI_ENV, SANITIZED
from split.test_features import scores

sys.path.append(str(ROOT / "bench"))
from two_hosts import two_hosts

waits = pytest.mark.skipif(SANITIZED, reason="mostly waits, and has run without the sanitizers")
PUNA = BUILD / "puna"
RUN = ["run", "--raw", "-p", "Once upon a time", "-n", "12", "--temp", "0", "-dev", "none", "-t", "1"]
GREEDY = {"prompt": list(range(300, 400)), "n_predict": 8, "temperature": 0, "n_probs": 3}
ENDLESS = {"prompt": [300], "n_predict": 4000, "ignore_eos": True}


class Job(Server):
    """A server of several ranks, which may end in any way."""

    def __init__(self, ranks, model, *flags):
        serve = [PUNA, "serve", "-m", model, "-dev", "none", "-t", "1", "-c", "8192", *flags]
        super().__init__(["mpirun", "-n", ranks, *serve], env=os.environ | MPI_ENV)
        self.ranks = {}
        for pid in Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children").read_text().split():
            found = re.search(rb"OMPI_COMM_WORLD_RANK=(\d+)", Path(f"/proc/{pid}/environ").read_bytes())
            self.ranks[int(found[1])] = int(pid)

    def stop(self):
        if self.process.poll() is None and hasattr(self, "ranks"):
            os.kill(self.ranks[0], signal.SIGTERM)
        try:
            self.process.wait(20)
        finally:
            self.process.terminate()
        assert "Sanitizer" not in self.log(), self.log()

    def stat(self, rank):
        """The fields after the name; none once the process is gone."""
        with contextlib.suppress(OSError):
            return Path(f"/proc/{self.ranks[rank]}/stat").read_text().rpartition(")")[2].split()
        return []

    def cpu_seconds(self):
        return sum(int(ticks) for rank in self.ranks for ticks in self.stat(rank)[11:13]) / os.sysconf("SC_CLK_TCK")

    def has_ended(self):
        return self.process.poll() is not None and all(self.stat(rank)[:1] in ([], ["Z"]) for rank in self.ranks)


def essence(reply):
    return reply["content"], reply["completion_probabilities"]


def test_a_job_serves_like_one_process_and_then_rests(mpirun, tiny):
    bodies = [GREEDY | {"prompt": list(range(first, first + 150))} for first in (300, 400, 500)]
    with Server([PUNA, "serve", "-m", tiny, "-dev", "none", "-t", "1"]) as alone:
        expected = [essence(alone.call("/completion", body)) for body in bodies]
    with Job(3, tiny) as job:
        with ThreadPoolExecutor() as pool:
            assert [essence(reply) for reply in pool.map(lambda b: job.call("/completion", b), bodies)] == expected
        again = job.call("/completion", bodies[0])
        assert essence(again) == expected[0] and again["timings"]["cache_n"] >= 128
        assert job.log().count("listening on") == 1

        before = job.cpu_seconds()
        time.sleep(1)
        assert job.cpu_seconds() - before < 0.5  # two ranks that spun would take a core between them
    assert job.process.returncode == 0, job.log()


@waits
@pytest.mark.parametrize(
    ("mode", "how"), [("tensor", signal.SIGKILL), ("layer", signal.SIGSTOP)], ids=["dies", "hangs"]
)
def test_a_lost_rank_gives_clients_an_error_and_ends_the_job(mpirun, tiny, mode, how):
    with Job(2, tiny, "-sm", mode, *(["--rank-timeout", "2"] if how == signal.SIGSTOP else [])) as job:
        whole = job.send("/completion", ENDLESS)
        stream = job.send("/completion", ENDLESS | {"stream": True}).getresponse()
        stream.readline()
        os.kill(job.ranks[1], how)
        reply = whole.getresponse()
        assert reply.status == 500 and "rank 1 has been silent" in json.load(reply)["error"]["message"]
        assert b"rank 1 has been silent" in stream.read()
        wait_until(job.has_ended)
        assert job.process.returncode != 0


@pytest.mark.full
def test_an_idle_job_ends_when_its_first_rank_hangs(mpirun, tiny):
    with Job(2, tiny, "--rank-timeout", "2") as job:
        os.kill(job.ranks[0], signal.SIGSTOP)
        wait_until(job.has_ended)
        assert job.process.returncode != 0 and "rank 0 has been silent" in job.log()


@pytest.mark.full
def test_a_rank_that_lives_but_never_ends_its_step(mpirun, tiny):
    """Like a debugger, this stops the rank's first thread alone."""
    seize, interrupt, detach = 0x4206, 0x4207, 17
    ptrace = ctypes.CDLL(None).ptrace
    with Job(2, tiny, "--rank-timeout", "1") as job:
        time.sleep(0.5)  # by then it is nearly always asleep, outside MPI
        if ptrace(seize, job.ranks[1], None, None) or ptrace(interrupt, job.ranks[1], None, None):
            pytest.skip("may not trace the rank")
        said = job.refusal("/completion", GREEDY, status=500)
        ptrace(detach, job.ranks[1], None, None)
        assert re.search("waited 30 s for rank 1|rank 1 has been silent", said)  # the second, if it was within MPI
        wait_until(job.has_ended)


def test_only_the_first_rank_reads_and_writes(mpirun, puna, tiny):
    flags = [word for word in RUN if word not in ("-p", "Once upon a time")]
    expected = puna(*flags, "-m", tiny, input=b"Once upon").out
    assert expected.strip() and mpirun("-n", 2, PUNA, *flags, "-m", tiny, input=b"Once upon").out == expected


@pytest.mark.parametrize(("name", "mode"), [("qwen2.5vl", "layer"), ("qwen3vl", "tensor")])
def test_every_rank_takes_images(mpirun, tmp_path, name, mode):
    """The first has positions on three axes, and the second gives embeddings to later layers too."""
    tower = towers.TOWERS[name]
    model = towers.write_tower(tmp_path, tower, towers.weights_of(name))
    images = [base64.b64encode(picture).decode() for picture in towers.pictures_of(tower.pictures)]
    body = GREEDY | {"prompt": {"prompt_string": "Hello <__media__>" * len(images), "multimodal_data": images}}
    flags = ["--quant", "f32", "-ctk", "f32", "-ctv", "f32", "-c", 512]
    with Server([PUNA, "serve", "-m", model, "-dev", "none", "-t", 1, *flags]) as alone:
        want = scores(alone.call("/completion", body))
    with Job(2, model, "-sm", mode, *flags) as job:
        assert abs(scores(job.call("/completion", body)) - want).max() <= (0.001 if mode == "tensor" else 0)


def test_bench_makes_a_split_for_each_setting(mpirun, tiny):
    flags = "-p 16 -n 2 -r 1 -t 1 -dev none -sm none,layer,tensor -ts 1/1,1/3 -o jsonl"
    rows = map(json.loads, mpirun("-n", 2, PUNA, "bench", "-m", tiny, *flags.split()).out.splitlines())
    settings = {(row["split_mode"], row["tensor_split"], row["n_gen"]) for row in rows if row["avg_ts"] > 0}
    assert len(settings) == 12


def refusal(mpirun, first, second):
    done = mpirun("-n", 1, *first, ":", "-n", 1, *second, check=False)
    assert done.returncode != 0 and not done.out
    return done.err


def test_a_rank_with_other_weights_is_refused(mpirun, tiny, tmp_path):
    changed = bytearray(tiny.read_bytes())
    changed[len(changed) // 2] ^= 1
    (other := tmp_path / "other.gguf").write_bytes(changed)
    assert "rank 1 has another model" in refusal(mpirun, [PUNA, *RUN, "-m", tiny], [PUNA, *RUN, "-m", other])


@waits
def test_a_rank_with_another_adapter_is_refused(mpirun, tiny, tmp_path):
    ranks = []
    for seed in "12":
        adapter = tmp_path / f"{seed}.gguf"
        make = [sys.executable, ROOT / "bench/synth_adapter.py", "tiny", "4", adapter, "--seed", seed]
        subprocess.run(make, check=True)
        ranks.append([PUNA, *RUN, "-m", tiny, "--lora", adapter])
    assert "rank 1 has another model" in refusal(mpirun, *ranks)


@waits
def test_a_rank_without_the_file_is_named(mpirun, tiny, tmp_path):
    said = refusal(mpirun, [PUNA, *RUN, "-m", tiny], [PUNA, *RUN, "-m", tmp_path / "absent.gguf"])
    assert re.search(r"rank 1: .*absent\.gguf", said)


@waits
def test_a_rank_of_another_version_is_refused(mpirun, puna, tiny, tmp_path):
    version = re.search(r"version: (\S+)", puna("--version").err)[1].encode()
    for name in ("puna", "libpuna-mpi.so"):
        copy = Path(shutil.copy(BUILD / name, tmp_path))
        copy.write_bytes(copy.read_bytes().replace(version + b"\0", b"9" + version[1:] + b"\0"))
    said = refusal(mpirun, [PUNA, *RUN, "-m", tiny], [tmp_path / "puna", *RUN, "-m", tiny])
    assert f"rank 1 runs Puna 9{version[1:].decode()}" in said


def test_without_the_module_only_a_job_is_lost(tiny, tmp_path):
    command = [shutil.copy(PUNA, tmp_path), *RUN, "-m", tiny]

    def run(*flags, **variables):
        environment = os.environ | variables
        return subprocess.run([*command, *flags], env=environment, input="", capture_output=True, errors="replace")

    in_step = {"SLURM_STEP_NUM_TASKS": "2", "SLURM_PROCID": "0"}
    assert "no mpi module" in run(**in_step).stderr
    expected = run().stdout
    assert expected and run("-sm", "none", **in_step).stdout == run("-dev", "CPU,CPU").stdout == expected


@pytest.mark.full
@pytest.mark.parametrize("mode", ["layer", "tensor"])
def test_across_two_network_namespaces(mpirun, tiny, mode):
    if os.geteuid() != 0 or not shutil.which("ip"):
        pytest.skip("needs root and iproute2")
    command = [PUNA, *RUN, "-m", tiny, "-sm", mode]
    with two_hosts() as launcher:
        far = subprocess.run([*launcher, *command], input=b"", capture_output=True, check=True, timeout=120)
    assert far.stdout.strip() and far.stdout == mpirun("-n", 2, *command).stdout
