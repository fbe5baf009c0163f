"""Compares scans of one burst frequency with the updated model's cracks."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from lambwatch.models.array_types import Bools, Complexes, Floats
from lambwatch.models.errors import DataError
from lambwatch.models.fullwave import PlateResponse, PlateTheory
from lambwatch.models.localization.dictionary import CrackDictionary, SiteGrid
from lambwatch.models.localization.features import FeatureSpace
from lambwatch.models.localization.label_correction import LabelledFeatures, correct_model
from lambwatch.models.localization.likelihood import CrackLikelihood
from lambwatch.models.localization.parameters import ModelUpdate
from lambwatch.models.localization.size_bias import SizeBias
from lambwatch.models.localization.surface_change import SurfaceClassifier
from lambwatch.models.localization.synthesis import EnvelopeSynthesizer
from lambwatch.models.localization.updating import fit_path_gains
from lambwatch.models.waves.baseline import Baseline, BaselineComparison
from lambwatch.models.waves.compensation import CompensatedScan
from lambwatch.models.waves.envelope import MIN_SAMPLES

_MAX_LABELS = 32
_MAX_CACHED_MASKS = 8


@dataclass(frozen=True, eq=False)
class SizeLabel:
    """A scan's `comparison` with the baseline, and the longest crack's measured length and its sd."""

    comparison: BaselineComparison
    crack_mm: float
    sd_mm: float = 0.0


class _MaskedModel(NamedTuple):
    """The model on the samples that a scan has."""

    space: FeatureSpace
    dictionary: CrackDictionary
    path_count: int
    variance_weights: Floats
    """The squared weights of `space`."""

    @classmethod
    def from_space(cls, space: FeatureSpace, dictionary: CrackDictionary) -> Self:
        return cls(space, dictionary, int(space.weights.any(axis=1).sum()), space.weights**2)


class CrackLocator:
    """The changes that cracks at the listed sites would cause in the scans of `baseline`.

    `response` simulates the drawing, and `update` is the result of `update_model` for it and `baseline`.
    Raises `DataError` if `response` has no crack site, or does not cover the baseline's paths and frequency.
    """

    def __init__(self, response: PlateResponse, baseline: Baseline, update: ModelUpdate) -> None:
        if not response.site_names:
            raise DataError("the layout has no crack site")
        self.update = update
        theory = PlateTheory(response.specimen.material, response.specimen.thickness_mm)
        self._wavenumber = float(theory.compute_wavenumber("A0", baseline.frequency_hz))
        synthesizer = EnvelopeSynthesizer(response, baseline)
        self._mask, reference = synthesizer.mask, synthesizer.reference
        parts = synthesizer.predict_baseline(update) * self._mask
        gains = fit_path_gains(parts.sum(axis=0), reference)
        nodes_mm, site_changes = zip(
            *(synthesizer.predict_changes(update, index) for index in range(len(response.site_names))),
            strict=True,
        )
        parts, changes = parts * gains, np.concatenate([values[1:] for values in site_changes]) * gains
        self._space = space = FeatureSpace.from_model(
            synthesizer.times, self._mask, reference, parts, changes
        )
        self._surface_classifier = SurfaceClassifier(synthesizer, parts, changes * self._mask)
        grid = SiteGrid.from_nodes(response.site_names, update.origin_mm, nodes_mm)
        nodes = np.zeros((len(nodes_mm), grid.weights.shape[2], reference.size), complex)
        for site_nodes, values in zip(nodes, site_changes, strict=True):
            signals = reference + values[1:] * gains
            site_nodes[1 : len(values)] = space.extract_features(signals, reference)
        self._simulated_dictionary = CrackDictionary(grid, nodes)
        self._prior_bias = SizeBias.from_prior(len(site_changes))
        self._set_model(self._simulated_dictionary, self._prior_bias)

    def with_labels(self, labels: Sequence[SizeLabel]) -> Self:
        """Return a copy that is refined by `labels`, in place of any earlier ones.

        A label is ignored if its scan is unusable or its size is outside the simulated range. Of many labels,
        a subset that spans their sizes is used.
        """
        locator = copy.copy(self)
        locator._set_model(self._simulated_dictionary, self._prior_bias)
        origin_mm, max_growth_mm = self.update.origin_mm, self._simulated_dictionary.grid.sizes_mm[-1]
        labels = sorted(
            (label for label in labels if 0 < label.crack_mm - origin_mm <= max_growth_mm),
            key=lambda label: label.crack_mm,
        )
        indices = np.linspace(0, len(labels) - 1, min(len(labels), _MAX_LABELS)).round().astype(int)
        rows = [row for index in indices if (row := locator._extract_label(labels[index]))]
        if rows:
            locator._set_model(*correct_model(self._simulated_dictionary, self._prior_bias, rows))
        return locator

    def compute_likelihood(self, comparison: BaselineComparison) -> CrackLikelihood | None:
        """Return the likelihood of a scan's `comparison` with the baseline, or None if it is unusable."""
        if (scan := comparison.scan) is None or (model := self._get_masked_model(scan)) is None:
            return None
        return self._build_likelihood(scan, model, self._extract_features(scan, model.space))

    def _set_model(self, dictionary: CrackDictionary, size_bias: SizeBias) -> None:
        self._dictionary, self._size_bias = dictionary, size_bias
        self._masked_models: dict[bytes, _MaskedModel | None] = {}

    def _get_masked_model(self, scan: CompensatedScan) -> _MaskedModel | None:
        """Return the model without the samples that `scan` lacks, as after a sensor fault or clipping."""
        key = np.minimum(scan.usable_counts, self._mask.shape[1]).tobytes()
        if key not in self._masked_models:
            if len(self._masked_models) >= _MAX_CACHED_MASKS:
                self._masked_models.clear()
            self._masked_models[key] = self._build_masked_model(self._mask & self._crop_samples(scan.mask))
        return self._masked_models[key]

    def _build_masked_model(self, mask: Bools) -> _MaskedModel | None:
        mask = mask & (mask.sum(axis=1, keepdims=True) >= MIN_SAMPLES)
        if np.array_equal(mask, self._mask):
            return _MaskedModel.from_space(self._space, self._dictionary)
        if not mask.any():
            return None
        space, nodes = self._space.restrict(mask), self._dictionary.nodes
        changes = nodes.reshape(-1, *mask.shape) / np.where(mask, self._space.weights, 1)
        dictionary = CrackDictionary(self._dictionary.grid, space.project(changes).reshape(nodes.shape))
        return _MaskedModel.from_space(space, dictionary)

    def _crop_samples[T: np.generic](self, values: NDArray[T]) -> NDArray[T]:
        """Crop or zero-pad `values` (paths, n) to the model's samples."""
        missing_count = self._mask.shape[1] - values.shape[1]
        return (
            np.pad(values, ((0, 0), (0, missing_count)))
            if missing_count > 0
            else values[:, : self._mask.shape[1]]
        )

    def _extract_features(self, scan: CompensatedScan, space: FeatureSpace) -> Complexes:
        signal, reference = self._crop_samples(scan.signal), self._crop_samples(scan.reference)
        return np.asarray(space.extract_features(signal[None], reference)[0])

    def _build_likelihood(
        self, scan: CompensatedScan, model: _MaskedModel, features: Complexes
    ) -> CrackLikelihood:
        return CrackLikelihood(
            model.dictionary,
            self._size_bias,
            model.dictionary.compute_products(features),
            float(np.vdot(features, features).real),
            float(np.vdot(self._crop_samples(scan.variance), model.variance_weights)),
            model.path_count,
            self.update.misfit,
            self._wavenumber,
            partial(self._classify_surface_change, scan, model.space),
        )

    def _classify_surface_change(self, scan: CompensatedScan, space: FeatureSpace) -> bool | None:
        return self._surface_classifier.classify_change(
            self._crop_samples(scan.signal),
            self._crop_samples(scan.reference),
            space.weights > 0,
            scan.noise_variance + scan.library.noise_variance / scan.library.inspection_count,
            scan.phase - np.angle(np.vecdot(scan.reference, scan.signal)),
        )

    def _extract_label(self, label: SizeLabel) -> LabelledFeatures | None:
        scan = label.comparison.scan
        if scan is None or label.comparison.invalid_reason or (model := self._get_masked_model(scan)) is None:
            return None
        features = self._extract_features(scan, model.space)
        likelihood = self._build_likelihood(scan, model, features)
        is_valid = model.space.weights.ravel() > 0
        return LabelledFeatures(features, is_valid, likelihood, label.crack_mm, label.sd_mm)
