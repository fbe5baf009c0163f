"""Distinguishes sensor faults from cracks: a fault changes every path through one PZT and no other."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np

from lambwatch.models.array_types import Bools, Complexes, Floats, Ints
from lambwatch.models.jit import jit_helper, jit_holding_gil
from lambwatch.models.waves.compensation import CompensatedScan
from lambwatch.models.waves.complex_math import compute_abs_squared, multiply_conjugate
from lambwatch.models.waves.envelope import Envelopes
from lambwatch.models.waves.order_statistics import compute_median, select_ranked

Cause = Literal["dead", "debonded", "no arrival", "clipping", "no baseline", "weak", "swapped"]

CHANGE_THRESHOLD = 2.0
"""The score above which a path counts as changed."""

_DEBOND_LOG_GAIN = float(np.log(0.6))
_DEBOND_PHASE_RAD = 0.08
_MIN_SUSPECT_EVIDENCE = 0.2
_DEBOND_SCORE_RATIO = 4.0


@dataclass(frozen=True)
class SensorFault:
    """A sensor fault and the paths that it affects."""

    cause: Cause
    paths: tuple[str, ...]
    element: str | None = None
    """The faulty PZT element, if the affected paths identify one. For `swapped`, it names both."""

    def __str__(self) -> str:
        noun = "paths" if len(self.paths) > 1 else "path"
        location = f"{noun} {', '.join(self.paths)}"
        if self.element is None:
            return f"{self.cause} on {location}"
        if self.cause == "swapped":
            return f"the cables of PZTs {self.element} are swapped ({location})"
        state = self.cause if self.cause in ("dead", "debonded") else f"at fault, {self.cause}"
        return f"PZT {self.element} is {state} ({location})"


@lru_cache(maxsize=16)
def _list_elements(paths: tuple[str, ...]) -> tuple[list[str], Bools]:
    """Return the elements that are on two or more paths but not on all, and masks (elements, paths)."""
    pairs = [path.split("-") for path in paths]
    names = dict.fromkeys(name for pair in pairs for name in pair)
    masks = {name: [name in pair for pair in pairs] for name in names}
    masks = {name: mask for name, mask in masks.items() if 1 < sum(mask) < len(paths)}
    return list(masks), np.array(list(masks.values()), bool).reshape(len(masks), len(paths))


def find_record_faults(scan: Envelopes) -> list[SensorFault]:
    """Return the faults that need no baseline to detect: missing arrivals and clipping."""
    if min(scan.usable_counts.tolist()) == scan.values.shape[1]:
        return []
    is_clipped = scan.has_arrival & (scan.unclipped_counts < scan.values.shape[1])
    return attribute_faults(scan.paths, ~scan.has_arrival, "no arrival") + attribute_faults(
        scan.paths, is_clipped, "clipping"
    )


def attribute_faults(paths: tuple[str, ...], is_faulty: Bools, cause: Cause) -> list[SensorFault]:
    """Group faulty paths by the elements whose paths are all faulty. If every path is, name no element."""
    if not np.count_nonzero(is_faulty):
        return []
    faults, is_unattributed = [], is_faulty.copy()
    for name, element_mask in zip(*_list_elements(paths), strict=True):
        if is_faulty[element_mask].all() and not is_faulty.all():
            faults.append(
                SensorFault(
                    "dead" if cause == "no arrival" else cause, select_paths(paths, element_mask), name
                )
            )
            is_unattributed &= ~element_mask
    return (
        [*faults, SensorFault(cause, select_paths(paths, is_unattributed))]
        if is_unattributed.any()
        else faults
    )


def detect_debonding(paths: tuple[str, ...], scan: CompensatedScan) -> tuple[float, SensorFault | None]:
    """Return the evidence and the fault for the element that is most likely to be debonded.

    Such an element's paths lose amplitude, shift in phase or change shape while the other paths do not.
    Evidence above 1 is conclusive; a large crack reduces it. The fault is None if no element is suspect.
    """
    names, masks = _list_elements(paths)
    evidence, index = _find_debonded_element(
        masks, scan.usable_counts, scan.log_gain, scan.correlation, scan.score
    )
    if index < 0:
        return evidence, None
    return evidence, SensorFault("debonded", select_paths(paths, masks[index]), names[index])


def compute_unexplained_loss(paths: tuple[str, ...], scan: CompensatedScan) -> float:
    """Return the largest loss of ln(amplitude) on a path that neither of its two elements explains."""
    return _compute_unexplained_loss(_list_elements(paths)[1], scan.usable_counts, scan.log_gain)


@jit_holding_gil
def _compute_unexplained_loss(masks: Bools, usable_counts: Ints, log_gain: Floats) -> float:
    """Compare each path with the strongest path of each of its elements, and of the whole scan."""
    path_count, max_gain, max_loss = len(log_gain), -math.inf, 0.0
    element_gains = np.empty(len(masks))
    for element in range(len(masks)):
        element_gains[element] = -math.inf
    for path in range(path_count):
        if usable_counts[path] > 0:
            max_gain = max(max_gain, log_gain[path])
            for element in range(len(masks)):
                if masks[element, path]:
                    element_gains[element] = max(element_gains[element], log_gain[path])
    for path in range(path_count):
        if usable_counts[path] > 0:
            reference_gain = max_gain
            for element in range(len(masks)):
                if masks[element, path]:
                    reference_gain = min(reference_gain, element_gains[element])
            max_loss = max(max_loss, reference_gain - log_gain[path])
    return max_loss


@jit_holding_gil
def _find_debonded_element(
    masks: Bools, usable_counts: Ints, log_gain: Floats, correlation: Complexes, score: Floats
) -> tuple[float, int]:
    """Return the largest evidence and the index of its element, which is -1 if none is suspect."""
    path_count, min_gain, max_gain, max_score = len(score), math.inf, -math.inf, 0.0
    for path in range(path_count):
        max_score = max(max_score, score[path])
        if usable_counts[path] > 0:
            min_gain, max_gain = min(min_gain, log_gain[path]), max(max_gain, log_gain[path])
    if max_gain - min_gain < -_DEBOND_LOG_GAIN and max_score < CHANGE_THRESHOLD:
        return 0.0, -1
    max_evidence, best_index = _MIN_SUSPECT_EVIDENCE, -1
    element_buffer, other_buffer = np.empty(path_count, np.int64), np.empty(path_count, np.int64)
    for element in range(len(masks)):
        element_count, other_count = 0, 0
        for path in range(path_count):
            if usable_counts[path] > 0 and masks[element, path]:
                element_buffer[element_count], element_count = path, element_count + 1
            elif usable_counts[path] > 0:
                other_buffer[other_count], other_count = path, other_count + 1
        if element_count < 2 or other_count < 2:
            continue
        element_paths, other_paths = element_buffer[:element_count], other_buffer[:other_count]
        evidence = max(
            _score_attenuation(log_gain, element_paths, other_paths),
            _score_phase_shift(correlation, element_paths, other_paths),
            _score_localization(score, element_paths, other_paths),
        )
        if evidence > max_evidence:
            max_evidence, best_index = evidence, element
    return max_evidence, best_index


@jit_helper
def _score_attenuation(log_gain: Floats, element_paths: Ints, other_paths: Ints) -> float:
    """Return a score above 1 if all the element's paths are weaker than the others and the baseline."""
    element_gain, other_gains = -math.inf, np.empty(len(other_paths))
    for path in element_paths:
        element_gain = max(element_gain, log_gain[path])
    for index in range(len(other_paths)):
        other_gains[index] = log_gain[other_paths[index]]
    other_gain = select_ranked(other_gains, len(other_gains) // 2)
    return min((element_gain - other_gain) / _DEBOND_LOG_GAIN, 2 * element_gain / _DEBOND_LOG_GAIN)


@jit_helper
def _score_phase_shift(correlation: Complexes, element_paths: Ints, other_paths: Ints) -> float:
    """Return a score above 1 if the element's paths share a phase shift. A crack would reshape them."""
    element_sum, other_sum, spread = 0j, 0j, 0.0
    for path in element_paths:
        element_sum += correlation[path]
    for path in other_paths:
        other_sum += correlation[path]
    for path in element_paths:
        spread = max(spread, _compute_angle_between(correlation[path], element_sum))
    phase_shift = _compute_angle_between(element_sum, other_sum) - spread
    if phase_shift <= _MIN_SUSPECT_EVIDENCE * _DEBOND_PHASE_RAD:
        return 0.0
    angles, mismatches = np.empty(len(other_paths)), np.empty(len(other_paths))
    for index in range(len(other_paths)):
        angles[index] = _compute_angle_between(correlation[other_paths[index]], other_sum)
        mismatches[index] = abs(1 - compute_abs_squared(correlation[other_paths[index]]))
    disagreement, shape_change = compute_median(angles), math.sqrt(compute_median(mismatches))
    return phase_shift / (_DEBOND_PHASE_RAD + disagreement + shape_change / 2)


@jit_helper
def _compute_angle_between(a: complex, b: complex) -> float:
    """Return the angle between `a` and `b`, from 0 to pi. It is 0 if either is 0."""
    product = multiply_conjugate(a, b)
    return abs(math.atan2(product.imag, product.real)) if product else 0.0


@jit_helper
def _score_localization(score: Floats, element_paths: Ints, other_paths: Ints) -> float:
    """Return a score above 1 if only the element's paths have changed."""
    min_score, max_score, max_other_score = math.inf, 0.0, 0.0
    for path in element_paths:
        min_score, max_score = min(min_score, score[path]), max(max_score, score[path])
    for path in other_paths:
        max_other_score = max(max_other_score, score[path])
    if max_other_score > CHANGE_THRESHOLD:
        return min_score / max_other_score / _DEBOND_SCORE_RATIO
    return 2 * min_score / (max_score + max_other_score) if max_score > CHANGE_THRESHOLD else 0.0


def select_paths(paths: tuple[str, ...], mask: Bools) -> tuple[str, ...]:
    return tuple(path for path, is_selected in zip(paths, mask, strict=True) if is_selected)
