"""Decoders and encoders against the gguf package and llama.cpp."""

import ctypes
import hashlib
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np
import pytest
from quant.samples import (
    BLOCK_TYPES,
    CODEWORD_TYPES,
    MORE_TYPES,
    NEWEST_TYPES,
    SEARCHED_TYPES,
    TYPES,
    decode,
    encode,
    rms_error,
    samples,
    uneven_importance,
)

from model import llama_cpp

Kind = gguf.GGMLQuantizationType


@pytest.mark.parametrize("kind", TYPES + MORE_TYPES)
def test_any_bytes_decode_as_in_the_gguf_package(kind, tool):
    blocks = np.frombuffer(hashlib.shake_128(b"blocks").digest(515 * gguf.GGML_QUANT_SIZES[Kind[kind]][1]), np.uint8)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(decode(tool, kind, blocks), gguf.dequantize(blocks, Kind[kind]))


@pytest.mark.parametrize("kind", ["F32", "F16", "BF16"])
def test_floats_round_to_nearest(kind, tool):
    weights = np.concatenate(list(samples().values()))
    assert encode(tool, kind, weights).tobytes() == gguf.quantize(weights, Kind[kind]).tobytes()


@pytest.mark.parametrize("kind", ["Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "MXFP4", "TQ1_0", "TQ2_0"])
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


@pytest.mark.parametrize("kind", [*MORE_TYPES, *NEWEST_TYPES])
def test_zeros_and_damage_stay_in_their_blocks(kind, tool):
    clean = samples()["bell"][0, :256]
    weights = np.stack([0 * clean, 1e-30 * clean, clean, clean, clean, clean])
    weights[2:5, 5] = np.nan, np.inf, -3e38
    rounded = decode(tool, kind, encode(tool, kind, weights)).reshape(weights.shape)
    np.testing.assert_allclose(rounded[:2], 0, atol=1e-20)
    np.testing.assert_array_equal(rounded[5], decode(tool, kind, encode(tool, kind, clean)))


@pytest.mark.parametrize("kind", ["TQ1_0", "TQ2_0", "Q2_0", "Q1_0", "MXFP4", "NVFP4"])
def test_weights_trained_for_a_type_pass_unchanged(kind, tool):
    bell = samples()["bell"][:8]
    values = {"Q1_0": [-1, 1], "MXFP4": [0, 1, -2, 3, -4, 6, 8, -12], "NVFP4": [0, 1, -2, 3, -4, 6, 8, -12]}.get(
        kind, [-1, 0, 1]
    )
    weights = np.float32(values)[(abs(bell) * 1e5).astype(int) % len(values)] / 64
    np.testing.assert_array_equal(decode(tool, kind, encode(tool, kind, weights)), weights.ravel())


@pytest.mark.parametrize("kind", ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "MXFP4"])
def test_weights_rounded_by_the_gguf_package_pass_unchanged(kind, tool):
    weights = gguf.dequantize(gguf.quantize(samples()["heavy tails"][:9], Kind[kind]), Kind[kind])
    np.testing.assert_array_equal(decode(tool, kind, encode(tool, kind, weights)), weights.ravel())


@pytest.mark.parametrize("kind", SEARCHED_TYPES)
def test_error_suits_the_bits_and_falls_with_importance(kind, tool, tmp_path):
    weights, importance = samples()["bell"][:16], uneven_importance(512)
    importance.tofile(tmp_path / "importance")
    plain, weighted = encode(tool, kind, weights), encode(tool, kind, weights, tmp_path / "importance")
    # No code does better on a normal distribution than 2^-bits.
    limit = weights.std() * 2 ** -(8 * plain.size / weights.size)
    assert rms_error(tool, kind, plain, weights) < 2.3 * limit
    assert rms_error(tool, kind, weighted, weights, importance) < rms_error(tool, kind, plain, weights, importance)


@pytest.mark.parametrize("kind", CODEWORD_TYPES)
def test_codewords_are_the_nearest(kind, tool, tmp_path):
    """Tries the whole book in place of each codeword, with its signs, shift and scale held."""
    weights, importance = samples()["heavy tails"][:2, :256], uneven_importance(256)
    importance.tofile(tmp_path / "importance")
    rounded = gguf.dequantize(encode(tool, kind, weights, tmp_path / "importance"), Kind[kind])
    quant = getattr(gguf.quants, kind)
    book = quant.grid.reshape(quant.grid_shape)
    book = np.concatenate([book + 0.125, book - 0.125]) if "IQ1" in kind else book
    chosen = best = 0
    for x, y, cost in zip(
        *(a.reshape(-1, book.shape[1]) for a in (weights, rounded, np.tile(importance, 2))), strict=True
    ):
        signed = book if "IQ1" in kind else book * np.sign(y)
        scales = signed @ y / (signed**2).sum(axis=1)
        fits = np.flatnonzero(np.isclose(signed * scales[:, None], y, rtol=1e-5, atol=0).all(axis=1) & (scales > 0))
        chosen += cost @ (x - y) ** 2
        # Parallel codewords leave the scale in doubt, and the search held one of them.
        best += max(
            ((x - scales[i] * np.array_split(signed, 1 + ("IQ1" in kind))[i // 2048]) ** 2 @ cost).min() for i in fits
        )
    # The block's scale is refitted once the codewords are chosen.
    assert chosen < best * (1.08 if "IQ1" in kind else 1.03)


def test_the_codebooks_are_what_the_script_writes():
    root = Path(__file__).parents[2]
    written = subprocess.run([sys.executable, root / "scripts/make_codebooks.py"], capture_output=True, check=True)
    assert written.stdout == (root / "src/quant/codewords.h").read_bytes()


def ggml_with(kind):
    """llama.cpp's library, and the id of the type."""
    ggml = llama_cpp.library("ggml-base")
    if not hasattr(ggml, f"dequantize_row_{kind.lower().replace('_k', '_K')}"):
        pytest.skip(f"this llama.cpp lacks {kind}")
    return ggml, NEWEST_TYPES[kind][0] if kind in NEWEST_TYPES else Kind[kind].value


def pointer(array):
    return None if array is None else array.ctypes.data_as(ctypes.c_void_p)


@pytest.mark.full
@pytest.mark.parametrize("kind", NEWEST_TYPES)
def test_any_bytes_decode_as_in_llama_cpp(kind, tool):
    blocks = np.frombuffer(hashlib.shake_128(b"blocks").digest(515 * 18), np.uint8)
    theirs = np.empty(515 * NEWEST_TYPES[kind][1], np.float32)
    ggml_with(kind)[0][f"dequantize_row_{kind.lower()}"](pointer(blocks), pointer(theirs), ctypes.c_int64(theirs.size))
    np.testing.assert_array_equal(decode(tool, kind, blocks), theirs)


@pytest.mark.full
@pytest.mark.parametrize("kind", ["Q8_0", *(kind for kind in SEARCHED_TYPES if kind != "Q1_0")])
def test_error_is_no_higher_than_llama_cpps(kind, tool, tmp_path):
    ggml, type_id = ggml_with(kind)
    uneven_importance(512).tofile(tmp_path / "importance")
    cases = [(uneven_importance(512), [tmp_path / "importance"])] + ([] if kind in CODEWORD_TYPES else [(None, [])])
    for importance, argument in cases:
        ratios = {}
        for name, weights in samples().items():
            weights = weights[:16]
            ours = encode(tool, kind, weights, *argument)
            theirs = np.empty_like(ours)
            sizes = map(ctypes.c_int64, (0, *weights.shape))
            ggml.ggml_quantize_chunk(type_id, pointer(weights), pointer(theirs), *sizes, pointer(importance))
            errors = [
                rms_error(tool, kind, b, weights, 1 if importance is None else importance) for b in (ours, theirs)
            ]
            ratios[name] = round(float(errors[0] / errors[1]), 3)
        print(kind, ratios)
        assert max(ratios.values()) <= 1.03 and np.mean(list(ratios.values())) <= 1.001, ratios
