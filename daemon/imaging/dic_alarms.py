"""Raises and clears the alarms that come from digital image correlation. Runs in the pipeline thread."""

from pydantic import BaseModel, ConfigDict, Field

from lambwatch.daemon.alarms.registry import CRACK_STATES
from lambwatch.daemon.messages.core import IntervalEstimate, StateMessage
from lambwatch.daemon.messages.dic import DicResult, MeasuredCrack
from lambwatch.daemon.pipeline.cross_check import CrossCheck, compute_camera_level
from lambwatch.daemon.pipeline.processor import Pipeline
from lambwatch.daemon.store.reader import StoreReader
from lambwatch.daemon.store.settings import define_json_setting
from lambwatch.models.intervals import Z_SCORE_95

CAMERA_CRACK_ALARM = "crack:camera"
_CRITICAL_LEVEL = CRACK_STATES.index("critical")
_FAILURE_ALARM_COUNT = 3


class CameraAlarms(BaseModel):
    """The debounce state of the camera's alarms. The aliases are the field names in the store.

    Two consecutive images are needed to raise or clear an alarm, so that one obstructed image does neither.
    """

    model_config = ConfigDict(serialize_by_alias=True)

    missed_level: int = Field(default=0, alias="missed")
    """The level of a crack that the previous image showed and the guided waves did not, or 0."""
    previous_agreement: bool = Field(default=True, alias="agreed")
    failure_count: int = Field(default=0, alias="failures")
    """The number of consecutive images that could not be measured."""

    @classmethod
    def from_store(cls, store: StoreReader) -> CameraAlarms:
        return store.get_setting(_DEBOUNCE_STATE) or cls()

    def update_alarms(
        self, pipeline: Pipeline, dic_result: DicResult, state: StateMessage, comparison: CrossCheck
    ) -> bool:
        """Apply one image's result. Return whether it confirms a critical crack that the waves miss."""
        self._update_failure_alarm(pipeline, dic_result)
        self._update_disagreement_alarm(pipeline, dic_result, state, comparison)
        confirmed_level = self._update_crack_alarm(pipeline, dic_result, state, comparison)
        pipeline.unit_of_work.stage_setting(_DEBOUNCE_STATE, self)
        return confirmed_level == _CRITICAL_LEVEL

    def _update_failure_alarm(self, pipeline: Pipeline, dic_result: DicResult) -> None:
        self.failure_count = self.failure_count + 1 if dic_result.result == "failed" else 0
        if self.failure_count == 0:
            pipeline.alarms.set_alarm("data", "dic", None)
        elif self.failure_count >= _FAILURE_ALARM_COUNT:
            pipeline.alarms.set_alarm("data", "dic", f"the images cannot be measured: {dic_result.reason}")

    def _update_disagreement_alarm(
        self, pipeline: Pipeline, dic_result: DicResult, state: StateMessage, comparison: CrossCheck
    ) -> None:
        if dic_result.result == "reference":
            self.missed_level, self.previous_agreement = 0, True
            pipeline.alarms.set_alarm("data", "disagreement", None)
        if comparison.agrees is None:
            return
        if comparison.agrees == self.previous_agreement:
            pipeline.alarms.set_alarm(
                "data", "disagreement", None if comparison.agrees else comparison.description, state
            )
        self.previous_agreement = comparison.agrees

    def _update_crack_alarm(
        self, pipeline: Pipeline, dic_result: DicResult, state: StateMessage, comparison: CrossCheck
    ) -> int:
        """Return the confirmed level of a crack that the guided waves miss, or 0.

        The alarm is lowered only after it is acknowledged, and only to the level of the latest image.
        """
        camera_level = compute_camera_level(dic_result, state, pipeline.config.alarms)
        if camera_level is None:
            return 0
        state_level = CRACK_STATES.index(state.state) if state.state in CRACK_STATES else 0
        wave_level = max(state_level, pipeline.checkpoint.alarm_rules.crack.level)
        missed_level = camera_level if camera_level > wave_level else 0
        # A critical crack may not leave time for a second image.
        is_urgent = missed_level == _CRITICAL_LEVEL and dic_result.result == "crack" and not comparison.agrees
        confirmed_level = missed_level if is_urgent else min(missed_level, self.missed_level)
        self.missed_level = missed_level
        # A doubtful length is only a lower bound, so it cannot lower the alarm.
        release_level = None if dic_result.result == "doubtful" else camera_level
        size = _compute_length_interval(dic_result.crack) if dic_result.crack else None
        evidence = state.model_copy(update={"crack_mm": size, "evidence": None})
        pipeline.alarms.latch_crack_alarm(
            CAMERA_CRACK_ALARM,
            confirmed_level,
            release_level,
            comparison.description,
            pipeline.clock.utc(),
            evidence,
        )
        return confirmed_level


_DEBOUNCE_STATE = define_json_setting("dic-votes", CameraAlarms)


def _compute_length_interval(crack: MeasuredCrack) -> IntervalEstimate:
    half_width_mm = Z_SCORE_95 * crack.sd_mm
    return IntervalEstimate(
        estimate=crack.length_mm,
        low=round(max(crack.length_mm - half_width_mm, 0), 4),
        high=round(crack.length_mm + half_width_mm, 4),
    )
