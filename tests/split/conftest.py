import functools
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from conftest import BUILD, ROOT, runner
from model.files import write_folder
from model.variants import VARIANTS, weights_of

# More ranks than cores must yield them, and Open MPI keeps some memory to the end.
MPI_ENV = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1", "OMPI_MCA_mpi_yield_when_idle": "1"}
MPI_ENV |= {"OMPI_MCA_rmaps_base_oversubscribe": "1", "OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,vader"}
MPI_ENV |= {"ASAN_OPTIONS": "detect_leaks=0"}
SANITIZED = "PUNA_SANITIZE:STRING=address" in (BUILD / "CMakeCache.txt").read_text()


@pytest.fixture(scope="session")
def mpirun():
    """Runs the launcher, like the fixture `puna`."""
    if not shutil.which("mpirun") or not (BUILD / "libpuna-mpi.so").exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Open MPI, and a build with its module")
    return functools.partial(runner("mpirun"), env=MPI_ENV, timeout=120)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    path = tmp_path_factory.mktemp("split") / "tiny.gguf"
    subprocess.run([sys.executable, ROOT / "bench/synth_model.py", "tiny", "Q4_K_M", path], check=True)
    return path


@pytest.fixture(scope="session")
def family(tmp_path_factory):
    return functools.cache(
        lambda name: write_folder(tmp_path_factory.mktemp("tiny"), VARIANTS[name].config, weights_of(name))
    )


@pytest.fixture(scope="session")
def results(tool, request):
    """What tools/split_logits.c gives for each model, and its log."""

    def run(models, mode="none", devices="CPU", shares="-", quant="f32", chunk=256, ranks=0):
        arguments = (mode, devices, shares, quant, chunk, *models)
        if ranks:
            done = request.getfixturevalue("mpirun")("-n", ranks, BUILD / "tests/split_logits", *arguments)
        else:
            done = tool("split_logits")(*arguments)
        assert not re.search("warning: (?!sums pass)", done.err), done.err
        arrays, at = [], 0
        for _ in models:
            count = int.from_bytes(done.stdout[at : at + 8], "little")
            arrays.append(np.frombuffer(done.stdout, np.float32, count, at + 8))
            assert count and np.isfinite(arrays[-1]).all()
            at += 8 + 4 * count
        return arrays, done.err

    return run
