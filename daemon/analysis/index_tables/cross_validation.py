"""Cross-validation of a table model on held-out specimens or states."""

import numpy as np

from lambwatch.daemon.analysis.index_tables.fit_options import FitOptions, ModelKind, select_training_rows
from lambwatch.daemon.analysis.index_tables.grouping import assign_levels
from lambwatch.daemon.analysis.index_tables.index_method import RECONSTRUCTED
from lambwatch.daemon.analysis.index_tables.model import TableModel
from lambwatch.daemon.analysis.index_tables.prediction import estimate_states
from lambwatch.daemon.analysis.index_tables.table import IndexTable, Target
from lambwatch.daemon.errors import InputError
from lambwatch.models.array_types import Bools
from lambwatch.models.intervals import Interval

MAX_FOLDS = 12
_NEVER_HELD_OUT = -1


def estimate_held_out_states(table: IndexTable, *, kind: ModelKind = "joint") -> list[tuple[float, Interval]]:
    """Return (true state, estimate) for each held-out inspection, from a model fitted without its fold.

    An inspection with the outcome "no fit", "at least" or "at most" is included with its interval.
    """
    options = FitOptions(kind, table.get_default_target())
    # Reconstructed rows were computed from every measured load, so they would leak the held-out loads.
    rows = select_training_rows(table.take(table.method != RECONSTRUCTED), options)
    pairs = []
    for is_held_out in split_folds(rows, options.target):
        model = TableModel.fit(rows.take(~is_held_out), options)
        pairs += pair_estimates_with_truth(model, rows.take(is_held_out), options.target)
    return pairs


def pair_estimates_with_truth(
    model: TableModel, table: IndexTable, target: Target
) -> list[tuple[float, Interval]]:
    """Return (true state, estimate) for each inspection of `table` that gets an estimate."""
    true_states = table.get_state_values(target).tolist()
    return [
        (true_states[result.first_row], result.state)
        for result in estimate_states(model, table)
        if result.state
    ]


def split_folds(table: IndexTable, target: Target) -> list[Bools]:
    """Return a row mask for each fold. A fold has whole specimens or, for one specimen, whole states.

    Low-fidelity rows are in no fold, nor are the smallest and the largest state of a single specimen.
    Raises `InputError` if nothing can be held out.
    """
    is_eligible = ~table.is_low_fidelity & np.isfinite(table.get_state_values(target))
    specimen_names, group_ids = np.unique(table.specimen[is_eligible], return_inverse=True)
    if len(specimen_names) < 2:
        levels = assign_levels(table.get_state_values(target)[is_eligible])
        is_interior = (levels > 0) & (levels < levels.max(initial=0))
        group_ids = np.where(is_interior, levels - 1, _NEVER_HELD_OUT)
    if (group_ids == _NEVER_HELD_OUT).all():
        raise InputError(
            f"{table.title}: cross-validation requires at least two specimens or three values of {target}"
        )
    fold_ids = np.full(len(table), _NEVER_HELD_OUT)
    fold_ids[is_eligible] = np.where(group_ids == _NEVER_HELD_OUT, _NEVER_HELD_OUT, group_ids % MAX_FOLDS)
    return [fold_ids == fold_id for fold_id in range(fold_ids.max() + 1)]
