"""Holds the library and the history of one structure, learns from its scans, and stores its state."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from lambwatch.models.array_types import Ints
from lambwatch.models.detection.alignment import AlignedScan, align_scan, create_reference
from lambwatch.models.detection.calibration import AnchorCalibration, Calibration, calibrate_on_anchor
from lambwatch.models.detection.classification import (
    MIN_NOVEL_EVIDENCE,
    ChangeHistory,
    PendingDetection,
    ScanClassifier,
    UndamagedModel,
)
from lambwatch.models.detection.confirmation import Confirmation
from lambwatch.models.detection.growth_trend import GrowthTrend
from lambwatch.models.detection.learned_step import LearnedStep
from lambwatch.models.detection.library import ScanCounts, ScanLibrary
from lambwatch.models.detection.mean_residual import MeanResidual
from lambwatch.models.detection.records import decode_fields, encode_fields
from lambwatch.models.detection.result import BaselineSummary, Detection
from lambwatch.models.detection.reversible_change import ReversibleChange
from lambwatch.models.detection.small_baseline import measure_repeatability
from lambwatch.models.detection.summary import summarize_library
from lambwatch.models.detection.window_statistics import compute_usable_mean, count_windows
from lambwatch.models.errors import DataError
from lambwatch.models.waves.baseline import BaselineComparison
from lambwatch.models.waves.compensation import Conditions
from lambwatch.models.waves.envelope import Envelopes

_MAX_FALSE_ALARM_RATE = 0.1
_SCAN_KEY_PREFIX = "scan/"
# The type of each stored record other than a scan, by key.
_PART_TYPES: dict[str, type[Any]] = {
    "counts": ScanCounts,
    "calibration": Calibration,
    "repeatability": Calibration,
    "confirmation": Confirmation,
    "growth_trend": GrowthTrend,
    "reversible_change": ReversibleChange,
    "learned_step": LearnedStep,
    "mean_residual": MeanResidual,
}


@dataclass(frozen=True)
class DetectorSettings:
    """The options of a `ChangeDetector`. Raises DataError if `false_alarm_rate` is not in (0, 0.1]."""

    false_alarm_rate: float = 1e-3
    """The intended fraction of undamaged scans that are classified as a crack."""
    adapts: bool = True
    """Whether monitored scans that are classified as undamaged may join the library."""

    def __post_init__(self) -> None:
        if not 0 < self.false_alarm_rate <= _MAX_FALSE_ALARM_RATE:
            raise DataError(
                f"false_alarm_rate must be above 0 and at most {_MAX_FALSE_ALARM_RATE}, "
                f"not {self.false_alarm_rate}"
            )


class ChangeDetector:
    """The change detector of one structure. Its results depend only on the sequence of calls."""

    def __init__(self, settings: DetectorSettings | None = None) -> None:
        self.settings = settings or DetectorSettings()
        self._library: ScanLibrary | None = None
        self._counts, self._history = ScanCounts(), ChangeHistory()
        self._recent_calibration: Calibration | None = None
        self._repeatability: Calibration | None = None
        self._anchor_calibration: AnchorCalibration | None = None
        self._stored_parts: dict[str, object] = {}
        self._stored_scans: dict[int, AlignedScan] = {}

    @classmethod
    def from_records(cls, settings: DetectorSettings, records: Mapping[str, bytes]) -> Self:
        """Restore a detector from the accumulated results of `take_changed_records`."""
        detector, fields = cls(settings), {key: decode_fields(blob) for key, blob in records.items()}
        if fields:
            parts = {key: create(**fields.pop(key)) for key, create in _PART_TYPES.items() if key in fields}
            detector._counts, detector._recent_calibration = (
                parts.pop("counts"),
                parts.pop("calibration", None),
            )
            detector._repeatability = parts.pop("repeatability", None)
            detector._history = ChangeHistory(**parts)
            detector._stored_scans = {
                int(key.removeprefix(_SCAN_KEY_PREFIX)): AlignedScan(**scan) for key, scan in fields.items()
            }
            detector._library, detector._stored_parts = (
                ScanLibrary(detector._stored_scans),
                detector._get_parts(),
            )
        return detector

    def take_changed_records(self) -> dict[str, bytes | None]:
        """Return the records that changed since the last call, by key. None means that one is deleted."""
        if (library := self._library) is None:
            return {}
        stored_parts, self._stored_parts = self._stored_parts, self._get_parts()
        changes: dict[str, object] = dict.fromkeys(stored_parts.keys() - self._stored_parts.keys())
        changes |= {
            key: part for key, part in self._stored_parts.items() if stored_parts.get(key) is not part
        }
        if self._stored_scans.keys() != set(library.numbers):
            stored_scans, self._stored_scans = (
                self._stored_scans,
                dict(zip(library.numbers, library.scans, strict=True)),
            )
            for number in stored_scans.keys() ^ self._stored_scans.keys():
                changes[f"{_SCAN_KEY_PREFIX}{number}"] = self._stored_scans.get(number)
        return {key: None if part is None else encode_fields(part) for key, part in changes.items()}

    def add_undamaged_scan(self, scan: Envelopes, conditions: Conditions, later_scan_count: int = 0) -> None:
        """Add a scan that is known to be undamaged. All earlier library scans join the anchor with it.

        The latest `later_scan_count` scans were acquired after `scan`. They may show a crack, so they do not.
        A scan with no usable path is ignored, and one with more usable paths than the library restarts it.
        """
        reference, library = create_reference(scan, conditions), self._library
        if not (path_count := np.count_nonzero(count_windows(reference.usable_counts))):
            return
        later_scan_count = min(later_scan_count, self._counts.total - self._counts.last_labelled)
        self._counts = self._counts.add_labelled_scan(scan.paths)
        number = self._counts.total
        if library is None or path_count > np.count_nonzero(library.window_counts):
            self._library, self._recent_calibration = ScanLibrary({number: reference}), None
            later_scan_count = 0
        else:
            aligned = self._align_scan(scan, conditions, scan.usable_counts)
            library.insert_anchor_scan(number, aligned, later_scan_count)
        self._anchor_calibration = self._repeatability = None
        history = self._history
        if not later_scan_count:
            transient_evidence = history.confirmation.max_transient_evidence
            self._history = ChangeHistory(Confirmation(max_transient_evidence=transient_evidence))
            return
        self._counts = replace(self._counts, total=number + later_scan_count)
        self._history = ChangeHistory(history.confirmation, mean_residual=history.mean_residual)
        if (step := history.learned_step) and step.scan_number >= number - later_scan_count:
            # The step follows `scan`, and `insert_anchor_scan` has renumbered the later scans.
            step = replace(step, scan_number=step.scan_number + later_scan_count + 1)
            self._history = self._history._replace(learned_step=step)

    def classify_scan(
        self, scan: Envelopes, conditions: Conditions, comparison: BaselineComparison | None = None
    ) -> Detection:
        """Classify `scan` without changing the detector. Paths that `comparison` excludes are not tested.

        Raises DataError if there is no undamaged scan yet, or `scan` has another number of paths.
        """
        usable_counts = scan.usable_counts
        if comparison and comparison.scan:
            usable_counts = usable_counts * (comparison.scan.usable_counts > 0)
        aligned, anchor = self._align_scan(scan, conditions, usable_counts), self._get_anchor_calibration()
        age_count = self._counts.total - anchor.last_number
        model = UndamagedModel(
            self._get_library(), anchor, self._get_recent_calibration(), self._repeatability, age_count
        )
        return ScanClassifier(scan, aligned, model, self._history).classify_scan(comparison)

    def record_detection(self, detection: Detection, may_learn: bool = True) -> None:
        """Update the detector with the latest result of `classify_scan`.

        Unless `may_learn` is true, the scan changes neither the library nor the calibration.
        """
        if not isinstance(detection, PendingDetection):
            raise TypeError("detection must be a result of classify_scan")
        self._counts = self._counts.add_monitored_scan(detection.status)
        self._history = detection.history
        confirmation, step = detection.history.confirmation, detection.step
        if not (may_learn and self.settings.adapts and detection.is_learnable):
            return
        anchor = self._get_anchor_calibration()
        if not (anchor.calibration.scan_count or self._repeatability) and step.evidence < 1:
            self._repeatability = measure_repeatability(step, detection.scan, anchor)
        if detection.status == "crack":
            # The scatter is unknown, so the next scan must measure it against this one.
            self._get_library().add_scan(self._counts.total, detection.scan, self._counts.last_labelled)
            return
        calibration, window_counts = (
            self._get_recent_calibration(),
            count_windows(detection.scan.usable_counts),
        )
        # A drift that awaits confirmation is learned, since the drift tests do not use the newest scans.
        if confirmation.is_related or (detection.status == "changed" and confirmation.is_crack):
            return
        if detection.test != "step":
            self._recent_calibration = calibration.add_scan(
                step.power, step.scatter_variance, step.statistics, window_counts
            )
            mean_ratio = compute_usable_mean(step.power / step.scatter_variance, window_counts)
            if mean_ratio > 1 or step.evidence > MIN_NOVEL_EVIDENCE:
                self._get_library().add_scan(self._counts.total, detection.scan, self._counts.last_labelled)
        elif confirmation.is_scatter:
            updated = calibration.add_scan(step.power, step.scatter_variance, step.statistics, window_counts)
            self._recent_calibration = replace(calibration, power=updated.power)

    def summarize_baseline(self) -> BaselineSummary:
        """Return what the baseline covers and how sensitive it is. Raises DataError if there is none."""
        return summarize_library(
            self._get_library(),
            self._counts,
            self._get_anchor_calibration(),
            self._get_recent_calibration(),
            self.settings.false_alarm_rate,
        )

    def _get_library(self) -> ScanLibrary:
        if self._library is None:
            raise DataError("the change detector has no undamaged scan yet")
        return self._library

    def _get_parts(self) -> dict[str, object]:
        """Return the immutable parts of the state other than the library, by record key."""
        parts = {
            "counts": self._counts,
            "calibration": self._recent_calibration,
            "repeatability": self._repeatability,
            **self._history._asdict(),
        }
        return {key: part for key, part in parts.items() if part is not None}

    def _align_scan(self, scan: Envelopes, conditions: Conditions, usable_counts: Ints) -> AlignedScan:
        reference = self._get_library().reference
        if len(scan.values) != len(reference.values):
            raise DataError(
                f"the scan has {len(scan.values)} paths, and the baseline has {len(reference.values)}"
            )
        return align_scan(scan, conditions, reference, usable_counts)

    def _get_anchor_calibration(self) -> AnchorCalibration:
        if self._anchor_calibration is None:
            self._anchor_calibration = calibrate_on_anchor(
                self._get_library(), self._counts.last_labelled, self.settings.false_alarm_rate
            )
        return self._anchor_calibration

    def _get_recent_calibration(self) -> Calibration:
        return self._recent_calibration or self._get_anchor_calibration().calibration
