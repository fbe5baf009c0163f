"""Calibration test problems: pairs of a low-fidelity and a high-fidelity model."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lambwatch.models.calibration import Measurements, ModelRuns, Prior, collocation_points
from lambwatch.models.calibration.priors import transform_normal_columns

INPUT = Prior("uniform", 0.0, 1.0)


@dataclass(frozen=True)
class CalibrationProblem:
    priors: tuple[Prior, ...]
    low_fidelity_model: Callable
    high_fidelity_model: Callable
    noise_sd: float

    def simulate_study(self, seed, high_fidelity_run_count=12, scattered=False):
        """Return parameters drawn from the priors, and the arguments of `calibrate`, with no stated noise."""
        rng, variables = np.random.default_rng(seed), [*self.priors, INPUT]
        low_fidelity_points, high_fidelity_points = (
            collocation_points(variables, 4),
            collocation_points(variables, 2, high_fidelity_run_count),
        )
        if scattered:
            low_fidelity_points, high_fidelity_points = (
                transform_normal_columns(variables, rng.standard_normal(points.shape))
                for points in (low_fidelity_points, high_fidelity_points)
            )
        truth = transform_normal_columns(self.priors, rng.standard_normal((1, len(self.priors))))[0]
        runs = [
            ModelRuns.from_arrays(points[:, :-1], points[:, -1], model(*points.T))
            for model, points in (
                (self.low_fidelity_model, low_fidelity_points),
                (self.high_fidelity_model, high_fidelity_points),
            )
        ]
        return truth, (self.priors, *runs, self.simulate_measurements(truth, rng))

    def simulate_measurements(self, truth, rng):
        x = np.repeat(np.linspace(0.05, 1, 8), 2)
        return Measurements.from_arrays(
            x, self.high_fidelity_model(*truth, x) + rng.normal(0, self.noise_sd, len(x))
        )


PROBLEMS = {
    "decay": CalibrationProblem(
        (Prior("uniform", 1, 3), Prior("uniform", 0.5, 2)),
        lambda a, b, x: a * np.exp(-b * x),
        lambda a, b, x: 1.15 * a * np.exp(-b * x) + 0.3 * x**2,
        0.03,
    ),
    "beam": CalibrationProblem(
        (Prior("lognormal", 1, 0.2), Prior("normal", 0.5, 0.15)),
        lambda stiffness, root, x: x**2 * (3 - x) / stiffness + root * x,
        lambda stiffness, root, x: (x**2 * (3 - x) + 0.35 * x) / stiffness + root * x - 0.1 * x**3,
        0.02,
    ),
    "wave": CalibrationProblem(
        (Prior("normal", 1, 0.3), Prior("normal", 0, 0.5)),
        lambda a, b, x: a * (1 + x) + b * x**2,
        lambda a, b, x: a * (1 + x) + b * x**2 + 0.4 * np.sin(4 * x) + 0.2,
        0.05,
    ),
}
