"""Creates independent random number generators from shared seeds."""

import zlib

import numpy as np


def create_rng(stream_name: str, *seeds: int) -> np.random.Generator:
    """Return a generator that is independent of those with the same `seeds` and another `stream_name`.

    `stream_name` is part of the seed, so changing it changes the simulated output.
    """
    return np.random.default_rng([zlib.crc32(stream_name.encode()), *(seed % 2**64 for seed in seeds)])
