"""The rules that turn inspection results into alarms: confirmation, and the crack alarm's latch."""

import math
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Annotated

from pydantic import BaseModel, Field

from lambwatch.daemon.alarms.debounce import Confirmation
from lambwatch.daemon.alarms.explanation import explain_crack
from lambwatch.daemon.alarms.registry import CRACK_STATES, AlarmChange, AlarmRegistry
from lambwatch.daemon.alarms.unsized_growth import Magnitude, UnsizedGrowth
from lambwatch.daemon.config.pipeline import AlarmConfig
from lambwatch.daemon.messages.core import Alarm, AlertEvent, CrackState, State, StateMessage
from lambwatch.models.waves.sensor_diagnostics import SensorFault

CRACK_ALARM = "crack"
"""The name of the crack alarm that the guided waves raise."""
_INVALID_SCAN_ALARM = "data:scan"
_CHANGE_ALARM = "data:change"
# Real structures give isolated outliers, so fewer inspections never raise `_CHANGE_ALARM`.
_MIN_CHANGE_COUNT = 3
# A scan that is a copy of the baseline has no residual.
_MIN_RESIDUAL = 1e-6

type ChangeLocator = Callable[[], tuple[float, float] | None]
"""Returns the position in mm of the last classified change. It is too slow to call for every scan."""


class FaultCandidate(BaseModel):
    """A sensor or scan alarm, with the votes that confirm or clear it."""

    alarm: Alarm
    confirmation: Confirmation = Confirmation()


class AlarmRules(BaseModel, serialize_by_alias=True, validate_by_name=True):
    """The state of the alarm rules. The aliases are the field names in the stored checkpoint."""

    crack: Confirmation = Confirmation()
    latched_state: Annotated[CrackState | None, Field(alias="latched")] = None
    """The state in the last crack alert."""
    last_classified: Annotated[StateMessage | None, Field(alias="known")] = None
    """The last inspection that gave a crack state."""
    is_current: Annotated[bool, Field(alias="current")] = False
    """Nothing since `last_classified` has made the state unknown."""
    fault_candidates: Annotated[dict[str, FaultCandidate], Field(alias="doubts")] = {}
    growth: UnsizedGrowth = UnsizedGrowth()
    is_provisional: bool = False
    """The crack alarm is `detected` on one inspection, which may be an outlier, so it is not latched."""

    @property
    def confirmed_state(self) -> CrackState:
        return CRACK_STATES[self.crack.level]

    def get_hysteresis_state(self, required_count: int) -> CrackState:
        """Return the previous state for classifying the next published state. It affects no alarm."""
        recent_votes = self.crack.votes[::-1][: required_count - 1]
        return CRACK_STATES[max([self.crack.level, *recent_votes])]

    def is_vote_lower(self, voted_state: State) -> bool:
        """Return whether `voted_state` is `healthy`, or a less severe crack state than the last one."""
        last_level = CRACK_STATES.index(self.last_classified.state) if self.last_classified else 0
        return voted_state in CRACK_STATES[: max(last_level, 1)]

    def adopt_latched_level(self, level: int) -> None:
        """Continue from a crack alarm at `level` that these rules did not raise, as after a restore."""
        self.latched_state, self.is_provisional, self.is_current = CRACK_STATES[level], False, False
        self.crack = Confirmation(level=level)

    def add_inspection(
        self,
        message: StateMessage,
        voted_state: State,
        faults: Sequence[SensorFault] | None,
        required_count: int,
        now_s: float,
        magnitude: Magnitude | None = None,
    ) -> None:
        """Add one inspection's votes. `faults` is None if it has no information on the sensors."""
        self.is_current = voted_state in CRACK_STATES
        if self.is_current:
            self.last_classified = message
            self.is_provisional &= voted_state == "healthy"
            self.crack.add_vote(CRACK_STATES.index(voted_state), required_count, now_s)
            is_unsized = message.crack_mm is None or message.beyond_calibration
            sample = None if voted_state == "healthy" else magnitude
            self.growth.add_sample(sample, is_unsized, required_count, now_s)
        elif voted_state == "learning":
            self.growth.reset_reference()
        sensor_alarms = (_create_sensor_alarm(fault, message.time) for fault in faults or ())
        fault_alarms = {alarm.alarm: alarm for alarm in sensor_alarms}
        if voted_state == "unknown":
            name = _CHANGE_ALARM if message.change else _INVALID_SCAN_ALARM
            fault_alarms[name] = Alarm(
                kind="data", state="active", alarm=name, reason=message.reason, since=message.time
            )
        for name, alarm in fault_alarms.items():
            self.fault_candidates.setdefault(name, FaultCandidate(alarm=alarm)).alarm = alarm
        for name, candidate in self.fault_candidates.items():
            if name == _CHANGE_ALARM:
                if _INVALID_SCAN_ALARM not in fault_alarms:
                    change_count = max(required_count, _MIN_CHANGE_COUNT)
                    candidate.confirmation.add_vote(name in fault_alarms, change_count, now_s)
            elif name == _INVALID_SCAN_ALARM or faults is not None:
                candidate.confirmation.add_vote(name in fault_alarms, required_count, now_s)

    def update_alarms(
        self,
        alarms: AlarmRegistry,
        config: AlarmConfig,
        now_s: float,
        now: datetime,
        locate_change: ChangeLocator,
    ) -> list[AlarmChange]:
        """Apply the rules to `alarms`, after an inspection, a command or a timer tick."""
        changes = []
        for name, candidate in list(self.fault_candidates.items()):
            confirmation = candidate.confirmation
            # An invalid scan is reported immediately; only its clearing is debounced.
            timeout_s = {_INVALID_SCAN_ALARM: 0.0, _CHANGE_ALARM: math.inf}.get(name, config.confirm_s)
            confirmation.confirm_by_timeout([timeout_s], now_s)
            changes += alarms.raise_alarm(candidate.alarm) if confirmation.level else alarms.clear_alarm(name)
            if not (confirmation.level or any(confirmation.votes)):
                del self.fault_candidates[name]
        self.crack.confirm_by_timeout([config.confirm_s, config.confirm_s, config.confirm_critical_s], now_s)
        if latch_changes := self._update_latch(alarms, now, locate_change):
            return changes + latch_changes
        if CRACK_ALARM in alarms.active and self.growth.confirm_growth(config.confirm_s, now_s):
            self._add_location(locate_change)
            changes += self._report_growth(alarms, now)
        return changes

    def _add_location(self, locate_change: ChangeLocator) -> None:
        state = self.last_classified
        if state and state.change and state.change.location_mm is None:
            change = state.change.model_copy(update={"location_mm": locate_change()})
            self.last_classified = state.model_copy(update={"change": change})

    def _report_growth(self, alarms: AlarmRegistry, now: datetime) -> list[AlarmChange]:
        """Raise the crack alarm again in its latched state, which ends an acknowledgement or a shelf."""
        previous = self.growth.reference
        self.growth.update_reference()
        if not (previous and (current := self.growth.reference) and self.last_classified):
            return []
        reason = (
            "the crack is growing: the difference from the baseline has risen by "
            f"{current.residual / max(previous.residual, _MIN_RESIDUAL) - 1:.0%} since the last alert"
        )
        if explanation := explain_crack(self.last_classified):
            reason += f"; {explanation}"
        alarm = Alarm(
            kind="crack", state=alarms.active[CRACK_ALARM].state, alarm=CRACK_ALARM, reason=reason, since=now
        )
        return alarms.replace_crack_alarm("raised", alarm)

    def _update_latch(
        self, alarms: AlarmRegistry, now: datetime, locate_change: ChangeLocator
    ) -> list[AlarmChange]:
        """Move the crack alarm to the confirmed state.

        It falls only if it is acknowledged or provisional, and the latest inspection supports that.
        """
        level, active_alarm = self.crack.level, alarms.active.get(CRACK_ALARM)
        if self.last_classified is None or self.confirmed_state == (self.latched_state or "healthy"):
            return []
        is_supported = self.is_current and CRACK_STATES.index(self.last_classified.state) <= level
        event: AlertEvent
        if level > CRACK_STATES.index(self.latched_state or "healthy"):
            event = "raised"
            self.is_provisional = level == 1 and sum(vote > 0 for vote in self.crack.votes) == 1
            self.growth.update_reference()
        elif is_supported and (active_alarm is None or active_alarm.acknowledged or self.is_provisional):
            event = "lowered" if level else "cleared"
            self.growth.reset_reference()
        else:
            return []
        self.latched_state = self.confirmed_state
        self._add_location(locate_change)
        alarm = Alarm(
            kind="crack",
            state=self.latched_state,
            alarm=CRACK_ALARM,
            reason=explain_crack(self.last_classified),
            since=now,
            acknowledged=active_alarm is not None and active_alarm.acknowledged and event != "raised",
        )
        return alarms.replace_crack_alarm(event, alarm)


def _create_sensor_alarm(fault: SensorFault, since: datetime) -> Alarm:
    return Alarm(
        kind="sensor",
        state="active",
        alarm=f"sensor:{fault.cause}:{fault.element}" if fault.element else f"sensor:{fault.cause}",
        reason=str(fault),
        since=since,
        element=fault.element,
        paths=fault.paths,
    )
