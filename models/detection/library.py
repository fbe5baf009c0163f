"""A bounded library of undamaged scans: the labelled ones, which are the anchor, then the learned ones."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from lambwatch.models.array_types import Floats
from lambwatch.models.detection.alignment import AlignedScan
from lambwatch.models.detection.environment import EnvironmentModel
from lambwatch.models.detection.regression import NestedRegression
from lambwatch.models.detection.result import DetectionStatus
from lambwatch.models.detection.window_statistics import count_windows

MAX_SCAN_COUNT = 64
# A full library drops this many scans at once, because dropping any means refitting the regression.
_EVICTION_COUNT = 10
# Only another labelled scan can displace one of the anchor, when it has this many.
_MAX_ANCHOR_COUNT = 42


@dataclass(frozen=True)
class ScanCounts:
    """Counts of the scans that a detector has been given. The field names are a stored format."""

    paths: list[str] = field(default_factory=list)
    total: int = 0
    """The number of scans, labelled or not, which is also the latest one's number."""
    labelled: int = 0
    last_labelled: int = 0
    """The number of the latest labelled scan."""
    crack: int = 0
    """The scans classified as a crack since the last undamaged one."""
    false_crack: int = 0
    """The scans classified as a crack before the last undamaged one."""

    def add_labelled_scan(self, paths: Sequence[str]) -> Self:
        """Return the counts after a scan that is known to be undamaged."""
        counts = self.add_monitored_scan("undamaged")
        return replace(counts, paths=list(paths), labelled=self.labelled + 1, last_labelled=counts.total)

    def add_monitored_scan(self, status: DetectionStatus) -> Self:
        """Return the counts after a scan that was classified as `status`."""
        crack, false_crack = self.crack + (status == "crack"), self.false_crack
        if status == "undamaged":
            crack, false_crack = 0, false_crack + crack
        return type(self)(self.paths, self.total + 1, self.labelled, self.last_labelled, crack, false_crack)


class ScanLibrary:
    """Undamaged scans in order of acquisition. `scans` has them by scan number, and is not empty."""

    features: Floats
    """The result of `EnvironmentModel.extract_features` for each scan."""

    def __init__(self, scans: Mapping[int, AlignedScan]) -> None:
        self.numbers = sorted(scans)
        self.scans = [scans[number] for number in self.numbers]
        self.window_counts = count_windows(self.reference.usable_counts)
        self.regression = NestedRegression(self.scans)
        self.environment = EnvironmentModel(self.reference)
        self.features = np.array([self.environment.extract_features(scan) for scan in self.scans])

    @property
    def reference(self) -> AlignedScan:
        return self.scans[0]

    def count_scans(self, max_number: int) -> int:
        """Count the scans whose number is at most `max_number`."""
        return bisect_right(self.numbers, max_number)

    def add_scan(self, number: int, scan: AlignedScan, last_anchor_number: int) -> None:
        """Append `scan`. If the library is then full, drop the scans that the others predict best."""
        self.numbers.append(number)
        self.scans.append(scan)
        self.regression.add_scan(scan)
        self.features = np.vstack([self.features, self.environment.extract_features(scan)])
        anchor_count = self.count_scans(last_anchor_number)
        if anchor_count > _MAX_ANCHOR_COUNT:
            eviction_count = anchor_count - _MAX_ANCHOR_COUNT + _EVICTION_COUNT
            self._remove_scans(self.regression.find_redundant_scans(range(1, anchor_count), eviction_count))
        elif len(self.scans) > MAX_SCAN_COUNT:
            candidates = range(anchor_count, len(self.scans))
            self._remove_scans(self.regression.find_redundant_scans(candidates, _EVICTION_COUNT))

    def insert_anchor_scan(self, number: int, scan: AlignedScan, later_scan_count: int) -> None:
        """End the anchor with `scan`. Those of the last `later_scan_count` numbers move behind `number`."""
        earlier_count = self.count_scans(number - 1 - later_scan_count)
        entries = list(zip(self.numbers, self.scans, strict=True))
        if earlier_count < len(entries):
            self._remove_scans(range(earlier_count, len(entries)))
        self.add_scan(number, scan, number)
        for later_number, later_scan in entries[earlier_count:]:
            self.add_scan(later_number + later_scan_count + 1, later_scan, number)

    def _remove_scans(self, indices: Sequence[int]) -> None:
        self.regression.remove_scans(indices)
        self.features = np.delete(self.features, indices, axis=0)
        for index in sorted(indices, reverse=True):
            del self.numbers[index], self.scans[index]
