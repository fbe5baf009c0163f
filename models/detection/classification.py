"""Classifies one scan as undamaged, changed or cracked.

The step test compares a scan with the whole library, and so finds a small abrupt change. The library would
absorb a slow one, so the drift tests compare the scan with the older half of the library, and with the
anchor: the labelled scans, which learning never changes. They take their allowance from the anchor alone, so
a growing crack cannot raise it.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from lambwatch.models.detection.alignment import AlignedScan
from lambwatch.models.detection.calibration import AnchorCalibration, Calibration, compute_local_factor
from lambwatch.models.detection.confirmation import Confirmation
from lambwatch.models.detection.explanation import describe_change
from lambwatch.models.detection.growth_trend import GrowthTrend
from lambwatch.models.detection.learned_step import LearnedStep, find_localized_ratios
from lambwatch.models.detection.library import ScanLibrary
from lambwatch.models.detection.mean_residual import LAG_SCAN_COUNT, MeanResidual
from lambwatch.models.detection.residual_tests import (
    ResidualTest,
    build_loss_test,
    compare_with_library,
    compute_allowance,
    run_residual_test,
)
from lambwatch.models.detection.result import Detection
from lambwatch.models.detection.reversible_change import MIN_HISTORY_COUNT, ReversibleChange
from lambwatch.models.detection.small_baseline import (
    AMBIGUOUS_RMS,
    MAX_PLAUSIBLE_RMS,
    MIN_HELD_OUT_COUNT,
    SUFFICIENT_HELD_OUT_COUNT,
    apply_margin,
    compute_unexplained_rms,
    is_scatter_ambiguous,
)
from lambwatch.models.detection.window_statistics import compute_usable_mean, count_windows
from lambwatch.models.waves.baseline import BaselineComparison
from lambwatch.models.waves.envelope import Envelopes

MIN_NOVEL_EVIDENCE = 0.75
"""A scan with this evidence of a step joins the library."""
# A localised step with less evidence is often a new condition, and is reported once this many scans show it.
_WEAK_STEP_SCAN_COUNT = 10
# If the conditions may cause this rms residual, a crack of several millimetres could pass as their effect.
_MAX_ENVIRONMENT_RMS = 0.7


class ChangeHistory(NamedTuple):
    """What earlier scans have shown. The field names are the keys of stored records."""

    confirmation: Confirmation = Confirmation()
    growth_trend: GrowthTrend | None = None
    reversible_change: ReversibleChange | None = None
    learned_step: LearnedStep | None = None
    mean_residual: MeanResidual | None = None


class UndamagedModel(NamedTuple):
    """The library and the calibrations with which a scan is tested."""

    library: ScanLibrary
    anchor: AnchorCalibration
    recent: Calibration
    repeatability: Calibration | None
    """If the anchor has no held-out scan, the calibration on the first scan to pass the step test."""
    age_count: int
    """The number of scans since the anchor's last."""


@dataclass(frozen=True, eq=False)
class PendingDetection(Detection):
    """A `Detection` with the intermediate results that `ChangeDetector.record_detection` needs."""

    scan: AlignedScan
    step: ResidualTest
    history: ChangeHistory
    is_learnable: bool


class ScanClassifier:
    """The tests of one `scan`, which is `aligned` to the reference of `model` and follows `history`."""

    def __init__(
        self, scan: Envelopes, aligned: AlignedScan, model: UndamagedModel, history: ChangeHistory
    ) -> None:
        self._scan, self._aligned, self._model, self._history = scan, aligned, model, history
        library, anchor, recent, repeatability, age_count = model
        self._window_counts = window_counts = count_windows(aligned.usable_counts)
        self._lagged_age = max(age_count - LAG_SCAN_COUNT, 0)
        oldest, older_half, self._lagged, newest = compare_with_library(
            aligned, library, anchor, (0, age_count // 2, self._lagged_age, age_count)
        )
        thresholds = recent.compute_thresholds(anchor.noise_thresholds, anchor.quantile)
        self._step_allowance = compute_allowance(aligned, library, newest.scan_count, recent, thresholds)
        self._step = run_residual_test("step", newest, self._step_allowance, window_counts)
        allowance = compute_allowance(
            aligned, library, oldest.scan_count, anchor.calibration, anchor.thresholds, age_count
        )
        older_factor = compute_local_factor(anchor.calibration.scan_count + age_count // 2)
        self._drifts = [
            run_residual_test("drift", oldest, allowance, window_counts),
            run_residual_test(
                "drift", older_half, allowance._replace(local_factor=older_factor), window_counts
            ),
        ]
        measured_drifts = self._drifts
        if repeatability:
            # A growing crack can raise `repeatability`, so these tests may add evidence but not remove any.
            allowance = compute_allowance(aligned, library, 1, repeatability, anchor.thresholds, age_count)
            measured_drifts = [
                run_residual_test("drift", item, allowance, window_counts) for item in (oldest, older_half)
            ]
        self._drift_evidences = [drift.evidence for drift in measured_drifts]
        self._max_evidence = max([test.evidence for test in (self._step, *self._drifts, *measured_drifts)])
        self._anchor_rms = math.sqrt(compute_usable_mean(self._drifts[0].power, window_counts))
        self._is_scatter_assumed = anchor.calibration.scan_count < MIN_HELD_OUT_COUNT
        self._is_step_calibrated = recent.scan_count >= SUFFICIENT_HELD_OUT_COUNT
        self._unexplained_rms = 0.0
        if self._is_scatter_assumed:
            self._unexplained_rms = compute_unexplained_rms(
                self._drifts[0], aligned, allowance.speed_sensitivity
            )

    def classify_scan(self, comparison: BaselineComparison | None) -> PendingDetection:
        """Return the classification. `comparison` adds the test of each path's amplitude."""
        if not any(self._window_counts.tolist()):
            reason = "no path has enough usable samples to exclude a crack"
            return self._create_detection(reason, self._max_evidence, self._history, is_learnable=False)
        growth_trend, reversible_change = self._history.growth_trend, self._history.reversible_change
        if self._is_scatter_assumed:
            is_significant = self._max_evidence >= 1 or self._unexplained_rms >= AMBIGUOUS_RMS
            growth_trend = (growth_trend or GrowthTrend()).add_scan(
                self._anchor_rms, is_significant=is_significant
            )
        test = self._select_test(comparison, growth_trend)
        confirmation = self._history.confirmation.add_scan(
            test, self._anchor_rms, self._window_counts, self._model.anchor.max_evidence
        )
        if self._is_scatter_assumed and confirmation.status == "undamaged":
            reversible_change = (reversible_change or ReversibleChange()).add_scan(self._anchor_rms)
        history = ChangeHistory(
            confirmation,
            growth_trend,
            reversible_change,
            self._history.learned_step,
            self._history.mean_residual,
        )
        if confirmation.status == "undamaged":
            return self._classify_below_threshold(history)
        return self._classify_above_threshold(test, history)

    @property
    def _is_change_retained(self) -> bool:
        """Whether the anchor would show the change once learned. Without held-out scans it has no ageing."""
        return self._model.anchor.calibration.scan_count == 0 and self._drifts[0].evidence >= 1

    @property
    def _scan_number(self) -> int:
        return self._model.anchor.last_number + self._model.age_count + 1

    def _select_test(
        self, comparison: BaselineComparison | None, growth_trend: GrowthTrend | None
    ) -> ResidualTest:
        """Return the decisive test, with its evidence discounted for a small baseline."""
        step, drifts, anchor = self._step, self._drifts, self._model.anchor
        if self._max_evidence >= 1 and self._anchor_rms < MAX_PLAUSIBLE_RMS:
            step = apply_margin(step, step.evidence, self._model.recent.scan_count, anchor.quantile)
            drifts = [
                apply_margin(drift, evidence, anchor.calibration.scan_count, anchor.quantile)
                for drift, evidence in zip(drifts, self._drift_evidences, strict=True)
            ]
        if growth_trend and growth_trend.confirmed_rms is not None:
            evidence = max(self._drifts[0].evidence, self._anchor_rms / AMBIGUOUS_RMS)
            drifts = [*drifts, self._drifts[0]._replace(evidence=evidence)]
        test = self._history.confirmation.select_test(step, max(drifts, key=lambda drift: drift.evidence))
        if comparison and comparison.scan and comparison.path_loss > max(test.evidence, 1.0):
            path_index = int(np.where(self._window_counts, comparison.scan.log_gain, np.inf).argmin())
            return build_loss_test(self._step, self._aligned, path_index, comparison.path_loss)
        return test

    def _classify_above_threshold(self, test: ResidualTest, history: ChangeHistory) -> PendingDetection:
        confirmation, step, learned_step = history.confirmation, self._step, history.learned_step
        reason, paths, window_us = describe_change(self._scan, test, confirmation)
        is_confirmed_step = (
            confirmation.status == "crack" and confirmation.is_confirmed and test.name == "step"
        )
        if is_confirmed_step and step.evidence >= 1 and not (learned_step and learned_step.is_reported):
            # Other conditions can raise the allowance until the crack is below the threshold, and is learned.
            history = history._replace(
                learned_step=LearnedStep(self._scan_number, reason, step.residual, step.ratios)
            )
        return PendingDetection(
            status=confirmation.status,
            reason=reason,
            evidence=max(test.evidence, self._max_evidence),
            paths=paths,
            window_us=window_us,
            test=test.name,
            scan=self._aligned,
            step=step,
            history=history,
            is_learnable=confirmation.status != "crack"
            or (self._is_change_retained and self._model.repeatability is None),
        )

    def _classify_below_threshold(self, history: ChangeHistory) -> PendingDetection:
        """Classify a scan that is not evidence of a crack as undamaged, unless it cannot exclude one."""
        library, anchor, aligned, step = self._model.library, self._model.anchor, self._aligned, self._step
        learned_step = history.learned_step and history.learned_step.add_scan(aligned, library)
        mean_residual = history.mean_residual or MeanResidual(np.zeros(aligned.values.shape, np.complex64))
        mean_residual = mean_residual.add_scan(self._lagged, aligned.values, library.reference.values)
        evidence, reason, is_learnable = self._max_evidence, None, True
        is_ambiguous = is_scatter_ambiguous(self._unexplained_rms, step, evidence, anchor)
        if is_ambiguous and history.reversible_change and self._model.recent.scan_count >= MIN_HISTORY_COUNT:
            scatter_variance = compute_usable_mean(self._model.recent.power, self._window_counts)
            if (ratio := self._anchor_rms / history.reversible_change.compute_max_rms(scatter_variance)) < 1:
                evidence, is_ambiguous = max(step.evidence, ratio), False
        if compute_usable_mean(step.environment_variance, self._window_counts) > _MAX_ENVIRONMENT_RMS**2:
            reason, is_learnable = "temperature or load is too far from the range of the baseline", False
        elif is_ambiguous:
            reason = (
                f"the waves differ from the baseline by {self._anchor_rms:.0%}, and it has too few "
                "inspections to tell scatter from a crack: label more undamaged inspections"
            )
            is_learnable = step.evidence < 1 or self._is_change_retained
        elif learned_step and learned_step.is_reported:
            reason = learned_step.describe_persistence()
        elif self._is_step_calibrated:
            mean = mean_residual.run_test(
                self._step_allowance, anchor.noise_thresholds, self._lagged.scan_count, self._window_counts
            )
            if mean.evidence >= 1:
                first_number = anchor.last_number + self._lagged_age + 1
                if learned_step is None or learned_step.pending_count:
                    learned_step = self._track_step(first_number, mean, history)
                evidence, reason = max(evidence, mean.evidence), learned_step.describe_persistence()
            elif (ratios := find_localized_ratios(step, self._window_counts)) is not None:
                new_step = self._track_step(self._scan_number, step._replace(ratios=ratios), history)
                if step.evidence > MIN_NOVEL_EVIDENCE:
                    learned_step = new_step
                elif learned_step is None or learned_step.gap_count:
                    learned_step = replace(new_step, pending_count=_WEAK_STEP_SCAN_COUNT - 1)
        history = history._replace(learned_step=learned_step, mean_residual=mean_residual)
        return self._create_detection(reason, evidence, history, is_learnable=is_learnable)

    def _track_step(self, scan_number: int, test: ResidualTest, history: ChangeHistory) -> LearnedStep:
        description, _, _ = describe_change(self._scan, test, history.confirmation)
        return LearnedStep(scan_number, description, test.residual, test.ratios)

    def _create_detection(
        self, reason: str | None, evidence: float, history: ChangeHistory, *, is_learnable: bool
    ) -> PendingDetection:
        """Return a result that names no path. It is `changed` if there is a `reason`."""
        return PendingDetection(
            "changed" if reason else "undamaged",
            reason,
            evidence,
            (),
            None,
            None,
            self._aligned,
            self._step,
            history,
            is_learnable,
        )
