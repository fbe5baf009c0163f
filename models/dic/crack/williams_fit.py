"""Location of a crack tip in any geometry, by fitting Williams' series around it."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from lambwatch.models.array_types import Complexes, Floats
from lambwatch.models.dic.crack.analytic_fields import compute_williams_basis
from lambwatch.models.dic.crack.results import Origin
from lambwatch.models.dic.crack.ridges import Ridge
from lambwatch.models.dic.crack.tip import CrackTip
from lambwatch.models.dic.crack.variable_projection import DisplacementSamples, SeparableFit, SeparableProblem

SampleSelector = Callable[[Complexes, float, float], DisplacementSamples]
"""Maps a crack's path, a radius around its tip and an exclusion band beside it to the samples to fit."""

BackgroundBasis = Callable[[Complexes, complex, complex, float], Complexes]
"""Maps the points, the tip, its direction and the radius to the basis of continuous fields."""

_MIN_SAMPLES = 60
_TERM_COUNT = 3
_RELATIVE_PRIOR_SDS = (np.inf, 1.0, 1.0, 1.0, 1.0, 1.0, 0.15)
_RADIUS_HALF_WIDTHS = 7
"""The radius of the fit, in half widths of the ridge."""


def fit_ridge_tips(
    ridge: Ridge, corner: complex, spacing: float, fit_tip: Callable[[CrackTip], CrackTip | None]
) -> list[CrackTip]:
    """Return a tip for each end of `ridge` at which `fit_tip` succeeds.

    `corner` and `spacing` convert grid cells to the field's units. `fit_tip` receives the whole ridge as the
    path, and the ridge's half width as the standard deviation.
    """
    path, width = corner + spacing * ridge.path, spacing * ridge.half_width
    paths = [
        oriented_path
        for is_tip, oriented_path in zip(ridge.is_tip, (path[::-1], path), strict=True)
        if is_tip
    ]
    origin: Origin = "centre" if len(paths) == 2 else "view"
    initial_tips = [
        CrackTip(oriented_path, origin, width, width, (0, 0), spacing * ridge.opening)
        for oriented_path in paths
    ]
    fits = [(initial_tip, tip) for initial_tip in initial_tips if (tip := fit_tip(initial_tip))]
    if len(fits) == 2:
        (_, first_tip), (_, second_tip) = fits
        return [_trim_to_centre(first_tip, second_tip), _trim_to_centre(second_tip, first_tip)]
    if origin == "centre":
        # The other end is a mouth that the field does not reach.
        return [tip for initial_tip, _ in fits if (tip := fit_tip(replace(initial_tip, origin="view")))]
    return [tip for _, tip in fits]


def _trim_to_centre(tip: CrackTip, other: CrackTip) -> CrackTip:
    """Return `tip` with its path starting halfway between it and the `other` tip of the same crack."""
    middle = (tip.path[-1] + other.path[-1]) / 2
    fraction = ((tip.path - middle) / (tip.path[-1] - middle)).real
    path = np.append(np.interp(0, fraction, tip.path), tip.path[fraction > 1e-6])
    return replace(tip, path=path, sd=float(np.hypot(tip.sd, other.sd)) / 2)


def fit_williams_tip(
    initial_tip: CrackTip,
    select_samples: SampleSelector,
    compute_background: BackgroundBasis,
    exclusion_band: float,
    kappa: float,
) -> CrackTip | None:
    """Fit the tip near `initial_tip`, or return None if no tip explains the field.

    The difference between the fits at two radii is added to the uncertainty.
    """
    tip, tip_positions = initial_tip, []
    for iteration, radius_factor in enumerate((1.0, 1.0, 0.7, 1.0)):
        max_radius = tip.length * {"centre": 0.5, "hole": 1.5}.get(tip.origin, 0.85)
        radius = radius_factor * max(
            min(_RADIUS_HALF_WIDTHS * initial_tip.sd, max_radius), 2.5 * initial_tip.sd
        )
        samples = select_samples(
            tip.path, radius, exclusion_band if iteration else max(exclusion_band, initial_tip.sd / 2)
        )
        if len(samples.z) < _MIN_SAMPLES:
            return None
        fitted_tip = _fit_at_radius(tip, samples, compute_background, radius, kappa, scan=iteration == 0)
        if fitted_tip is None:
            return None
        tip = fitted_tip
        tip_positions.append(tip.path[-1])
    return replace(
        tip, sd=float(np.hypot(tip.sd, ((tip_positions[-1] - tip_positions[-2]) / tip.direction).real))
    )


def _fit_at_radius(
    tip: CrackTip,
    samples: DisplacementSamples,
    compute_background: BackgroundBasis,
    radius: float,
    kappa: float,
    scan: bool,
) -> CrackTip | None:
    """Fit the tip once, or return None. If `scan` is true, start from a search along the crack."""
    end = tip.path[-1]
    reversed_path = tip.path[::-1]
    tail = np.interp(radius, np.append(0, np.cumsum(np.abs(np.diff(reversed_path)))), reversed_path)
    direction, span = (end - tail) / abs(end - tail), abs(end - tail)

    def compute_tip_line(parameters: Floats) -> tuple[complex, complex]:
        """Return the tip and direction from the tip's axial and lateral shifts and the tail's shift."""
        return end + direction * complex(*parameters[:2]), direction * np.exp(
            1j * np.arctan((parameters[1] - parameters[2]) / span)
        )

    background_basis = compute_background(samples.z, end, direction, radius)
    parameters, max_shift = np.zeros(3), np.array([min(radius, 0.9 * tip.length), 0.1 * radius, 0.1 * radius])
    for iteration in range(3):
        problem = SeparableProblem(
            samples,
            background_basis,
            lambda z, trial: compute_williams_basis(z, *compute_tip_line(trial), radius, _TERM_COUNT, kappa),
            _RELATIVE_PRIOR_SDS,
        )
        if scan and not iteration:
            parameters = min(
                (max_shift * [fraction, 0, 0] for fraction in np.linspace(-0.5, 0.5, 9)),
                key=problem.compute_cost,
            )
        fit = problem.solve(
            parameters,
            radius / 300,
            np.array([-max_shift, max_shift]),
            lambda trial: trial[1:] / (0.05 * radius),
        )
        parameters, samples = fit.parameters, samples.downweight_outliers(fit.residuals)
    if not _is_significant(fit) or abs(parameters[0]) > 0.95 * max_shift[0]:
        return None
    (new_tip, direction), sds = compute_tip_line(parameters), np.sqrt(np.diag(fit.covariance))
    if np.mean(((samples.z - new_tip) / direction).real > 0) < 0.1:
        return None
    # Near the tip the ridge is weak and noisy, so the fitted line replaces it.
    is_retained = ((tip.path - new_tip) / direction).real < -radius / 2
    path = np.append(tip.path[is_retained] if is_retained.any() else tip.path[0], new_tip)
    amplitudes = float(fit.amplitudes[0]), float(fit.amplitudes[_TERM_COUNT])
    signal_to_noise = float(np.sqrt(fit.explained_squares / (fit.residuals @ fit.residuals + 1e-300)))
    return replace(
        tip,
        path=path,
        sd=sds[0],
        lateral_sd=sds[1:].max(),
        amplitudes=amplitudes,
        signal_to_noise=signal_to_noise,
    )


def _is_significant(fit: SeparableFit) -> bool:
    residual_squares = fit.residuals @ fit.residuals
    return bool(
        fit.amplitudes[0] > 0
        and fit.explained_squares > max(100 / len(fit.residuals), 0.05) * residual_squares
    )
