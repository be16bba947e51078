"""What the tests of the portable GPU back end's drivers share. `api` is Vulkan or OpenCL."""

import os
import re

import pytest
from conftest import BUILD, SOFTWARE_GPUS


def is_software(puna, api):
    """Of the API's first device. Skips the test if there is none, or in CI fails it."""
    if not (BUILD / f"libpuna-{api.lower()}.so").exists():
        pytest.skip(f"this build has no {api} module")
    listing = puna("devices", env=SOFTWARE_GPUS).out
    if not (found := re.search(rf"^  {api}0: (.*)", listing, re.M)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(listing)
    return found[1].startswith(("llvmpipe", "pthread-", "cpu-"))


def check(puna, api, cases=None, env=None):
    is_software(puna, api)
    report = puna("check", "--device", f"{api}0", *(["--filter", cases] if cases else []), env=env, timeout=3600).out
    assert re.search(rf"^{api}0 +[1-9]\d* +0 +0 ", report, re.M), report  # passed, failed, declined
