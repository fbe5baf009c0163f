"""Convert comparisons with a baseline to the feature vectors that the sizing models take."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from lambwatch.models.array_types import Floats
from lambwatch.models.assessment.labels import Label
from lambwatch.models.sizing.training_data import FeatureReading, FeatureView, TrainingExample
from lambwatch.models.waves.baseline import Baseline, BaselineComparison
from lambwatch.models.waves.features import extract_arrival_features, extract_waveform_features

ModelName = Literal["joint", "paper"]

# A single path that has lost most of its amplitude may have a debonded sensor, so its shape is unreliable.
_WEAK_SIGNAL_VARIANCE = 0.25


@dataclass(frozen=True)
class FeatureLayout:
    """The paths and record length of the monitored specimen, to which every source's features are aligned."""

    model: ModelName
    paths: tuple[str, ...]
    sample_count: int

    @classmethod
    def from_baseline(cls, baseline: Baseline, model: ModelName) -> Self:
        """Return the layout of the monitored specimen's `baseline`."""
        return cls(model, baseline.paths, baseline.libraries[0].values.shape[2])

    def find_path_indices(self, paths: tuple[str, ...]) -> list[int]:
        """Return the index in `paths` of each path of this layout, or -1 if it is absent.

        If both have a single path, these match whatever their names.
        """
        if len(paths) == len(self.paths) == 1:
            return [0]
        return [paths.index(path) if path in paths else -1 for path in self.paths]

    def build_reading(self, comparison: BaselineComparison, load_kn: float | None) -> FeatureReading | None:
        """Return the features of `comparison`, or None if it has no compensated scan."""
        if (scan := comparison.scan) is None:
            return None
        if self.model == "paper":
            rmsd = np.where(scan.usable_counts > 0, scan.residual, np.nan)
            return FeatureReading(
                (FeatureView(self._align_features(rmsd[:, None], comparison.paths, 1)),), load_kn
            )
        extra_noise = (
            _WEAK_SIGNAL_VARIANCE if any(fault.cause == "weak" for fault in comparison.faults) else 0.0
        )
        (waveform, waveform_noise), (arrival, arrival_noise) = (
            extract_waveform_features(scan),
            extract_arrival_features(scan),
        )
        views = (
            FeatureView(
                self._align_features(waveform, comparison.paths, self.sample_count),
                waveform_noise + extra_noise,
            ),
            FeatureView(
                self._align_features(arrival, comparison.paths, arrival.shape[1]), arrival_noise + extra_noise
            ),
        )
        return FeatureReading(views, load_kn)

    def build_example(self, baseline: Baseline, origin_mm: float, label: Label) -> TrainingExample | None:
        """Compare `label` with the `baseline` of its own specimen. Returns None if that is impossible."""
        comparison = baseline.compare_scan(label.scan, label.conditions)
        if (
            comparison.invalid_reason
            or (reading := self.build_reading(comparison, label.conditions.load_kn)) is None
        ):
            return None
        return TrainingExample(reading, label.crack_mm - origin_mm, label.sd_mm, label.source)

    def _align_features(self, features: Floats, paths: tuple[str, ...], column_count: int) -> Floats:
        """Reorder, crop or NaN-pad `features` (len(paths), m) to (self.paths, column_count), and flatten."""
        if paths == self.paths and features.shape[1] >= column_count:
            return features[:, :column_count].ravel()
        # The extra last row stays NaN, and is selected by the index -1 of an absent path.
        padded_features = np.full((len(paths) + 1, column_count), np.nan)
        padded_features[:-1, : features.shape[1]] = features[:, :column_count]
        return padded_features[self.find_path_indices(paths)].ravel()
