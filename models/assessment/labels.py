"""Labelled inspections, grouped by specimen together with the baseline that they define."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lambwatch.models.errors import DataError
from lambwatch.models.waves.baseline import Baseline
from lambwatch.models.waves.compensation import Conditions
from lambwatch.models.waves.envelope import Envelopes

MAX_LABELS = 240
"""The maximum number of baseline labels, and of cracked labels, held in memory for one specimen."""
# Beyond `MAX_LABELS`, a scan whose change statistic is below this adds nothing to the baseline.
_MIN_NOVEL_CHANGE = 0.5
SAME_FREQUENCY_TOLERANCE = 0.02
"""Bursts whose frequencies differ by a larger fraction have separate baselines."""


@dataclass(frozen=True, eq=False)
class Label:
    """An inspection with a measured crack length `crack_mm` and its standard deviation `sd_mm`.

    `source` names the simulation or reference specimen, and is None for the monitored specimen.
    """

    id: str
    scan: Envelopes
    """It is held in single precision, as in the store. Each access converts it to double precision."""
    conditions: Conditions
    crack_mm: float
    sd_mm: float = 0.0
    source: str | None = None
    other_scans: tuple[Envelopes, ...] = ()
    """The scans at the inspection's other burst frequencies."""
    later_inspection_count: int = 0
    """The inspections between this one and the time of labelling, about which the label says nothing."""

    @property
    def scans(self) -> tuple[Envelopes, ...]:
        return self.scan, *self.other_scans

    @cached_property
    def has_usable_path(self) -> bool:
        """Whether any path of `scan` is usable."""
        return bool(self.scan.usable_counts.any())


def _get_scan(label: Label) -> Envelopes:
    scan: Envelopes = vars(label)["scan"]
    return replace(scan, values=scan.values.astype(np.complex128))


def _set_scan(label: Label, scan: Envelopes) -> None:
    vars(label)["scan"] = replace(scan, values=scan.values.astype(np.complex64))


# The scans are the largest part of a large array's memory, and are seldom read. In the class body, this
# property would become the field's default value.
Label.scan = property(_get_scan, _set_scan)  # type: ignore[assignment]


class LabelledSpecimen:
    """The labels of one specimen. Those with the smallest size, usually 0, define its baseline.

    The attributes are those of the first burst frequency. `list_frequencies` gives the others.
    """

    def __init__(self) -> None:
        self.origin_mm = 0.0
        """The crack length of the baseline labels. The sizing models measure growth from it."""
        self.baseline: Baseline | None = None
        self.baseline_error: str | None = None
        """The reason why `baseline` is None although there are baseline labels."""
        self.baseline_labels: list[Label] = []
        """The labels whose crack length is `origin_mm`."""
        self.baseline_label_count = 0
        """The number of such labels, including those beyond `MAX_LABELS`."""
        self.latest_baseline_label: Label | None = None
        self.cracked_labels: list[Label] = []
        """The labels with a larger crack than the baseline."""
        self._other_frequencies: list[LabelledSpecimen] = []

    def list_frequencies(self) -> list[LabelledSpecimen]:
        """Return the labels at each burst frequency that has a baseline, starting with this object."""
        specimens = [self, *self._other_frequencies]
        return [item for item in specimens if item.baseline and item.origin_mm == self.origin_mm]

    def list_baselines(self) -> list[Baseline]:
        """Return the baseline of each burst frequency."""
        return [specimen.baseline for specimen in self.list_frequencies() if specimen.baseline]

    def find_nearest_frequency(self, frequency_hz: float) -> LabelledSpecimen:
        """Return the labels whose baseline is nearest to `frequency_hz`, or this object if there is none."""
        return min(
            self.list_frequencies(), key=lambda item: item._compute_detuning(frequency_hz), default=self
        )

    def find_baseline(
        self, frequency_hz: float, tolerance: float = SAME_FREQUENCY_TOLERANCE
    ) -> Baseline | None:
        """Return the nearest baseline if its frequency is within the fraction `tolerance`, or else None."""
        specimen = self.find_nearest_frequency(frequency_hz)
        return specimen.baseline if specimen._compute_detuning(frequency_hz) <= tolerance else None

    def add_label(self, label: Label) -> None:
        """Add `label`. A crack length below that of the current baseline starts a new baseline.

        A scan at a new frequency starts a baseline if it has the baseline's crack, and is otherwise ignored.
        """
        for scan in label.scans:
            part = replace(label, scan=scan, other_scans=()) if label.other_scans else label
            specimens = [self, *self._other_frequencies]
            specimen = min(specimens, key=lambda item: item._compute_detuning(scan.frequency_hz))
            if self.baseline is None:
                self._add_scan_label(part)
            elif specimen._compute_detuning(scan.frequency_hz) <= SAME_FREQUENCY_TOLERANCE:
                specimen._add_scan_label(part)
            elif label.crack_mm == self.origin_mm and scan.usable_counts.any():
                self._other_frequencies.append(LabelledSpecimen())
                self._other_frequencies[-1]._add_scan_label(part)

    def _compute_detuning(self, frequency_hz: float) -> float:
        return abs(frequency_hz / self.baseline.frequency_hz - 1) if self.baseline else math.inf

    def _add_scan_label(self, label: Label) -> None:
        if not self.baseline_labels or label.crack_mm < self.origin_mm:
            self.cracked_labels += self.baseline_labels
            self.origin_mm, self.baseline_labels, self.baseline = label.crack_mm, [], None
            self.baseline_label_count = 0
        if label.crack_mm == self.origin_mm:
            self._add_baseline_label(label)
            return
        self.cracked_labels.append(label)
        if len(self.cracked_labels) > MAX_LABELS:
            # The least informative label is the older of the two that are closest in size.
            sizes = np.array([cracked_label.crack_mm for cracked_label in self.cracked_labels])
            order = np.argsort(sizes, kind="stable")
            pair_start = np.diff(sizes[order]).argmin()
            del self.cracked_labels[order[pair_start : pair_start + 2].min()]

    def _add_baseline_label(self, label: Label) -> None:
        self.baseline_label_count, self.latest_baseline_label = self.baseline_label_count + 1, label
        if len(self.baseline_labels) < MAX_LABELS:
            self.baseline_labels.append(label)
        elif (
            self.baseline
            and self.baseline.compare_scan(label.scan, label.conditions).change < _MIN_NOVEL_CHANGE
        ):
            return
        try:
            if self.baseline is None:
                self.baseline = Baseline.from_scan(label.scan, label.conditions)
            else:
                self.baseline = self.baseline.add_undamaged_scan(label.scan, label.conditions)
            self.baseline_error = None
        except DataError as error:
            if self.baseline is None:
                self.baseline_error = f"the baseline is refused: {error}"
