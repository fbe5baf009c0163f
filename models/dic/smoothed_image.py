"""A spline's values and derivatives at the pixel centres, computed on each use.

That is as fast as loading three stored images, in a third of the memory.
"""

from dataclasses import dataclass
from typing import Any

from lambwatch.models.array_types import Singles
from lambwatch.models.dic.padded_image import PADDING
from lambwatch.models.dic.simd import load_vector
from lambwatch.models.dic.windows import Window
from lambwatch.models.jit import jit_helper

VALUE_TAPS = (1 / 6, 2 / 3, 1 / 6)
"""The filter from spline coefficients to values at the pixel centres."""
GRADIENT_SCALE = 1 / 3
"""The scale of the derivatives from `load_smoothed_row`, relative to that of its values."""


@dataclass(frozen=True, eq=False)
class SmoothedImage:
    """The image of `shape` that `spline` represents. Indexing it with two slices computes those pixels."""

    spline: Singles
    shape: tuple[int, ...]

    def __getitem__(self, window: Window) -> Singles:
        (top, bottom, row_step), (left, right, column_step) = (
            axis.indices(length) for axis, length in zip(window, self.shape, strict=True)
        )
        coefficients = self.spline[
            PADDING - 1 + top : PADDING + 1 + bottom, PADDING - 1 + left : PADDING + 1 + right
        ]
        return _smooth_rows(_smooth_rows(coefficients, row_step).T, column_step).T


def _smooth_rows(image: Singles, step: int) -> Singles:
    """Apply `VALUE_TAPS` across the rows, at every `step`-th interior row."""
    result = image[:-2:step] + image[2::step]
    result *= VALUE_TAPS[0]
    result += VALUE_TAPS[1] * image[1:-1:step]
    return result


@jit_helper
def load_initial_rows(spline: Singles, index: int) -> Any:
    """Return the `previous_rows` for the first call of `load_smoothed_row`, at the flat `index`."""
    return _filter_along_x(spline, index - spline.shape[1]), _filter_along_x(spline, index)


@jit_helper
def load_smoothed_row(spline: Singles, index: int, previous_rows: Any) -> Any:
    """Return f, fx and fy of one SIMD vector from the flat `index`, and `previous_rows` for the next row.

    Like the interpolated values, f is scaled by `WEIGHT_SUM`^2. `previous_rows` holds the row above and this
    row, filtered along x.
    """
    above, centre = previous_rows
    below = _filter_along_x(spline, index + spline.shape[1])
    f, fx = above[0] + below[0] + centre[0] * 4.0, above[1] + below[1] + centre[1] * 4.0
    return f, fx, below[0] - above[0], (centre, below)


@jit_helper
def _filter_along_x(spline: Singles, index: int) -> Any:
    """Return 6 times the value and twice the derivative along x of one SIMD vector of coefficients."""
    left, right = load_vector(spline, index - 1), load_vector(spline, index + 1)
    return left + right + load_vector(spline, index) * 4.0, right - left
