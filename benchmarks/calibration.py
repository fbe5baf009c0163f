"""Measures the coverage and error of calibrated model parameters, over simulated true values.

python benchmarks/calibration.py [--truths 100] [--problem NAME|all] [--scattered] [--high-fidelity-runs 12]
"""

import argparse
import os
import sys
from dataclasses import astuple
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import numpy as np
from scipy.optimize import least_squares
from scipy.special import stdtrit

from lambwatch.models.calibration import calibrate
from lambwatch.models.calibration.datasets import Measurements
from support.calibration_problems import PROBLEMS, CalibrationProblem


def check_least_squares_coverage(
    problem: CalibrationProblem, true_values: np.ndarray, measurements: Measurements
):
    """Return, for each parameter, whether its 95% least-squares interval contains the true value.

    The fit uses the high-fidelity model directly, so no surrogate method is expected to do better.
    """

    def compute_residuals(parameters: np.ndarray) -> np.ndarray:
        return (
            problem.high_fidelity_model(*parameters, measurements.inputs[:, 0]) - measurements.outputs[:, 0]
        )

    fit = least_squares(compute_residuals, true_values)
    degrees_of_freedom = len(fit.fun) - len(true_values)
    sd = np.sqrt(np.linalg.inv(fit.jac.T @ fit.jac).diagonal() * 2 * fit.cost / degrees_of_freedom)
    return np.abs(fit.x - true_values) < stdtrit(degrees_of_freedom, 0.975) * sd


def report_problem(name: str, trial_count: int, high_fidelity_run_count: int, is_scattered: bool) -> None:
    problem, interval_errors, trial_flags = PROBLEMS[name], [], []
    for seed in range(trial_count):
        true_values, arguments = problem.simulate_study(seed, high_fidelity_run_count, is_scattered)
        result = calibrate(*arguments)
        intervals = [
            [astuple(interval) for interval in posterior.intervals]
            for posterior in (result.corrected, result.uncorrected)
        ]
        interval_errors.append(np.array(intervals) - true_values[:, None])
        validation_data = problem.simulate_measurements(true_values, np.random.default_rng([seed, 1]))
        trial_flags.append(
            [
                result.preferred_posterior.chains.converged,
                result.compute_log_bayes_factor(validation_data) > 0,
                *check_least_squares_coverage(problem, true_values, arguments[-1]),
            ]
        )
    # Each array has shape (trial, posterior, parameter).
    errors, lower_errors, upper_errors = np.moveaxis(np.array(interval_errors), 3, 0)
    coverage, uncorrected_coverage = ((lower_errors <= 0) & (upper_errors >= 0)).mean(axis=0)
    rmse, uncorrected_rmse = np.sqrt((errors**2).mean(axis=0))
    converged_fraction, favoured_fraction, *least_squares_coverage = np.mean(trial_flags, axis=0)
    print(
        f"{name}, {trial_count} trials: coverage {coverage.round(3)} "
        f"(low-fidelity model alone {uncorrected_coverage.round(3)}, "
        f"least squares {np.round(least_squares_coverage, 3)}); "
        f"RMSE relative to the low-fidelity model {(rmse / uncorrected_rmse).round(2)}; "
        f"{converged_fraction:.0%} converged; "
        f"the Bayes factor favours the correction in {favoured_fraction:.0%}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--truths", type=int, default=100, help="number of true parameter vectors")
    parser.add_argument("--problem", choices=[*PROBLEMS, "all"], default="decay")
    parser.add_argument("--high-fidelity-runs", type=int, default=12)
    parser.add_argument("--scattered", action="store_true", help="use random inputs, not collocation points")
    options = parser.parse_args()
    for name in PROBLEMS if options.problem == "all" else [options.problem]:
        report_problem(name, options.truths, options.high_fidelity_runs, options.scattered)


if __name__ == "__main__":
    main()
