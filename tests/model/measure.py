"""How far logits are from a reference."""

import numpy as np

# The CPU rounds keys and values to F16. A GPU may round all activations to BF16.
TOLERANCE, GPU_TOLERANCE = 0.004, 0.03


def row_errors(got, want):
    """For each row, the RMS difference over the spread of the row."""
    assert got.shape == want.shape and np.isfinite(got).all()
    want = want.astype(np.float32)
    return np.sqrt(np.mean((got - want) ** 2, axis=1)) / want.std(axis=1)


def rms_error(got, want):
    return np.sqrt(np.mean((got - want) ** 2))


def centre(logits):
    """Takes out a shift of a whole row, which changes no probability and in GPT-2 dwarfs other errors."""
    return logits - logits.mean(axis=1, keepdims=True)


def centred_rms_error(got, want):
    return rms_error(centre(got), centre(want))


def median_row_error(got, want):
    return np.median(row_errors(centre(got), centre(want)))


def log_softmax(logits):
    shifted = logits - logits.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))


def divergence(got, want):
    """The mean Kullback-Leibler divergence of the predictions, in nats."""
    got, want = log_softmax(got), log_softmax(want)
    return np.mean(np.sum(np.exp(want) * (want - got), axis=1))
