"""The pipeline: the one path from an inspection to its stored result, for `demo`, `replay` and `run`."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from lambwatch.daemon.alarms.classification import Classification, classify_state
from lambwatch.daemon.alarms.registry import CRACK_STATES
from lambwatch.daemon.common.clock import Clock, Moment
from lambwatch.daemon.config import MonitorConfig
from lambwatch.daemon.messages.core import IndicesMessage, ReasonCode, State, StateMessage
from lambwatch.daemon.pipeline.acquisition_settings import AcquisitionGuard, ArraySection
from lambwatch.daemon.pipeline.alarm_manager import AlarmManager
from lambwatch.daemon.pipeline.baseline_learning import BaselinePolicy
from lambwatch.daemon.pipeline.checkpoint import Checkpoint, CheckpointManager, ClassificationContext
from lambwatch.daemon.pipeline.config_snapshot import serialize_config
from lambwatch.daemon.pipeline.forecaster import Forecaster
from lambwatch.daemon.pipeline.inspection import InspectionRecord, Measurement
from lambwatch.daemon.pipeline.message_headers import HeaderFactory
from lambwatch.daemon.pipeline.model_manager import ModelManager
from lambwatch.daemon.pipeline.preprocessing import PreprocessedScan, preprocess_record
from lambwatch.daemon.pipeline.result_messages import (
    InspectionResult,
    compute_index_fields,
    create_state_message,
)
from lambwatch.daemon.pipeline.unit_of_work import UnitOfWork
from lambwatch.daemon.pipeline.wave_model_job import WaveModelJob
from lambwatch.daemon.pipeline.wave_model_manager import WaveModelManager
from lambwatch.daemon.store import Store
from lambwatch.daemon.store.raw_codec import EncodedRawData
from lambwatch.daemon.store.scan_origin import ScanOrigins
from lambwatch.daemon.store.schema import HOURLY_RANK
from lambwatch.daemon.store.settings import CONFIG_VERSION, LAST_MISSING_SEQ, LOSS_REASON
from lambwatch.models.assessment.assessor import Assessment
from lambwatch.models.assessment.labels import Label
from lambwatch.models.errors import DataError, SignalError
from lambwatch.models.waves.sensor_diagnostics import SensorFault, find_record_faults

__all__ = ["InspectionResult", "Pipeline"]

log = logging.getLogger(__name__)

_WAVE_MODEL_PENDING_REASON = "the waves have changed; the wave model that will size the crack is being built"


@dataclass(frozen=True)
class _Analysis:
    classification: Classification
    voted_state: State
    """The state that counts towards an alarm, whose hysteresis is from the confirmed state only."""
    faults: Sequence[SensorFault] | None = None
    packed_envelopes: bytes | None = None
    assessment: Assessment | None = None
    context: ClassificationContext | None = None
    new_label: tuple[Label, Measurement] | None = None
    index_fields: dict[str, Any] | None = None


class Pipeline:
    """Classifies inspections and stores the results. Its methods block, and are for one thread at a time.

    Parameters
    ----------
    baseline_policy
        Which inspections train the baseline. The default comes from `config.baseline`.
    scope
        Separates the labels and checkpoints of several specimens in one store.
    specimen
        The specimen's name in messages.
    strict
        Raise an exception for a malformed record or a failed commit, instead of reporting it and continuing.
    simulated
        Whether the scans come from a simulator. The default is the flag of the last stored inspection.
    array
        The `[array]` section, if `config` has none.
    """

    def __init__(
        self,
        config: MonitorConfig,
        store: Store,
        clock: Clock,
        *,
        baseline_policy: BaselinePolicy | None = None,
        scope: str = "",
        specimen: str | None = None,
        strict: bool = False,
        simulated: bool | None = None,
        array: ArraySection | None = None,
    ) -> None:
        self.config, self.store, self.clock, self.scope, self.strict = config, store, clock, scope, strict
        self._specimen = specimen
        self._origins = origins = ScanOrigins(store)
        if simulated is None:
            simulated = origins.is_simulated(store.get_last_seq())
        array = array or config.model_dump(mode="json").get("array")
        is_live = store.purpose == "run"
        self._checkpoints = checkpoints = CheckpointManager(store, clock, scope)
        self.headers = HeaderFactory(config, clock, simulated=simulated)
        self.alarms = AlarmManager(
            config.alarms,
            config.layout,
            store,
            clock,
            checkpoints,
            self.headers,
            origins,
            specimen=specimen,
            warn_on_raise=is_live,
        )
        self.unit_of_work = UnitOfWork(config.store, store, clock, checkpoints, self.alarms, strict=strict)
        self.acquisition = AcquisitionGuard(store, scope, origins, array, require_same_origin=is_live)
        self.forecaster = Forecaster(
            config,
            store,
            checkpoints,
            self.headers,
            self.unit_of_work,
            self.alarms,
            scope=scope,
            rate_limited=not strict,
        )
        self.model = ModelManager(
            config,
            store,
            clock,
            checkpoints,
            self.unit_of_work,
            self.alarms,
            self.acquisition,
            scope=scope,
            policy=baseline_policy or BaselinePolicy(config.baseline.inspections, config.baseline.hours),
            on_label_withdrawn=self.forecaster.reload_sizes,
        )
        self.wave_model = WaveModelManager(config, store, clock, self.model, self.acquisition, scope)
        self._config_snapshot = serialize_config(config, array)
        self._is_config_staged = self._config_snapshot == store.get_setting(CONFIG_VERSION.with_suffix(scope))
        self._last_protected_hour: int | None = None
        self._has_logged_failure = False
        self._report_store_losses(block_training=is_live)

    @property
    def checkpoint(self) -> Checkpoint:
        """The current checkpoint, for reading. Change it through `alarms` and `model`."""
        return self._checkpoints.current

    @property
    def age_s(self) -> float:
        """The total time for which daemons have run on the store."""
        return self._checkpoints.age_s

    def process_and_commit(self, record: InspectionRecord) -> InspectionResult:
        """Process `record`, and commit its result with its raw data."""
        result = self.process_inspection(record)
        self.stage_raw_data(result.state.seq, record.pack_raw_data())
        self.unit_of_work.commit()
        return result

    def process_inspection(
        self, record: InspectionRecord, received_at: Moment | None = None
    ) -> InspectionResult:
        """Classify `record`, update the alarms and the forecast, and stage the results for the next commit.

        `received_at` is the result's timestamp, by default the current time.
        """
        seq, received_at = self.store.write_buffer.seq + 1, received_at or Moment.now(self.clock)
        if record.simulated is not None:
            self.headers.set_simulated(record.simulated)
        analysis = self._analyze_or_report(seq, record)
        assessment, faults = analysis.assessment, analysis.faults
        header = self.headers.create_header()
        header.update(seq=seq, cycle=record.cycle, time=received_at.utc)
        state = create_state_message(
            header | {"specimen": self._specimen}, record, analysis.classification, assessment, faults or ()
        )
        indices = IndicesMessage(**header | analysis.index_fields) if analysis.index_fields else None
        if self.config.layout.crack_sites and state.cracks is None:
            state = state.model_copy(update={"cracks": ()})
        is_superseded = record.is_late and self.checkpoint.alarm_rules.is_vote_lower(analysis.voted_state)
        comparison = assessment.comparison if assessment else None
        alerts = (
            []
            if is_superseded
            else self.alarms.add_inspection(state, analysis.voted_state, faults, comparison)
        )
        age_s = self._checkpoints.get_age_at(received_at.monotonic_s)
        state = self._stage_state(state, age_s, analysis.context, indices, analysis.packed_envelopes)
        if analysis.new_label:
            label, measurement = analysis.new_label
            self.model.stage_inline_label(label, seq, measurement.by)
        self.unit_of_work.stage_settings(record.settings)
        if is_superseded:
            return InspectionResult(state, indices, [], is_superseded=True)
        forecast, forecast_alerts = self.forecaster.add_inspection(
            state,
            record.peaks_kn,
            strain_totals=record.strain_totals,
            is_dated=record.is_dated,
            settings=record.settings,
        )
        return InspectionResult(
            state, indices, alerts + forecast_alerts, forecast, self.wave_model.is_pending
        )

    def create_wave_model_job(self, next_record: InspectionRecord | None = None) -> WaveModelJob | None:
        """Return the job that builds the wave model, if one is due.

        One is due when the baseline is complete or, with `next_record`, when that will be compared with it.
        """
        if not self.wave_model.is_pending:
            return None
        is_due = self.model.will_classify(next_record) if next_record else self.checkpoint.is_baseline_ready
        return self.wave_model.create_job() if is_due else None

    def stage_raw_data(self, seq: int, raw_data: EncodedRawData) -> None:
        """Stage the scans and the image of inspection `seq`, and protect one scan an hour from retention.

        It is separate from `process_inspection`, so that a classification does not wait for compression.
        """
        for kind, data in raw_data:
            self.store.write_buffer.add_raw_data(seq, kind, data)
        hour = int(self.age_s // 3600)
        if hour != self._last_protected_hour and any(kind == "scan" for kind, _ in raw_data):
            self._last_protected_hour = hour
            self.store.write_buffer.protect_inspections([seq], HOURLY_RANK)

    def commit_unknown_state(self, reason_code: ReasonCode, reason: str) -> StateMessage:
        """Store and return an `unknown` state, because there is no current inspection result.

        This raises the alarm `data:stale`, unless the daemon has only just started.
        """
        self.alarms.mark_state_unknown()
        if reason_code != "no_inspection_yet":
            self.alarms.set_alarm("data", "stale", reason)
        last_classified = self.checkpoint.alarm_rules.last_classified
        header = self.headers.create_header() | {
            "seq": self.store.write_buffer.seq + 1,
            "cycle": last_classified.cycle if last_classified else None,
            "reason_code": reason_code,
        }
        state = create_state_message(
            header, InspectionRecord(()), Classification("unknown", reason), None, ()
        )
        state = self._stage_state(state, self.age_s)
        self.unit_of_work.commit()
        return state

    def load_last_state(self) -> StateMessage | None:
        """Return the last stored state message, if any."""
        state_json = self.store.get_last_state_json()
        return (
            StateMessage.model_validate_json(self._origins.annotate_json(state_json)) if state_json else None
        )

    def handle_tick(self) -> bool:
        """Apply timeouts and retention, and return whether that committed. Call it about once a second."""
        is_due = bool(self.alarms.update_alarms()) or self.unit_of_work.is_commit_due
        return is_due and self.unit_of_work.commit()

    def confirm_pending_crack(self) -> None:
        """Confirm a crack state that awaits further inspections, because there will be none."""
        if pending_state := self.alarms.pending_state:
            self.unit_of_work.stage_action("confirmed-at-end", {"state": pending_state})
            self.alarms.confirm_pending_votes()

    def finish_run(self) -> None:
        """Raise the alarm of a pending crack, and commit."""
        self.confirm_pending_crack()
        self.alarms.update_alarms()
        self.unit_of_work.commit()

    def _stage_state(
        self,
        state: StateMessage,
        age_s: float,
        context: ClassificationContext | None = None,
        indices: IndicesMessage | None = None,
        packed_envelopes: bytes | None = None,
    ) -> StateMessage:
        """Stage `state` after the config and the fit that it depends on. Returns it with its `alarm` set."""
        write_buffer = self.store.write_buffer
        if not self._is_config_staged:
            write_buffer.add_version(self.scope, "config", state.time.isoformat(), self._config_snapshot)
            self._is_config_staged = True
        self.model.stage_model()
        if latched_state := self.checkpoint.alarms.crack_state:
            state = state.model_copy(update={"alarm": latched_state})
        write_buffer.add_inspection(
            age_s,
            state.model_dump_json(),
            context.model_dump_json(exclude_defaults=True) if context else None,
            indices.model_dump_json() if indices else None,
            packed_envelopes,
        )
        return state

    def _analyze_or_report(self, seq: int, record: InspectionRecord) -> _Analysis:
        """Analyze `record`, and turn a failure into an `unknown` state."""
        try:
            return self._analyze_record(seq, record)
        except Exception as error:
            if self.strict and not isinstance(error, SignalError):
                raise
            if isinstance(error, DataError):
                return _Analysis(Classification("unknown", str(error)), "unknown")
            if not self._has_logged_failure:
                log.exception("inspection %d could not be analysed", seq)
            self._has_logged_failure = True
            return _Analysis(Classification("unknown", f"the analysis failed: {error!r}"), "unknown")

    def _analyze_record(self, seq: int, record: InspectionRecord) -> _Analysis:
        specimen, simulated = self.model.specimen, self.headers.simulated
        if record.error is None:
            self.acquisition.check_settings(specimen, simulated)
        scan = preprocess_record(record, specimen, may_add_frequency=self.model.may_add_frequency(record))
        self.acquisition.check_burst(specimen, record, scan.envelopes.frequency_hz, simulated)
        if self.model.update_training_state(record, scan):
            return self._train_baseline(seq, record, scan)
        return self._classify_scan(seq, record, scan)

    def _train_baseline(self, seq: int, record: InspectionRecord, scan: PreprocessedScan) -> _Analysis:
        model, new_label = self.model, None
        if measurement := model.select_training_label(record, scan):
            starts_baseline = model.specimen.baseline is None
            label = model.add_inline_label(seq, scan, measurement)
            if starts_baseline:
                self.acquisition.register_baseline(label, record.scans, self.headers.simulated)
            new_label = label, measurement
        classification = model.finish_training_step(scan)
        faults = list(
            dict.fromkeys(fault for envelopes in scan.sweep for fault in find_record_faults(envelopes))
        )
        return _Analysis(
            classification, classification.state, faults, scan.packed_envelopes, new_label=new_label
        )

    def _classify_scan(self, seq: int, record: InspectionRecord, scan: PreprocessedScan) -> _Analysis:
        limits, rules, assessor = self.config.alarms, self.checkpoint.alarm_rules, self.model.assessor
        context = ClassificationContext(
            scope=self.scope,
            hysteresis_state=rules.get_hysteresis_state(limits.confirm),
            recent_sizes=list(assessor.recent_sizes),
            peaks_kn=record.peaks_kn,
            strain_totals=record.strain_totals,
            is_dated=record.is_dated,
            is_late=record.is_late,
        )
        self.wave_model.prepare_inspection()
        assessment = assessor.assess_sweep(scan.sweep, scan.conditions, detection=record.stored_detection)
        context.detection = assessment.detection
        classification = vote = classify_state(assessment, rules.confirmed_state, limits)
        if context.hysteresis_state != rules.confirmed_state:
            classification = classify_state(assessment, context.hysteresis_state, limits)
        if (
            assessment.sizing is None
            and classification.state in CRACK_STATES[1:]
            and self.wave_model.is_pending
        ):
            classification = replace(classification, reason=_WAVE_MODEL_PENDING_REASON)
        new_label = None
        if measurement := record.label:
            new_label = self.model.add_inline_label(seq, scan, measurement), measurement
        return _Analysis(
            classification,
            vote.state,
            assessment.faults,
            scan.packed_envelopes,
            assessment,
            context,
            new_label,
            compute_index_fields(assessment.comparison, assessment.frequency_hz),
        )

    def _report_store_losses(self, *, block_training: bool) -> None:
        """Raise the alarm `data:store` once for a lost store, or for inspections that were never stored."""
        store, write_buffer = self.store, self.store.write_buffer
        last_stored_seq = store.get_last_seq()
        if (loss := store.get_setting(LOSS_REASON)) and not write_buffer.has_pending_setting(LOSS_REASON):
            write_buffer.set_setting(LOSS_REASON, "")
            write_buffer.set_setting(LAST_MISSING_SEQ, write_buffer.seq)
            self.alarms.set_alarm("data", "store", loss)
            if block_training:
                # The structure may be cracked by now, and a new baseline would hide that permanently.
                self.model.block_baseline_training(
                    f"{loss}, so there is no baseline. Restore a backup, or inspect the structure "
                    "and run `lambwatch rebaseline`"
                )
        elif (
            write_buffer.seq > max(last_stored_seq, store.get_setting(LAST_MISSING_SEQ) or 0)
            and not write_buffer.has_unsaved_writes
        ):
            write_buffer.set_setting(LAST_MISSING_SEQ, write_buffer.seq)
            reason = f"inspections {last_stored_seq + 1} to {write_buffer.seq} are not in the store"
            self.alarms.set_alarm("data", "store", reason)
