"""Times the sizing model and MultiFidelityGP against SMT and emukit on one thread, and compares their errors.

    python benchmarks/gp_speed.py [live] [update] [fit] [large] [stream] [--seeds N] [--observations N]

`live` times the daemon's default sizing model, by the method in gp_live.py. The other parts time
MultiFidelityGP. The default is `live` and `update`.

Times are CPU times. A speed-up is the other library's time divided by lambwatch's. An RMSE ratio is
lambwatch's RMSE divided by the other library's. All parts but `stream` need SMT, or GPy and emukit, or both.
"""

import argparse
import copy
import itertools
import time
import tracemalloc
import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import NamedTuple

import numpy as np
from cpu_timing import measure_cpu_time
from dependencies import require_libraries
from gp_live import compare_live_model
from gp_peers import add_fidelity_column, create_emukit_data, create_emukit_model, train_smt_model
from gp_problems import (
    FAMILIES,
    MAX_SIZE_MM,
    PATH_COUNT,
    RegressionProblem,
    create_large_problem,
    create_paper_problem,
)
from scipy.interpolate import CubicSpline
from threadpoolctl import threadpool_limits

from lambwatch.models import MultiFidelityGP
from lambwatch.models.array_types import Floats

# Pairs of the number of high-fidelity states and the number of low-fidelity points.
PROBLEM_SIZES = [(3, 8), (5, 20), (11, 40)]
LIBRARIES_BY_PART = {
    "live": ["smt", "GPy", "emukit"],
    "update": ["GPy", "emukit"],
    "fit": ["smt"],
    "large": ["smt"],
    "stream": [],
}
DEFAULT_PARTS = ["live", "update"]
UPDATE_COUNT, EMUKIT_UPDATE_STRIDE = 30, 6
QUERY_SIZE = 200
STREAM_UPDATE_COUNT = 260
MIN_OBSERVATION_COUNT = 1000


class FitComparison(NamedTuple):
    cpu_s: float
    smt_cpu_s: float
    rmse: float
    smt_rmse: float
    coverage: float
    """The fraction of test values inside lambwatch's 95% interval."""


def measure_smt_fit(problem: RegressionProblem, fit_noise: bool) -> tuple[float, float]:
    """Return the CPU seconds that SMT's MFK takes to train on every path, and its RMSE."""
    x, y = problem.average_replicates()
    total_cpu_s, predictions = 0.0, []
    for y_low, y_high in zip(problem.y_low.T, y.T, strict=True):
        cpu_s, model = train_smt_model(problem.x_low, y_low, x, y_high, fit_noise)
        total_cpu_s += cpu_s
        predictions.append(model.predict_values(problem.x_test))
    return total_cpu_s, problem.compute_rmse(np.hstack(predictions))


def compare_fits(problem: RegressionProblem, fit_noise: bool = False) -> FitComparison:
    cpu_s, model = measure_cpu_time(problem.fit_model)
    mean, variance = model.predict(problem.x_test)
    smt_cpu_s, smt_rmse = measure_smt_fit(problem, fit_noise)
    coverage = float(np.mean((mean - problem.y_test) ** 2 <= 1.96**2 * variance))
    return FitComparison(cpu_s, smt_cpu_s, problem.compute_rmse(mean), smt_rmse, coverage)


def print_comparisons(title: str, comparisons: list[FitComparison]) -> None:
    cpu_s, smt_cpu_s, rmse, smt_rmse, coverage = np.array(comparisons).T
    print(
        f"  {title:28}{1e3 * cpu_s.mean():7.1f} ms, speed-up {smt_cpu_s.sum() / cpu_s.sum():5.1f}x;"
        f" RMSE {rmse.mean():.4f} against {smt_rmse.mean():.4f},"
        f" ratio median {np.median(rmse / smt_rmse):.2f} and max {np.max(rmse / smt_rmse):.2f};"
        f" coverage {coverage.mean():.0%}"
    )


def report_small_fits(seed_count: int) -> None:
    print("Fit nine paths, against SMT MFK (n_start=1) on averaged replicates")
    # A warm-up, since both libraries load code on first use.
    compare_fits(create_paper_problem("scaled", *PROBLEM_SIZES[0], seed=0))
    for state_count, low_fidelity_count in PROBLEM_SIZES:
        comparisons_by_family = {
            family_name: [
                compare_fits(create_paper_problem(family_name, state_count, low_fidelity_count, seed))
                for seed in range(seed_count)
            ]
            for family_name in FAMILIES
        }
        all_comparisons = list(itertools.chain.from_iterable(comparisons_by_family.values()))
        print_comparisons(f"{state_count} states, {low_fidelity_count} simulated", all_comparisons)
        for family_name, comparisons in comparisons_by_family.items():
            print_comparisons(f"  {family_name}", comparisons)


def report_large_fits(seed_count: int) -> None:
    print("Fit 1,000 distinct 2-D inputs, against SMT MFK (n_start=1)")
    for title, fit_noise in (("MFK interpolating (default)", False), ("MFK fitting the noise", True)):
        comparisons = [compare_fits(create_large_problem(seed), fit_noise) for seed in range(seed_count)]
        print_comparisons(title, comparisons)


def report_live_model() -> None:
    print("The default sizing model, against SMT MFK (n_start=1) and emukit on the same features")
    for seed, problem_size in enumerate(PROBLEM_SIZES):
        compare_live_model(*problem_size, seed)


def time_emukit_updates(
    problem: RegressionProblem, x: Floats, y: Floats, queries: Floats, paths: slice
) -> Floats:
    """Return the mean CPU seconds of `set_data` and of `predict` for one model of `paths`.

    It is timed at every few of the added rows `x` and `y`. Averaging the replicates is not timed.
    """
    model, times_s = None, []
    for count in range(EMUKIT_UPDATE_STRIDE // 2, len(x), EMUKIT_UPDATE_STRIDE):
        x_high, y_high = replace(
            problem,
            x_high=np.vstack([problem.x_high, x[:count]]),
            y_high=np.vstack([problem.y_high, y[:count]]),
        ).average_replicates()
        data = create_emukit_data(problem.x_low, problem.y_low[:, paths], x_high, y_high[:, paths])
        query = add_fidelity_column(queries[count])
        if model is None:
            model = create_emukit_model(*data)
            model.predict(query)
        times_s.append(
            [
                measure_cpu_time(call)[0]
                for call in (partial(model.set_data, *data), partial(model.predict, query))
            ]
        )
    return np.mean(times_s, axis=0)


def time_update(model: MultiFidelityGP, x: Floats, y: Floats, queries: Iterator[Floats]) -> float:
    """Return the mean CPU seconds to add one row of `x` and `y` and predict at the next query."""
    start_time_s = time.process_time()
    for index in range(len(x)):
        model.add(x[index : index + 1], y[index : index + 1])
        model.predict(next(queries))
    return (time.process_time() - start_time_s) / len(x)


def measure_updates(problem: RegressionProblem, is_replicate: bool, rng: np.random.Generator) -> list[float]:
    """Return the CPU seconds of an update and of a prediction: lambwatch's, then emukit's.

    They are followed by emukit's update with shared hyperparameters, and lambwatch's final RMSE.
    """
    row_indices = rng.integers(len(problem.x_high), size=UPDATE_COUNT)
    x, y = problem.x_high[row_indices], problem.y_high[row_indices]
    if not is_replicate:
        # Each row moves along the true curve, and keeps its noise.
        curve, new_x = CubicSpline(problem.x_test[:, 0], problem.y_test), rng.uniform(0, MAX_SIZE_MM, x.shape)
        x, y = new_x, y + curve(new_x[:, 0]) - curve(x[:, 0])
    queries, model = rng.uniform(0, MAX_SIZE_MM, (UPDATE_COUNT, QUERY_SIZE, 1)), problem.fit_model()
    half_count = UPDATE_COUNT // 2
    update_s = time_update(model, x[:half_count], y[:half_count], iter(queries)) / 2
    predict_s = measure_cpu_time(lambda: [model.predict(query) for query in queries])[0] / len(queries)
    update_s += time_update(model, x[half_count:], y[half_count:], iter(queries)) / 2
    # At fixed hyperparameters, every path's model takes the same time.
    emukit_times_s = y.shape[1] * time_emukit_updates(problem, x, y, queries, slice(1))
    shared_s = time_emukit_updates(problem, x, y, queries, slice(None)).sum()
    rmse = problem.compute_rmse(model.predict(problem.x_test)[0])
    return [update_s, predict_s, emukit_times_s.sum(), emukit_times_s[1], shared_s, rmse]


def report_updates(seed_count: int) -> None:
    print(
        f"Add a row and predict at {QUERY_SIZE} new points, against emukit's set_data and predict.\n"
        "emukit gets averaged replicates, and one model per path, as each has its own hyperparameters."
    )
    rng = np.random.default_rng(0)
    # A warm-up, since both libraries load code on first use.
    measure_updates(create_paper_problem("knee", *PROBLEM_SIZES[0], seed=0), False, rng)
    for path_count, is_replicate in itertools.product((1, PATH_COUNT), (True, False)):
        results = [
            measure_updates(create_paper_problem("knee", *problem_size, seed, path_count), is_replicate, rng)
            for problem_size, seed in itertools.product(PROBLEM_SIZES, range(seed_count))
        ]
        update_s, predict_s, emukit_update_s, emukit_predict_s, shared_s, rmse = np.mean(results, axis=0)
        print(
            f"  {path_count} path(s), {'repeated' if is_replicate else 'new':8} state:"
            f"{1e6 * update_s:7.1f} us,"
            f" speed-up {emukit_update_s / update_s:4.0f}x"
            f" ({shared_s / update_s:3.0f}x if paths share a model);"
            f" predict alone{1e6 * predict_s:7.1f} us, {emukit_predict_s / predict_s:3.0f}x; RMSE {rmse:.4f}",
            flush=True,
        )


def report_streaming(observation_count: int) -> None:
    print("Nine paths, rows added one at a time: time per row, and memory of a model that has predicted")
    problem, grid = create_paper_problem("knee", 11, 40, 0), np.linspace(0, MAX_SIZE_MM, 200)
    total_counts = [observation_count // divisor for divisor in (1000, 100, 10, 1)]
    for title, jitter_mm in (("11 states", 0.0), ("all distinct", 1.0)):
        rng, model = np.random.default_rng(0), problem.fit_model()
        for previous_count, total_count in itertools.pairwise([0, *total_counts]):
            row_count = total_count - previous_count
            row_indices = rng.integers(len(problem.x_high), size=row_count)
            x = problem.x_high[row_indices] + jitter_mm * rng.uniform(-1, 1, (row_count, 1))
            y = problem.y_high[row_indices]
            start_time_s = time.process_time()
            for index in range(row_count):
                model.add(x[index : index + 1], y[index : index + 1])
            add_s = (time.process_time() - start_time_s) / row_count
            update_s = time_update(
                model, x[:STREAM_UPDATE_COUNT], y[:STREAM_UPDATE_COUNT], itertools.repeat(grid)
            )
            print(
                f"  {title:13}{total_count:9,} rows, {len(model.high):3} states: add {1e6 * add_s:4.1f} us,"
                f" add and predict {1e6 * update_s:6.1f} us, {measure_model_bytes(model, grid) / 1e6:5.1f} MB"
            )


def measure_model_bytes(model: MultiFidelityGP, grid: Floats) -> int:
    """Return the bytes allocated by a copy of `model`, including the caches for predicting on `grid`."""
    tracemalloc.start()
    model_copy = copy.deepcopy(model)
    model_copy.predict(grid)
    allocated_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return allocated_bytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", choices=LIBRARIES_BY_PART, help="default: live and update")
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--observations", type=int, default=1_000_000)
    options = parser.parse_args()
    if options.seeds < 1:
        parser.error(f"--seeds must be at least 1, got {options.seeds}")
    if options.observations < MIN_OBSERVATION_COUNT:
        parser.error(f"--observations must be at least {MIN_OBSERVATION_COUNT}, got {options.observations}")
    part_names = options.parts or DEFAULT_PARTS
    library_names = sorted({library for name in part_names for library in LIBRARIES_BY_PART[name]})
    require_libraries(*library_names)
    # threadpool_limits affects only the BLAS libraries that are already loaded.
    for module_name in ("scipy.linalg", *library_names):
        import_module(module_name)
    parts = {
        "live": report_live_model,
        "fit": lambda: report_small_fits(options.seeds),
        "update": lambda: report_updates(options.seeds),
        "large": lambda: report_large_fits(options.seeds),
        "stream": lambda: report_streaming(options.observations),
    }
    warnings.filterwarnings("ignore", module="smt|GPy|paramz|emukit")
    with threadpool_limits(1):
        for name in part_names:
            parts[name]()


if __name__ == "__main__":
    main()
