"""Tabulates the trials, and checks whether they reproduce each of the paper's trends."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean

import numpy as np

from lambwatch.daemon.analysis.index_tables.table import TARGET_UNITS
from lambwatch.daemon.analysis.paper_reproduction.scoring import PAPER_MODEL, STANDARD_GP, ModelTrial
from lambwatch.daemon.common.output_files import write_csv
from lambwatch.daemon.common.text_table import format_text_table

_CSV_HEADER = (
    "data case task model criterion draw measured_states simulated_states rmse r2 coverage "
    "state_unit state_rmse state_r2 state_coverage"
)
_PAPER_CRITERIA = ("l2", "max_variance", "ucb", "ei")
_MIN_RELATIVE_DIFFERENCE = 0.05


def write_trials(path: Path, trials: Sequence[ModelTrial]) -> None:
    """Write a CSV file with one row for each trial."""
    write_csv(path, _CSV_HEADER.split(), map(_build_csv_row, trials))


def format_case_summary(trials: Sequence[ModelTrial]) -> Iterator[str]:
    """Yield the lines of one case's summary.

    It shows the last trial of tasks 1 and 2, and the middle step of task 3, where the criteria still differ.
    """
    case, middle_step = trials[0].case, (len(trials[-1].low_fidelity_table) + 1) // 2
    last_trials: dict[tuple[int, str, str], dict[int, ModelTrial]] = {}
    for trial in trials:
        if trial.task < 3 or len(trial.low_fidelity_table) <= middle_step:
            last_trials.setdefault((trial.task, trial.model, trial.criterion), {})[trial.draw_index] = trial
    state_headers = [f"{case.target} RMSE", "coverage"]
    rows = [["task", "model", "measured", "simulated", "index RMSE", "R2", "coverage", *state_headers]]
    rows += [_build_summary_row(list(draws.values())) for draws in last_trials.values()]
    yield f"\nSIMULATED {case.name} case, at held-out states"
    yield format_text_table(rows)
    yield "The paper's trends, by its own model's RMSE:"
    for claim, rmse, baseline_rmse in _compute_trends(trials):
        yield f"  {classify_trend(rmse, baseline_rmse):14}{claim}: {rmse:.4f} against {baseline_rmse:.4f}"


def classify_trend(rmse: float, baseline_rmse: float) -> str:
    """Return whether `rmse` is clearly below `baseline_rmse`, clearly above it, or neither."""
    if rmse < (1 - _MIN_RELATIVE_DIFFERENCE) * baseline_rmse:
        return "reproduced"
    if rmse > (1 + _MIN_RELATIVE_DIFFERENCE) * baseline_rmse:
        return "reversed"
    return "inconclusive"


def _compute_trends(trials: Sequence[ModelTrial]) -> list[tuple[str, float, float]]:
    """Return each claim of the paper, the RMSE that it predicts to be smaller, and the other RMSE."""

    def list_rmses(task: int, model: str, criteria: Sequence[str] = ("",)) -> list[float]:
        return [
            trial.rmse
            for trial in trials
            if (trial.task, trial.model) == (task, model) and trial.criterion in criteria
        ]

    final_rmses = [list_rmses(3, PAPER_MODEL, [criterion])[-1] for criterion in _PAPER_CRITERIA]
    return [
        (
            "task 1, adding simulations outperforms the standard GP",
            list_rmses(1, PAPER_MODEL)[-1],
            list_rmses(1, STANDARD_GP)[0],
        ),
        (
            "task 2, simulating unmeasured states outperforms the standard GP",
            fmean(list_rmses(2, PAPER_MODEL)),
            fmean(list_rmses(2, STANDARD_GP)),
        ),
        (
            "task 3, the criteria outperform random selection",
            fmean(list_rmses(3, PAPER_MODEL, _PAPER_CRITERIA)),
            fmean(list_rmses(3, PAPER_MODEL, ["random"])),
        ),
        (
            "task 3, simulations outperform a third measured state",
            fmean(final_rmses),
            list_rmses(3, STANDARD_GP)[1],
        ),
    ]


def _build_summary_row(draws: Sequence[ModelTrial]) -> list[str]:
    """Return the cells of one model and criterion, with the index metrics averaged over `draws`."""
    trial, scores = draws[0], draws[0].state_scores
    rmse, r2, coverage = np.mean([(draw.rmse, draw.r2, draw.coverage) for draw in draws], axis=0)
    name = ", ".join(filter(None, [trial.model, trial.criterion]))
    if len(draws) > 1:
        name += f" (mean of {len(draws)})"
    counts = [str(len(trial.measured_states)), str(len(trial.low_fidelity_table))]
    state_cells = [f"{scores.rmse:.2f}", f"{scores.coverage:.0%}"] if scores else ["", ""]
    return [str(trial.task), name, *counts, f"{rmse:.4f}", f"{r2:.3f}", f"{coverage:.0%}", *state_cells]


def _build_csv_row(trial: ModelTrial) -> list[str | float]:
    scores = trial.state_scores
    state_metrics = (scores.rmse, scores.r2, scores.coverage) if scores else (None, None, None)
    return [
        "simulated",
        trial.case.name,
        trial.task,
        trial.model,
        trial.criterion,
        trial.draw_index,
        len(trial.measured_states),
        len(trial.low_fidelity_table),
        *map(_round_metric, (trial.rmse, trial.r2, trial.coverage)),
        TARGET_UNITS[trial.case.target],
        *map(_round_metric, state_metrics),
    ]


def _round_metric(value: float | None) -> float:
    return np.nan if value is None else float(f"{value:.5g}")
