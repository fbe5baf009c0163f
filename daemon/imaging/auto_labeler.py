"""Decides which crack lengths from the camera become training labels. Runs in the pipeline thread."""

from lambwatch.daemon.errors import InputError, StoreError
from lambwatch.daemon.messages.core import StateMessage, format_crack_size
from lambwatch.daemon.messages.dic import MeasuredCrack
from lambwatch.daemon.pipeline.cross_check import compute_margin_mm
from lambwatch.daemon.pipeline.inspection import Measurement
from lambwatch.daemon.pipeline.processor import Pipeline

LABEL_SOURCE = "camera"
# Labels are stored permanently, so a crack that does not grow is labelled only once a day.
_MIN_GROWTH_MM = 0.1
_RELABEL_INTERVAL_S = 86_400
_MIN_LENGTH_RATIO = 0.5
"""The minimum ratio of a label to the guided-wave size's lower bound. Only an operator can go below it."""
_LABEL_MARGIN_SDS = 3


class AutoLabeler:
    """Adds plausible camera measurements to the sizing model's training data."""

    def __init__(self) -> None:
        self._previous_crack: MeasuredCrack | None = None
        self._previous_direction = 0
        """The previous length was above (1) or below (-1) the guided-wave size, or did not disagree (0)."""
        self._last_label_age_s: float | None = None

    def clear_previous_crack(self) -> None:
        """Record that the latest image gave no length, so that it cannot confirm the next one."""
        self._previous_crack = None

    def add_label(
        self, pipeline: Pipeline, crack: MeasuredCrack, state: StateMessage, agrees: bool | None
    ) -> tuple[str | None, str | None]:
        """Label the inspection of `state`. Return `(label_id, None)`, or `(None, reason)` if rejected.

        `agrees` is whether `crack` agrees with the guided waves, or None if they cannot be compared.
        """
        confirming_crack = self._update_previous_crack(crack, state, agrees)
        reason = _check_against_waves(crack, state, agrees) or self._check_against_history(
            pipeline, crack, confirming_crack, agrees
        )
        if reason:
            return None, f"no label: {reason}"
        try:
            label_id = pipeline.model.add_label(
                state.seq, Measurement(crack.length_mm, crack.sd_mm, LABEL_SOURCE)
            )
        except (InputError, StoreError) as error:
            return None, f"no label: {error}"
        self._last_label_age_s = pipeline.age_s
        return label_id, None

    def _update_previous_crack(
        self, crack: MeasuredCrack, state: StateMessage, agrees: bool | None
    ) -> MeasuredCrack | None:
        """Store `crack`, and return the previous one if it had the same length or the same disagreement."""
        direction = 0
        if agrees is False:
            direction = -1 if state.crack_mm and crack.length_mm < state.crack_mm.estimate else 1
        previous_crack, previous_direction = self._previous_crack, self._previous_direction
        self._previous_crack, self._previous_direction = crack, direction
        if previous_crack is None:
            return None
        is_same_length = crack.length_mm - previous_crack.length_mm <= 2 * compute_margin_mm(crack)
        return previous_crack if is_same_length or direction == previous_direction else None

    def _check_against_history(
        self,
        pipeline: Pipeline,
        crack: MeasuredCrack,
        confirming_crack: MeasuredCrack | None,
        agrees: bool | None,
    ) -> str | None:
        """Return a reason to reject `crack`, given the previous image and the last label, or None."""
        max_length_mm = crack.length_mm + compute_margin_mm(crack)
        if agrees is False and (confirming_crack is None or confirming_crack.length_mm > max_length_mm):
            return "the length disagrees with the waves, and the previous image does not confirm it"
        if not (labels := pipeline.model.specimen.cracked_labels):
            return None
        last_label = labels[-1]
        if max_length_mm < last_label.crack_mm - _LABEL_MARGIN_SDS * last_label.sd_mm:
            return (
                f"label {last_label.id} had {last_label.crack_mm:.2f} mm, so the crack may be partly closed"
            )
        has_recent_label = (
            self._last_label_age_s is not None
            and pipeline.age_s - self._last_label_age_s < _RELABEL_INTERVAL_S
        )
        if has_recent_label and crack.length_mm < last_label.crack_mm + _MIN_GROWTH_MM:
            return f"the crack has not grown since label {last_label.id}"
        return None


def _check_against_waves(crack: MeasuredCrack, state: StateMessage, agrees: bool | None) -> str | None:
    """Return a reason to reject `crack`, given the guided-wave result of the same inspection, or None."""
    if state.state in ("learning", "unknown"):
        return f"the guided-wave state is {state.state}"
    if agrees is False and state.crack_mm and crack.length_mm < _MIN_LENGTH_RATIO * state.crack_mm.low:
        return (
            f"the waves give {format_crack_size(state.crack_mm)}, so the crack may be partly closed or hidden"
        )
    if state.state == "healthy" and not agrees:
        # The label would train the model to read the signals of an undamaged specimen as a long crack.
        return "the guided waves do not detect this crack"
    return None
