"""Multi-fidelity test functions. Each maps x (n, d) in the unit cube to (low, high)."""

import numpy as np


def evaluate_forrester(x):
    t = x[:, 0]
    high = (6 * t - 2) ** 2 * np.sin(12 * t - 4)
    return 0.5 * high + 10 * t, high


def evaluate_currin(x):
    def evaluate(a, b):
        ratio = (2300 * a**3 + 1900 * a**2 + 2092 * a + 60) / (100 * a**3 + 500 * a**2 + 4 * a + 20)
        return (1 - np.exp(-0.5 / np.maximum(b, 1e-9))) * ratio

    a, b = x.T
    return sum(evaluate(a + i, b + j) for i in (-0.05, 0.05) for j in (-0.05, 0.05)) / 4, evaluate(a, b)


def evaluate_park(x):
    a, b, c, d = x.T
    high = (np.sqrt(a**2 + (b + c**2) * d) - a) / 2 + (a + 3 * d) * np.exp(1 + np.sin(c))
    return (1 + np.sin(a) / 10) * high - 2 * a + b**2 + c**2 + 0.5, high


def evaluate_branin(x):
    a, b = 15 * x[:, 0] - 5, 15 * x[:, 1]
    high = (
        (b - 5.1 * a**2 / (4 * np.pi**2) + 5 * a / np.pi - 6) ** 2
        + 10 * (1 - 1 / (8 * np.pi)) * np.cos(a)
        + 10
    )
    return 10 * np.sqrt(high) + 2 * (a - 0.5) - 3 * (3 * b - 1) - 1, high


def evaluate_damped_oscillation(x):
    t = x[:, 0]
    return np.exp(-t) * np.cos(9 * t), np.exp(-2 * t) * np.cos(10 * t) + 0.3 * t


def evaluate_exponential_growth(x):
    return np.exp(2 * x[:, 0]), np.exp(3 * x[:, 0]) / 2


FIDELITY_PAIRS = {
    "forrester": (1, evaluate_forrester),
    "damped oscillation": (1, evaluate_damped_oscillation),
    "exponential growth": (1, evaluate_exponential_growth),
    "currin": (2, evaluate_currin),
    "branin": (2, evaluate_branin),
    "park": (4, evaluate_park),
}
"""The input dimension count and the function of each pair, by name."""
