"""A matched filter for radial cracks of every length and angle around a hole."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lambwatch.models.array_types import Floats
from lambwatch.models.dic.crack.analytic_fields import Hole, compute_hole_crack_basis
from lambwatch.models.dic.crack.block_sums import compute_block_centres, compute_block_shape
from lambwatch.models.dic.crack.hole_fit import HoleCrack, compute_background_basis
from lambwatch.models.dic.crack.optical_flow import OpticalFlow
from lambwatch.models.dic.crack.variable_projection import orthonormalize
from lambwatch.models.dic.windows import find_bounding_window, split_into_tiles

_ANGLE_COUNT = 256
_ROTATIONS = np.exp(2j * np.pi * np.arange(_ANGLE_COUNT) / _ANGLE_COUNT)
_MAX_DISTANCE_RADII = 8
_MIN_SAMPLES = 200
_EXCLUSION_BAND_PX = 3


@dataclass(frozen=True, eq=False)
class FilterScores:
    """The filter's output. `lengths` is in pixels, and the other arrays have shape (lengths, angles)."""

    lengths: Floats
    z_scores: Floats
    """The fitted amplitude of each candidate crack, in standard deviations of the noise."""
    sensitivity: Floats
    """The z-score that an amplitude of 1 would have."""

    @property
    def best_candidate(self) -> tuple[float, float]:
        """The length and the angle of the candidate with the highest score."""
        row, column = np.unravel_index(self.z_scores.argmax(), self.z_scores.shape)
        return float(self.lengths[row]), float(np.angle(_ROTATIONS[column]))

    @property
    def excess_scatter(self) -> Floats:
        """Per length, the RMS score over that expected from noise alone; at least 1."""
        return np.asarray(np.maximum(np.sqrt(np.mean(self.z_scores**2, axis=1)) / 1.5, 1))


class MatchedFilter:
    """Correlates the displacement with crack templates on a polar grid around `hole`.

    The cells lie on rings, so rotating a template is a circular correlation, which is computed by FFT.
    """

    def __init__(self, hole: Hole, shape: tuple[int, ...], kappa: float) -> None:
        self._hole, self._kappa = hole, kappa
        corners = np.array([0, shape[1], 1j * shape[0], shape[1] + 1j * shape[0]])
        max_distance = min(
            np.abs(corners - hole.centre).max() - hole.radius, _MAX_DISTANCE_RADII * hole.radius
        )
        self._ring_radii = hole.radius + np.geomspace(6, max_distance + 4, 20) - 4
        self._lengths = np.geomspace(4, 0.8 * max_distance, 14)
        # Rotate by half a cell, so that no cell centre lies on the crack.
        centres = (
            np.outer(self._ring_radii[1:] + self._ring_radii[:-1], _ROTATIONS * np.sqrt(_ROTATIONS[1])) / 2
        )
        endpoint_pairs = [
            (hole.compute_edge_point(0), hole.compute_edge_point(0) + length) for length in self._lengths
        ]
        templates = np.array(
            [
                compute_hole_crack_basis(hole.centre + centres.ravel(), hole, *endpoints, 1, kappa)[0]
                for endpoints in endpoint_pairs
            ]
        )
        templates = templates.reshape(-1, *centres.shape) / _ROTATIONS
        self._template_spectra = np.fft.fft(templates).conj()
        self._energy_spectra = np.fft.fft(np.abs(templates) ** 2).conj()
        self._cells = self._assign_cells(compute_block_shape(shape))

    def _assign_cells(self, block_shape: tuple[int, int]) -> NDArray[np.int16]:
        """Return the number of each block's polar cell, from 1; it is 0 outside the rings."""
        cells = np.zeros(block_shape, dtype=np.int16)
        for window, _, _ in split_into_tiles(block_shape):
            offset = compute_block_centres(window) - self._hole.centre
            ring = np.searchsorted(self._ring_radii, np.abs(offset)) - 1
            sector = np.floor(np.angle(offset) / (2 * np.pi) * _ANGLE_COUNT).astype(np.int16) % _ANGLE_COUNT
            is_in_rings = (ring >= 0) & (ring < len(self._ring_radii) - 1)
            cells[window] = is_in_rings * (1 + ring * _ANGLE_COUNT + sector)
        return cells

    def compute_scores(self, flow: OpticalFlow, known_cracks: list[HoleCrack]) -> FilterScores:
        """Score the candidates for one crack in addition to `known_cracks`.

        For a template t and whitened readings r, both with the background projected out, z = t . r / |t|.
        """
        cells, cell_count = self._cells.copy(), self._template_spectra[0].size
        for crack in known_cracks:
            window = find_bounding_window(crack.endpoints / 2, _EXCLUSION_BAND_PX, cells.shape)
            cells[window][crack.compute_distance(compute_block_centres(window)) < _EXCLUSION_BAND_PX] = 0
        samples, is_used = flow.blocks.pool_cells(cells, cell_count)
        if len(samples.z) < _MIN_SAMPLES:
            zeros = np.zeros((len(self._lengths), _ANGLE_COUNT))
            return FilterScores(self._lengths, zeros, zeros)
        fixed_bases = [
            compute_background_basis(samples.z, self._hole, self._kappa),
            *(crack.compute_basis(samples.z) for crack in known_cracks),
        ]
        basis = orthonormalize(samples.build_design_matrix(np.vstack(fixed_bases)))
        residuals = samples.readings.ravel() - basis @ (basis.T @ samples.readings.ravel())
        back_projections = np.zeros((1 + basis.shape[1], cell_count), dtype=np.complex128)
        back_projections[:, is_used] = (
            np.vstack([residuals, basis.T]).reshape(len(back_projections), 2, -1) * samples.weights
        ).sum(axis=1)
        spectra = np.fft.fft(back_projections.reshape(len(back_projections), -1, _ANGLE_COUNT) / _ROTATIONS)
        products = np.fft.ifft(
            (spectra.transpose(2, 0, 1) @ self._template_spectra.T).transpose(1, 2, 0)
        ).real
        weight = np.zeros(cell_count)
        weight[is_used] = np.square(np.abs(samples.weights)).sum(axis=0) / 2
        energy = np.fft.ifft(
            (np.fft.fft(weight.reshape(-1, _ANGLE_COUNT)) * self._energy_spectra).sum(axis=1)
        ).real
        # The energy assumes that each cell is equally precise in x and y. The lower bound covers the error of
        # that assumption.
        sensitivity = np.sqrt(np.maximum(energy - np.square(products[1:]).sum(axis=0), 0.05 * energy + 1e-12))
        return FilterScores(self._lengths, products[0] / sensitivity, sensitivity)
