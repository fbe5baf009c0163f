"""Refinement of a crack tip from the thin dark line that an open crack leaves in the image.

The line's darkness is proportional to the opening, and so to sqrt(r) at a distance r behind the tip.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev
from numpy.typing import NDArray
from scipy import ndimage, special

from lambwatch.models.array_types import Complexes, Floats
from lambwatch.models.dic.crack.analytic_fields import compute_williams_basis
from lambwatch.models.dic.crack.optical_flow import SMOOTHING_TAPS, OpticalFlow
from lambwatch.models.dic.crack.tip import CrackTip
from lambwatch.models.dic.crack.variable_projection import orthonormalize
from lambwatch.models.dic.windows import compute_pixel_positions, find_bounding_window

_STRIP_LENGTH_PX = 45
_BLUR_SDS_PX = np.array([0.08, 0.25, 0.4, 0.55, 0.75, 1.0, 1.4])
"""Candidate standard deviations of the lens blur, which adds to the width of a pixel."""
_MIN_PIXELS = 40
_LINES_PER_BATCH = 64
"""Bounds the temporary arrays, which have one value per line and pixel."""
_END, _TIP_OFFSET, _TAIL_OFFSET, _BLUR = range(4)
"""The indices of a line's parameters; see `_PixelStrip`."""
_DETECTION_Z_SCORE = 6.0
_CONFLICT_Z_SCORE = 3.5
_PROFILE_DISTANCES_PX = np.arange(-5, 250, 0.1)
_SQRT_PROFILE = ndimage.gaussian_filter1d(np.sqrt(np.maximum(_PROFILE_DISTANCES_PX, 0)), 3)
_SMOOTHING_RESPONSE = np.abs(np.fft.fft(SMOOTHING_TAPS, 32))
_DECONVOLUTION_TAPS = np.fft.fftshift(
    np.fft.ifft(_SMOOTHING_RESPONSE / (_SMOOTHING_RESPONSE**2 + 0.003)).real
)[10:23]


CostFunction = Callable[[Complexes, Floats], Floats]
"""Maps a path and shifts of its tip along it to the chi-squared of the displacement fit at each shift."""


def refine_tip(
    tip: CrackTip, flow: OpticalFlow, kappa: float, compute_costs: CostFunction | None = None
) -> CrackTip:
    """Return `tip` with the evidence of the displacement fit and of the dark line combined.

    It is unchanged if no line is detected, and its uncertainty increases if the two conflict. Without
    `compute_costs`, the displacement fit is represented by a Gaussian of standard deviation 1.1 `tip.sd`.
    """
    if not 0.5 < tip.sd < 25:
        return tip
    # The fit of a short crack is strongly nonlinear, so its error can exceed its standard deviation.
    search_px, half_width = 4 * tip.sd + (5 if tip.length > 30 else 16), min(3 * tip.lateral_sd + 3, 10)
    strip = _PixelStrip(tip, flow, search_px, half_width + 3)
    if len(strip.points) < _MIN_PIXELS:
        return tip
    tip_shifts = np.arange(max(-search_px, 2 - tip.length), search_px, 0.2)
    displacement_cost = (tip_shifts / (1.1 * tip.sd)) ** 2
    line = np.array([0, 0, 0, 0.75])
    for span, step in ((half_width, 1.0), (1.5, 0.3), (0.6, 0.15), (0.2, 0.05)):
        strip.select_pixels(line, kappa, 3.5 + span)
        offsets = np.arange(-span, span + 0.01, step)
        line = strip.optimize_line(
            line, {index: line[index] + offsets for index in (_TIP_OFFSET, _TAIL_OFFSET)}
        )
        if span < 1.6:
            line = strip.optimize_line(line, {_BLUR: _BLUR_SDS_PX[step <= _BLUR_SDS_PX]})
        gains = strip.compute_gains(_make_line_grid(line, {_END: tip_shifts}))
        line[_END] = tip_shifts[(gains - displacement_cost / 4).argmax()]
    gains /= strip.compute_misfit(line)
    if gains.max() < _DETECTION_Z_SCORE**2:
        return tip

    def build_path(shift: float) -> Complexes:
        s = (tip.path[:-1] - tip.path[-1]) / tip.direction
        s = np.append(s[(s.real < shift - 1) | (s == s[0])], shift)
        on_line = s.real + 1j * strip.compute_offsets(line[None], s.real)[0]
        return np.asarray(
            tip.path[-1] + tip.direction * np.where(s.real > -strip.tail_length - 1e-6, on_line, s)
        )

    if compute_costs:
        line_path = build_path(line[_END])
        displacement_cost = Chebyshev.interpolate(
            lambda shifts: compute_costs(line_path, shifts - line[_END]), 8, (tip_shifts[0], tip_shifts[-1])
        )(tip_shifts)
    score = gains - displacement_cost + displacement_cost.min()
    if gains.max() - score.max() > _CONFLICT_Z_SCORE**2:
        return replace(tip, sd=max(tip.sd, abs(float(tip_shifts[gains.argmax()])) / 2))
    if score[-1] > score.max() - 6:
        return replace(tip, sd=max(tip.sd, search_px / 2))
    weights = np.exp((score - score.max()) / 2)
    mean = float(np.average(tip_shifts, weights=weights))
    sd = float(np.sqrt(np.average((tip_shifts - mean) ** 2, weights=weights)))
    # Noise can truncate a faint line so that its end appears sharp, hence a lower bound on the uncertainty.
    min_sd = min(0.9 * min(tip.length + mean, 25) / gains.max() ** 0.5, tip.sd)
    return replace(tip, path=build_path(mean), sd=max(sd, float(min_sd)))


def _make_line_grid(line: Floats, candidates: dict[int, Floats]) -> Floats:
    """Return every combination of the `candidates` for the parameters of `line`, shape (lines, 4)."""
    axes = [candidates.get(index, line[index : index + 1]) for index in range(4)]
    return np.array(np.meshgrid(*axes)).reshape(4, -1).T


class _PixelStrip:
    """The pixels along a crack near its tip, deconvolved so that their noise is independent.

    `points` are in the tip's coordinates: the real axis points along the crack. A line has four parameters,
    in pixels: its end along the crack, its lateral offsets at the tip and at the strip's tail, and its blur.
    """

    def __init__(self, tip: CrackTip, flow: OpticalFlow, search_px: float, half_width: float) -> None:
        self.tail_length, self._crack_length = min(_STRIP_LENGTH_PX + search_px, tip.length), tip.length
        end, half_size = tip.path[-1], round(max(self.tail_length, search_px) + half_width) + 8
        box = find_bounding_window(np.array([np.round(end)]), half_size, flow.material.shape)
        s = (compute_pixel_positions(box) - end) / tip.direction
        is_selected = (
            (s.real > -self.tail_length)
            & (s.real < search_px)
            & (np.abs(s.imag) < half_width)
            & flow.material[box]
        )
        self.points = s[is_selected]
        if not self.points.size:
            return

        def deconvolve_image(image: NDArray[Any]) -> NDArray[Any]:
            for axis in (0, 1):
                image = ndimage.correlate1d(image, _DECONVOLUTION_TAPS / _DECONVOLUTION_TAPS.sum(), axis)
            return np.asarray(image[is_selected])

        # A gap replaces the surface with black, so its contrast is proportional to the local brightness.
        brightness = flow.reference[box][is_selected] - flow.black_level
        gx, gy, readings = map(deconvolve_image, flow.compute_readings(box))
        self._pixel_data = self.points, readings / flow.noise_sd, brightness, (gx - 1j * gy) * tip.direction

    def compute_offsets(self, lines: Floats, distances: Floats) -> Floats:
        """Return the lateral offset of each line at `distances` along the crack, shape (lines, distances)."""
        return lines[:, 1:2] + (lines[:, 1:2] - lines[:, 2:3]) * distances / self.tail_length

    def select_pixels(self, line: Floats, kappa: float, half_width: float) -> None:
        """Select the pixels near `line`, and project out local motion, which could be mistaken for a gap."""
        s = self._pixel_data[0]
        is_near = np.abs(s.imag - self.compute_offsets(line[None], s.real)[0]) < half_width
        self.points, darkening, self._brightness, gradient = (values[is_near] for values in self._pixel_data)
        s = self.points - line[_END] - 1j * self.compute_offsets(line[None], self.points.real)[0]
        # A pixel on the line covers both crack faces, so the field is averaged across its width.
        opening = np.mean(
            [compute_williams_basis(s + 1j * y, 0, 1, 1, 1, kappa)[0] for y in (-0.33, 0, 0.33)], axis=0
        )
        motions = [c * term for term in (1, s, s.conj()) for c in (1, 1j)] + [opening]
        self._basis = orthonormalize(np.array([(gradient * motion).real for motion in motions]).T)
        self._darkening = self._remove_motion(darkening)

    def optimize_line(self, line: Floats, candidates: dict[int, Floats]) -> Floats:
        """Return the combination of `candidates` for `line` that has the highest gain."""
        lines = _make_line_grid(line, candidates)
        return np.array(lines[self.compute_gains(lines).argmax()])

    def compute_gains(self, lines: Floats) -> Floats:
        """Return the sum of squares that each line explains, shape (lines,)."""
        batches = np.array_split(lines, -(-len(lines) // _LINES_PER_BATCH))
        return np.concatenate([self._fit_lines(batch) @ self._darkening for batch in batches])

    def compute_misfit(self, line: Floats) -> float:
        """Return the mean squared residual near the line's end; over 1 if the line is curved or broken."""
        prediction = self._fit_lines(line[None])[0]
        is_near = (np.abs(self.points.imag - self.compute_offsets(line[None], self.points.real)[0]) < 1.5) & (
            self.points.real > line[_END] - 25
        )
        return (
            max(float(np.mean((self._darkening - prediction)[is_near] ** 2)), 1) if is_near.any() else np.inf
        )

    def _remove_motion(self, values: Floats) -> Floats:
        return values - values @ self._basis @ self._basis.T

    def _fit_lines(self, lines: Floats) -> Floats:
        """Return the fitted darkening of each of the distinct `lines`, shape (lines, pixels).

        The model is sqrt(r) (c0 + c1 r) times the blurred line and the brightness. c0 is free, and a prior
        keeps c1 small. The normal equations are [[a, b], [b, c]] (c0, c1) = (p, q).
        """
        # A search varies either the end or the other parameters, and the constant part is computed once.
        ends = lines[:, :1] if np.ptp(lines[:, _END]) else lines[:1, :1]
        cross_sections = lines if np.ptp(lines[:, _TIP_OFFSET:], axis=0).any() else lines[:1]
        tip_distance, blur_sds = ends - self.points.real, cross_sections[:, _BLUR:]
        line_distance = np.abs(self.points.imag - self.compute_offsets(cross_sections, self.points.real))
        line_fraction = special.ndtr((0.5 - line_distance) / blur_sds) - special.ndtr(
            (-0.5 - line_distance) / blur_sds
        )
        template = (
            line_fraction * np.interp(tip_distance, _PROFILE_DISTANCES_PX, _SQRT_PROFILE) * self._brightness
        )
        constant_term = self._remove_motion(template)
        linear_term = self._remove_motion(
            template * tip_distance / min(self._crack_length, 2 * self.tail_length)
        )
        a, b, c = (
            np.vecdot(p, q) + 1e-12
            for p, q in (
                (constant_term, constant_term),
                (constant_term, linear_term),
                (linear_term, linear_term),
            )
        )
        p, q = constant_term @ self._darkening, linear_term @ self._darkening
        c += a * a / (0.2**2 * (p * p + a))
        scale = (p > 0) / (a * c - b * b)
        return np.asarray(
            ((p * c - q * b) * scale)[:, None] * constant_term
            + ((q * a - p * b) * scale)[:, None] * linear_term
        )
