"""Replays a store's inspections in order, with the restarts and actions that came between them."""

from collections import deque
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Literal

from lambwatch.daemon.errors import StoreError
from lambwatch.daemon.export.store_reader import SourceStore
from lambwatch.daemon.messages.core import StateMessage
from lambwatch.daemon.pipeline.checkpoint import ClassificationContext
from lambwatch.daemon.pipeline.coming_loads import find_sequence
from lambwatch.daemon.pipeline.inspection import Measurement
from lambwatch.daemon.reprocess.action_replay import ActionReplay
from lambwatch.daemon.reprocess.config_overrides import ConfigOverrides
from lambwatch.daemon.reprocess.demodulator import Demodulator
from lambwatch.daemon.reprocess.read_ahead import ReadAhead
from lambwatch.daemon.reprocess.structure_replay import StructureReplay
from lambwatch.daemon.reprocess.stubs import ReplayClock, StoredRecord
from lambwatch.daemon.store import Store
from lambwatch.daemon.store.actions import iterate_actions
from lambwatch.daemon.store.envelope_codec import decode_envelopes
from lambwatch.daemon.store.inspections import (
    StoredInspection,
    get_all_raw_data,
    iterate_inspections,
)
from lambwatch.daemon.store.label_queries import list_inspection_labels
from lambwatch.daemon.store.messages import iterate_other_messages
from lambwatch.daemon.store.reader import RawKind
from lambwatch.daemon.store.scan_origin import ScanOrigins
from lambwatch.daemon.store.versions import get_version_json, list_versions

_MAX_INSPECTIONS_PER_COMMIT = 128
_MAX_RAW_BYTES_PER_COMMIT = 8 << 20

type InputKind = Literal["scans", "envelopes", "none"]
type _Rows = ReadAhead[StoredInspection, int]
type _RawData = list[tuple[RawKind, bytes]]


@dataclass(frozen=True)
class ReplayedInspection:
    """The stored and the recomputed result of one inspection."""

    stored_state: StateMessage
    new_state: StateMessage
    input_kind: InputKind
    """What `new_state` was computed from. It is `none` if the state was unknown because there was no scan."""


class EventReplay:
    """Replays the history in `source` into `output_store`, and yields each `ReplayedInspection`.

    Inspections keep their `seq` and time. One with neither scans nor envelopes left is skipped. At most
    `process_count` processes are used, including this one.
    Iteration raises `StoreError` if `source` has no config for an inspection, or a commit fails.
    """

    def __init__(
        self, source: SourceStore, output_store: Store, overrides: ConfigOverrides, process_count: int
    ) -> None:
        self._process_count = process_count
        self._source, self._output_store, self._overrides = source, output_store, overrides
        self._clock = ReplayClock()
        self._origins = ScanOrigins(source)
        self.actions = ActionReplay(source, self._clock)
        self._messages = iterate_other_messages(source, "forecast")
        self._next_message = next(self._messages, None)
        self._config_versions = deque(list_versions(source, "config"))
        self._structures_by_scope: dict[str, StructureReplay] = {}
        self._scopes_by_specimen: dict[str | None, str] = {}
        action_label_ids = {action.detail["id"] for action in iterate_actions(source, "label")}
        self._inline_labels = {
            label.seq: Measurement(label.crack_mm, label.sd_mm, label.measured_by)
            for label in list_inspection_labels(source)
            if label.id not in action_label_ids
        }
        """The labels that were committed with their inspections, by `seq`. `ActionReplay` adds the others."""

    def __iter__(self) -> Iterator[ReplayedInspection]:
        source = self._source
        rows, demodulator = iterate_inspections(source, source.final_seq), Demodulator(source.read_scans)
        with closing(
            ReadAhead(rows, source.final_seq, lambda row: row.seq, demodulator, self._process_count)
        ) as read_ahead:
            yield from self._replay_inspections(read_ahead)

    def _replay_inspections(self, rows: _Rows) -> Iterator[ReplayedInspection]:
        source, write_buffer, structure = self._source, self._output_store.write_buffer, None
        staged_count = staged_byte_count = 0
        for seq, age_s, state_json, context_json, packed_envelopes, retention_rank in rows:
            stored_state = StateMessage.model_validate_json(self._origins.annotate_json(state_json))
            raw_data = get_all_raw_data(source, seq)
            context = ClassificationContext.model_validate_json(context_json) if context_json else None
            structure = self._select_structure(stored_state)
            input_kind: InputKind = "envelopes" if packed_envelopes else "none"
            if source.has_scans(seq, raw_data):
                input_kind = "scans"
            elif input_kind == "none" and stored_state.state != "unknown":
                continue

            self.actions.apply_actions_before(structure, seq, age_s, stored_state.time)
            self._clock.age_s = age_s
            structure.pipeline.headers.set_simulated(stored_state.simulated)
            structure.prepare_model(seq)
            record = self._create_record(stored_state, input_kind, packed_envelopes, context)
            record = self.actions.sequence.add_to_record(record, find_sequence(structure.pipeline.config))
            self.actions.sequence.last_state = stored_state
            if input_kind == "scans":
                if demodulated := rows.get_demodulated_scans(structure.pipeline.model, record):
                    record = demodulated.add_to_record(record)
                else:
                    record = replace(record, scans=source.load_scans(seq, raw_data))
            structure.update_wave_model(seq, record)
            if write_buffer.seq < seq - 1:
                structure.restore_after_gap(context)
                write_buffer.seq = seq - 1
            if context and structure.has_gap and structure.has_same_settings:
                record = replace(record, stored_detection=context.detection)
            was_blocked = _was_training_blocked(stored_state, record, context, packed_envelopes)
            new_state = _recompute_state(structure, stored_state, record, was_training_blocked=was_blocked)

            self._copy_attachments(seq, raw_data, retention_rank)
            staged_count += 1
            staged_byte_count += sum(len(data) for _, data in raw_data)
            if staged_count >= _MAX_INSPECTIONS_PER_COMMIT or staged_byte_count >= _MAX_RAW_BYTES_PER_COMMIT:
                structure.commit_writes()
                staged_count = staged_byte_count = 0
            yield ReplayedInspection(stored_state, new_state, input_kind)
        if structure:
            self.actions.apply_actions_before(
                structure, source.final_seq + 1, self._clock.age_s, self._clock.time
            )
        for structure in self._structures_by_scope.values():
            structure.finish_replay()

    def _create_record(
        self,
        stored_state: StateMessage,
        input_kind: InputKind,
        packed_envelopes: bytes | None,
        context: ClassificationContext | None,
    ) -> StoredRecord:
        """Return the inspection's record without its scans."""
        label = self._inline_labels.get(stored_state.seq)
        was_baseline_sample = label is not None and label.by == "baseline"
        return StoredRecord(
            (),
            cycle=stored_state.cycle,
            load_kn=stored_state.load_kn,
            label=None if was_baseline_sample else label,
            error=stored_state.reason if input_kind == "none" else None,
            peaks_kn=context.peaks_kn if context else None,
            strain_totals=context.strain_totals if context else None,
            is_dated=context is not None and context.is_dated,
            is_late=context is not None and context.is_late,
            envelopes=packed_envelopes if input_kind == "envelopes" else None,
            temperature_c=stored_state.temperature_c,
            strain_microstrain=stored_state.strain_microstrain,
            was_baseline_sample=was_baseline_sample,
        )

    def _select_structure(self, stored_state: StateMessage) -> StructureReplay:
        """Apply the config versions that precede `stored_state`, and return its specimen's replay.

        A config version is stored with the first inspection that it applies to, so that inspection
        identifies the specimen of a new scope.
        """
        while self._config_versions and self._config_versions[0].after_seq < stored_state.seq:
            version = self._config_versions.popleft()
            scope, specimen = version.scope, stored_state.specimen
            if scope not in self._structures_by_scope:
                self._clock.time = stored_state.time
                self._scopes_by_specimen[specimen] = scope
                self._structures_by_scope[scope] = StructureReplay(
                    self._source, self._output_store, self._clock, self._overrides, scope, specimen
                )
            config_json = get_version_json(self._source, version)
            self._structures_by_scope[scope].restart_pipeline(config_json, simulated=stored_state.simulated)
        if stored_state.specimen not in self._scopes_by_specimen:
            raise StoreError(f"the store holds no config for inspection {stored_state.seq}")
        return self._structures_by_scope[self._scopes_by_specimen[stored_state.specimen]]

    def _copy_attachments(self, seq: int, raw_data: _RawData, retention_rank: int | None) -> None:
        """Copy what the pipeline does not recompute: raw data, other messages and `retention_rank`."""
        write_buffer = self._output_store.write_buffer
        for kind, data in raw_data:
            write_buffer.add_raw_data(seq, kind, data)
        while self._next_message and self._next_message[0] <= seq:
            message_seq, topic, message = self._next_message
            self._next_message = next(self._messages, None)
            if message_seq == seq:
                write_buffer.add_message(topic, message)
        if retention_rank:
            write_buffer.protect_inspections([seq], retention_rank)


def _was_training_blocked(
    stored_state: StateMessage,
    record: StoredRecord,
    context: ClassificationContext | None,
    packed_envelopes: bytes | None,
) -> bool:
    """Return whether a usable scan was neither compared with a baseline nor used to train one.

    That happens when baseline training is blocked, for example after the loss of a store.
    """
    was_used = context or record.was_baseline_sample or record.label
    if stored_state.state != "unknown" or was_used or packed_envelopes is None:
        return False
    return bool(decode_envelopes(packed_envelopes).usable_counts.any())


def _recompute_state(
    structure: StructureReplay,
    stored_state: StateMessage,
    record: StoredRecord,
    *,
    was_training_blocked: bool,
) -> StateMessage:
    pipeline, reason = structure.pipeline, stored_state.reason or ""
    if record.error and stored_state.reason_code:
        return pipeline.commit_unknown_state(stored_state.reason_code, reason)
    if was_training_blocked and pipeline.model.specimen.baseline is None:
        pipeline.model.block_baseline_training(reason)
    return pipeline.process_inspection(record).state
