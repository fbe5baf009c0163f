"""Recognises swapped cables: each affected path matches another path's baseline far better than its own."""

import math
from functools import lru_cache
from itertools import combinations

import numpy as np

from lambwatch.models.array_types import Complexes, Floats, Ints
from lambwatch.models.jit import jit_helper, jit_holding_gil
from lambwatch.models.waves.compensation import CompensatedScan
from lambwatch.models.waves.complex_math import compute_abs_squared, compute_inner_product
from lambwatch.models.waves.order_statistics import select_ranked
from lambwatch.models.waves.sensor_diagnostics import SensorFault

# Swapped cables are considered only if two paths differ from their baselines by this rms.
_MIN_RESIDUAL = 0.05
# Exchanging the cables must leave at most this fraction of the affected paths' mismatch, 1 - |correlation|^2.
_MAX_MISMATCH_RATIO = 0.25
# It must also reduce the mismatch of each affected path to this fraction.
_MAX_PATH_MISMATCH_RATIO = 0.7


def detect_swapped_cables(paths: tuple[str, ...], scan: CompensatedScan) -> SensorFault | None:
    """Return a fault that names the two PZTs whose exchange best explains `scan`, or None if none does.

    Paths are named `actuator-sensor`. A path whose counterpart after the exchange is not measured is ignored.
    """
    names, starts, moves = _list_exchanges(paths)
    index = _find_best_exchange(scan.signal, scan.reference, scan.usable_counts, scan.residual, starts, moves)
    if index < 0:
        return None
    affected_paths = tuple(
        paths[move[0]] for move in moves[starts[index] : starts[index + 1]] if scan.usable_counts[move].all()
    )
    return SensorFault("swapped", affected_paths, " and ".join(names[index]))


@jit_holding_gil
def _find_best_exchange(
    signal: Complexes, reference: Complexes, usable_counts: Ints, residual: Floats, starts: Ints, moves: Ints
) -> int:
    """Return the index of the acceptable exchange that removes the most mismatch, or -1 if there is none.

    Without a swap, nearly every exchange fails on its first path, so few pairs of paths are correlated.
    """
    changed_count = 0
    for path in range(len(residual)):
        changed_count += residual[path] > _MIN_RESIDUAL
    if changed_count < 2:
        return -1
    best_index, max_reduction, path_noise = -1, 0.0, math.nan
    for index in range(len(starts) - 1):
        sum_before, sum_after, max_before, affected_count = 0.0, 0.0, 0.0, 0
        for move in range(starts[index], starts[index + 1]):
            path, target = moves[move, 0], moves[move, 1]
            if usable_counts[path] > 0 and usable_counts[target] > 0:
                before = _compute_mismatch(signal, reference, usable_counts, path, path)
                after = _compute_mismatch(signal, reference, usable_counts, path, target)
                if not after <= _MAX_PATH_MISMATCH_RATIO * before:
                    max_before = 0.0
                    break
                sum_before, sum_after = sum_before + before, sum_after + after
                max_before, affected_count = max(max_before, before), affected_count + 1
        if max_before > _MIN_RESIDUAL**2 and sum_before - sum_after > max_reduction:
            if math.isnan(path_noise):
                path_noise = _estimate_mismatch_noise(signal, reference, usable_counts)
            noise = path_noise * affected_count
            if sum_after - noise < _MAX_MISMATCH_RATIO * (sum_before - noise):
                best_index, max_reduction = index, sum_before - sum_after
    return best_index


@jit_helper
def _estimate_mismatch_noise(signal: Complexes, reference: Complexes, usable_counts: Ints) -> float:
    """Return the median mismatch of a usable path with its best match, which no exchange can remove."""
    best_mismatches, count = np.empty(len(signal)), 0
    for path in range(len(signal)):
        if usable_counts[path] > 0:
            best_mismatch = 1.0
            for target in range(len(signal)):
                mismatch = _compute_mismatch(signal, reference, usable_counts, path, target)
                best_mismatch = min(best_mismatch, mismatch)
            best_mismatches[count], count = best_mismatch, count + 1
    return select_ranked(best_mismatches[:count], (count - 1) // 2)


@jit_helper
def _compute_mismatch(
    signal: Complexes, reference: Complexes, usable_counts: Ints, path: int, target: int
) -> float:
    """Return 1 - |correlation|^2 of `signal[path]` with `reference[target]`. It is 1 if one is unusable."""
    power = compute_abs_squared(compute_inner_product(signal[path], reference[target]))
    return float(1 - power / max(usable_counts[path] * usable_counts[target], 1))


@lru_cache(maxsize=16)
def _list_exchanges(paths: tuple[str, ...]) -> tuple[list[tuple[str, str]], Ints, Ints]:
    """Return the pairs of PZTs whose exchange permutes some paths, and the arrays `starts` and `moves`.

    Exchange i has the rows `moves[starts[i] : starts[i + 1]]`: a path's index before and after it.
    """
    pairs = [tuple(path.split("-")) for path in paths]
    # By reciprocity a path equals its reverse, which applies if only the reverse is measured.
    indices = {pair[::-1]: index for index, pair in enumerate(pairs)} | {
        pair: index for index, pair in enumerate(pairs)
    }
    element_paths: dict[str, set[int]] = {}
    for index, pair in enumerate(pairs):
        for name in pair:
            element_paths.setdefault(name, set()).add(index)
    names, starts, moves = [], [0], []
    for first, second in combinations(element_paths, 2):
        renamed = {first: second, second: first}
        for index in sorted(element_paths[first] | element_paths[second]):
            target = indices.get(tuple(renamed.get(name, name) for name in pairs[index]), index)
            if target != index:
                moves.append((index, target))
        if len(moves) > starts[-1]:
            names.append((first, second))
            starts.append(len(moves))
    return names, np.array(starts, np.int64), np.array(moves, np.int64).reshape(-1, 2)
