"""How Vulkan and OpenCL are found, and how they keep compiled kernels."""

import os
import re

import pytest
from backend.drivers import check, is_software

LOADERS = {"Vulkan": "libvulkan.so.1", "OpenCL": "libOpenCL.so.1"}

pytestmark = pytest.mark.parametrize("api", LOADERS)


def test_software_is_used_only_when_asked_for(api, puna):
    assert is_software(puna, api) != (f"{api}0" in puna("devices", env={"PUNA_SOFTWARE_GPUS": ""}).out)


def test_kernels_are_kept_on_disk_and_a_damaged_file_is_replaced(api, puna, tmp_path):
    env = {"XDG_CACHE_HOME": str(tmp_path)}
    check(puna, api, "select_rows/7", env)
    (kept,) = (tmp_path / "puna/kernels").iterdir()
    damaged = kept.read_bytes()[:-1]
    kept.write_bytes(damaged)
    check(puna, api, "select_rows/7", env)
    assert kept.read_bytes() != damaged


@pytest.mark.parametrize("has_loader", [False, True])
def test_a_missing_loader_or_driver_is_named(api, has_loader, puna, tmp_path):
    is_software(puna, api)
    if not has_loader:
        (tmp_path / LOADERS[api]).touch()
    env = dict.fromkeys(("VK_ICD_FILENAMES", "VK_DRIVER_FILES"), str(tmp_path / "none.json"))
    env |= {"OCL_ICD_VENDORS": str(tmp_path), "OCL_ICD_FILENAMES": "", "CUDA_VISIBLE_DEVICES": ""}
    env["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("LD_LIBRARY_PATH")]))
    listing = puna("devices", env=env).out
    assert re.search(r"^  CPU: ", listing, re.M) and f"{api}0" not in listing
    assert (f"no {api} driver is installed" if has_loader else f"cannot load {LOADERS[api]}") in listing
