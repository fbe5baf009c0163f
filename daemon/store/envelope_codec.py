"""Encodes envelopes as bytes: one line of JSON, then little-endian complex64 values.

In a sweep, the frequencies follow each other, and the JSON of all but the last ends with the values' size.
"""

from collections.abc import Iterator

import numpy as np
from pydantic_core import from_json, to_json

from lambwatch.models.waves.envelope import Envelopes


def encode_envelopes(*sweep: Envelopes) -> bytes:
    """Encode the envelopes of each frequency, rounding the values to single precision."""
    parts = []
    for envelopes in sweep:
        path_fields = [
            array.tolist()
            for array in (envelopes.noise_variance, envelopes.unclipped_counts, envelopes.has_arrival)
        ]
        body = envelopes.values.astype("<c8").tobytes()
        header = [envelopes.paths, envelopes.frequency_hz, envelopes.duration_s, *path_fields]
        parts += [to_json(header if envelopes is sweep[-1] else [*header, len(body)]), b"\n", body]
    return b"".join(parts)


def decode_envelopes(blob: bytes) -> Envelopes:
    """Decode the first frequency in the result of `encode_envelopes`."""
    return next(_iterate_envelopes(blob))


def decode_sweep(blob: bytes) -> tuple[Envelopes, ...]:
    """Decode every frequency in the result of `encode_envelopes`."""
    return tuple(_iterate_envelopes(blob))


def _iterate_envelopes(blob: bytes) -> Iterator[Envelopes]:
    header, _, body = blob.partition(b"\n")
    paths, frequency_hz, duration_s, *fields = from_json(header)
    path_fields, (byte_count,) = fields[:3], fields[3:] or [len(body)]
    values = np.frombuffer(body[:byte_count], "<c8").reshape(len(paths), -1).astype(np.complex128)
    yield Envelopes(tuple(paths), frequency_hz, duration_s, values, *map(np.array, path_fields))
    if byte_count < len(body):
        yield from _iterate_envelopes(body[byte_count:])
