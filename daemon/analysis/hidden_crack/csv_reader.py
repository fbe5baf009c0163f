"""Reads a field of strain changes from a table."""

from pathlib import Path

import numpy as np

from lambwatch.drivers.errors import FormatError
from lambwatch.drivers.file_io.units import MILLIMETRES
from lambwatch.drivers.table import Column, Table, read_table
from lambwatch.models.array_types import Floats
from lambwatch.models.hidden_crack.strain_field import StrainField

_STRAIN_HEADERS = ("microstrain", "strain_microstrain")
_MICROSTRAIN_UNITS = (None, "microstrain", "um/m", "ue", "u\N{GREEK SMALL LETTER EPSILON}", "ustrain")
_MAX_MICROSTRAIN = 1e5
# A column with a smaller peak is in units of strain, not microstrain.
_MIN_PEAK_MICROSTRAIN = 0.02


def read_strains(path: Path) -> StrainField:
    """Read the columns x_mm, z_mm and microstrain. An empty or `nan` strain is a missing value."""
    table = read_table(path, expect=("x_mm", "z_mm", *_STRAIN_HEADERS))
    x_column, z_column = table.get_column("x_mm", "x"), table.get_column("z_mm", "z")
    strain_column = table.get_column(*_STRAIN_HEADERS)
    if strain_column.unit not in _MICROSTRAIN_UNITS:
        raise table.build_header_error(f"column {strain_column.header!r} must be in microstrain")
    if not len(table):
        raise FormatError(f"{path}: has no rows under the header")
    microstrain = table.parse_numbers(strain_column, allow_empty=True)
    table.reject_rows(
        strain_column,
        np.abs(microstrain) > _MAX_MICROSTRAIN,
        "is over 10% strain; leave a missing strain empty",
    )
    if 0 < np.nan_to_num(np.abs(microstrain)).max() < _MIN_PEAK_MICROSTRAIN:
        raise table.build_header_error(
            f"every value in column {strain_column.header!r} is below {_MIN_PEAK_MICROSTRAIN}; "
            "multiply strains by 1e6 to get microstrain"
        )
    return StrainField(_read_length_mm(table, x_column), _read_length_mm(table, z_column), microstrain)


def _read_length_mm(table: Table, column: Column) -> Floats:
    if column.unit not in MILLIMETRES:
        raise table.build_header_error(
            f"column {column.header!r} needs a unit of length, as in {column.name}_mm"
        )
    return table.parse_quantity(column)
