"""Repeats the hidden-crack paper's comparison of methods on a simulation of its specimen."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter

from lambwatch.daemon.analysis.hidden_crack.reference_methods import METHOD_TITLES, NodalMethods
from lambwatch.models.array_types import Floats
from lambwatch.models.hidden_crack.bar import Bar, Mesh
from lambwatch.models.hidden_crack.condensation import condense_bar
from lambwatch.models.hidden_crack.ellipse import SemiEllipse, compute_strip_centres_mm
from lambwatch.models.hidden_crack.estimator import HiddenCrackEstimator
from lambwatch.models.hidden_crack.forward_model import CondensedBar
from lambwatch.models.hidden_crack.reference.nodal_problem import NodalCrack
from lambwatch.models.hidden_crack.result import CrackEstimate
from lambwatch.models.hidden_crack.strain_field import StrainField

BAR = Bar(50, 24)
SLIT = SemiEllipse(25, 9.8, 12)
# The centres of the paper's 25 x 15 measurement cells.
X_MM, Z_MM = np.meshgrid(np.arange(1.0, 50, 2), np.arange(1.0, 30, 2))

_CELL_MM = 2.0
_APPLIED_MICROSTRAIN = 1000.0
_NOISE_SD_MICROSTRAIN = 26.0


@dataclass(frozen=True)
class MethodScore:
    """A method's median results. `iou` is the intersection over union with the true crack."""

    method: str
    iou: float
    area_mm2: float
    width_mm: float
    depth_mm: float


def compute_cell_strains(model: CondensedBar, *cracks: SemiEllipse) -> Floats:
    """Return the mean strain change that `cracks` cause in each cell, in microstrain."""
    # The points of 2 x 2 Gauss quadrature.
    offsets_mm = _CELL_MM / 2 / np.sqrt(3) * np.array([[-1, -1, 1, 1], [-1, 1, -1, 1]])
    points_mm = X_MM[..., None] + offsets_mm[0], Z_MM[..., None] + offsets_mm[1]
    cracked_fractions = np.stack([crack.compute_cracked_fractions(model.mesh) for crack in cracks]).max(
        axis=0
    )
    return np.asarray(
        _APPLIED_MICROSTRAIN * model.compute_strain(cracked_fractions, *points_mm).mean(axis=-1)
    )


def add_strain_noise(
    microstrain: Floats, correlation_length_mm: float, rng: np.random.Generator
) -> StrainField:
    """Add Gaussian noise with the correlation exp(-r^2 / (2 length^2)). A length of 0 gives white noise."""
    margin = 1 + int(3 * correlation_length_mm / _CELL_MM)
    sigma = correlation_length_mm / _CELL_MM / 2**0.5
    noise = gaussian_filter(rng.standard_normal(np.add(X_MM.shape, 2 * margin)), sigma)
    impulse_response = gaussian_filter(np.pad([[1.0]], margin), sigma, mode="constant")
    noise = noise[margin:-margin, margin:-margin] * _NOISE_SD_MICROSTRAIN / np.linalg.norm(impulse_response)
    return StrainField(X_MM, Z_MM, microstrain + noise)


class MethodComparison:
    """Runs the reference methods and `estimator` on the same noisy fields."""

    def __init__(self, estimator: HiddenCrackEstimator) -> None:
        self._estimator = estimator
        self._reference_methods = NodalMethods(BAR)
        # The true field comes from a finer mesh than any method uses.
        self._true_microstrain = compute_cell_strains(condense_bar(Mesh.from_bar(BAR, 30)), SLIT)
        self._first_repeat: tuple[StrainField, dict[str, CrackEstimate | NodalCrack]] | None = None

    def score_methods(
        self, repeat_count: int, correlation_length_mm: float, seed: int, on_progress: Callable[[], None]
    ) -> list[MethodScore]:
        """Return the true values, then each method's medians over `repeat_count` draws of the noise."""
        rng, metrics = np.random.default_rng(seed), []
        for _ in range(repeat_count):
            field = add_strain_noise(self._true_microstrain, correlation_length_mm, rng)
            estimates: dict[str, CrackEstimate | NodalCrack] = {
                title: self._reference_methods.estimate_crack(method, field, _APPLIED_MICROSTRAIN)
                for method, title in METHOD_TITLES.items()
            }
            estimates["default"] = self._estimator.estimate(field, _APPLIED_MICROSTRAIN)
            self._first_repeat = self._first_repeat or (field, estimates)
            metrics.append([_compute_metrics(estimate) for estimate in estimates.values()])
            on_progress()
        truth = MethodScore("truth", 1.0, round(float(SLIT.compute_area_mm2(BAR.width_mm)), 3), 24.0, 9.8)
        medians = np.median(metrics, axis=0).round(3).tolist()
        return [truth, *(MethodScore(title, *row) for title, row in zip(estimates, medians, strict=True))]

    def save_plot(self, path: Path) -> None:
        """Save a figure of the first repeat's field and estimates. Call `score_methods` first."""
        from lambwatch.daemon.analysis.hidden_crack.plots import draw_cross_section, draw_strain_field
        from lambwatch.daemon.common.plotting import plot_panels

        assert self._first_repeat
        field, estimates = self._first_repeat
        x_mm = np.linspace(13, 37, 200)
        with plot_panels(
            path, "Method comparison on a simulation of the paper's specimen", 1 + len(estimates)
        ) as axes:
            draw_strain_field(axes[0], "Observed face", field)
            for panel, (title, estimate) in zip(axes[1:], estimates.items(), strict=True):
                draw_cross_section(panel, BAR, f"{title}: IoU {_compute_metrics(estimate)[0]:.2f}", estimate)
                panel.plot(x_mm, SLIT.compute_front_mm(x_mm), "k--", lw=1, label="true crack")


def _compute_metrics(estimate: CrackEstimate | NodalCrack) -> list[float]:
    """Return the intersection over union with the true crack, and the estimated area, width and depth."""
    if isinstance(estimate, NodalCrack):
        iou = estimate.compute_overlap(SLIT.compute_front_mm(compute_strip_centres_mm(estimate.mesh)))
        return [iou, estimate.area_mm2, estimate.width_mm, estimate.depth_mm]
    x_mm = np.linspace(0, BAR.width_mm, 1000)
    fronts_mm = (
        SLIT.compute_front_mm(x_mm),
        np.interp(x_mm, estimate.outline.x_mm, estimate.outline.depth_mm, 0, 0),
    )
    iou = float(np.minimum(*fronts_mm).sum() / np.maximum(*fronts_mm).sum())
    return [iou, estimate.area_mm2.estimate, estimate.width_mm.estimate, estimate.depth_mm.estimate]
