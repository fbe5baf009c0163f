"""Changes a pipeline's alarms, and queues an alert in the outbox for each change."""

import logging
from collections.abc import Sequence
from datetime import datetime, timedelta

from lambwatch.daemon.alarms.debounce import Confirmation
from lambwatch.daemon.alarms.registry import CRACK_STATES, AlarmChange, AlarmRegistry
from lambwatch.daemon.alarms.rules import CRACK_ALARM, AlarmRules
from lambwatch.daemon.alarms.unsized_growth import Magnitude
from lambwatch.daemon.common.clock import Clock
from lambwatch.daemon.config.layout import LayoutConfig
from lambwatch.daemon.config.pipeline import AlarmConfig
from lambwatch.daemon.messages.core import (
    ActiveAlarms,
    Alarm,
    Alert,
    AlertKind,
    CrackState,
    State,
    StateMessage,
)
from lambwatch.daemon.pipeline.checkpoint import CheckpointManager
from lambwatch.daemon.pipeline.message_headers import HeaderFactory
from lambwatch.daemon.store import Store
from lambwatch.daemon.store.retention import ALERT_CONTEXT_INSPECTIONS
from lambwatch.daemon.store.scan_origin import ScanOrigins
from lambwatch.models.waves.baseline import BaselineComparison
from lambwatch.models.waves.imaging import compute_damage_image
from lambwatch.models.waves.sensor_diagnostics import SensorFault

log = logging.getLogger(__name__)

# The scans around an alert are protected from retention at most this often for each alarm, so that a
# flapping alarm cannot fill the disk.
_MIN_PROTECTION_INTERVAL_S = 86_400
# The scans around these alerts are irrelevant, and protecting them would use the space that is lacking.
_DISK_ALARMS = ("equipment:disk", "equipment:disk-space", "data:deleted")
_STORE_LOSS_ALARM = "data:store"
_EVIDENCE_FIELDS = ("seq", "cycle", "crack_mm", "cracks", "change", "evidence")
_MIN_EXPLAINED_FRACTION = 0.55
_MAX_LEVEL = len(CRACK_STATES) - 1


class AlarmManager:
    """The only writer of the checkpoint's alarms and alarm rules. For the pipeline thread.

    Methods that change alarms return the alerts, which are stored by the next commit. With `warn_on_raise`,
    a raised alarm is logged as a warning, and otherwise at the info level.
    """

    def __init__(
        self,
        config: AlarmConfig,
        layout: LayoutConfig,
        store: Store,
        clock: Clock,
        checkpoints: CheckpointManager,
        headers: HeaderFactory,
        origins: ScanOrigins,
        *,
        specimen: str | None,
        warn_on_raise: bool,
    ) -> None:
        self._config, self._store, self._clock = config, store, clock
        self._checkpoints, self._headers = checkpoints, headers
        self._specimen, self._warn_on_raise = specimen, warn_on_raise
        self._layout = layout
        self._last_comparison: BaselineComparison | None = None
        """That of the last classified inspection, if this process classified it."""
        self._last_protection_s: dict[str, float] = {}
        self._summary: ActiveAlarms | None = None
        self._orphaned_names = {
            name for name, alarm in self._registry.active.items() if alarm.kind == "equipment"
        }
        """Alarms of an earlier run with no report since. Their instrument may have left the config."""
        self.mark_state_unknown()
        if last_classified := self._rules.last_classified:
            # An older checkpoint has no `simulated` field.
            update = {"simulated": origins.is_simulated(last_classified.seq)}
            self._rules.last_classified = last_classified.model_copy(update=update)
        for shelf in self._registry.shelves.values():
            # The store's age did not advance while no daemon ran.
            remaining_s = (shelf.until - clock.utc()).total_seconds()
            shelf.until_s = min(shelf.until_s, checkpoints.age_s + remaining_s)

    @property
    def _registry(self) -> AlarmRegistry:
        return self._checkpoints.current.alarms

    @property
    def _rules(self) -> AlarmRules:
        return self._checkpoints.current.alarm_rules

    @property
    def pending_state(self) -> CrackState | None:
        """The crack state of the latest inspection, if it awaits confirmation."""
        level = self._rules.crack.pending_level
        return CRACK_STATES[level] if level else None

    def is_active(self, name: str) -> bool:
        return name in self._registry.active

    def list_active_alarms(self) -> tuple[Alarm, ...]:
        """Return the active alarms. Any thread may call this: copying a dict is atomic."""
        registry = self._registry
        return AlarmRegistry(
            active=registry.active.copy(), shelves=registry.shelves.copy()
        ).list_active_alarms()

    def get_summary(self) -> ActiveAlarms:
        """Return the `alarms` message. It is the same object until more than a reason has changed."""
        alarms, pending_state, summary = (
            self._registry.list_active_alarms(),
            self.pending_state,
            self._summary,
        )
        if (
            summary is None
            or (summary.simulated, summary.pending) != (self._headers.simulated, pending_state)
            or _strip_reasons(summary.active) != _strip_reasons(alarms)
        ):
            summary = ActiveAlarms(**self._headers.create_header(), active=alarms, pending=pending_state)
            self._summary = summary
        return summary

    def set_alarm(
        self, kind: AlertKind, name: str, reason: str | None, cause: StateMessage | None = None
    ) -> list[Alert]:
        """Raise the unlatched alarm `kind:name` with `reason`, or clear it if `reason` is None.

        `cause` is the inspection that the alert cites.
        """
        full_name = f"{kind}:{name}"
        self._orphaned_names.discard(full_name)
        if reason is None:
            return self._queue_alerts(self._registry.clear_alarm(full_name), cause)
        alarm = Alarm(kind=kind, state="active", alarm=full_name, reason=reason, since=self._clock.utc())
        return self._queue_alerts(self._registry.raise_alarm(alarm), cause)

    def latch_crack_alarm(
        self,
        name: str,
        raise_to: int,
        lower_to: int | None,
        reason: str,
        since: datetime,
        cause: StateMessage,
    ) -> list[Alert]:
        """Raise the crack alarm `name` to the level `raise_to`, or lower it to `lower_to` if acknowledged."""
        changes = self._registry.latch_crack_alarm(name, raise_to, lower_to, reason, since)
        if name == CRACK_ALARM and raise_to:
            self._rules.adopt_latched_level(CRACK_STATES.index(self._registry.active[name].state))
        return self._queue_alerts(changes, cause)

    def add_inspection(
        self,
        message: StateMessage,
        voted_state: State,
        faults: Sequence[SensorFault] | None,
        comparison: BaselineComparison | None,
    ) -> list[Alert]:
        """Add an inspection's votes to the alarm rules, and update the alarms."""
        now_s, magnitude = self._checkpoints.age_s, None
        if comparison and voted_state in CRACK_STATES:
            self._last_comparison, magnitude = comparison, Magnitude.from_comparison(comparison)
        self._rules.add_inspection(message, voted_state, faults, self._config.confirm, now_s, magnitude)
        return self.set_alarm("data", "stale", None) + self.update_alarms(message)

    def update_alarms(self, cause: StateMessage | None = None) -> list[Alert]:
        """Apply the alarm rules at the current time, and end the shelves that have expired."""
        registry, now_s = self._registry, self._checkpoints.age_s
        changes = self._rules.update_alarms(
            registry, self._config, now_s, self._clock.utc(), self._locate_change
        )
        for name in [name for name, shelf in registry.shelves.items() if shelf.until_s <= now_s]:
            changes += registry.unshelve_alarm(name)
        return self._queue_alerts(changes, cause)

    def mark_state_unknown(self) -> None:
        """Record that the last classification is outdated, so that it cannot lower the crack alarm."""
        self._rules.is_current = False

    def confirm_pending_votes(self, max_level: int = _MAX_LEVEL) -> None:
        """Confirm a pending crack state up to `max_level` now. The next `update_alarms` raises its alarm."""
        self._rules.crack.confirm_by_timeout([0] * max_level, self._checkpoints.age_s)

    def restore_hysteresis_state(self, state: CrackState) -> None:
        """Set the hysteresis to `state`, for reprocessing across inspections that retention deleted."""
        if self._rules.get_hysteresis_state(self._config.confirm) != state:
            self._rules.crack = Confirmation(level=CRACK_STATES.index(state))

    def acknowledge_alarms(self, name: str | None, max_state: CrackState = "critical") -> list[Alert]:
        """Acknowledge the alarm `name`, or all if it is None.

        Raises `InputError` if `name` is not active, or a crack alarm is more severe than `max_state`.
        It also clears the alarms that nothing else would: a loss from the store, and orphaned alarms.
        """
        changes = self._registry.acknowledge_alarms(name, max_state)
        for clearable_name in sorted({*self._orphaned_names, _STORE_LOSS_ALARM}):
            if name in (None, clearable_name):
                changes += self._registry.clear_alarm(clearable_name)
        return self._queue_alerts(changes) + self.update_alarms()

    def shelve_alarm(self, name: str, hours: float) -> list[Alert]:
        """Suppress the alerts of the alarm `name`. Raises `InputError` if it is not active or shelved."""
        duration = timedelta(hours=hours)
        until_s, until = self._checkpoints.age_s + duration.total_seconds(), self._clock.utc() + duration
        return self._queue_alerts(self._registry.shelve_alarm(name, until_s, until))

    def unshelve_alarm(self, name: str) -> list[Alert]:
        """End the shelf of the alarm `name`. Raises `InputError` if it has none."""
        return self._queue_alerts(self._registry.unshelve_alarm(name))

    def _locate_change(self) -> tuple[float, float] | None:
        """Return the peak of the damage image, if a scatterer there explains most of the change."""
        comparison, layout = self._last_comparison, self._layout
        if not (comparison and comparison.scan and layout.pzt_mm):
            return None
        image = compute_damage_image(comparison.scan, comparison.paths, layout.pzt_mm, *layout.bounds_mm)
        if image is None or image.explained_fraction.max() < _MIN_EXPLAINED_FRACTION:
            return None
        return round(image.peak_mm[0], 1), round(image.peak_mm[1], 1)

    def _queue_alerts(self, changes: Sequence[AlarmChange], cause: StateMessage | None = None) -> list[Alert]:
        alerts = []
        for event, alarm in changes:
            source = self._rules.last_classified if alarm.alarm == CRACK_ALARM else cause
            evidence = {name: getattr(source, name) for name in _EVIDENCE_FIELDS} if source else {}
            if alarm.kind == "crack" and alarm.alarm != CRACK_ALARM:
                # The camera's alarms do not rest on the waves.
                evidence |= {"cracks": None, "change": None}
            header = self._headers.create_header()
            alert = Alert(**header, **dict(alarm), **evidence, event=event, specimen=self._specimen)
            self._store.outbox.add(alert.kind, alert.model_dump_json())
            self._protect_nearby_scans(alert)
            self._log_alert(alert)
            alerts.append(alert)
        return alerts

    def _protect_nearby_scans(self, alert: Alert) -> None:
        now_s, last_s = self._checkpoints.age_s, self._last_protection_s.get(alert.alarm)
        is_due = last_s is None or now_s - last_s >= _MIN_PROTECTION_INTERVAL_S
        if alert.kind == "crack" or (alert.event == "raised" and is_due and alert.alarm not in _DISK_ALARMS):
            self._last_protection_s[alert.alarm] = now_s
            seq = alert.seq or self._store.write_buffer.seq
            self._store.write_buffer.protect_inspections(
                range(seq - ALERT_CONTEXT_INSPECTIONS, seq + ALERT_CONTEXT_INSPECTIONS + 1)
            )

    def _log_alert(self, alert: Alert) -> None:
        log_level = logging.INFO
        if alert.event == "raised" and self._warn_on_raise:
            log_level = logging.CRITICAL if alert.state == "critical" else logging.WARNING
        description = f"{alert.event} ({alert.state})" if alert.kind == "crack" else alert.event
        if alert.alarm == CRACK_ALARM and alert.state == "healthy" and not self._registry.crack_state:
            description = "is clear: the structure is healthy"
        elif alert.state == "cleared" and alert.reason:
            description += ", having been raised for this reason"
        log.log(
            log_level, "alarm %s %s%s", alert.alarm, description, f": {alert.reason}" if alert.reason else ""
        )


def _strip_reasons(alarms: Sequence[Alarm]) -> list[tuple[object, ...]]:
    """Return the fields that matter for republishing. A reason may change with every scan."""
    return [(alarm.alarm, alarm.state, alarm.acknowledged, alarm.shelved_until) for alarm in alarms]
