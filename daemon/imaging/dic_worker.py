"""Measures strain and crack length by digital image correlation (DIC), in the worker process."""

import math
import os
import signal

import numpy as np

from lambwatch.daemon.config.dic import DicConfig
from lambwatch.daemon.imaging.dic_worker_protocol import DicRequest, DicResponse
from lambwatch.daemon.messages.dic import (
    DicResult,
    MeasuredCrack,
    MicrostrainGrid,
    StrainField,
    StrainStatistics,
)
from lambwatch.drivers.camera import Image
from lambwatch.models.array_types import Floats
from lambwatch.models.dic import Correlator, Crack, CrackGauge, Failed, NoCrack, Strain, strain
from lambwatch.models.errors import DataError, SignalError

_MAX_POINTS_PER_AXIS = 100
"""The stored strain field is downsampled to this size."""
_NICE_INCREMENT = 5
_UNSCALED_REASON = "the image has no scale, so no crack is measured or labelled: set camera.mm_per_px"


class DicAnalyzer:
    """Measures images against one reference image. Without a scale it measures only strain."""

    def __init__(self, config: DicConfig, reference: Image) -> None:
        self._mm_per_px = reference.mm_per_px
        self._gauge: CrackGauge | None = None
        if self._mm_per_px is None:
            self._correlator = Correlator(reference.pixels, config.subset, config.step)
        else:
            options = config.model_dump(include={"subset", "step", "origin_px", "tolerance_mm"})
            self._gauge = CrackGauge(reference.pixels, self._mm_per_px, **options)

    def measure_image(self, image: Image) -> DicResponse:
        """Measure `image`. Raises `DataError` if it cannot be correlated with the reference."""
        if self._gauge is not None:
            reading = self._gauge.measure(image.pixels)
            dic_result = _convert_result(reading.result)
            return self._build_response(dic_result, reading.strain, reading.coverage, reading.cracks)
        displacement = self._correlator.correlate(image.pixels)
        if not displacement.valid.any():
            raise SignalError("no point of the image matches the reference: check the focus, light and view")
        coverage = displacement.valid.sum() / self._correlator.usable.sum()
        dic_result = DicResult(result="unscaled", reason=_UNSCALED_REASON)
        return self._build_response(dic_result, strain(displacement), coverage, ())

    def _build_response(
        self, dic_result: DicResult, strains: Strain, coverage: float, cracks: tuple[Crack, ...]
    ) -> DicResponse:
        dic_result = dic_result.model_copy(update={"coverage": round(float(coverage), 3)})
        if (summary := strains.compute_summary()) is None:
            return DicResponse(dic_result)
        strain_summary = StrainStatistics(
            exx=round(summary.exx, 7),
            eyy=round(summary.eyy, 7),
            exy=round(summary.exy, 7),
            peak=round(summary.peak, 7),
            gauge_px=strains.gauge_px,
            gauge_mm=strains.gauge_mm,
        )
        dic_result = dic_result.model_copy(update={"strain": strain_summary})
        return DicResponse(dic_result, self._downsample_strain(strains, cracks))

    def _downsample_strain(self, strains: Strain, cracks: tuple[Crack, ...]) -> StrainField:
        stride = math.ceil(max(strains.exx.shape) / _MAX_POINTS_PER_AXIS)
        components = {
            name: _to_microstrain(getattr(strains, name)[::stride, ::stride])
            for name in ("exx", "eyy", "exy", "principal")
        }
        geometry = {
            "mm_per_px": self._mm_per_px,
            "x_px": strains.field.x[0, ::stride].tolist(),
            "y_px": strains.field.y[::stride, 0].tolist(),
            "cracks_px": [(crack.path_mm / (self._mm_per_px or 1)).round(1).tolist() for crack in cracks],
        }
        return StrainField.model_validate(components | geometry)


class DicRequestHandler:
    """Keeps the analyzer of the current reference image between requests."""

    def __init__(self, config: DicConfig) -> None:
        self._config = config
        self._analyzer: DicAnalyzer | None = None

    def handle_request(self, request: DicRequest) -> DicResponse:
        try:
            if request.reference:
                # Cleared first, so that a rejected reference does not leave the previous one in use.
                self._analyzer = None
                self._analyzer = DicAnalyzer(self._config, request.reference)
            assert self._analyzer
            if request.image:
                return self._analyzer.measure_image(request.image)
        except DataError as error:
            failure = DicResult(result="failed", reason=str(error))
            return DicResponse(failure, is_reference_rejected=self._analyzer is None)
        return DicResponse(DicResult(result="reference", reason="this image is stored as the reference"))

    def close(self) -> None:
        self._analyzer = None


def create_request_handler(config: DicConfig) -> DicRequestHandler:
    """Configure the current process as the DIC worker, and return its request handler."""
    # A service manager signals all processes at once, but the daemon drains its image queue first.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    # The guided-wave pipeline has priority.
    os.nice(_NICE_INCREMENT)
    return DicRequestHandler(config)


def _to_microstrain(strains: Floats) -> MicrostrainGrid:
    rows = (1e6 * strains).tolist()
    return [[round(value) if math.isfinite(value) else None for value in row] for row in rows]


def _convert_result(result: Crack | NoCrack | Failed) -> DicResult:
    if isinstance(result, Crack):
        return DicResult(result="crack", crack=_convert_crack(result))
    if isinstance(result, NoCrack):
        return DicResult(result="none", smallest_mm=round(result.smallest_mm, 3))
    if (
        result.unreliable_crack
        and np.isfinite([result.unreliable_crack.length_mm, result.unreliable_crack.sd_mm]).all()
    ):
        return DicResult(
            result="doubtful", reason=result.reason, crack=_convert_crack(result.unreliable_crack)
        )
    return DicResult(result="failed", reason=result.reason)


def _convert_crack(crack: Crack) -> MeasuredCrack:
    tip_x_mm, tip_y_mm = crack.tip_mm
    return MeasuredCrack(
        length_mm=round(crack.length_mm, 4),
        sd_mm=round(crack.sd_mm, 4),
        opening_mm=round(crack.opening_mm, 4),
        origin=crack.origin,
        tip_mm=(round(tip_x_mm, 3), round(tip_y_mm, 3)),
    )
