"""Classifies an assessment as one of the crack states."""

from dataclasses import dataclass, replace

from lambwatch.daemon.config.pipeline import AlarmConfig
from lambwatch.daemon.messages.core import (
    CrackState,
    IntervalEstimate,
    SiteCrackSize,
    State,
    StateMessage,
    WaveChange,
)
from lambwatch.models.assessment.result import (
    MAX_CLOSE_MISFIT,
    Assessment,
    Sizing,
    is_good_fit,
)
from lambwatch.models.intervals import Interval

# Past the calibrated range the model underestimates. This fraction of the extrapolation is added to the
# interval's upper bound.
_EXTRAPOLATION_MARGIN = 0.5
# A size below this fraction of `alarms.warning_mm` does not contradict a state that shows no crack.
_NEGLIGIBLE_FRACTION = 0.1


@dataclass(frozen=True)
class Classification:
    """The classification of one inspection. Its fields are those of the same name in `StateMessage`."""

    state: State
    reason: str | None = None
    crack_mm: IntervalEstimate | None = None
    beyond_calibration: bool = False
    cracks: tuple[SiteCrackSize, ...] | None = None
    change: WaveChange | None = None


def classify_state(
    assessment: Assessment, previous_state: CrackState | None, limits: AlarmConfig
) -> Classification:
    """Classify `assessment` against the thresholds in `limits`.

    Whether there is a crack does not depend on `previous_state`, so a false detection is never held. Its
    severity does: a state is entered when the size estimate reaches its threshold, and left when the whole
    interval is below it.
    """
    if rejection_reason := assessment.comparison.invalid_reason:
        return Classification("unknown", rejection_reason)
    change, estimate = assessment.change, assessment.estimate
    is_large = (
        estimate is not None
        and estimate.is_explained
        and estimate.misfit < MAX_CLOSE_MISFIT
        and estimate.size.low > 0
        and estimate.size.estimate >= limits.warning_mm
    )
    # A crack in the baseline remains, whatever else has changed.
    if change.status == "crack" or is_large or assessment.origin_mm > 0:
        classification = _classify_crack(assessment, previous_state or "healthy", limits)
        return replace(classification, change=_describe_change(assessment))
    if change.status == "changed":
        # If only the size indicates the change, it is reported however well it fits.
        has_size = estimate and (is_good_fit(estimate) or assessment.detection.status == "undamaged")
        size = _bound_undetected_size(assessment, limits) if has_size else None
        return Classification("unknown", change.reason, size, change=_describe_change(assessment))
    return Classification("healthy", None, _bound_undetected_size(assessment, limits))


def _classify_crack(
    assessment: Assessment, previous_state: CrackState, limits: AlarmConfig
) -> Classification:
    """Past the calibrated range the estimate is unreliable, so the upper bound enters a state."""
    sizing = assessment.sizing
    # A size of 0 would contradict the detection: the change is not the crack that the model describes.
    if sizing is None or not (sizing.estimate.is_explained and sizing.estimate.size.estimate > 0):
        unsized_state = "detected" if previous_state == "healthy" else previous_state
        return Classification(unsized_state, _describe_missing_size(sizing))
    estimate, reason = sizing.estimate, None
    size, decision_mm = estimate.size, estimate.size.estimate
    if estimate.is_beyond_calibration:
        decision_mm = size.high + _EXTRAPOLATION_MARGIN * (size.estimate - size.low)
        size = replace(size, high=decision_mm)
        reason = (
            f"at least {round(size.low, 2):.3g} mm: the crack is past the calibrated range, "
            f"and may be up to {size.high:.1f} mm"
        )
    state: CrackState = "detected"
    if decision_mm >= limits.critical_mm or (
        previous_state == "critical" and size.high >= limits.critical_mm
    ):
        state = "critical"
    elif decision_mm >= limits.warning_mm or (
        previous_state in ("warning", "critical") and size.high >= limits.warning_mm
    ):
        state = "warning"
    cracks = tuple(
        SiteCrackSize(name=crack.name, crack_mm=IntervalEstimate.from_interval(crack.size if index else size))
        for index, crack in enumerate(sizing.cracks)
    )
    return Classification(
        state, reason, IntervalEstimate.from_interval(size), estimate.is_beyond_calibration, cracks or None
    )


def _describe_missing_size(sizing: Sizing | None) -> str:
    if sizing is None:
        return "the waves have changed; there is no calibration to size a crack by"
    return sizing.reason or "the waves have changed; no calibrated size explains them"


def _bound_undetected_size(assessment: Assessment, limits: AlarmConfig) -> IntervalEstimate | None:
    """Return the size of a state that shows no crack. Its interval includes 0."""
    if (estimate := assessment.estimate) is None:
        return None
    # Such a size was not accepted as a crack, because it fits badly or is too uncertain.
    is_refuted = estimate.size.estimate >= limits.warning_mm * (
        1 if is_good_fit(estimate) else _NEGLIGIBLE_FRACTION
    )
    size_mm = 0.0 if is_refuted else estimate.size.estimate
    return IntervalEstimate.from_interval(Interval(size_mm, 0.0, estimate.size.high))


def _describe_change(assessment: Assessment) -> WaveChange | None:
    change, cracks = assessment.change, assessment.sizing.cracks if assessment.sizing else ()
    if change.status == "undamaged":
        return None
    return WaveChange(
        paths=change.paths,
        window_us=_round_pair(change.window_us) if change.window_us else None,
        margin=round(change.evidence, 3),
        frequency_hz=round(change.frequency_hz),
        location_mm=_round_pair(cracks[0].tip_mm) if cracks and change.status == "crack" else None,
    )


def _round_pair(pair: tuple[float, float]) -> tuple[float, float]:
    return round(pair[0], 1), round(pair[1], 1)


def is_critical_by_upper_bound(state: StateMessage, critical_mm: float) -> bool:
    """Return whether `state` is critical only because a crack past the calibrated range may be that large."""
    size = state.crack_mm
    return (
        state.state == "critical"
        and state.beyond_calibration
        and size is not None
        and size.estimate < critical_mm
    )
