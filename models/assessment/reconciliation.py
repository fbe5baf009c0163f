"""Combines the change detectors' result with the evidence of the sizing model.

The detectors know the structure's scatter but not what a crack looks like, and a sizing model knows the
reverse. It reads an unrecorded load as a crack too, but then fits badly, so its weight depends on its misfit.
"""

import math
from dataclasses import replace

from lambwatch.models.assessment.channel import ChannelReading
from lambwatch.models.assessment.result import (
    DETECTION_LOG_ODDS,
    MAX_CLOSE_MISFIT,
    MAX_GOOD_MISFIT,
    Change,
    Sizing,
    is_good_fit,
)

# The misfit below which weak odds count, by how many of two conditions hold: the detectors show a change,
# and the specimen has cracked labels. Such labels narrow the model, so that other causes fit it far worse.
_MAX_MISFITS = (MAX_CLOSE_MISFIT, MAX_GOOD_MISFIT, math.inf)
_POSSIBLE_CRACK_REASON = "a small crack fits the change in the waves, but the evidence is not conclusive"


def reconcile_change(detection: Change, sizing: Sizing, reading: ChannelReading) -> Change:
    """Return `detection`, confirmed, raised or refuted by `sizing`. `reading` is one of the sized scans."""
    estimate, is_changed = sizing.estimate, detection.status != "undamaged"
    if sizing.is_surface_change:
        return replace(detection, status="changed", reason=sizing.reason) if is_changed else detection
    if not estimate.is_explained:
        return detection
    evidence = estimate.log_odds / DETECTION_LOG_ODDS
    if detection.status == "crack":
        return replace(detection, evidence=max(evidence, detection.evidence))
    if evidence >= 1 and (is_changed or is_good_fit(estimate)):
        return _create_crack(detection, evidence, reading)
    # Reference specimens give weak odds even for a large crack. The difference from the labelled baseline
    # adds evidence, but only if a crack of some size accounts for it.
    specimen, difference = reading.channel.specimen, reading.comparison.change
    if sizing.cracks or estimate.is_beyond_calibration or not (is_changed or difference >= 1):
        return detection
    max_misfit = _MAX_MISFITS[bool(specimen.cracked_labels) + is_changed]
    is_growth_significant = estimate.size.low > specimen.origin_mm
    if is_growth_significant and estimate.misfit < max_misfit:
        return _create_crack(detection, max(difference, 1.0), reading)
    # The detectors excuse some differences above their threshold, which must not outweigh a significant size.
    is_crack_possible = (is_growth_significant and detection.evidence >= 1) or (
        estimate.size.estimate > specimen.origin_mm and is_good_fit(estimate)
    )
    if is_crack_possible and not is_changed:
        location = reading.locate_difference()
        return Change(
            reading.scan.frequency_hz, "changed", detection.evidence, _POSSIBLE_CRACK_REASON, *location
        )
    return detection


def _create_crack(detection: Change, evidence: float, reading: ChannelReading) -> Change:
    evidence = max(evidence, detection.evidence)
    if detection.paths:
        return replace(detection, status="crack", evidence=evidence, reason=None)
    return Change(reading.scan.frequency_hz, "crack", evidence, None, *reading.locate_difference())
