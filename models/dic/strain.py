"""Green-Lagrange strain, from planes fitted to the displacement around each point."""

import math
from dataclasses import dataclass
from numbers import Integral

import numpy as np

from lambwatch.models.array_types import Bools, Floats
from lambwatch.models.dic.field import DisplacementField
from lambwatch.models.errors import DataError
from lambwatch.models.jit import jit_releasing_gil

MAX_WINDOW = 101


@dataclass(frozen=True)
class StrainSummary:
    """Median strains over the valid points, and the largest principal strain with its position (x, y)."""

    exx: float
    eyy: float
    exy: float
    peak: float
    peak_px: tuple[float, float]


@dataclass(frozen=True, eq=False)
class Strain:
    """Strain in the shape of `field`, NaN at invalid points. `exy` is half the engineering shear."""

    exx: Floats
    eyy: Floats
    exy: Floats
    gauge_px: int
    """The side of the square of pixels that determines a value; smaller beside an edge or a crack."""
    gauge_mm: float | None
    field: DisplacementField

    @property
    def principal(self) -> Floats:
        """The larger principal strain at each point."""
        return (self.exx + self.eyy) / 2 + np.hypot((self.exx - self.eyy) / 2, self.exy)

    def compute_summary(self) -> StrainSummary | None:
        """Return the medians and the peak, or None if no point is valid."""
        if not self.field.valid.any():
            return None
        exx, eyy, exy = (
            float(np.median(component[self.field.valid])) for component in (self.exx, self.eyy, self.exy)
        )
        principal = self.principal
        peak_index = np.nanargmax(principal)
        peak_px = float(self.field.x.flat[peak_index]), float(self.field.y.flat[peak_index])
        return StrainSummary(exx, eyy, exy, float(principal.flat[peak_index]), peak_px)


def validate_strain_options(window: int, mm_per_px: float | None) -> None:
    """Raise `DataError` unless `window` and `mm_per_px` are valid arguments of `strain`."""
    if not isinstance(window, Integral) or not 3 <= window <= MAX_WINDOW or window % 2 == 0:
        raise DataError(
            f"the strain window must be an odd number of points from 3 to {MAX_WINDOW}, not {window}"
        )
    if mm_per_px is not None and not 0 < mm_per_px < math.inf:
        raise DataError(f"mm_per_px must be positive, not {mm_per_px}")


def strain(field: DisplacementField, window: int = 5, mm_per_px: float | None = None) -> Strain:
    """Compute the Green-Lagrange strain E = (G + G^T + G^T G) / 2 of the displacement gradient G.

    G is fitted by least squares over `window` x `window` grid points, excluding those that an invalid point,
    a discontinuity or the mask separates from the centre. `mm_per_px` only sets `Strain.gauge_mm`.
    """
    validate_strain_options(window, mm_per_px)
    gradients = np.ascontiguousarray(field.gradient * field.step)
    is_connected = np.zeros((window, window), dtype=np.bool_)
    _fit_planes(field.u, field.v, field.valid, field.links, is_connected, gradients)
    (ux, uy), (vx, vy) = np.moveaxis(gradients / field.step, (2, 3), (0, 1))
    exx, eyy = ux + (ux * ux + vx * vx) / 2, vy + (uy * uy + vy * vy) / 2
    gauge_px = (window - 1) * field.step + field.subset
    gauge_mm = None if mm_per_px is None else gauge_px * mm_per_px
    return Strain(exx, eyy, (uy + vx + ux * uy + vx * vy) / 2, gauge_px, gauge_mm, field)


@jit_releasing_gil
def _fit_planes(
    u: Floats, v: Floats, valid: Bools, links: Bools, is_connected: Bools, gradients: Floats
) -> None:
    """Overwrite `gradients`, shape (rows, columns, 2, 2), with fitted gradients per grid step.

    A point keeps its subset's own gradient if its connected neighbours are collinear. `is_connected` is
    scratch space of the window's shape. An accumulator such as sux is the sum of u x.
    """
    (rows, columns), half = valid.shape, len(is_connected) // 2
    for row in range(rows):
        for column in range(columns):
            if not valid[row, column]:
                continue
            n = sx = sy = sxx = sxy = syy = su = sux = suy = sv = svx = svy = 0.0
            # Offsets are visited in the order 0, 1, ..., half, -1, ..., -half. A point is included if a
            # monotonic path of links leads to it, so the window does not wrap around a crack tip.
            for i in range(2 * half + 1):
                y = i if i <= half else half - i
                for j in range(2 * half + 1):
                    x = j if j <= half else half - j
                    r, c, is_included = row + y, column + x, x == 0 and y == 0
                    if 0 <= r < rows and 0 <= c < columns:
                        if x != 0:
                            is_included = (
                                is_connected[i, 0 if x == -1 else j - 1] and links[r, c - (x > 0), 0]
                            )
                        if y != 0 and not is_included:
                            is_included = (
                                is_connected[0 if y == -1 else i - 1, j] and links[r - (y > 0), c, 1]
                            )
                    is_connected[i, j] = is_included
                    if is_included:
                        du, dv = u[r, c] - u[row, column], v[r, c] - v[row, column]
                        n, sx, sy = n + 1, sx + x, sy + y
                        sxx, sxy, syy = sxx + x * x, sxy + x * y, syy + y * y
                        su, sux, suy = su + du, sux + du * x, suy + du * y
                        sv, svx, svy = sv + dv, svx + dv * x, svy + dv * y
            sxx, sxy, syy = sxx - sx * sx / n, sxy - sx * sy / n, syy - sy * sy / n
            determinant = sxx * syy - sxy * sxy
            if determinant > 0.1:
                for component, (total, x_sum, y_sum) in enumerate(((su, sux, suy), (sv, svx, svy))):
                    x_moment, y_moment = x_sum - total * sx / n, y_sum - total * sy / n
                    gradients[row, column, component, 0] = (x_moment * syy - y_moment * sxy) / determinant
                    gradients[row, column, component, 1] = (y_moment * sxx - x_moment * sxy) / determinant
