"""Crack measurement from images, with the checks that a training label requires."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from lambwatch.models.dic.correlator import Correlator
from lambwatch.models.dic.crack.detector import CrackDetector, Detection
from lambwatch.models.dic.crack.geometry import compute_path_distance
from lambwatch.models.dic.crack.results import Crack, Elastic, Failed, NoCrack
from lambwatch.models.dic.field import DisplacementField
from lambwatch.models.dic.strain import Strain, StrainSummary, strain, validate_strain_options
from lambwatch.models.errors import DataError, SignalError

ASSUMED_STRAIN = 4e-4
"""The nominal strain for the detection limit when it is neither passed nor measurable."""
_MIN_STRAIN = 2e-5
_MIN_COVERAGE = 0.6
_SDS_IN_TOLERANCE = 3.0
_MIN_GRID_SIDE, _MIN_VALID_POINTS = 5, 25
_CRACK_CLEARANCE_SUBSETS = 0.55
"""Points nearer to a crack than this many subset sides are invalid. Over 0.5, for the subset's corners."""


@dataclass(frozen=True, eq=False)
class Reading:
    """The result of `CrackGauge.measure` for one image."""

    result: Crack | NoCrack | Failed
    """A `Crack` is the longest one, and has passed every check."""
    field: DisplacementField
    """Subsets that overlap a crack are invalid."""
    strain: Strain
    summary: StrainSummary | None
    """None if no point is valid."""
    coverage: float
    """The fraction of the speckled points that matched."""
    cracks: tuple[Crack, ...] = ()
    """All detected cracks, longest first, including those that failed a check."""


class CrackGauge:
    """Measures the crack in images of one specimen. Not thread-safe.

    `reference` shows the undamaged specimen, unloaded or loaded. A length is reported only if three standard
    uncertainties are within `tolerance_mm`. It is measured from `origin_px` (x, y) if that is set, and
    otherwise from the detected hole or edge. `elastic` enables stress intensity factors. `subset`, `step`,
    `mask` and `threads` are passed to `Correlator`, and `window` to `strain`.
    """

    def __init__(
        self,
        reference: ArrayLike,
        mm_per_px: float,
        *,
        elastic: Elastic | None = None,
        tolerance_mm: float = 0.2,
        origin_px: tuple[float, float] | None = None,
        subset: int = 31,
        step: int = 10,
        window: int = 5,
        mask: ArrayLike | None = None,
        threads: int = 1,
    ) -> None:
        validate_strain_options(window, mm_per_px)
        if not tolerance_mm > 0:
            raise DataError(f"tolerance_mm must be positive, not {tolerance_mm}")
        if origin_px is not None and not np.isfinite(origin_px).all():
            raise DataError(f"the crack's origin (origin_px) must be a finite x and y, not {origin_px}")
        self.correlator = Correlator(reference, subset, step, mask=mask, threads=threads)
        self.mm_per_px, self._elastic = mm_per_px, elastic
        self._tolerance_mm, self._window = tolerance_mm, window
        self._detector = CrackDetector(
            self.correlator, elastic, None if origin_px is None else complex(*origin_px)
        )

    def measure(self, image: ArrayLike, nominal_strain: float | None = None) -> Reading:
        """Correlate `image` with the reference, and measure its cracks.

        `nominal_strain` is the applied stress over Young's modulus, and determines only the detection limit.
        A poor image gives a `Failed` result; only a wrong shape or dtype raises `DataError`.
        """
        try:
            spline = self.correlator.compute_spline(image)
        except SignalError as error:
            return self._build_reading(Failed(str(error)), self.correlator.create_empty_field(), 0.0)
        field = self.correlator.match_spline(spline)
        coverage = float(field.valid.sum() / self.correlator.usable.sum())
        if coverage < _MIN_COVERAGE:
            reason = (
                f"only {coverage:.0%} of the speckle matches the reference: check the focus, light and view"
            )
            return self._build_reading(Failed(reason), field, coverage)
        if min(field.valid.shape) < _MIN_GRID_SIDE or field.valid.sum() < _MIN_VALID_POINTS:
            return self._build_reading(
                Failed("too few points to look for a crack: use a smaller step"), field, coverage
            )
        detection = self._detector.detect_cracks(spline, field)
        for path in detection.paths:
            field = field.exclude_points(
                compute_path_distance(field.x + 1j * field.y, path) < _CRACK_CLEARANCE_SUBSETS * field.subset
            )
        cracks = tuple(tip.to_crack(self.mm_per_px, self._elastic) for tip in detection.tips)
        reading = self._build_reading(
            Failed(detection.failure_reason or "", cracks[0] if cracks else None), field, coverage
        )
        if not detection.failure_reason:
            result = (
                self._validate_crack(cracks[0])
                if cracks
                else self._build_no_crack_result(detection, reading, nominal_strain)
            )
            reading = replace(reading, result=result)
        return replace(reading, cracks=cracks)

    def _build_reading(self, result: Failed, field: DisplacementField, coverage: float) -> Reading:
        strain_field = strain(field, self._window, self.mm_per_px)
        return Reading(result, field, strain_field, strain_field.compute_summary(), coverage)

    def _validate_crack(self, crack: Crack) -> Crack | Failed:
        if crack.origin == "view":
            return Failed("a crack is detected, but its mouth is out of view: specify its origin", crack)
        if not _SDS_IN_TOLERANCE * crack.sd_mm <= self._tolerance_mm:
            reason = (
                f"a crack is detected, but the standard uncertainty of its length, {crack.sd_mm:.2g} mm, "
                f"exceeds 1/{_SDS_IN_TOLERANCE:g} of the tolerance of {self._tolerance_mm:g} mm"
            )
            return Failed(reason, crack)
        return crack

    def _build_no_crack_result(
        self, detection: Detection, reading: Reading, nominal_strain: float | None
    ) -> NoCrack | Failed:
        if nominal_strain is not None and not nominal_strain >= _MIN_STRAIN:
            return Failed("the specimen is not in tension, so a crack would be closed")
        # The difference of the principal strains does not depend on the camera's distance.
        summary = reading.summary
        measured_strain = math.hypot(summary.exx - summary.eyy, 2 * summary.exy) / 1.5 if summary else 0.0
        result = NoCrack(0, ASSUMED_STRAIN, "assumed")
        if nominal_strain is not None:
            result = NoCrack(0, nominal_strain, "given")
        elif measured_strain > _MIN_STRAIN:
            result = NoCrack(0, measured_strain, "measured")
        smallest_mm = detection.compute_detection_limit_px(result.at_strain) * self.mm_per_px
        if not smallest_mm < max(self.correlator.shape) * self.mm_per_px / 2:
            return Failed("only a very long crack is detectable: the strain is too low or the noise too high")
        return replace(result, smallest_mm=smallest_mm)
