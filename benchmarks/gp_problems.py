"""Synthetic two-fidelity regression problems for gp_speed.py."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lambwatch.models import MultiFidelityGP
from lambwatch.models.array_types import Floats

PATH_COUNT = 9
REPLICATE_COUNT = 15
MAX_SIZE_MM = 20.0

# Each family maps the normalized crack size t, and per-path shape parameters a, b and c in [0, 1], to the
# low-fidelity and the high-fidelity index. All have a range of about 1.
FAMILIES: dict[str, Callable[[Floats, Floats, Floats, Floats], tuple[Floats, Floats]]] = {
    "power law": lambda t, a, b, c: (t ** (1 + a), (0.7 + 0.6 * b) * t ** (1 + a + 0.4 * c)),
    "knee": lambda t, a, b, c: (
        np.logaddexp(0, 15 * (t - 0.2 - 0.3 * a)) / 10,
        (0.8 + 0.5 * b) * np.logaddexp(0, 15 * (t - 0.2 - 0.3 * a)) / 10 + 0.15 * c * np.sqrt(t + 0.1),
    ),
    "interference": lambda t, a, b, c: (
        0.5 - 0.5 * np.cos((4 + 4 * a) * t) * np.exp(-t),
        (0.7 + 0.6 * b) * (0.5 - 0.5 * np.cos((3.8 + 4 * a + 0.4 * c) * t) * np.exp(-t)),
    ),
    "resonance": lambda t, a, b, c: (
        0.7 * t + 0.3 / (1 + (6 * (t - 0.3 - 0.4 * a)) ** 2),
        (0.6 + 0.4 * b) * t + (0.2 + 0.2 * c) / (1 + (6 * (t - 0.3 - 0.4 * a)) ** 2),
    ),
    "scaled": lambda t, a, b, c: (
        np.tanh((1 + 3 * a) * t),
        (0.6 + 0.8 * b) * np.tanh((1 + 3 * a) * t) + 0.1 * c,
    ),
}


@dataclass(frozen=True)
class RegressionProblem:
    """Training and test data. Inputs are (rows, dimensions), outputs (rows, paths); `y_test` has no noise."""

    x_low: Floats
    y_low: Floats
    x_high: Floats
    y_high: Floats
    x_test: Floats
    y_test: Floats

    def fit_model(self) -> MultiFidelityGP:
        """Fit and predict once, so that the model is as ready as the other libraries' are after training."""
        model = MultiFidelityGP.fit(self.x_low, self.y_low, self.x_high, self.y_high)
        model.predict(self.x_test[:1])
        return model

    def average_replicates(self) -> tuple[Floats, Floats]:
        """Return the distinct high-fidelity inputs and their mean outputs: the other libraries' input."""
        x, state_indices = np.unique(self.x_high, axis=0, return_inverse=True)
        means = [self.y_high[state_indices.ravel() == index].mean(axis=0) for index in range(len(x))]
        return x, np.array(means)

    def compute_rmse(self, predictions: Floats) -> float:
        return float(np.sqrt(np.mean((predictions - self.y_test) ** 2)))


def create_paper_problem(
    family_name: str, state_count: int, low_fidelity_count: int, seed: int, path_count: int = PATH_COUNT
) -> RegressionProblem:
    """Create a problem of the paper's shape. The low-fidelity data has noise only if `seed` is odd."""
    rng = np.random.default_rng([seed, state_count, list(FAMILIES).index(family_name)])
    family, shape_parameters = FAMILIES[family_name], rng.random((3, path_count))
    t_low, t_high, t_test = (
        np.linspace(0, 1, count)[:, None] for count in (low_fidelity_count, state_count, 101)
    )
    t_high = t_high.repeat(REPLICATE_COUNT, axis=0)
    low_fidelity_sd = 0.003 if seed % 2 else 0.0
    y_low = family(t_low, *shape_parameters)[0] + rng.normal(0, low_fidelity_sd, (len(t_low), path_count))
    y_high = family(t_high, *shape_parameters)[1] + rng.normal(0, 0.02, (len(t_high), path_count))
    y_test = family(t_test, *shape_parameters)[1]
    return RegressionProblem(
        MAX_SIZE_MM * t_low, y_low, MAX_SIZE_MM * t_high, y_high, MAX_SIZE_MM * t_test, y_test
    )


def create_large_problem(seed: int) -> RegressionProblem:
    """Create a problem with one path and 1,000 distinct inputs of crack size and load."""
    rng = np.random.default_rng(seed)
    family = list(FAMILIES.values())[(seed + 2) % len(FAMILIES)]
    shape_parameters = rng.random((3, 1))

    def compute_index(x: Floats, fidelity_level: int) -> Floats:
        size, load = x[:, :1], x[:, 1:]
        size_term = family(size, *shape_parameters)[fidelity_level]
        return size_term * (0.7 + 0.5 * load) + 0.1 * np.sin((3 + fidelity_level) * load)

    x_low, x_high, x_test = (rng.random((count, 2)) for count in (750, 250, 1000))
    y_low = compute_index(x_low, 0) + rng.normal(0, 0.01, (len(x_low), 1))
    y_high = compute_index(x_high, 1) + rng.normal(0, 0.02, (len(x_high), 1))
    return RegressionProblem(x_low, y_low, x_high, y_high, x_test, compute_index(x_test, 1))
