"""scripts/run, in a copy whose build tools are stand-ins that record how they were called."""

import os
import shutil
import subprocess

import pytest
from conftest import ROOT


class Checkout:
    def __init__(self, folder):
        self.folder = folder
        shutil.copytree(ROOT / "scripts", folder / "a checkout/scripts")
        self.write("a checkout/build/puna", 'printf "%s\\n" "$PWD" "$@"; cat')
        for name in ("cmake", "apt-get", "sudo"):
            self.tool(name, f'echo {name} "$@" >>"{folder}/calls"; echo chatter; cat')
        for name, body in {"id": "echo 0", "nvidia-smi": "exit 9", "pkg-config": "", "ninja": "", "nvcc": ""}.items():
            self.tool(name, body)

    def write(self, path, body):
        (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / path).write_text(f"#!/bin/sh\n{body}\n")
        (self.folder / path).chmod(0o755)

    def tool(self, name, body):
        self.write(f"tools/{name}", body)

    def run(self, *args):
        env = {name: value for name, value in os.environ.items() if not name.startswith("PUNA_")}
        env["PATH"] = f"{self.folder}/tools:{env['PATH']}"
        command = ["a checkout/scripts/run", *args]
        done = subprocess.run(command, cwd=self.folder, env=env, input="piped\n", capture_output=True, text=True)
        done.calls = (self.folder / "calls").read_text()
        return done


@pytest.fixture
def checkout(tmp_path):
    return Checkout(tmp_path)


def test_the_program_gets_the_arguments_the_folder_and_both_streams(checkout):
    done = checkout.run("-p", "two  words *", "")
    assert done.stdout.split("\n") == [str(checkout.folder), "run", "-p", "two  words *", "", "piped", ""]
    assert done.stderr == "" and "apt-get" not in done.calls and "-DPUNA_CUDA=OFF" in done.calls


@pytest.mark.parametrize(("user", "command"), [(0, "apt-get"), (1000, "sudo")])
def test_installs_only_what_is_missing_and_says_so(checkout, user, command):
    checkout.tool("pkg-config", '[ "$2" != jansson ]')
    checkout.tool("id", f"echo {user}")
    done = checkout.run()
    (install,) = (call for call in done.calls.splitlines() if " install " in call)
    assert install.startswith(command) and install.endswith("--no-install-recommends libjansson-dev")
    assert done.stderr == "Installing missing packages with apt-get: libjansson-dev\n"
    assert done.stdout.endswith("run\npiped\n")


def test_builds_for_the_local_gpu(checkout):
    checkout.tool("nvidia-smi", "echo 'GPU 0: NVIDIA H100'")
    assert "-DPUNA_CUDA=ON -DPUNA_CUDA_ARCH=native" in checkout.run().calls


def test_a_failed_build_is_shown_and_nothing_old_is_run(checkout):
    checkout.tool("cmake", f'touch "{checkout.folder}/calls"; [ "$1" != --build ] || {{ echo bad line; exit 1; }}')
    done = checkout.run()
    assert done.returncode == 1 and done.stdout == "" and "bad line\nerror: the build failed" in done.stderr
