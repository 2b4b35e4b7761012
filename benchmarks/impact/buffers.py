"""Creates the kinds of buffer that a launch can name. Each is 512 MiB, and has the same contents in every run."""

import cupy
import numpy as np

WORD_COUNT = 2**27
# The contents repeat with this period. It is prime, so that no two rows or tiles have equal contents.
PERIOD_WORDS = 4194301

GENERATORS_BY_KIND = {
    "zeros": lambda random: np.zeros(PERIOD_WORDS, np.float32),
    "floats": lambda random: random.uniform(0.5, 1.5, PERIOD_WORDS).astype(np.float32),
    "halves": lambda random: random.uniform(-0.5, 0.5, 2 * PERIOD_WORDS).astype(np.float16),
    "words": lambda random: random.integers(0, 2**32, PERIOD_WORDS, dtype=np.uint32),
    "indices": lambda random: random.integers(0, 2**10, PERIOD_WORDS, dtype=np.int32),
    "far_indices": lambda random: random.integers(0, 2**20, PERIOD_WORDS, dtype=np.int32),
}


def make_buffer(kind: str, seed: int):
    """Return a CuPy array of `kind`, or a null pointer if `kind` is "null"."""
    if kind == "null":
        return np.uint64(0)
    pattern = cupy.asarray(GENERATORS_BY_KIND[kind](np.random.default_rng(seed)).view(np.uint32))
    buffer = cupy.empty(WORD_COUNT, np.uint32)
    for start in range(0, WORD_COUNT, PERIOD_WORDS):
        buffer[start : start + PERIOD_WORDS] = pattern[: WORD_COUNT - start]
    return buffer
