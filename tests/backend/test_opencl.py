"""The OpenCL back end from outside. Without a GPU, it runs on PoCL."""

import os
import re

import pytest
from conftest import BUILD, SOFTWARE_GPUS

pytestmark = pytest.mark.skipif(not (BUILD / "libpuna-opencl.so").exists(), reason="this build has no OpenCL module")

# PoCL takes half a second to compile a kernel for a type and a size, and Vulkan's tests try the same kernels in more
# sizes. Embeddings show that reordered rows are decoded.
USUAL_CASES = [
    "embed/f16,embed/q4_0,embed/q8_0,embed/q4_k,embed/q5_k,embed/q6_k,embed/mxfp4",
    "select_rows,norm,elementwise,gate,pages/f16,candidates/33,candidates/4096",
    "matmul/q4_k/qkv,matmul/q6_k/qkv,matmul/q4_k/streamed,route/selection/given,experts/mixed/gpt-oss",
    "f16/mixed-runs,f16/spans",
]


@pytest.fixture(scope="module")
def device(puna):
    listing = puna("devices", env=SOFTWARE_GPUS).out
    if not (found := re.search(r"^  (OpenCL0): (.*)", listing, re.M)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(listing)
    return found


def check(puna, *flags, env=None):
    report = puna("check", "--device", "OpenCL0", *flags, env=env, timeout=3600).out
    assert re.search(r"^OpenCL0 +[1-9]\d* +0 +0 ", report, re.M), report  # passed, failed, declined


@pytest.mark.parametrize("cases", USUAL_CASES, ids=lambda cases: cases.split(",")[0])
def test_ops_match_the_reference(cases, puna, device):
    check(puna, "--filter", cases)


def test_a_device_without_the_optional_features(puna, device, tmp_path):
    env = {"PUNA_OPENCL_DISABLE": "dots,subgroups,ptx", "XDG_CACHE_HOME": str(tmp_path)}
    check(puna, "--filter", "matmul/q4_k/qkv", env=env)
    assert not list(tmp_path.glob("puna/kernels/*product_bytes*"))


@pytest.mark.full
def test_every_case_matches_the_reference(puna, device):
    check(puna)


def test_software_is_used_only_when_asked_for(puna, device):
    is_software = device[2].startswith(("pthread-", "cpu-"))
    assert ("OpenCL0" in puna("devices", env={"PUNA_SOFTWARE_GPUS": ""}).out) != is_software


def test_programs_are_kept_on_disk_and_a_damaged_file_is_replaced(puna, device, tmp_path):
    env = {"XDG_CACHE_HOME": str(tmp_path)}
    check(puna, "--filter", "select_rows/7", env=env)
    (kept,) = (tmp_path / "puna/kernels").iterdir()
    damaged = kept.read_bytes()[:-1]
    kept.write_bytes(damaged)
    check(puna, "--filter", "select_rows/7", env=env)
    assert kept.read_bytes() != damaged


@pytest.mark.parametrize("message", ["cannot load libOpenCL.so.1", "no OpenCL driver is installed"])
def test_a_missing_loader_or_driver_is_named(message, puna, device, tmp_path):
    if "load" in message:
        (tmp_path / "libOpenCL.so.1").touch()
    env = {
        "LD_LIBRARY_PATH": f"{tmp_path}:{os.environ.get('LD_LIBRARY_PATH', '')}",
        "OCL_ICD_VENDORS": str(tmp_path),
        "OCL_ICD_FILENAMES": "",
        "CUDA_VISIBLE_DEVICES": "",
    }
    listing = puna("devices", env=env).out
    assert re.search(r"^  CPU: ", listing, re.M) and "OpenCL0" not in listing
    assert message in listing or "Vulkan0" in listing
