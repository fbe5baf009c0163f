"""Manages one structure's pipeline during a replay, and repeats the stored changes to its model."""

import json
import math
from collections import deque

from lambwatch.daemon.config import MonitorConfig
from lambwatch.daemon.errors import StoreError
from lambwatch.daemon.export.store_reader import SourceStore
from lambwatch.daemon.pipeline.baseline_learning import BaselinePolicy
from lambwatch.daemon.pipeline.checkpoint import ClassificationContext, StoredFit
from lambwatch.daemon.pipeline.config_snapshot import create_assessor_settings
from lambwatch.daemon.pipeline.inspection import InspectionRecord
from lambwatch.daemon.pipeline.label_import import LabelList
from lambwatch.daemon.pipeline.processor import Pipeline
from lambwatch.daemon.reprocess.config_overrides import ConfigOverrides
from lambwatch.daemon.reprocess.replay import create_recording_baseline_policy
from lambwatch.daemon.reprocess.stubs import ReplayClock, StoredBaselinePolicy
from lambwatch.daemon.store import Store
from lambwatch.daemon.store.label_queries import (
    has_label_with_prefix,
    has_undamaged_recording_label,
    list_imported_labels,
)
from lambwatch.daemon.store.labels import load_original_label
from lambwatch.daemon.store.versions import get_version_json, list_versions


class StructureReplay:
    """The pipeline of one structure, with the stored labels and fits that are still to be applied to it.

    A daemon's store has one structure, with an empty `scope`. A store that `lambwatch replay` wrote has one
    scope for each specimen. Call `restart_pipeline` before any other method.
    """

    pipeline: Pipeline

    def __init__(
        self,
        source: SourceStore,
        output_store: Store,
        clock: ReplayClock,
        overrides: ConfigOverrides,
        scope: str,
        specimen: str | None,
    ) -> None:
        self._source, self._output_store, self._clock = source, output_store, clock
        self._overrides, self._scope, self._specimen = overrides, scope, specimen
        self.has_same_settings = False
        """Whether the model and alarm settings equal the stored ones."""
        self.has_gap = False
        """Whether scans are missing, without which the change detectors cannot repeat their results."""
        self._has_same_model = self._is_started = False
        self._replaces_calibration = self._replaces_prior = False
        imported_labels = list_imported_labels(source, scope)
        self._pending_labels = deque(imported_labels)
        withdrawals = [
            (label.withdrawn_after_seq, label.id)
            for label in imported_labels
            if label.withdrawn_after_seq is not None
        ]
        self._pending_withdrawals = deque(sorted(withdrawals))
        self._pending_fits = deque(list_versions(source, "fit", scope))
        self._pending_wave_models = deque(list_versions(source, "wave-model", scope))
        self._wave_model_json = ""

    def restart_pipeline(self, config_json: str, *, simulated: bool) -> None:
        """Replace `pipeline` by one with the stored config version `config_json` and the overrides."""
        stored_config, new_config = self._overrides.apply_to_snapshot(config_json)
        new_lists = self._read_new_label_lists(new_config)
        self._replaces_calibration = any(not label_list.is_prior for label_list in new_lists)
        self._replaces_prior = any(label_list.is_prior for label_list in new_lists)
        self._has_same_model = (
            not (new_lists or self._overrides.refit)
            and create_assessor_settings(stored_config) == create_assessor_settings(new_config)
            and stored_config.baseline == new_config.baseline
            and stored_config.layout == new_config.layout
        )
        self.has_same_settings = self._has_same_model and stored_config.alarms == new_config.alarms

        age_s = self._clock.age_s
        if self._is_started:
            self.pipeline.unit_of_work.commit()
        else:
            # A new pipeline measures the store's age from the clock's value at its construction.
            self._clock.age_s = 0.0
        self.pipeline = Pipeline(
            new_config,
            self._output_store,
            self._clock,
            baseline_policy=self._select_baseline_policy(stored_config, new_config),
            scope=self._scope,
            specimen=self._specimen,
            strict=bool(self._scope),
            simulated=simulated,
            array=json.loads(config_json)["config"].get("array"),
        )
        self._clock.age_s = age_s
        if self._has_same_model:
            self.pipeline.wave_model.restore_version(self._wave_model_json)
        if not self._is_started:
            labels = [label for label_list in new_lists for label in label_list.read_all_labels()]
            self.pipeline.model.import_labels(labels)
        self._is_started = True

    def import_stored_labels(self, seq: int, max_row_id: float = math.inf) -> None:
        """Import the calibration and prior labels stored before inspection `seq`, up to row `max_row_id`.

        Labels of a list that the overrides replace are skipped.
        """
        labels, rows = [], self._pending_labels
        while rows and rows[0].after_seq < seq and rows[0].row_id <= max_row_id:
            label = load_original_label(self._source, rows.popleft().row_id)
            is_replaced = self._replaces_calibration if label.source is None else self._replaces_prior
            if not is_replaced:
                labels.append(label)
        if labels:
            self.pipeline.unit_of_work.commit()
            self.pipeline.model.import_labels(labels)

    def prepare_model(self, seq: int) -> None:
        """Bring the imported labels and the sizing model to their state just before inspection `seq`."""
        self._withdraw_labels(seq)
        self.import_stored_labels(seq)
        # A label may have been both imported and withdrawn since the previous inspection.
        self._withdraw_labels(seq)
        while self._pending_withdrawals and self._pending_withdrawals[0][0] < seq:
            self._pending_withdrawals.popleft()
        self._update_fit(seq)

    def update_wave_model(self, seq: int, record: InspectionRecord) -> None:
        """Restore the wave model that inspection `seq` used or, if the model's settings differ, build one."""
        while self._pending_wave_models and self._pending_wave_models[0].after_seq < seq:
            self._wave_model_json = get_version_json(self._source, self._pending_wave_models.popleft())
            if self._has_same_model:
                self.pipeline.wave_model.restore_version(self._wave_model_json)
        if not self._has_same_model and (job := self.pipeline.create_wave_model_job(record)):
            self.pipeline.wave_model.apply_model(job.build_model())

    def restore_after_gap(self, context: ClassificationContext | None) -> None:
        """Restore the state after a range of deleted inspections, from the next inspection's `context`."""
        self.has_gap = True
        if context is None:
            return
        model = self.pipeline.model
        if model.specimen.baseline:
            # Baseline training must not continue after the gap, because the structure may have cracked in it.
            model.mark_baseline_ready()
        if self.has_same_settings:
            model.restore_recent_sizes(context.recent_sizes)
            self.pipeline.alarms.restore_hysteresis_state(context.hysteresis_state)

    def commit_writes(self) -> None:
        """Commit the staged writes, or raise `StoreError`."""
        if not self.pipeline.unit_of_work.commit():
            alarm = self.pipeline.checkpoint.alarms.active.get("equipment:disk")
            raise StoreError(str(alarm.reason if alarm else "the output store cannot be written"))

    def finish_replay(self) -> None:
        """Update the alarms and commit. With new settings, first confirm a crack that is still pending."""
        if not self.has_same_settings:
            self.pipeline.confirm_pending_crack()
        self.pipeline.alarms.update_alarms()
        self.commit_writes()

    def _read_new_label_lists(self, config: MonitorConfig) -> list[LabelList]:
        """Return the calibration and prior lists of `config` whose labels are not in the source store."""
        label_lists = [
            LabelList.from_file(path, is_prior=is_prior)
            for path, is_prior in ((config.model.calibration, False), (config.model.prior, True))
            if path
        ]
        return [
            label_list
            for label_list in label_lists
            if not has_label_with_prefix(self._source, self._scope, label_list.compute_version())
        ]

    def _select_baseline_policy(
        self, stored_config: MonitorConfig, new_config: MonitorConfig
    ) -> BaselinePolicy:
        baseline = new_config.baseline
        if stored_config.baseline == baseline:
            if self._scope:
                has_undamaged_label = has_undamaged_recording_label(self._source, self._scope)
                return create_recording_baseline_policy(has_undamaged_label=has_undamaged_label)
            if not self._replaces_calibration:
                return StoredBaselinePolicy(baseline.inspections)
        return BaselinePolicy(baseline.inspections, baseline.hours)

    def _update_fit(self, seq: int) -> None:
        """Restore the fit that inspection `seq` used or, if the model differs from the stored one, refit."""
        pipeline, fit_version = self.pipeline, None
        while self._pending_fits and self._pending_fits[0].after_seq < seq:
            fit_version = self._pending_fits.popleft()
        if not self._has_same_model:
            while pipeline.checkpoint.is_baseline_ready and (
                job := pipeline.model.assessor.create_refit_job()
            ):
                pipeline.model.apply_refit(pipeline.model.assessor, job())
        elif fit_version:
            # A daemon refits in the background, so only the store tells which fit an inspection used.
            fit_json = get_version_json(self._source, fit_version)
            if fit := StoredFit.model_validate_json(fit_json).get_fit(pipeline.config.model.kind):
                pipeline.model.restore_fit(fit)

    def _withdraw_labels(self, seq: int) -> None:
        """Withdraw the active imported labels that were withdrawn before inspection `seq`."""
        label_ids = [
            label_id
            for after_seq, label_id in self._pending_withdrawals
            if after_seq < seq and self.pipeline.model.labels.is_active(label_id)
        ]
        if label_ids:
            self.pipeline.unit_of_work.commit()
            self.pipeline.model.withdraw_imported_labels(label_ids)
