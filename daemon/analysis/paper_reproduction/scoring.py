"""Trains one model on some states of a case, and scores it on held-out states."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from lambwatch.daemon.analysis.index_tables.cross_validation import pair_estimates_with_truth
from lambwatch.daemon.analysis.index_tables.fit_options import FitOptions
from lambwatch.daemon.analysis.index_tables.model import TableModel
from lambwatch.daemon.analysis.index_tables.table import IndexTable
from lambwatch.daemon.analysis.paper_reproduction.cases import ExperimentCase
from lambwatch.models.array_types import Floats
from lambwatch.models.gp import MultiFidelityGP
from lambwatch.models.intervals import Z_SCORE_95
from lambwatch.models.sizing.metrics import AccuracyMetrics

# The values of the `model` column of results.csv.
STANDARD_GP, PAPER_MODEL, JOINT_MODEL = "standard GP", "paper", "joint"

_PLOT_POINT_COUNT = 161


@dataclass(frozen=True, eq=False)
class ModelTrial:
    """The scores of one trained model.

    Attributes:
        case: The experiment.
        task: The paper's task number, 1 to 3.
        model: `STANDARD_GP`, `PAPER_MODEL` or `JOINT_MODEL`.
        measured_states: The high-fidelity states that the model was trained on.
        low_fidelity_table: The low-fidelity rows that it was trained on.
        rmse, r2, coverage: The metrics of the predicted index on every path, as in the paper.
        band: The plotted index's mean and 95% half-width at `get_plot_states(case)`.
        state_scores: The metrics of the state that is estimated from each held-out row.
        criterion: The active learning criterion, if any.
        draw_index: The repetition number of the random criterion.
    """

    case: ExperimentCase
    task: int
    model: str
    measured_states: Sequence[float]
    low_fidelity_table: IndexTable
    rmse: float
    r2: float
    coverage: float
    band: Floats = field(repr=False)
    state_scores: AccuracyMetrics | None = None
    criterion: str = ""
    draw_index: int = 0


def get_plot_states(case: ExperimentCase) -> Floats:
    """Return the evenly spaced states at which a trial's band is evaluated."""
    return np.linspace(case.states[0], case.states[-1], _PLOT_POINT_COUNT)


def run_trial(
    case: ExperimentCase,
    task: int,
    model: str,
    measured_states: Sequence[float],
    low_fidelity_table: IndexTable,
    test_states: Sequence[float] = (),
) -> ModelTrial:
    """Fit `model` and score it on `test_states`, by default every state that is not in `measured_states`.

    The standard GP ignores `low_fidelity_table`.
    """
    if model == STANDARD_GP:
        low_fidelity_table = low_fidelity_table.take(np.arange(0))
    training_table = case.select_high_fidelity(measured_states)
    if low_fidelity_table:
        training_table = training_table.with_low_fidelity_rows(low_fidelity_table)
    table_model = TableModel.fit(
        training_table, FitOptions("joint" if model == JOINT_MODEL else "paper", case.target)
    )
    test_table = case.select_high_fidelity(test_states or case.list_other_states(measured_states))
    true_states = test_table.get_state_values(case.target)
    pairs = pair_estimates_with_truth(table_model, test_table, case.target)
    predictions = np.array(table_model.predict_indices(np.concatenate([true_states, get_plot_states(case)])))
    metrics = _score_predictions(case, test_table, predictions)
    return ModelTrial(
        case,
        task,
        model,
        measured_states,
        low_fidelity_table,
        *metrics,
        AccuracyMetrics.from_estimates(pairs),
    )


def score_learning_step(
    case: ExperimentCase,
    gp: MultiFidelityGP,
    measured_states: Sequence[float],
    low_fidelity_table: IndexTable,
    test_states: Sequence[float],
) -> ModelTrial:
    """Score the GP that a step of the paper's Algorithm 1 has already fitted."""
    test_table = case.select_high_fidelity(test_states)
    mean, variance = gp.predict(
        np.concatenate([test_table.get_state_values(case.target), get_plot_states(case)])
    )
    predictions = np.array([mean, Z_SCORE_95 * np.sqrt(variance + gp.noise_variance)])
    return ModelTrial(
        case,
        3,
        PAPER_MODEL,
        measured_states,
        low_fidelity_table,
        *_score_predictions(case, test_table, predictions),
    )


def _score_predictions(
    case: ExperimentCase, test_table: IndexTable, predictions: Floats
) -> tuple[float, float, float, Floats]:
    """Return the RMSE, R2, coverage and band.

    `predictions` has the shape (2, states, indices): means and 95% half-widths at the states of
    `test_table`, followed by the plot states.
    """
    mean, half_width = predictions[:, : len(test_table)]
    errors = test_table.values - mean
    mean_square_error = float(np.mean(errors**2))
    # The variance is over all states, so that R2 does not depend on which of them were held out.
    r2 = 1 - mean_square_error / float(case.high_fidelity_table.values.var(axis=0).mean())
    band = predictions[:, len(test_table) :, case.high_fidelity_table.index_names.index(case.plotted_index)]
    return mean_square_error**0.5, r2, float(np.mean(np.abs(errors) <= half_width)), band
