"""The Vulkan back end from outside. Without a GPU, it runs on Mesa's lavapipe."""

import os
import re

import pytest
from conftest import BUILD, SOFTWARE_GPUS

pytestmark = pytest.mark.skipif(not (BUILD / "libpuna-vulkan.so").exists(), reason="this build has no Vulkan module")

# Software spends most of its time compiling a kernel for each type and size. So every type is decoded, by `embed`, but
# only some go through each kind of product, and attention runs with some sizes.
USUAL_CASES = [
    "embed,select_rows,norm,elementwise,gate,pages,head_matmul,candidates/33,candidates/4096,candidates/50257",
    "matmul/q4_k,matmul/f32,matmul/f16/odd-parts,matmul/mxfp4/huge-weights,matmul/q6_k/1003x32",
    "route/selection,route/8-of-128,route/ties-and-nan,experts/q4_k,experts/mixed/gpt-oss,experts/mixed/128,"
    "experts/mixed/streamed,expert_matmul/f16,layer/llama-q4_k,layer/op-by-op",
    "rope_store/f16,layer-norm-on-q,page-edge,f16/mixed-runs,f16/deep,f16/spans,f16/spans-ignored,f16/window-7,"
    "f16/chunks,f16/two-sided,f16/sinks,f16/capped-small,f16/head-10,f16/latent-48,f16/sharp",
    "index/q8_0,index/one-head-ties,sparse_attention/long-list,sparse_attention/long-stride,mix_streams,stream_weights,"
    "compress,conv,scan/odd,delta/odd,delta/small",
]


@pytest.fixture(scope="module")
def device(puna):
    listing = puna("devices", env=SOFTWARE_GPUS).out
    if not (found := re.search(r"^  (Vulkan0): (.*)", listing, re.M)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(listing)
    return found


def check(puna, *flags, env=None):
    report = puna("check", "--device", "Vulkan0", *flags, env=env, timeout=3600).out
    assert re.search(r"^Vulkan0 +[1-9]\d* +0 +0 ", report, re.M), report  # passed, failed, declined


@pytest.mark.parametrize("cases", USUAL_CASES, ids=lambda cases: cases.split(",")[0])
def test_ops_match_the_reference(cases, puna, device):
    check(puna, "--filter", cases)


def test_a_device_without_the_optional_features(puna, device):
    env = {"PUNA_VULKAN_DISABLE": "dots,matrices,unified"}
    check(puna, "--filter", "matmul/q4_k/qkv,matmul/q4_k/streamed,pages/f16", env=env)


@pytest.mark.full
def test_every_case_matches_the_reference(puna, device):
    check(puna)


def test_software_is_used_only_when_asked_for(puna, device):
    assert ("Vulkan0" in puna("devices", env={"PUNA_SOFTWARE_GPUS": ""}).out) == ("llvmpipe" not in device[2])


def test_pipelines_are_kept_on_disk_and_a_damaged_file_is_replaced(puna, device, tmp_path):
    env = {"XDG_CACHE_HOME": str(tmp_path)}
    check(puna, "--filter", "select_rows/7", env=env)
    (kept,) = (tmp_path / "puna/kernels").iterdir()
    damaged = kept.read_bytes()[:-1]
    kept.write_bytes(damaged)
    check(puna, "--filter", "select_rows/7", env=env)
    assert kept.read_bytes() != damaged


@pytest.mark.parametrize("message", ["cannot load libvulkan.so.1", "no Vulkan driver is installed"])
def test_a_missing_loader_or_driver_is_named(message, puna, device, tmp_path):
    if "load" in message:
        (tmp_path / "libvulkan.so.1").touch()
    env = {
        "LD_LIBRARY_PATH": str(tmp_path),
        "VK_ICD_FILENAMES": str(tmp_path / "none.json"),
        "CUDA_VISIBLE_DEVICES": "",
    }
    env["VK_DRIVER_FILES"] = env["VK_ICD_FILENAMES"]
    listing = puna("devices", env=env).out
    assert re.search(r"^  CPU: ", listing, re.M) and "Vulkan0" not in listing
    assert message in listing or "OpenCL0" in listing
