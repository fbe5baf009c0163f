"""Simulates a camera that views the front face of a bar, whose back face may have a hidden crack."""

import asyncio
from collections.abc import Callable
from functools import cached_property

import numpy as np
import scipy  # Its submodules load lazily, which keeps them out of start-up.
from numpy.typing import NDArray

from lambwatch.drivers.camera import Image
from lambwatch.drivers.errors import InstrumentError
from lambwatch.simulators.errors import SimulatorError
from lambwatch.simulators.random_streams import create_rng

type StrainField = Callable[[NDArray[np.float64], NDArray[np.float64]], NDArray[np.float64] | float]
"""Axial microstrain at (x, z) in mm: x from the bar's left edge, and z downwards from the image's centre."""

_BACKGROUND_GREY, _MEAN_SPECKLE_GREY, _SPECKLE_GREY_AMPLITUDE = 6.0, 128.0, 92.0
_SPECKLE_SD_PX = 1.8
_SIDE_MARGIN_PX = 12
_MIN_BAR_SIZE_PX = 16
_STRAIN_SAMPLE_SPACING_PX = 4
_POISSON_RATIO = 0.3


class SimulatedBarCamera:
    """Renders 8-bit speckle images of a vertical, centred bar that is deformed by the `strain` attribute.

    The axial displacement is v(x, z) = integral from 0 to z of strain(x, s) ds. The lateral contraction is
    uniform: Poisson's ratio times the mean strain. `noise_counts` is a standard deviation in grey levels.
    """

    def __init__(
        self,
        width_mm: float,
        length_mm: float,
        strain: StrainField = lambda x_mm, z_mm: 0.0,
        seed: int = 0,
        *,
        mm_per_px: float = 0.08,
        noise_counts: float = 1.5,
    ) -> None:
        if not (0 < _MIN_BAR_SIZE_PX * mm_per_px <= min(width_mm, length_mm) and noise_counts >= 0):
            raise SimulatorError(
                f"cannot image {width_mm} x {length_mm} mm with mm_per_px={mm_per_px} and "
                f"noise_counts={noise_counts}: each side must span at least {_MIN_BAR_SIZE_PX} pixels, "
                "and noise_counts must not be negative"
            )
        self.strain, self.mm_per_px = strain, mm_per_px
        self._width_mm, self._seed, self._noise_counts = width_mm, seed, noise_counts
        self._shape = round(length_mm / mm_per_px), round(width_mm / mm_per_px) + 2 * _SIDE_MARGIN_PX
        self._rng = create_rng("bar camera", seed)
        self._is_connected = False

    async def connect(self) -> None:
        self._is_connected = True

    async def capture(self) -> Image:
        if not self._is_connected:
            raise InstrumentError("the simulated camera is not connected")
        return await asyncio.to_thread(self.render_image)

    async def close(self) -> None:
        self._is_connected = False

    def render_image(self) -> Image:
        """Render an image synchronously. Unlike `capture`, it needs no event loop or connection."""
        rows, columns = np.indices(self._shape, dtype=np.float64)
        z_px, centred_x_px = rows[:, 0] - (self._shape[0] - 1) / 2, columns[0] - (self._shape[1] - 1) / 2
        sample_z_px = np.linspace(z_px[0], z_px[-1], len(z_px) // _STRAIN_SAMPLE_SPACING_PX)
        x_mm, z_mm = np.meshgrid(
            self._width_mm / 2 + centred_x_px * self.mm_per_px, sample_z_px * self.mm_per_px
        )
        strain = np.broadcast_to(self.strain(np.clip(x_mm, 0, self._width_mm), z_mm), x_mm.shape) / 1e6
        strain_integral_px = scipy.interpolate.CubicSpline(sample_z_px, strain).antiderivative()
        inverse_width_ratio = 1 + _POISSON_RATIO * strain.mean()
        # To first order, the pixel at z shows the speckle that was at z - v(z) before loading.
        source_rows = rows - strain_integral_px(z_px) + strain_integral_px(0)
        source_px = np.array([source_rows, columns + (inverse_width_ratio - 1) * centred_x_px])
        grey = scipy.ndimage.map_coordinates(
            self._speckle_coefficients, source_px, mode="grid-wrap", prefilter=False
        )
        half_width_px = self._width_mm / 2 / self.mm_per_px
        bar_fraction = np.clip(half_width_px - np.abs(centred_x_px) * inverse_width_ratio + 0.5, 0, 1)
        noise = self._rng.normal(0, self._noise_counts, self._shape)
        grey = _BACKGROUND_GREY + (grey - _BACKGROUND_GREY) * bar_fraction + noise
        return Image(np.clip(np.rint(grey), 0, 255).astype(np.uint8), self.mm_per_px)

    @cached_property
    def _speckle_coefficients(self) -> NDArray[np.float64]:
        """Cubic spline coefficients of a speckle pattern that is periodic beyond the image."""
        white_noise = create_rng("bar paint", self._seed).standard_normal(self._shape)
        smooth_noise = scipy.ndimage.gaussian_filter(white_noise, _SPECKLE_SD_PX, mode="wrap")
        grey = _MEAN_SPECKLE_GREY + _SPECKLE_GREY_AMPLITUDE * np.tanh(smooth_noise / smooth_noise.std())
        return np.asarray(scipy.ndimage.spline_filter(grey, mode="grid-wrap"))
