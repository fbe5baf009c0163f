"""Reads the model runs, measurements and priors of a calibration."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import cast

import numpy as np

from lambwatch.daemon.errors import InputError
from lambwatch.drivers.file_io.csv_dialect import normalize_name
from lambwatch.drivers.formats.specimen_columns import find_specimen_column, has_specimen_name
from lambwatch.drivers.formats.state_columns import reject_totals_row
from lambwatch.drivers.table import Column, Table, read_table
from lambwatch.models.array_types import Floats
from lambwatch.models.calibration import Measurements, ModelRuns, Prior
from lambwatch.models.calibration.priors import PriorKind
from lambwatch.models.errors import DataError

log = logging.getLogger(__name__)

_MAX_ROWS = 20_000
_MAX_MAGNITUDE = 1e50
_MIN_HEADER_SIMILARITY = 0.75
_METADATA_COLUMNS = {
    "run",
    "id",
    "row",
    "no",
    "index",
    "repeat",
    "replicate",
    "note",
    "notes",
    "seq",
    "sequence",
    "runid",
    "runno",
    "runnumber",
    "unnamed0",
}
_PRIOR_PATTERN = re.compile(r"(.+)=\s*([a-z]+)\s*[:(]([^,]+),([^,)]+)\)?\s*", re.IGNORECASE)
_PRIOR_SYNTAX = "expected NAME=uniform:LOW,HIGH or NAME=normal:MEAN,SD or NAME=lognormal:MEDIAN,LOG_SD"


@dataclass(frozen=True, eq=False)
class CalibrationDataset:
    """The data of a calibration. `priors`, `input_names` and `output_names` are in array column order."""

    priors: dict[str, Prior]
    input_names: list[str]
    output_names: list[str]
    low_fidelity_runs: ModelRuns
    high_fidelity_runs: ModelRuns | None
    measurements: Measurements
    held_out_measurements: Measurements | None = None


@dataclass(frozen=True)
class _ModelColumns:
    """The columns of the low-fidelity table, by role."""

    parameters: list[Column]
    inputs: list[Column]
    outputs: list[Column]

    def to_list(self) -> list[Column]:
        return self.parameters + self.inputs + self.outputs


def parse_priors(specifications: Sequence[str]) -> dict[str, Prior]:
    """Parse `NAME=KIND:A,B` strings. Raises `InputError` for an invalid prior or a repeated name."""
    priors: dict[str, Prior] = {}
    for text in specifications:
        if not (match := _PRIOR_PATTERN.fullmatch(text)):
            raise InputError(f"{text!r}: {_PRIOR_SYNTAX}")
        try:
            prior = Prior(cast(PriorKind, match[2].lower()), float(match[3]), float(match[4]))
        except ValueError as error:
            raise InputError(
                f"{text!r}: {error if isinstance(error, DataError) else _PRIOR_SYNTAX}"
            ) from None
        name = match[1].strip()
        if normalize_name(name) in map(normalize_name, priors):
            raise InputError(f"{name!r} is given twice")
        priors[name] = prior
    return priors


def read_calibration_dataset(
    low_fidelity_path: Path,
    high_fidelity_path: Path | None,
    measurements_path: Path,
    held_out_path: Path | None,
    output_names: Sequence[str],
    priors: dict[str, Prior],
) -> CalibrationDataset:
    """Read a calibration's tables. A parameter that `priors` lacks is uniform over the range of its runs."""
    run_table = _read_data_table(low_fidelity_path, output_names)
    measurement_table = _read_data_table(measurements_path, output_names)
    columns = _classify_columns(run_table, measurement_table, output_names, list(priors))
    explicit_priors = {run_table.get_column(name): prior for name, prior in priors.items()}
    for column in explicit_priors:
        if column not in columns.parameters:
            raise InputError(f"--prior {column.header}: that column is measured, so it is not a parameter")
    _check_unknown_columns(measurement_table, columns.to_list(), columns.parameters)
    run_values = {column: _read_numbers(run_table, column) for column in columns.to_list()}
    for column, values in run_values.items():
        if not np.ptp(values):
            raise run_table.build_header_error(
                f"column {column.header!r} is constant; prefix its name with '_' to ignore it"
            )
    parameter_priors = {
        column.header: explicit_priors.get(column)
        or Prior("uniform", run_values[column].min(), run_values[column].max())
        for column in columns.parameters
    }
    return CalibrationDataset(
        parameter_priors,
        [column.header for column in columns.inputs],
        [column.header for column in columns.outputs],
        _read_runs(run_table, columns),
        _read_runs(_read_data_table(high_fidelity_path, output_names), columns)
        if high_fidelity_path
        else None,
        _read_measurements(measurement_table, columns),
        _read_measurements(_read_data_table(held_out_path, output_names), columns) if held_out_path else None,
    )


def _classify_columns(
    run_table: Table, measurement_table: Table, output_names: Sequence[str], prior_names: Sequence[str]
) -> _ModelColumns:
    """Assign each column of `run_table` a role. Columns that `measurement_table` lacks are parameters."""
    requested_keys = {normalize_name(name) for name in (*output_names, *prior_names)}
    columns = [
        column
        for column in run_table.columns
        if _is_data_column(run_table, column) or normalize_name(column.header) in requested_keys
    ]
    shared_columns = [column for column in columns if _find_column(measurement_table, column)]
    if not output_names and len(shared_columns) != 1:
        raise InputError(
            f"{measurement_table.path}: specify with --output which columns the model predicts: "
            f"{measurement_table.format_headers()}"
        )
    outputs = list(dict.fromkeys(run_table.get_column(name) for name in output_names)) or shared_columns
    inputs = [column for column in shared_columns if column not in outputs]
    parameters = [column for column in columns if column not in shared_columns + outputs]
    if not parameters:
        raise run_table.build_header_error(
            f"there is no parameter to calibrate, because every column is also in {measurement_table.path}"
        )
    return _ModelColumns(parameters, inputs, outputs)


def _read_data_table(path: Path, expected_headers: Sequence[str]) -> Table:
    table = read_table(path, expect=expected_headers)
    if not 0 < len(table) <= _MAX_ROWS:
        raise InputError(f"{path}: has {len(table):,} rows; expected 1 to {_MAX_ROWS:,}")
    reject_totals_row(table)
    return table


def _is_data_column(table: Table, column: Column) -> bool:
    """Return whether `column` holds numbers and is not metadata, such as a row counter."""
    if (
        column.header.startswith("_")
        or normalize_name(column.header) in _METADATA_COLUMNS
        or has_specimen_name(column)
    ):
        return False
    return any(cell.lstrip("+-\N{MINUS SIGN}.,")[:1].isdigit() for cell in table.get_cells(column))


def _find_column(table: Table, model_column: Column) -> Column | None:
    """Find the column named like `model_column`. Units are not converted, so different units are an error."""
    column = table.find_column(model_column.name + (model_column.unit or "")) or table.find_column(
        model_column.name
    )
    if column and column.unit and model_column.unit and column.unit != model_column.unit:
        raise table.build_header_error(
            f"column {column.header!r} is not in the unit of the low-fidelity column {model_column.header!r}"
        )
    return column


def _read_numbers(table: Table, model_column: Column, *, allow_empty: bool = False) -> Floats:
    column = _find_column(table, model_column) or table.get_column(model_column.header)
    values = table.parse_numbers(column, allow_empty=allow_empty)
    table.reject_rows(column, np.abs(values) > _MAX_MAGNITUDE, f"is too large (limit {_MAX_MAGNITUDE:g})")
    return values


def _read_matrix(table: Table, columns: list[Column]) -> Floats | None:
    return np.column_stack([_read_numbers(table, column) for column in columns]) if columns else None


def _read_runs(table: Table, columns: _ModelColumns) -> ModelRuns:
    """Read model runs. A parameter that `table` lacks is NaN."""
    missing_columns = [column for column in columns.parameters if not _find_column(table, column)]
    _check_unknown_columns(table, columns.to_list(), missing_columns)
    parameters = [
        np.full(len(table), np.nan) if column in missing_columns else _read_numbers(table, column)
        for column in columns.parameters
    ]
    return ModelRuns.from_arrays(
        np.column_stack(parameters),
        _read_matrix(table, columns.inputs),
        np.asarray(_read_matrix(table, columns.outputs)),
    )


def _read_measurements(table: Table, columns: _ModelColumns) -> Measurements:
    """Read measurements, with the standard deviations in any `OUTPUT_sd` columns."""
    _check_single_specimen(table, columns.inputs + columns.outputs)
    values = np.column_stack([_read_numbers(table, column, allow_empty=True) for column in columns.outputs])
    if np.isnan(values).all():
        raise InputError(f"{table.path}: no row has a measured value")
    sds = np.full(values.shape, np.nan)
    for index, output in enumerate(columns.outputs):
        sd_headers = [f"{output.header}_sd", f"{output.name}_sd"]
        if len(columns.outputs) == 1:
            sd_headers.append("sd")
        if column := table.find_column(*sd_headers):
            if column.unit and output.unit and column.unit != output.unit:
                raise table.build_header_error(
                    f"column {column.header!r} is not in the unit of {output.header!r}"
                )
            sds[:, index] = table.parse_numbers(column, allow_empty=True)
            is_invalid = ~(sds[:, index] > 0) & np.isfinite(values[:, index])
            table.reject_rows(column, is_invalid, "is not a positive standard deviation")
    return Measurements.from_arrays(_read_matrix(table, columns.inputs), values, sds)


def _check_single_specimen(table: Table, model_columns: list[Column]) -> None:
    """Reject grouped rows: one specimen's rows share a deviation, but the likelihood assumes independence."""
    column = find_specimen_column(table)
    if column is None or column.header.startswith("_"):
        return
    if any(column == _find_column(table, model_column) for model_column in model_columns):
        return
    if 1 < (specimen_count := len(set(table.get_cells(column)))) < len(table):
        raise table.build_header_error(
            f"column {column.header!r} identifies {specimen_count} specimens, and a calibration fits one set "
            "of parameters; calibrate each separately, or start the column's name with '_' to pool them"
        )


def _check_unknown_columns(table: Table, model_columns: list[Column], missing_columns: list[Column]) -> None:
    """Reject an unknown column whose name resembles one of `missing_columns`, and warn about any other.

    A misspelt input would be calibrated as a parameter, and a misspelt parameter would be treated as missing.
    """
    matched_columns = [_find_column(table, column) for column in model_columns]
    missing_headers = {normalize_name(column.name): column.header for column in missing_columns}
    for column in table.columns:
        if (
            column in matched_columns
            or not _is_data_column(table, column)
            or normalize_name(column.name).endswith("sd")
        ):
            continue
        if matches := get_close_matches(
            normalize_name(column.name), missing_headers, cutoff=_MIN_HEADER_SIMILARITY
        ):
            raise table.build_header_error(
                f"column {column.header!r} is unknown; rename it {missing_headers[matches[0]]!r} if it is "
                "misspelt, or prefix its name with '_' to ignore it"
            )
        log.warning(
            "%s: column %r is not in the low-fidelity runs, and is ignored", table.path, column.header
        )
