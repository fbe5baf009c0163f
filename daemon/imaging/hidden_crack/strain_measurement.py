"""Measures the change in axial strain on the observed face of a bar from two images."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from lambwatch.drivers.camera import Pixels
from lambwatch.models.array_types import Floats
from lambwatch.models.dic import Correlator, strain
from lambwatch.models.errors import DataError, SignalError
from lambwatch.models.hidden_crack.bar import Bar
from lambwatch.models.hidden_crack.strain_field import MIN_STRAIN_POINTS, StrainField

Axis = Literal["vertical", "horizontal"]
_STRAIN_WINDOW_POINTS = 3
_SUBSETS_PER_THICKNESS = 8
_MIN_SUBSET_PX, _MAX_SUBSET_PX = 15, 61
_MIN_MM_PER_PX, _MAX_MM_PER_PX = 1e-6, 1e3
_MAX_EDGE_PX = 1e7


@dataclass(frozen=True)
class BarImageGeometry:
    """The position of the bar in an image. z is 0 at the image centre and increases down or to the right."""

    mm_per_px: float
    axis: Axis = "vertical"
    """The direction of the load."""
    edge_px: float | None = None
    """The bar's left edge, or its top edge if it is horizontal. By default the bar is centred."""

    def __post_init__(self) -> None:
        if not _MIN_MM_PER_PX <= self.mm_per_px <= _MAX_MM_PER_PX:
            raise DataError(
                f"a pixel cannot be {self.mm_per_px:g} mm wide: "
                f"mm_per_px must be from {_MIN_MM_PER_PX:g} to {_MAX_MM_PER_PX:g}"
            )
        if not abs(self.edge_px or 0) < _MAX_EDGE_PX:
            raise DataError(f"edge_px={self.edge_px} must be smaller than {_MAX_EDGE_PX:g} in magnitude")

    def orient_pixels(self, pixels: Pixels) -> Pixels:
        """Return `pixels` with the load direction vertical."""
        return pixels if self.axis == "vertical" else pixels.T

    def compute_x_mm(self, bar: Bar, columns: Floats, column_count: int) -> Floats:
        """Convert `columns` of an oriented image to distances from the bar's edge."""
        centred_edge_px = (column_count - 1 - bar.width_mm / self.mm_per_px) / 2
        edge_px = centred_edge_px if self.edge_px is None else self.edge_px
        return (columns - edge_px) * self.mm_per_px


class AxialStrainGauge:
    """Measures the axial strain of later images against one reference image."""

    def __init__(self, bar: Bar, view: BarImageGeometry, reference: Pixels) -> None:
        self._view = view
        pixels = view.orient_pixels(reference)
        row_count, column_count = pixels.shape
        thickness_px = bar.thickness_mm / view.mm_per_px
        # The subset size must be odd.
        subset_px = int(np.clip(thickness_px / _SUBSETS_PER_THICKNESS, _MIN_SUBSET_PX, _MAX_SUBSET_PX)) | 1
        column_x_mm = view.compute_x_mm(bar, np.arange(float(column_count)), column_count)
        is_on_bar = np.abs(column_x_mm / bar.width_mm - 0.5) <= 0.5
        if is_on_bar.sum() < 2 * subset_px:
            raise DataError(
                f"only {is_on_bar.sum()} pixels lie across the bar, and {2 * subset_px} are needed; "
                "check the scale and the edge"
            )
        mask = None if is_on_bar.all() else np.broadcast_to(is_on_bar, pixels.shape)
        self._correlator = Correlator(pixels, subset_px, subset_px // 2 + 1, mask=mask)
        grid = self._correlator.create_empty_field()
        self._x_mm = view.compute_x_mm(bar, grid.x, column_count)
        self._z_mm = (grid.y - (row_count - 1) / 2) * view.mm_per_px
        # A plane fitted to three rows of subsets smooths as much as one square with this side length.
        self._gauge_mm = float(np.hypot(2 * grid.step, subset_px)) * view.mm_per_px

    def measure_strain(self, image: Pixels) -> StrainField:
        """Return the strain since the reference. Raises `SignalError` if too few points correlate."""
        displacement = self._correlator.correlate(self._view.orient_pixels(image))
        usable_count, valid_count = int(self._correlator.usable.sum()), int(displacement.valid.sum())
        if valid_count < max(MIN_STRAIN_POINTS, usable_count / 2):
            raise SignalError(
                f"only {valid_count} of {usable_count} points match the reference image; "
                "both must show the same speckle"
            )
        # A truncated strain window is noisier than a full one, and off centre.
        has_full_window = np.zeros_like(displacement.valid)
        has_full_window[1:-1] = displacement.valid[:-2] & displacement.valid[2:]
        microstrain = np.where(has_full_window, 1e6 * strain(displacement, _STRAIN_WINDOW_POINTS).eyy, np.nan)
        return StrainField(self._x_mm, self._z_mm, microstrain, self._gauge_mm)


def compute_median_microstrain(field: StrainField) -> float:
    """Return the median of the measured points of `field`."""
    return float(np.nanmedian(field.microstrain))


def subtract_microstrain(field: StrainField, microstrain: Floats | float) -> StrainField:
    """Return `field` with `microstrain` subtracted."""
    return StrainField(field.x_mm, field.z_mm, field.microstrain - microstrain, field.gauge_mm)
