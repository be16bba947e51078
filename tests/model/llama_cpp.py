"""llama.cpp as a reference, from the installation that LLAMA_CPP names.

As a script, MODEL ADAPTER SCALE TOKEN... writes its logits. That keeps its threads and libraries apart from PyTorch's.
"""

import ctypes
import os
import re
import subprocess
import sys
from ctypes import POINTER, c_float, c_int8, c_int32, c_void_p
from pathlib import Path

import numpy as np
import pytest

# From 32 tokens on, a build with BLAS expands the weights and skips the quantised kernels that are being compared.
CHUNK = 16


def prefix():
    if not os.environ.get("LLAMA_CPP"):
        pytest.skip("set LLAMA_CPP to a llama.cpp installation, such as conda-forge's")
    return Path(os.environ["LLAMA_CPP"])


def need_b10470():
    """For what conda-forge's b9222 reads wrongly or not at all. That one reports no build number."""
    done = subprocess.run([prefix() / "bin" / "llama-perplexity", "--version"], capture_output=True, text=True)
    found = re.search(r"build (\d+)", done.stdout + done.stderr)
    if not found or int(found[1]) < 10470:
        pytest.skip("needs llama.cpp b10470 or later")


def library(name):
    path = prefix() / "lib" / f"lib{name}.so"
    return ctypes.CDLL(str(path if path.exists() else prefix() / "bin" / path.name))


def run(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True)
    assert done.returncode == 0, done.stderr.decode(errors="replace")[-2000:]
    return done.stdout


def quantize(source, target, mix):
    """The mix "TYPE-layers" keeps the embeddings, and so a tied output matrix, in F16."""
    options = ["--token-embedding-type", "f16"] if mix.endswith("-layers") else []
    run(prefix() / "bin" / "llama-quantize", *options, source, target, mix.removesuffix("-layers"), 1)
    return target


def logits(model, tokens, adapter="", scale=1):
    prefix()
    raw = run(sys.executable, __file__, model, adapter, scale, *tokens)
    return np.frombuffer(raw, np.float32).reshape(len(tokens), -1)


class Options(ctypes.Structure):
    """Room for either options struct, whose fields change between releases."""

    _fields_ = [("opaque", ctypes.c_uint64 * 64)]


class Batch(ctypes.Structure):
    _fields_ = [("n_tokens", c_int32), ("others", c_void_p * 5), ("logits", POINTER(c_int8))]


def write_logits(path, adapter_path, scale, tokens):
    llama = library("llama")

    def call(name, result, *args):
        function = getattr(llama, f"llama_{name}")
        function.restype = result
        value = function(*args)
        return c_void_p(value) if result is c_void_p else value

    call("backend_init", None)
    model = call("model_load_from_file", c_void_p, os.fsencode(path), call("model_default_params", Options))
    assert model
    context = call("init_from_model", c_void_p, model, call("context_default_params", Options))
    call("set_n_threads", None, context, 1, 1)
    if adapter_path:
        adapter = call("adapter_lora_init", c_void_p, model, os.fsencode(adapter_path))
        assert adapter
        call("set_adapters_lora", c_int32, context, ctypes.byref(adapter), ctypes.c_size_t(1), (c_float * 1)(scale))
    vocab = call("vocab_n_tokens", c_int32, call("model_get_vocab", c_void_p, model))
    for at in range(0, len(tokens), CHUNK):
        chunk = (c_int32 * len(tokens[at : at + CHUNK]))(*tokens[at : at + CHUNK])
        batch = call("batch_get_one", Batch, chunk, len(chunk))
        batch.logits = (c_int8 * CHUNK)(*[1] * CHUNK)
        assert call("decode", c_int32, context, batch) == 0
        rows = call("get_logits", POINTER(c_float), context)
        sys.stdout.buffer.write(ctypes.string_at(rows, 4 * vocab * len(chunk)))


if __name__ == "__main__":
    write_logits(sys.argv[1], sys.argv[2], float(sys.argv[3]), [int(token) for token in sys.argv[4:]])
