"""The hidden-crack alarms, which are independent of the guided waves. Runs in the pipeline thread."""

from lambwatch.daemon.alarms.debounce import Confirmation
from lambwatch.daemon.alarms.registry import CRACK_STATES
from lambwatch.daemon.config.hidden_crack import HiddenCrackConfig
from lambwatch.daemon.messages.core import StateMessage, format_crack_size
from lambwatch.daemon.messages.hidden_crack import HIDDEN_CRACK_ALARM, HiddenCrackMessage
from lambwatch.daemon.messages.hidden_crack_result import HiddenCrackResult
from lambwatch.daemon.pipeline.processor import Pipeline
from lambwatch.daemon.store.reader import StoreReader
from lambwatch.daemon.store.settings import define_json_setting

_DEBOUNCE_STATE = define_json_setting("hidden-crack-votes", Confirmation)
_MIN_CRACK_PROBABILITY = 0.999
"""Stricter than for a single image, since a daemon classifies thousands against one reference."""
_DATA_ALARM_NAME = "hidden-crack"


class HiddenCrackAlarms:
    """Debounces the crack alarm, and the data alarm for images that give no valid measurement."""

    def __init__(self, config: HiddenCrackConfig, crack_debouncer: Confirmation) -> None:
        self._limits_mm = config.limits_mm
        self._crack_debouncer = crack_debouncer
        self._data_debouncer = Confirmation()

    @classmethod
    def from_store(cls, config: HiddenCrackConfig, store: StoreReader) -> HiddenCrackAlarms:
        return cls(config, store.get_setting(_DEBOUNCE_STATE) or Confirmation())

    def update_alarms(self, pipeline: Pipeline, message: HiddenCrackMessage, *, is_reference: bool) -> None:
        """Apply one image's result. An inconclusive image counts only towards the data alarm."""
        result = message.result
        image_level = self._classify_result(result) if result else None
        if not is_reference:
            self._update_data_alarm(pipeline, message, is_inconclusive=image_level is None)
        if result is not None and image_level is not None:
            self._update_crack_alarm(pipeline, message, result, image_level)

    def is_critical(self, result: HiddenCrackResult) -> bool:
        """Return whether `result` alone shows a critical crack. Thread-safe."""
        return self._classify_result(result) == CRACK_STATES.index("critical")

    def _classify_result(self, result: HiddenCrackResult) -> int | None:
        """Return an index of `CRACK_STATES`, or None if `result` is inconclusive."""
        if result.probability <= _MIN_CRACK_PROBABILITY:
            return 0 if result.verdict == "sound" else None
        exceeded_limit_count = sum(result.depth_mm.estimate >= limit_mm for limit_mm in self._limits_mm)
        level = CRACK_STATES.index("detected") + exceeded_limit_count
        # Two cracks are estimated as one that is too shallow, so a poor fit is at least a warning.
        return max(level, CRACK_STATES.index("warning")) if result.misfit else level

    def _update_data_alarm(
        self, pipeline: Pipeline, message: HiddenCrackMessage, *, is_inconclusive: bool
    ) -> None:
        config, debouncer, result = pipeline.config.alarms, self._data_debouncer, message.result
        debouncer.add_vote(is_inconclusive, config.confirm, pipeline.age_s)
        debouncer.confirm_by_timeout([config.confirm_s], pipeline.age_s)
        if is_inconclusive and debouncer.level:
            reason = (result.reason or result.headline) if result else message.reason
            pipeline.alarms.set_alarm(
                "data", _DATA_ALARM_NAME, f"no valid hidden-crack measurement: {reason}"
            )
        elif not is_inconclusive and not any(debouncer.votes[-config.confirm :]):
            pipeline.alarms.set_alarm("data", _DATA_ALARM_NAME, None)

    def _update_crack_alarm(
        self, pipeline: Pipeline, message: HiddenCrackMessage, result: HiddenCrackResult, image_level: int
    ) -> None:
        """The alarm is lowered only after it is acknowledged, and only if the latest image agrees."""
        config, debouncer = pipeline.config.alarms, self._crack_debouncer
        debouncer.add_vote(image_level, config.confirm, pipeline.age_s)
        debouncer.confirm_by_timeout(
            [config.confirm_s, config.confirm_s, config.confirm_critical_s], pipeline.age_s
        )
        pipeline.unit_of_work.stage_setting(_DEBOUNCE_STATE, debouncer)
        reason = f"a crack on the back face is {format_crack_size(result.depth_mm)} deep"
        if result.misfit:
            reason += f", but {result.reason}"
        release_level = debouncer.level if image_level <= debouncer.level else None
        evidence = StateMessage(
            **pipeline.headers.create_header(),
            seq=pipeline.store.write_buffer.seq,
            cycle=message.cycle,
            state=CRACK_STATES[image_level],
            reason=None,
            crack_mm=result.depth_mm,
        )
        pipeline.alarms.latch_crack_alarm(
            HIDDEN_CRACK_ALARM, debouncer.level, release_level, reason, message.time, evidence
        )
