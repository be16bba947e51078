"""Weights to quantise, and the codec tool."""

import numpy as np
from model.variants import noise

TYPES = ["F32", "F16", "BF16", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q4_K", "Q5_K", "Q6_K"]
BLOCK_TYPES = TYPES[3:]
CODEWORD_TYPES = ["IQ3_S", "IQ3_XXS", "IQ2_S", "IQ2_XS", "IQ2_XXS", "IQ1_S", "IQ1_M"]
MORE_TYPES = ["Q2_K", "Q3_K", "IQ4_NL", "IQ4_XS", "MXFP4", "NVFP4", "TQ1_0", "TQ2_0", *CODEWORD_TYPES]
# The gguf package cannot decode these. Each has its id, and the weights in a block of 18 bytes.
NEWEST_TYPES = {"Q1_0": (41, 128), "Q2_0": (42, 64)}
SEARCHED_TYPES = [*BLOCK_TYPES[1:], *MORE_TYPES, *NEWEST_TYPES]


def samples():
    a, b, c, d = (noise(name, (64, 512)) for name in "abcd")
    bell = (a + b + c) * np.float32(0.02)
    return {
        "uniform": a,
        "bell": bell,
        "heavy tails": bell * np.exp(d),
        "outliers": np.where(np.arange(512) % 97 == 0, 100 * bell, bell),
        "off centre": bell + np.float32(0.05),
        "small": bell * np.float32(0.01),
    }


def encode(tool, kind, weights, *importance_file):
    done = tool("codec")("encode", kind, *importance_file, input=weights.astype(np.float32).tobytes())
    return np.frombuffer(done.stdout, np.uint8)


def decode(tool, kind, blocks):
    return np.frombuffer(tool("codec")("decode", kind, input=blocks.tobytes()).stdout, np.float32)


def rms_error(tool, kind, blocks, weights, importance=1):
    misses = decode(tool, kind, blocks).astype(np.float64).reshape(weights.shape) - weights
    return np.sqrt(np.mean(importance * misses**2))


def uneven_importance(cols, name="importance"):
    return np.exp(1.5 * noise(name, (cols,)))
