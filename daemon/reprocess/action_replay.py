"""Repeats a store's operator actions and timed alarm confirmations between the same inspections."""

from collections import deque
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

from lambwatch.daemon.alarms.registry import CRACK_STATES
from lambwatch.daemon.errors import InputError
from lambwatch.daemon.export.store_reader import SourceStore
from lambwatch.daemon.pipeline.coming_loads import find_sequence
from lambwatch.daemon.pipeline.inspection import Measurement
from lambwatch.daemon.reprocess.sequence_replay import SequenceReplay
from lambwatch.daemon.reprocess.structure_replay import StructureReplay
from lambwatch.daemon.reprocess.stubs import ReplayClock
from lambwatch.daemon.store.actions import iterate_actions
from lambwatch.daemon.store.label_queries import find_label, find_last_retired_row_id
from lambwatch.daemon.store.messages import iterate_crack_alerts


class _RaisedAlert(NamedTuple):
    """A stored alert that raised the crack alarm to `CRACK_STATES[level]`."""

    seq: int
    time: datetime
    level: int


class ActionReplay:
    """Applies the actions stored in `source` in their order, and advances `clock` to each action's time."""

    def __init__(self, source: SourceStore, clock: ReplayClock) -> None:
        self._source, self._clock = source, clock
        self._actions = iterate_actions(source)
        self._next_action = next(self._actions, None)
        self._new_label_ids: dict[str, str] = {}
        """Maps a label's id in the source store to its id in the output store."""
        self._raised_alerts = deque(
            _RaisedAlert(alert.seq or 0, alert.time, CRACK_STATES.index(alert.state))
            for alert in iterate_crack_alerts(source)
            if alert.event == "raised"
        )
        self.sequence = SequenceReplay()
        self.failed_actions: list[str] = []
        """A description, with the reason, of each label or baseline change that could not be repeated."""

    def apply_actions_before(
        self, structure: StructureReplay, seq: int, age_s: float, time: datetime
    ) -> None:
        """Apply all actions that precede inspection `seq`, which has the store age `age_s` and `time`."""
        while self._next_action and self._next_action.after_seq < seq:
            after_seq, action_time, action, detail = self._next_action
            self._next_action = next(self._actions, None)
            self._advance_clock(structure, after_seq + 1, age_s, action_time)
            try:
                self._apply_action(structure, after_seq, action, detail)
            except InputError as error:
                self.failed_actions.append(f"{action} after inspection {after_seq}: {error}")
        self._advance_clock(structure, seq, age_s, time)

    def _advance_clock(self, structure: StructureReplay, seq: int, max_age_s: float, time: datetime) -> None:
        """Advance to `time`, updating the alarms at the time of each stored alert that precedes `seq`."""
        alarms, alerts = structure.pipeline.alarms, self._raised_alerts
        while alerts and alerts[0].seq < seq and alerts[0].time <= time:
            alert = alerts.popleft()
            self._clock.advance_to(alert.time, max_age_s)
            # Stored times are rounded, so they may fall just short of the confirmation delay.
            if structure.has_same_settings:
                alarms.confirm_pending_votes(alert.level)
            alarms.update_alarms()
        self._clock.advance_to(time, max_age_s)
        alarms.update_alarms()

    def _apply_action(
        self, structure: StructureReplay, after_seq: int, action: str, detail: dict[str, Any]
    ) -> None:
        pipeline, alarms = structure.pipeline, structure.pipeline.alarms
        if action in ("label", "withdraw"):
            label = find_label(self._source, "", detail["id"])
            structure.import_stored_labels(after_seq + 1, label.row_id if label else 0)
        match action:
            case "label":
                measurement = Measurement(detail["crack_mm"], detail["sd_mm"], detail["by"])
                self._new_label_ids[detail["id"]] = pipeline.model.add_label(detail["seq"], measurement)
            case "withdraw":
                pipeline.model.withdraw_label(self._new_label_ids.get(detail["id"], detail["id"]))
            case "rebaseline":
                last_row_id = find_last_retired_row_id(self._source, after_seq)
                structure.import_stored_labels(after_seq + 1, last_row_id or 0)
                pipeline.unit_of_work.commit()
                pipeline.model.reset_baseline(detail["reason"], detail["crack_mm"])
            case "confirmed-at-end":
                alarms.confirm_pending_votes()
                alarms.update_alarms()
                pipeline.unit_of_work.stage_action(action, detail)
            case _:
                self.sequence.add_action(action, detail, find_sequence(pipeline.config))
                # The alarm may be inactive: an instrument raised it, or the new settings do not raise it.
                with suppress(InputError):
                    if action == "acknowledge":
                        alarms.acknowledge_alarms(detail["alarm"])
                    elif action == "shelve":
                        alarms.shelve_alarm(detail["alarm"], detail["hours"])
                    elif action == "unshelve":
                        alarms.unshelve_alarm(detail["alarm"])
                pipeline.unit_of_work.stage_action(action, detail)
