"""Decoders and encoders against the gguf package and llama.cpp."""

import ctypes
import hashlib

import gguf
import numpy as np
import pytest
from quant.samples import BLOCK_TYPES, MORE_TYPES, TYPES, decode, encode, rms_error, samples

from model import llama_cpp

Kind = gguf.GGMLQuantizationType


@pytest.mark.parametrize("kind", TYPES + MORE_TYPES)
def test_any_bytes_decode_as_in_the_gguf_package(kind, tool):
    blocks = np.frombuffer(hashlib.shake_128(b"blocks").digest(2051 * gguf.GGML_QUANT_SIZES[Kind[kind]][1]), np.uint8)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(decode(tool, kind, blocks), gguf.dequantize(blocks, Kind[kind]))


@pytest.mark.parametrize("kind", ["F32", "F16", "BF16"])
def test_floats_round_to_nearest(kind, tool):
    weights = np.concatenate(list(samples().values()))
    assert encode(tool, kind, weights).tobytes() == gguf.quantize(weights, Kind[kind]).tobytes()


@pytest.mark.parametrize("kind", ["Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1"])
def test_error_is_no_higher_than_the_gguf_packages(kind, tool):
    for name, weights in samples().items():
        theirs = rms_error(tool, kind, gguf.quantize(weights, Kind[kind]), weights)
        assert rms_error(tool, kind, encode(tool, kind, weights), weights) <= theirs, name


@pytest.mark.parametrize(("kind", "simpler"), [("Q4_K", "Q4_1"), ("Q5_K", "Q5_1"), ("Q6_K", "Q5_1")])
def test_k_types_are_as_good_as_a_simpler_type(kind, simpler, tool):
    weights = samples()["bell"]
    limit = rms_error(tool, simpler, gguf.quantize(weights, Kind[simpler]), weights) * (0.5 if kind == "Q6_K" else 1)
    assert rms_error(tool, kind, encode(tool, kind, weights), weights) < limit


@pytest.mark.parametrize("kind", BLOCK_TYPES)
def test_flat_and_extreme_blocks(kind, tool):
    for value in (0, 1e-30, 0.37, -0.37, 5000):
        weights = np.full(256, value, np.float32)
        np.testing.assert_allclose(decode(tool, kind, encode(tool, kind, weights)), weights, rtol=0.004, atol=1e-20)
    for value in (np.nan, np.inf, -3e38):
        weights = samples()["bell"][0].copy()
        weights[5] = value
        np.testing.assert_allclose(decode(tool, kind, encode(tool, kind, weights))[256:], weights[256:], atol=0.02)


@pytest.mark.full
@pytest.mark.parametrize("kind", BLOCK_TYPES)
def test_error_is_no_higher_than_llama_cpps(kind, tool):
    ggml = llama_cpp.library("ggml-base")
    for name, weights in samples().items():
        ours = encode(tool, kind, weights)
        theirs = np.empty_like(ours)
        pointers = (array.ctypes.data_as(ctypes.c_void_p) for array in (weights, theirs))
        ggml.ggml_quantize_chunk(Kind[kind].value, *pointers, *map(ctypes.c_int64, (0, *weights.shape)), None)
        ratio = rms_error(tool, kind, ours, weights) / rms_error(tool, kind, theirs, weights)
        print(f"{kind} {name}: {ratio:.3f} of llama.cpp's error")
        assert ratio <= 1, name
