"""Suggests the next state to simulate and the next state to measure."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lambwatch.daemon.analysis.index_tables.model import TableModel
from lambwatch.daemon.analysis.index_tables.table import IndexTable, format_names
from lambwatch.daemon.errors import InputError
from lambwatch.models.array_types import Floats
from lambwatch.models.gp import MultiFidelityGP, Settings
from lambwatch.models.gp.active import Criterion, Fidelity, Strategy, advise

_TARGET_GRID_SIZE, _SECOND_INPUT_GRID_SIZE = 41, 5
# A candidate duplicates a training state if every input is within this fraction of its range.
_DUPLICATE_TOLERANCE = 0.01
_FIDELITIES: tuple[Fidelity, ...] = ("low", "high")


@dataclass(frozen=True)
class StateSuggestion:
    """A state at which to add a training row."""

    fidelity: Fidelity
    state: dict[str, float]
    """The value of each input of the model."""
    variance_reduction: float | None
    """The expected fraction of the model's variance that the row removes. None for other criteria."""


def suggest_next_states(
    model: TableModel,
    criterion: Criterion = "variance_reduction",
    *,
    candidates: Sequence[float] = (),
    reference: TableModel | None = None,
    seed: int = 0,
) -> list[StateSuggestion]:
    """Return the best low-fidelity state and the best high-fidelity state to add, in that order.

    `candidates` are target values in increasing order; the default is a grid over the training range. States
    that the model already has are skipped, unless it has them all. The "l2" criterion requires `reference`,
    a model fitted to more states, and "random" uses `seed`.
    """
    index_names = [name for name in model.index_names if name not in model.unused_indices]
    index_names = index_names or list(model.usable_index_names)
    _validate_reference(model, reference, criterion, index_names)
    gp = _fit_ranking_gp(model, index_names)
    reference_gp = _fit_ranking_gp(reference, index_names) if reference else None
    strategy = Strategy(criterion=criterion, reference=reference_gp, seed=seed)
    means = model.statistics.means
    training_states = _stack_inputs(model, means)
    candidate_states, integration_states = _build_grids(training_states, candidates)
    tolerance = _DUPLICATE_TOLERANCE * np.ptp(training_states, axis=0)
    results = []
    for fidelity in _FIDELITIES:
        existing_states = training_states[means.is_low_fidelity == (fidelity == "low")]
        is_new = ~(np.abs(candidate_states[:, None] - existing_states) <= tolerance).all(axis=2).any(axis=1)
        eligible_states = candidate_states[is_new] if is_new.any() else candidate_states
        advice = advise(gp, eligible_states, fidelity, strategy=strategy, over=integration_states)
        reduction = float(advice.scores[advice.index]) if criterion == "variance_reduction" else None
        state: dict[str, float] = dict(zip(model.inputs, advice.x.tolist(), strict=True))
        results.append(StateSuggestion(fidelity, state, reduction))
    return results


def _validate_reference(
    model: TableModel, reference: TableModel | None, criterion: Criterion, index_names: Sequence[str]
) -> None:
    if (criterion == "l2") != (reference is not None):
        raise InputError("--criterion l2 and --reference (a model fitted to more states) require each other")
    if reference and (
        reference.inputs != model.inputs or not set(index_names) <= set(reference.usable_index_names)
    ):
        raise InputError(
            f"the --reference model must have the inputs {' and '.join(model.inputs)}, "
            f"and use the indices {format_names(index_names)}"
        )


def _fit_ranking_gp(model: TableModel, index_names: Sequence[str]) -> MultiFidelityGP:
    """Fit a two-level Gaussian process to the named indices, with which to rank candidate states."""
    options = model.options
    if options.kind == "paper":
        rows = model.statistics.synthesize_replicates()
        y, settings = rows.values.copy(), Settings.paper(options.noise_floor_factor)
    else:
        # Each state's mean is one row, because replicates do not average out the scatter between states.
        rows = model.statistics.means
        y, settings = model.normalization.rescale_low_fidelity(rows), Settings()
    x = _stack_inputs(model, rows)
    columns = [model.index_names.index(name) for name in index_names]
    # The Gaussian process accepts no missing values, so the table model imputes them.
    for row in np.flatnonzero(np.isnan(y[:, columns]).any(axis=1)):
        mean, _ = model.predict_indices(x[row, :1], rows.get_state_values(options.second_input)[row])
        y[row] = np.where(np.isnan(y[row]), mean[0], y[row])
    y = y[:, columns]
    return MultiFidelityGP.fit(
        x[rows.is_low_fidelity],
        y[rows.is_low_fidelity],
        x[~rows.is_low_fidelity],
        y[~rows.is_low_fidelity],
        settings=settings,
    )


def _build_grids(training_states: Floats, candidates: Sequence[float]) -> tuple[Floats, Floats]:
    """Return the candidate states, and the states over which variance is averaged, both (n, inputs)."""
    target_axis, *other_axes = (
        np.linspace(values.min(), values.max(), size)
        for values, size in zip(training_states.T, (_TARGET_GRID_SIZE, _SECOND_INPUT_GRID_SIZE), strict=False)
    )
    candidate_axis = np.array(candidates) if candidates else target_axis
    integration_axis = np.linspace(
        min(candidate_axis[0], target_axis[0]), max(candidate_axis.max(), target_axis[-1]), _TARGET_GRID_SIZE
    )
    return (
        _build_cartesian_product(candidate_axis, *other_axes),
        _build_cartesian_product(integration_axis, *other_axes),
    )


def _stack_inputs(model: TableModel, rows: IndexTable) -> Floats:
    return np.column_stack([rows.get_state_values(name) for name in model.inputs])


def _build_cartesian_product(*axes: Floats) -> Floats:
    return np.column_stack([coordinates.ravel() for coordinates in np.meshgrid(*axes)])
