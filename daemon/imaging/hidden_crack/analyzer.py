"""Estimates a hidden crack by comparing an image with a reference image of the undamaged bar."""

from lambwatch.daemon.config.hidden_crack import HiddenCrackConfig
from lambwatch.daemon.imaging.hidden_crack.model_cache import ProgressFactory, load_bar_model
from lambwatch.daemon.imaging.hidden_crack.strain_measurement import (
    AxialStrainGauge,
    BarImageGeometry,
    compute_median_microstrain,
)
from lambwatch.daemon.messages.hidden_crack_result import HiddenCrackResult
from lambwatch.drivers.camera import Image
from lambwatch.models.errors import SignalError
from lambwatch.models.hidden_crack.estimator import HiddenCrackEstimator

_MIN_LOAD_FRACTION = 0.5
"""A fraction of `hidden_crack.load_kn`. Without tension a crack is closed and does not change the strain."""


def compute_applied_microstrain(config: HiddenCrackConfig, load_kn: float | None) -> float:
    """Return the nominal strain at `load_kn`. Raises `SignalError` if that load cannot reveal a crack."""
    if config.load_kn is None:
        if load_kn is not None and load_kn <= 0:
            raise SignalError(f"the load was {load_kn:g} kN, and a crack is visible only under tension")
        return config.microstrain
    if load_kn is None:
        raise SignalError("the frame did not hold a known load while the image was taken")
    if load_kn < _MIN_LOAD_FRACTION * config.load_kn:
        raise SignalError(
            f"the load was {load_kn:g} kN, less than half of hidden_crack.load_kn={config.load_kn:g}"
        )
    return config.microstrain * load_kn / config.load_kn


class HiddenCrackAnalyzer:
    """Analyzes images against one reference image. Its calls block, and it is not thread-safe."""

    def __init__(
        self, config: HiddenCrackConfig, reference: Image, progress_factory: ProgressFactory
    ) -> None:
        if reference.mm_per_px is None:
            raise SignalError("the image has no scale: set camera.mm_per_px")
        self._config = config
        view = BarImageGeometry(reference.mm_per_px, config.axis, config.edge_px)
        self._gauge = AxialStrainGauge(config.bar, view, reference.pixels)
        self._estimator = HiddenCrackEstimator(load_bar_model(config.bar, progress_factory), config.shape)

    def analyze_image(self, image: Image, load_kn: float | None) -> HiddenCrackResult:
        """Estimate the crack. Raises `DataError` if `image` gives no valid measurement."""
        applied_microstrain = compute_applied_microstrain(self._config, load_kn)
        strain_change = self._gauge.measure_strain(image.pixels)
        estimate = self._estimator.estimate(strain_change, applied_microstrain, self._config.plane_mm)
        is_unloaded = (
            load_kn is None
            and compute_median_microstrain(strain_change) < -_MIN_LOAD_FRACTION * applied_microstrain
        )
        if is_unloaded and estimate.classification != "crack":
            raise SignalError("the bar is much shorter than in the reference image, so it may be unloaded")
        return HiddenCrackResult.from_estimate(estimate)
