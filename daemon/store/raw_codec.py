"""Lossless encoding of scans and images: one line of JSON, then a Zstandard frame for each array.

A digitiser produces few distinct levels, whatever its step and offset. The levels are stored once, in a
table, and each sample as its index in that table. For evenly spaced levels, the table holds only the lowest
level and the step. Other data, such as an average, is stored as it is.

Each array is delta-encoded, offset by a bias, split into byte planes and compressed. The JSON line holds
`[metadata, layouts]`, where a layout is `[dtype, shape, byte count, bias, uncompressed byte count]`. The last
two are 0 if absent. Only release 0.2.0 wrote uncompressed bytes, which precede the frame.
"""

import json
import math
import threading
from collections.abc import Sequence
from compression import zstd
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lambwatch.daemon.store.reader import RawKind
from lambwatch.drivers.camera import Image
from lambwatch.drivers.pzt import Scan
from lambwatch.models.jit import ensure_contiguous, jit_holding_gil, jit_releasing_gil
from lambwatch.models.waves.clipping import find_extremes

Array = NDArray[Any]
EncodedRawData = list[tuple[RawKind, bytes]]

_STEP_SAMPLE_COUNT = 256
_MAX_INDEX = 65_535
_MAX_FINITE_SCALE = 1e30
_TABLE_SIZE_MARGIN = 1.002
# Small differences of either sign then share a high byte of 0.
_DELTA_BIAS = 128
# Noise has few repeats to find. A small hash table halves the time, and gives the same size.
_ZSTD_OPTIONS: dict[int, int] = {
    zstd.CompressionParameter.compression_level: 1,
    zstd.CompressionParameter.hash_log: 10,
}
_HEADER_ENCODER = json.JSONEncoder(default=float)


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.compressor = zstd.ZstdCompressor(options=_ZSTD_OPTIONS)
        """Reused, because creating one takes longer than compressing a drive record."""


_thread_state = _ThreadState()


def encode_raw_data(scans: Sequence[Scan], image: Image | None) -> EncodedRawData:
    """Encode an inspection's scans and its image, if any."""
    blobs: EncodedRawData = [("scan", encode_scan(scan)) for scan in scans]
    return [*blobs, ("image", encode_image(image))] if image else blobs


def encode_scan(scan: Scan) -> bytes:
    signal_arrays = _index_levels(scan.signals)
    drive_arrays = [] if scan.drive is None else _index_levels(scan.drive)
    metadata = [scan.paths, scan.sample_rate_hz, scan.frequency_hz, scan.temperature_c, len(signal_arrays)]
    return _encode_arrays(metadata, signal_arrays + drive_arrays)


def decode_scan(blob: bytes) -> Scan:
    """Decode a scan. A corrupt blob raises `ValueError`, `IndexError` or `zstd.ZstdError`."""
    (paths, *metadata, signal_array_count), arrays = _decode_arrays(blob)
    signal_arrays, drive_arrays = arrays[:signal_array_count], arrays[signal_array_count:]
    drive = _restore_levels(*drive_arrays) if drive_arrays else None
    return Scan(tuple(paths), _restore_levels(*signal_arrays), drive, *metadata)


def encode_image(image: Image) -> bytes:
    return _encode_arrays([image.mm_per_px], [image.pixels])


def decode_image(blob: bytes) -> Image:
    (mm_per_px,), (pixels,) = _decode_arrays(blob)
    return Image(pixels, mm_per_px)


def _index_levels(values: Array) -> list[Array]:
    """Return `[indices, table]`, or `[values]` if a table cannot reproduce the values exactly."""
    if values.dtype != np.float32 or values.size <= 2 * _STEP_SAMPLE_COUNT:
        return [values]
    samples = ensure_contiguous(values).reshape(-1)
    low, high = find_extremes(samples)
    if not 0 < (span := high - low) < _MAX_FINITE_SCALE:
        return [values]
    # The smallest step in the low-amplitude end of a record is the digitiser's. An underestimate is harmless.
    step = _find_min_step(np.sort(samples[-_STEP_SAMPLE_COUNT:]), span)
    if span <= _MAX_INDEX * step:
        indices, is_exact = _index_uniform_levels(samples, low, step)
        if is_exact:
            return [indices.reshape(values.shape), np.array([low, step])]
    max_index = min(math.ceil(_TABLE_SIZE_MARGIN * span / step), _MAX_INDEX)
    scale = np.float32(min(max_index / span, _MAX_FINITE_SCALE))
    indices, table, is_exact = _build_level_table(samples, np.float32(low), scale, max_index)
    return [indices.reshape(values.shape), table] if is_exact else [values]


@jit_holding_gil
def _find_min_step(sorted_values: Array, step: float) -> float:
    """Return the smallest positive difference between neighbours, or `step` if that is smaller."""
    for i in range(1, len(sorted_values)):
        if sorted_values[i] > sorted_values[i - 1]:
            step = min(step, sorted_values[i] - sorted_values[i - 1])
    return step


@jit_holding_gil
def _index_uniform_levels(values: Array, low: float, step: float) -> tuple[Array, bool]:
    """Return the indices, and whether they are exact in double precision, so under any reader's rounding."""
    indices, has_mismatch, scale = np.empty(len(values), np.uint16), False, 1 / step
    for i in range(len(values)):
        index = np.int32((values[i] - low) * scale + 0.5)
        indices[i] = index
        has_mismatch |= index * step + low != values[i]
    return indices, not has_mismatch


@jit_releasing_gil
def _build_level_table(
    values: Array, low: np.float32, scale: np.float32, max_index: int
) -> tuple[Array, Array, bool]:
    """Return the indices, the table, and whether they reproduce `values` exactly."""
    indices, table = np.empty(len(values), np.uint16), np.zeros(max_index + 1, np.float32)
    has_mismatch = False
    for i in range(len(values)):
        indices[i] = min(np.int32((values[i] - low) * scale + np.float32(0.5)), np.int32(max_index))
    for i in range(len(values)):
        table[indices[i]] = values[i]
    for i in range(len(values)):
        # The comparison treats -0.0 as 0.0, as every use of a sample does.
        has_mismatch |= table[indices[i]] != values[i]
    return indices, table, not has_mismatch


def _restore_levels(values: Array, table: Array | None = None) -> Array:
    """Invert `_index_levels`. A float64 table holds the lowest level and the step."""
    if table is None:
        return values
    if table.dtype == np.float32:
        return table.take(values)
    low, step = table
    samples: Array = values * step
    samples += low
    return samples.astype(np.float32)


def _encode_arrays(metadata: list[Any], arrays: list[Array]) -> bytes:
    frames, layouts = [], []
    for array in arrays:
        words = ensure_contiguous(array).reshape(-1)
        # Neighbours differ little, so the plane of their differences' high bytes compresses well.
        if array.dtype == np.uint16 and array.size:
            planes, bias = _split_uint16_deltas(words).data, _DELTA_BIAS
        else:
            planes, bias = memoryview(_split_deltas(words)), 0
        frames.append(_thread_state.compressor.compress(planes, zstd.ZstdCompressor.FLUSH_FRAME))
        layouts.append([array.dtype.str, array.shape, len(frames[-1]), bias])
    return b"".join([_HEADER_ENCODER.encode([metadata, layouts]).encode(), b"\n", *frames])


def _split_deltas(values: Array) -> bytes:
    """Return the byte planes of the differences between neighbours, least significant first."""
    words = values.view(f"u{values.itemsize}")
    deltas = words.copy()
    deltas[1:] -= words[:-1]
    return deltas.view(np.uint8).reshape(-1, values.itemsize).T.tobytes()


@jit_holding_gil
def _split_uint16_deltas(words: Array) -> Array:
    """A faster `_split_deltas` for a non-empty uint16 array, which adds `_DELTA_BIAS`."""
    planes = np.empty(2 * len(words), np.uint8)
    low_bytes, high_bytes, next_words = planes[1 : len(words)], planes[len(words) + 1 :], words[1:]
    planes[0], planes[len(words)] = words[0] + _DELTA_BIAS, (words[0] + _DELTA_BIAS) >> 8
    for i in range(len(next_words)):
        delta = np.uint16(next_words[i] - words[i] + _DELTA_BIAS)
        low_bytes[i], high_bytes[i] = delta, delta >> 8
    return planes


def _decode_arrays(blob: bytes) -> tuple[list[Any], list[Array]]:
    header, _, body = blob.partition(b"\n")
    metadata, layouts = json.loads(header)
    arrays = []
    for dtype, shape, byte_count, *optional_fields in layouts:
        item_bytes = np.dtype(dtype).itemsize
        bias, frame_start = [*optional_fields, 0, 0][:2]
        data = body[:frame_start] + zstd.decompress(body[frame_start:byte_count])
        planes = np.frombuffer(data, np.uint8).reshape(item_bytes, -1)
        deltas = planes[0].astype(f"u{item_bytes}")
        for plane_index in range(1, item_bytes):
            deltas |= planes[plane_index].astype(deltas.dtype) << 8 * plane_index
        deltas -= bias
        arrays.append(deltas.cumsum(dtype=deltas.dtype, out=deltas).view(dtype).reshape(shape))
        body = body[byte_count:]
    return metadata, arrays
