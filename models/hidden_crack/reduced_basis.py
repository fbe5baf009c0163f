"""A reduced-basis model of the strain fields of all semi-elliptical cracks in a bar.

    strain(x, z; p) = sum over modes m of basis[x, z, m] coefficient_m(p)

The coefficients are splines in three parameters p: the centre over the bar's width, the logit of the depth
over the thickness, and the logarithm of the aspect ratio (depth over half-width).
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Self

import numpy as np
from scipy import sparse
from scipy.interpolate import NdBSpline, make_interp_spline
from scipy.linalg import eigh
from scipy.special import expit, logit

from lambwatch.models.array_types import Floats
from lambwatch.models.errors import DataError
from lambwatch.models.hidden_crack.bar import Bar, Mesh, ProgressCallback, ignore_progress
from lambwatch.models.hidden_crack.condensation import condense_bar
from lambwatch.models.hidden_crack.ellipse import SemiEllipse
from lambwatch.models.hidden_crack.forward_model import CondensedBar
from lambwatch.models.hidden_crack.surface_grid import FaceGrid

FAMILY_VERSION = 1
"""Increment it whenever a change alters the arrays of a `CrackFamily`, to invalidate cached ones."""
MIN_DEPTH_RATIO, MAX_DEPTH_RATIO = 1 / 24, 0.8
LOWER_BOUNDS = np.array([0, logit(MIN_DEPTH_RATIO), np.log(0.15)])
UPPER_BOUNDS = np.array([1, logit(MAX_DEPTH_RATIO), np.log(2.0)])

_DEPTH_COUNT, _ASPECT_COUNT = 15, 7
_TRUNCATION_ERROR = 0.002
"""The maximum relative RMS error of a field due to truncating the basis."""
_MAX_MODES = 128


def make_ellipses(bar: Bar, parameters: Floats) -> SemiEllipse:
    """Return the cracks that `parameters`, shape (..., 3 or more), describe."""
    depth_mm = bar.thickness_mm * expit(parameters[..., 1])
    return SemiEllipse(bar.width_mm * parameters[..., 0], depth_mm, depth_mm / np.exp(parameters[..., 2]))


@dataclass(frozen=True, eq=False)
class CrackFamily:
    """The reduced basis of one bar, and its coefficients on a grid of crack parameters."""

    bar: Bar
    basis: Floats
    """Shape (x, z, modes): strain on `grid` per unit of applied strain, the most significant mode first."""
    grid_coefficients: Floats
    """Shape (centres, depths, aspects, modes): the coefficients of each crack that was solved exactly."""

    @classmethod
    def build(cls, bar: Bar, progress: ProgressCallback = ignore_progress) -> Self:
        """Compute the family of `bar`. This takes seconds, so cache the result of `to_arrays`."""
        model = condense_bar(Mesh.from_bar(bar), lambda fraction: progress(0.5 * fraction))
        return cls.from_model(model, lambda fraction: progress(0.5 + 0.5 * fraction))

    @classmethod
    def from_model(cls, model: CondensedBar, progress: ProgressCallback = ignore_progress) -> Self:
        """Solve a grid of cracks with `model`, and compress their fields by principal component analysis."""
        mesh, bar = model.mesh, model.mesh.bar
        middle_index = int(np.clip(np.ceil(4 * bar.width_mm / bar.thickness_mm), 5, 40))
        centres, depths, aspects = _make_parameter_axes((2 * middle_index + 1, _DEPTH_COUNT, _ASPECT_COUNT))
        left_openings = []
        for solved_count, centre in enumerate(centres[: middle_index + 1], 1):
            cracks = (
                make_ellipses(bar, np.array([centre, *size_parameters]))
                for size_parameters in product(depths, aspects)
            )
            left_openings.append(
                np.array([model.solve_opening_mm(crack.compute_cracked_fractions(mesh)) for crack in cracks])
            )
            progress(0.8 * solved_count / (middle_index + 1))
        right_openings = (
            block.reshape(-1, *mesh.shape)[:, ::-1].reshape(block.shape) for block in left_openings[-2::-1]
        )
        openings = sparse.vstack(
            [*map(sparse.csr_array, left_openings), *map(sparse.csr_array, right_openings)], format="csr"
        )
        coefficients = _compute_principal_coefficients(model, openings)
        norms = np.linalg.norm(coefficients, axis=1, keepdims=True)
        basis = model.tabulate_strain((openings.T @ (np.linalg.pinv(coefficients / norms).T / norms)).T)
        progress(1)
        return cls(bar, basis, coefficients.reshape(len(centres), _DEPTH_COUNT, _ASPECT_COUNT, -1))

    def to_arrays(self) -> dict[str, Floats]:
        """Return the arrays from which `from_arrays` restores this family."""
        return {"basis": self.basis, "solved": self.grid_coefficients}

    @classmethod
    def from_arrays(cls, bar: Bar, arrays: Mapping[str, Floats]) -> Self:
        """Restore the family of `bar`. Raises `DataError` if the shapes of `arrays` do not match it."""
        family = cls(bar, arrays["basis"], arrays["solved"])
        if family.basis.shape != (
            len(family.grid.x_mm),
            len(family.grid.z_mm),
            family.grid_coefficients.shape[-1],
        ):
            raise DataError(
                f"the basis of shape {family.basis.shape} was computed for another bar than {bar}"
            )
        return family

    @cached_property
    def grid(self) -> FaceGrid:
        return FaceGrid.from_mesh(Mesh.from_bar(self.bar))

    def compute_coefficients(self, parameters: Floats) -> Floats:
        """Return the coefficients, shape (cracks, modes), of `parameters` (cracks, 3) within the bounds."""
        values = self._spline(parameters)
        return np.asarray(values[:, 1:] * np.exp(values[:, :1]))

    @cached_property
    def _spline(self) -> NdBSpline[np.float64]:
        # The amplitude spans four decades, so its logarithm is interpolated separately from the shape.
        amplitude = np.linalg.norm(self.grid_coefficients, axis=-1, keepdims=True)
        values, knots = np.concatenate([np.log(amplitude), self.grid_coefficients / amplitude], axis=-1), []
        for axis, nodes in enumerate(_make_parameter_axes(self.grid_coefficients.shape[:3])):
            spline = make_interp_spline(nodes, values, 2, axis=axis)
            values = np.moveaxis(spline.c, 0, axis)
            knots.append(spline.t)
        return NdBSpline(tuple(knots), np.ascontiguousarray(values), 2)


def _make_parameter_axes(counts: tuple[int, ...]) -> list[Floats]:
    return [
        np.linspace(low, high, count)
        for low, high, count in zip(LOWER_BOUNDS, UPPER_BOUNDS, counts, strict=True)
    ]


def _compute_principal_coefficients(model: CondensedBar, openings: sparse.csr_array) -> Floats:
    """Return the principal components of each crack's field, shape (cracks, modes).

    The fields are normalised first, so that weak and strong ones have equal influence on the modes.
    """
    column_count = len(model.grid.x_mm)
    weighted_transform = (model.transform * np.sqrt(np.gradient(model.grid.z_mm))[:, None])[1::4].astype(
        np.float32
    )
    response = weighted_transform @ model.spectra[:, :: 1 + column_count // 110].transpose(1, 0, 2)
    fields = openings.astype(np.float32) @ np.ascontiguousarray(response.reshape(-1, openings.shape[1]).T)
    normalized_fields = (fields / np.linalg.norm(fields, axis=1, keepdims=True)).astype(np.float64)
    size = normalized_fields.shape[1]
    eigenvalues, vectors = eigh(
        normalized_fields.T @ normalized_fields, subset_by_index=(max(size - _MAX_MODES, 0), size - 1)
    )
    truncation_errors = np.cumsum(eigenvalues) / len(normalized_fields)
    return np.asarray(fields @ vectors[:, truncation_errors > _TRUNCATION_ERROR**2][:, ::-1])
