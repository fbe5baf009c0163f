"""Owns the labels, the baseline and the sizing model of one structure."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from lambwatch.daemon.alarms.classification import Classification
from lambwatch.daemon.common.clock import Clock
from lambwatch.daemon.config import MonitorConfig
from lambwatch.daemon.errors import InputError
from lambwatch.daemon.messages.core import StateMessage
from lambwatch.daemon.pipeline.acquisition_settings import AcquisitionGuard
from lambwatch.daemon.pipeline.alarm_manager import AlarmManager
from lambwatch.daemon.pipeline.baseline_learning import (
    BaselinePolicy,
    classify_training_state,
    count_consistent_inspections,
)
from lambwatch.daemon.pipeline.checkpoint import FIT, Checkpoint, CheckpointManager, StoredFit
from lambwatch.daemon.pipeline.config_snapshot import create_assessor_settings
from lambwatch.daemon.pipeline.inspection import InspectionRecord, Measurement, SettingsMismatchError
from lambwatch.daemon.pipeline.preprocessing import PreprocessedScan, list_new_frequencies, preprocess_record
from lambwatch.daemon.pipeline.unit_of_work import UnitOfWork
from lambwatch.daemon.store import Store
from lambwatch.daemon.store.detector_records import load_detector_records
from lambwatch.daemon.store.envelope_codec import decode_sweep
from lambwatch.daemon.store.labels import StoredLabels
from lambwatch.daemon.store.write_buffer import Write
from lambwatch.models.assessment.assessor import Assessor, SizingFit
from lambwatch.models.assessment.labels import Label, LabelledSpecimen
from lambwatch.models.errors import DataError
from lambwatch.models.intervals import Interval
from lambwatch.models.waves.compensation import Conditions
from lambwatch.models.waves.envelope import Envelopes

LIST_LABEL_AUTHOR = "list"
"""The stored author of a label that comes from a calibration or a prior."""

_MAX_LABELS_PER_INSPECTION = 999
_FREQUENCY_TOLERANCE = 1e-3


class ModelManager:
    """The only writer of the labels, the assessor and the checkpoint's baseline fields.

    It is for the pipeline thread. `add_label`, `withdraw_label` and `reset_baseline` write to disk before
    they change memory, so after a `StoreError` nothing has changed. A change of labels requests its own
    refit, which the executor collects with `take_refit_request`.
    """

    def __init__(
        self,
        config: MonitorConfig,
        store: Store,
        clock: Clock,
        checkpoints: CheckpointManager,
        unit_of_work: UnitOfWork,
        alarms: AlarmManager,
        acquisition: AcquisitionGuard,
        *,
        scope: str,
        policy: BaselinePolicy,
        on_label_withdrawn: Callable[[], object],
    ) -> None:
        self._config, self._store, self._clock, self._scope = config, store, clock, scope
        self._checkpoints, self._unit_of_work, self._alarms = checkpoints, unit_of_work, alarms
        self._acquisition, self._policy, self._on_label_withdrawn = acquisition, policy, on_label_withdrawn
        self._is_refit_requested = False
        self.labels = StoredLabels(store, scope)
        stored_fit = store.get_setting(FIT.with_suffix(scope))
        self._staged_fit = stored_fit.get_fit(config.model.kind) if stored_fit else None
        self._load_assessor(self._staged_fit)
        unit_of_work.commit_listeners.append(self._stage_detector_records)

    @property
    def assessor(self) -> Assessor:
        """The current assessor. `rebuild_model` replaces it."""
        return self._assessor

    @property
    def specimen(self) -> LabelledSpecimen:
        """The monitored specimen's baseline and labels."""
        return self._assessor.monitored_specimen

    @property
    def _checkpoint(self) -> Checkpoint:
        return self._checkpoints.current

    def rebuild_model(self) -> None:
        """Build the baseline and the model from the stored labels, with new hyperparameters."""
        self._stage_detector_records()
        self._load_assessor(None)

    def _load_assessor(self, fit: SizingFit | None) -> None:
        records = load_detector_records(self._store, self._scope) | {
            key: data
            for (scope, key), data in self._store.write_buffer.detector_records.items()
            if scope == self._scope
        }
        self._assessor = Assessor(
            create_assessor_settings(self._config),
            self.labels,
            fit,
            {key: data for key, data in records.items() if data is not None},
        )
        self._assessor.recent_sizes.extend(self._checkpoint.recent_sizes)
        self._assessor.recent_detections = list(self._checkpoint.recent_detections)
        if self.specimen.baseline is None:
            self._checkpoint.is_baseline_ready = False

    # Labels

    def add_label(self, seq: int, measurement: Measurement) -> str:
        """Label the stored inspection `seq`, for an operator or the camera, and return the label's id.

        Raises `InputError` if the inspection cannot be labelled.
        """
        self._unit_of_work.commit()
        sweep, conditions = self.load_label_target(seq)
        label = _create_label(self._create_label_id(seq), sweep, conditions, measurement)
        label = replace(label, later_inspection_count=self._store.get_last_seq() - seq)
        checkpoint = self._checkpoint.model_copy(deep=True)
        if self.specimen.baseline is None:
            checkpoint.origin_mm = measurement.crack_mm
        detail = {"id": label.id, "seq": seq, **vars(measurement)}
        self._commit_change(checkpoint, "label", detail, partial(self.labels.add, label, seq, measurement.by))
        is_latest = seq >= self._store.write_buffer.seq
        self._add_to_model(label, is_latest=is_latest)
        if is_latest:
            self.stage_model()
            self._unit_of_work.commit()
        return label.id

    def add_inline_label(self, seq: int, scan: PreprocessedScan, measurement: Measurement) -> Label:
        """Label the inspection that is being processed. `stage_inline_label` stores the result."""
        label = _create_label(str(seq), scan.sweep, scan.conditions, measurement)
        self._add_to_model(label, is_latest=True)
        return label

    def stage_inline_label(self, label: Label, seq: int, author: str) -> None:
        """Stage `label`. Call it after staging its inspection, because it applies only to later ones."""
        self._store.write_buffer.add_write("vital", partial(self.labels.add, label, seq, author))

    def withdraw_label(self, label_id: str) -> None:
        """Rebuild the baseline and the model without a label. Raises `InputError` if it is not in use."""
        self._unit_of_work.commit()
        if not self.labels.is_active(label_id):
            raise InputError(f"there is no label {label_id!r}, or it is already withdrawn")
        writes = partial(self.labels.withdraw, label_id), self._create_fit_deletion()
        self._commit_change(self._checkpoint.copy_for_withdrawal(), "withdraw", {"id": label_id}, *writes)
        self.rebuild_model()
        self._is_refit_requested = True
        self._on_label_withdrawn()

    def import_labels(self, labels: Sequence[Label]) -> None:
        """Store labels from a calibration or a prior, before monitoring starts.

        A calibration includes its own baseline, so none is trained afterwards. Raises `InputError` if it
        does not match the stored baseline.
        """
        calibration_labels = [label for label in labels if label.source is None]
        # A list would hold every scan in double precision at once.
        if not self._matches_baselines(scan for label in calibration_labels for scan in label.scans):
            raise InputError("the calibration's paths or burst frequency differ from the stored baseline's")
        with self._store.transaction():
            for label in labels:
                self.labels.add(label, None, LIST_LABEL_AUTHOR)
                self._assessor.add_label(label)
        if calibration_labels:
            self.mark_baseline_ready()

    def withdraw_imported_labels(self, label_ids: Iterable[str]) -> None:
        """Withdraw the labels of a list that has changed or left the config, and rebuild the model."""
        with self._store.transaction():
            for label_id in label_ids:
                self.labels.withdraw(label_id)
        self.rebuild_model()

    def load_label_target(self, seq: int) -> tuple[tuple[Envelopes, ...], Conditions]:
        """Load inspection `seq` for labelling. Raises `InputError` if it cannot be labelled."""
        state_json, _, packed_envelopes = self._store.get_inspection(seq) or (None, None, None)
        if state_json is None:
            raise InputError(f"there is no inspection {seq}")
        if packed_envelopes is None:
            raise InputError(f"inspection {seq} had no usable scan, or retention has deleted it")
        if seq <= self._checkpoint.baseline_after_seq:
            raise InputError(f"inspection {seq} was made before the last re-baselining")
        sweep = decode_sweep(packed_envelopes)
        if not any(scan.usable_counts.any() for scan in sweep):
            raise InputError(f"inspection {seq} has no path with a usable signal")
        if not self._matches_baselines(sweep):
            raise InputError(f"inspection {seq} was made with other paths or settings than the baseline")
        try:
            self._acquisition.check_inspection(self.specimen, seq, sweep[0].frequency_hz)
        except SettingsMismatchError as error:
            raise InputError(f"inspection {seq} cannot be labelled: {error}") from None
        state = StateMessage.model_validate_json(state_json)
        return sweep, Conditions(state.load_kn, state.temperature_c, state.strain_microstrain)

    def _matches_baselines(self, scans: Iterable[Envelopes]) -> bool:
        """Return whether each of `scans` has the paths and frequency of a baseline, or there is none yet."""
        return self.specimen.baseline is None or all(
            (baseline := self.specimen.find_baseline(scan.frequency_hz, _FREQUENCY_TOLERANCE))
            and scan.paths == baseline.paths
            for scan in scans
        )

    def _add_to_model(self, label: Label, *, is_latest: bool) -> None:
        self._assessor.add_label(label)
        if is_latest:
            self._assessor.set_measured_size(label.crack_mm, label.sd_mm)
        # A baseline's training labels request no refit, which would use an incomplete baseline.
        if self._checkpoint.is_baseline_ready or label.crack_mm > self.specimen.origin_mm:
            self._is_refit_requested = True

    def _create_label_id(self, seq: int) -> str:
        for number in range(1, _MAX_LABELS_PER_INSPECTION + 1):
            label_id = str(seq) if number == 1 else f"{seq}.{number}"
            if label_id not in self.labels:
                return label_id
        raise InputError(f"inspection {seq} has the maximum of {_MAX_LABELS_PER_INSPECTION} labels")

    # Baseline

    def may_add_frequency(self, record: InspectionRecord) -> bool:
        """Return whether `record` may start a baseline at a new frequency, which would hide a crack in it."""
        checkpoint = self._checkpoint
        is_training = not checkpoint.is_baseline_ready or checkpoint.is_first_sweep
        return self._policy.is_candidate(self.specimen, record) and (is_training or record.label is not None)

    def will_classify(self, record: InspectionRecord) -> bool:
        """Return whether `record` would be compared with the baseline, if it is valid. Nothing changes."""
        if not self._checkpoint.is_baseline_ready and self._policy.is_candidate(self.specimen, record):
            return False
        try:
            preprocess_record(record, self.specimen)
        except DataError:
            return False
        return self.specimen.baseline is not None

    def update_training_state(self, record: InspectionRecord, scan: PreprocessedScan) -> bool:
        """Return whether `record` is for baseline training. The first that is not ends training."""
        checkpoint, specimen = self._checkpoint, self.specimen
        if specimen.baseline is None:
            checkpoint.is_first_sweep = True
            return True
        checkpoint.baseline_block_reason = None
        if list_new_frequencies(scan.sweep, specimen):
            return True
        checkpoint.is_first_sweep = False
        if not checkpoint.is_baseline_ready:
            is_complete = all(map(self._policy.is_complete, self._list_scanned_frequencies(scan)))
            checkpoint.is_baseline_ready = is_complete or not self._policy.is_candidate(specimen, record)
        return not checkpoint.is_baseline_ready

    def select_training_label(self, record: InspectionRecord, scan: PreprocessedScan) -> Measurement | None:
        """Return the size with which to train the baseline on `record`, if any, and record the time."""
        specimen = self.specimen
        max_count = max(map(count_consistent_inspections, specimen.list_frequencies()), default=0)
        # The rest of a sweep that has one frequency in each inspection does not wait for the interval.
        is_rest_of_sweep = specimen.baseline is not None and (
            list_new_frequencies(scan.sweep, specimen)
            or min(map(count_consistent_inspections, self._list_scanned_frequencies(scan))) < max_count
        )
        now_s = math.inf if is_rest_of_sweep else self._checkpoints.age_s
        measurement = self._policy.select_label(self._checkpoint, record, _select_usable_scan(scan), now_s)
        if measurement and not (record.label or is_rest_of_sweep):
            self._checkpoint.last_training_s = now_s
        return measurement

    def finish_training_step(self, scan: PreprocessedScan) -> Classification:
        """Mark the baseline as ready if it is complete, and return the training inspection's state."""
        envelopes, specimen = _select_usable_scan(scan), self.specimen
        classification = classify_training_state(
            self._checkpoint, specimen.find_nearest_frequency(envelopes.frequency_hz), envelopes
        )
        if classification.state == "learning" and specimen.baseline:
            self._checkpoint.is_baseline_ready |= all(
                map(self._policy.is_complete, specimen.list_frequencies())
            )
        return classification

    def _list_scanned_frequencies(self, scan: PreprocessedScan) -> list[LabelledSpecimen]:
        return [self.specimen.find_nearest_frequency(envelopes.frequency_hz) for envelopes in scan.sweep]

    def mark_baseline_ready(self) -> None:
        """End the training of the baseline."""
        self._checkpoint.is_baseline_ready, self._checkpoint.is_first_sweep = True, False

    def block_baseline_training(self, reason: str) -> None:
        """Train no baseline on unlabelled inspections, until `reset_baseline` or a label provides one."""
        self._checkpoint.baseline_block_reason = reason

    def reset_baseline(self, reason: str, crack_mm: float = 0.0) -> None:
        """Start a new baseline with a crack of `crack_mm`. The old labels become a reference specimen's."""
        seq = self._store.write_buffer.seq
        self._commit_change(
            self._checkpoint.copy_for_rebaseline(crack_mm, seq),
            "rebaseline",
            {"reason": reason, "crack_mm": crack_mm},
            partial(self.labels.retire, f"before inspection {seq + 1}"),
            self._create_fit_deletion(),
        )
        self.rebuild_model()
        self._alarms.set_alarm("data", "store", None)
        self._unit_of_work.commit()

    # Hyperparameters

    def take_refit_request(self) -> bool:
        """Return whether labels have changed since the last call, so that a refit may be due."""
        is_requested, self._is_refit_requested = self._is_refit_requested, False
        return is_requested

    def apply_refit(self, assessor: Assessor, fit: SizingFit) -> None:
        """Use and commit `fit`, unless `assessor`, for which it was computed, has been replaced since."""
        if assessor is self._assessor:
            assessor.apply_fit(fit)
            self.stage_model()
            self._unit_of_work.commit()

    def prefit_prior(self) -> None:
        """Fit the hyperparameters to the prior before a baseline exists, so that no inspection waits for it.

        The fit depends on the baseline only through its paths and record length, so the prior's own first
        label replaces it. The assessor fits again if the real baseline has another number of features.
        """
        assessor = self._assessor
        if assessor.fit or self.specimen.baseline or not assessor.has_prior:
            return
        labels = [label for label in self.labels if label.source is not None]
        placeholder = Assessor(assessor.settings, [*labels, replace(labels[0], source=None)])
        # If the sources are incompatible with each other, only the real baseline can select among them.
        if not placeholder.get_skipped_sources() and placeholder.get_sizing_model():
            assessor.fit = placeholder.fit

    def restore_fit(self, fit: SizingFit) -> None:
        """Use the stored hyperparameters `fit`, for reprocessing."""
        self._assessor.restore_fit(fit)

    def restore_recent_sizes(self, sizes: Iterable[Interval]) -> None:
        """Replace the recent size estimates, for reprocessing across inspections that retention deleted."""
        self._assessor.recent_sizes.clear()
        self._assessor.recent_sizes.extend(sizes)

    def stage_model(self) -> None:
        """Stage the recent size estimates, and the hyperparameters if they have changed."""
        self._checkpoint.recent_sizes = list(self._assessor.recent_sizes)
        self._checkpoint.recent_detections = list(self._assessor.recent_detections)
        if (fit := self._assessor.fit) != self._staged_fit:
            fit_json = StoredFit(kind=self._config.model.kind, fit=fit).model_dump_json()
            self._store.write_buffer.add_version(self._scope, "fit", self._clock.utc().isoformat(), fit_json)
            self._staged_fit = fit

    def _stage_detector_records(self) -> None:
        records = self._assessor.take_detector_records()
        self._store.write_buffer.detector_records |= {
            (self._scope, key): data for key, data in records.items()
        }

    def _create_fit_deletion(self) -> Write:
        return partial(
            self._store.set_setting,
            FIT.with_suffix(self._scope),
            StoredFit(kind=self._config.model.kind, fit=None),
        )

    def _commit_change(
        self, checkpoint: Checkpoint, action: str, detail: Mapping[str, object], *writes: Write
    ) -> None:
        action_write = self._unit_of_work.create_action_write(action, detail)
        self._checkpoints.commit_checkpoint(checkpoint, *writes, action_write)


def _create_label(
    label_id: str, sweep: tuple[Envelopes, ...], conditions: Conditions, measurement: Measurement
) -> Label:
    return Label(label_id, sweep[0], conditions, measurement.crack_mm, measurement.sd_mm, None, sweep[1:])


def _select_usable_scan(scan: PreprocessedScan) -> Envelopes:
    return next((envelopes for envelopes in scan.sweep if envelopes.usable_counts.any()), scan.envelopes)
