"""Records the options with which `lambwatch indices` computed each row.

Indices that were computed with different options are not comparable.
"""

import numpy as np

from lambwatch.daemon.analysis.index_tables.table import IndexTable, Strings
from lambwatch.daemon.errors import InputError

METHOD_HEADER = "_method"
RECONSTRUCTED = "reconstructed"
"""The method of a low-fidelity row that was computed from the table's own measured rows."""


def format_row_methods(table: IndexTable, *, raw: bool, first_arrival: bool) -> Strings:
    """Return the value of the `_method` column for each row of `table`."""
    method = ("raw" if raw else "compensated") + (" first-arrival" if first_arrival else "")
    return np.where(table.is_low_fidelity, RECONSTRUCTED, method)


def get_method(table: IndexTable) -> str:
    """Return the method that the high-fidelity rows share, or "" if none records one.

    Raises `InputError` if they have different methods.
    """
    methods = sorted(set(table.method[~table.is_low_fidelity].tolist()) - {""})
    if len(methods) > 1:
        raise InputError(
            f"{table.title}: {METHOD_HEADER} has both {methods[0]!r} and {methods[1]!r}; "
            "compute every row with the same --raw and --first-arrival options"
        )
    return methods[0] if methods else ""


def check_method(table: IndexTable, model_method: str) -> None:
    """Raise `InputError` if `table` records a method that differs from a non-empty `model_method`."""
    if model_method and (method := get_method(table)) not in ("", model_method):
        raise InputError(
            f"{table.title}: its indices are {method!r}, but the model was fitted to {model_method!r} "
            "indices; run `lambwatch indices` with the training table's --raw and --first-arrival options"
        )
