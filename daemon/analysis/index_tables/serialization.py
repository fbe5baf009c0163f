"""Saves and loads a `TableModel` as JSON: its state statistics and its fitted hyperparameters.

The JSON keys are a stored format. A field whose Python name differs has the key as its alias.
"""

import codecs
import math
from pathlib import Path
from typing import Annotated, Any, Final, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, FailFast, Field, ValidationError, model_validator

from lambwatch.daemon.analysis.index_tables.csv_io import MAX_ABSOLUTE_VALUE, MAX_INDICES, MAX_ROWS
from lambwatch.daemon.analysis.index_tables.fit_options import FitOptions, ModelKind
from lambwatch.daemon.analysis.index_tables.model import TableModel
from lambwatch.daemon.analysis.index_tables.replicates import StateStatistics
from lambwatch.daemon.analysis.index_tables.table import IndexTable, Target
from lambwatch.daemon.errors import InputError
from lambwatch.drivers.file_io.files import read_bytes, write_atomically
from lambwatch.models.errors import ModelError
from lambwatch.models.sizing.error_correlation import ErrorCorrelation

FORMAT_NAME: Final = "lambwatch.table-model"
FORMAT_VERSION = 1

# A model is fitted to at most two files: one table, and one of low-fidelity rows.
_MAX_TOTAL_ROWS = 2 * MAX_ROWS

# Collecting every error of a long list takes gigabytes, and only the first error is shown.
type _FailFastList[T] = Annotated[list[T], FailFast()]
_Number = Annotated[float, Field(ge=-MAX_ABSOLUTE_VALUE, le=MAX_ABSOLUTE_VALUE)]
_NonNegative = Annotated[float, Field(ge=0, le=MAX_ABSOLUTE_VALUE)]
_Variance = Annotated[float, Field(ge=0, le=10 * MAX_ABSOLUTE_VALUE**2)]
_Factor = Annotated[float, Field(ge=1e-9, le=1e9)]
_Loading = Annotated[float, Field(ge=-2, le=2)]


class _StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class _FileHeader(BaseModel):
    format: Literal["lambwatch.table-model"]
    version: int


class _StoredState(_StrictModel):
    """One row of `StateStatistics`. None stands for NaN."""

    crack_mm: _NonNegative | None
    crack_sd_mm: _NonNegative | None
    load_kn: _Number | None
    specimen: str
    is_low_fidelity: bool = Field(alias="low")
    row_count: int = Field(alias="rows", ge=1)
    mean: _FailFastList[_Number | None]
    replicate_variance: _FailFastList[_Variance] = Field(alias="variance")
    mean_variance: _FailFastList[_Variance] = Field(alias="noise")


class _JointHyperparameters(_StrictModel):
    shape: dict[str, _Factor]
    factors: _FailFastList[Annotated[list[_Factor], Field(min_length=3, max_length=3)]]


class _PaperHyperparameters(_StrictModel):
    gp: dict[str, Any]
    is_selected: _FailFastList[bool] = Field(alias="kept")
    load_range: tuple[_Number, _Number] | None


class _ModelFile(_StrictModel, _FileHeader):
    kind: ModelKind
    target: Target
    noise_floor_factor: float = Field(ge=0, le=1e6)
    index_method: str = ""
    table_name: str = Field(alias="table")
    index_names: _FailFastList[str] = Field(alias="indices", min_length=1, max_length=MAX_INDICES)
    states: _FailFastList[_StoredState] = Field(min_length=2)
    within_inspection_variance: _FailFastList[_Variance] = Field(alias="within")
    between_inspection_variance: _FailFastList[_Variance] = Field(alias="between")
    correlation_loadings: _FailFastList[_FailFastList[_Loading]] = Field(
        alias="patterns", min_length=1, max_length=16
    )
    correlation_degrees_of_freedom: _NonNegative = Field(alias="pattern_rows")
    # Only the section that `kind` names is present.
    joint: _JointHyperparameters | None = None
    paper: _PaperHyperparameters | None = None

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        per_index_lists: list[list[Any]] = [
            self.within_inspection_variance,
            self.between_inspection_variance,
            *self.correlation_loadings,
        ]
        for state in self.states:
            per_index_lists += [state.mean, state.replicate_variance, state.mean_variance]
        index_count = len(self.index_names)
        for values in per_index_lists:
            if len(values) != index_count:
                raise ValueError(f"a list has {len(values)} values, but there are {index_count} indices")
        if any(getattr(state, self.target) is None for state in self.states):
            raise ValueError(f"a state has no {self.target}")
        if (row_count := sum(state.row_count for state in self.states)) > _MAX_TOTAL_ROWS:
            raise ValueError(f"the states have {row_count:,} rows; the limit is {_MAX_TOTAL_ROWS:,}")
        if getattr(self, self.kind) is None:
            raise ValueError(f"the {self.kind!r} section is missing")
        return self


def save_model(path: Path, model: TableModel) -> None:
    """Write `model` to `path` atomically."""
    statistics, options = model.statistics, model.options
    hyperparameter_section: dict[str, Any] = {
        options.kind: model.get_adapter().model.serialize_hyperparameters()
    }
    model_file = _ModelFile(
        format=FORMAT_NAME,
        version=FORMAT_VERSION,
        kind=options.kind,
        target=options.target,
        noise_floor_factor=options.noise_floor_factor,
        index_method=options.index_method,
        table=Path(statistics.means.title).name,
        indices=list(model.index_names),
        states=[_serialize_state(statistics, row) for row in range(len(statistics.means))],
        within=statistics.within_inspection_variance.tolist(),
        between=statistics.between_inspection_variance.tolist(),
        patterns=statistics.correlation.loadings.tolist(),
        pattern_rows=statistics.correlation.degrees_of_freedom,
        **hyperparameter_section,
    )
    write_atomically(path, model_file.model_dump_json(by_alias=True, exclude_defaults=True).encode() + b"\n")


def load_model(path: Path) -> TableModel:
    """Read a model without refitting it. Raises `InputError` for another format or a corrupt file."""
    content = read_bytes(path).removeprefix(codecs.BOM_UTF8)
    try:
        version = _FileHeader.model_validate_json(content).version
    except ValidationError as error:
        raise InputError(
            f"{path}: is not a model that `lambwatch fit` wrote: {_format_first_error(error)}"
        ) from None
    if version != FORMAT_VERSION:
        raise InputError(
            f"{path}: has format version {version}; this release reads only version {FORMAT_VERSION}"
        )
    try:
        return _build_model(_ModelFile.model_validate_json(content))
    except (ValidationError, ModelError, InputError, np.linalg.LinAlgError) as error:
        reason = _format_first_error(error) if isinstance(error, ValidationError) else error
        raise InputError(f"{path}: the model file is damaged; run `lambwatch fit` again: {reason}") from None


def _serialize_state(statistics: StateStatistics, row: int) -> _StoredState:
    means = statistics.means
    return _StoredState(
        crack_mm=_to_optional(means.crack_mm[row]),
        crack_sd_mm=_to_optional(means.crack_sd_mm[row]),
        load_kn=_to_optional(means.load_kn[row]),
        specimen=str(means.specimen[row]),
        low=bool(means.is_low_fidelity[row]),
        rows=int(statistics.row_counts[row]),
        mean=[_to_optional(value) for value in means.values[row].tolist()],
        variance=statistics.replicate_variance[row].tolist(),
        noise=statistics.mean_variance[row].tolist(),
    )


def _to_optional(value: float) -> float | None:
    return None if math.isnan(value) else float(value)


def _build_model(model_file: _ModelFile) -> TableModel:
    states = model_file.states
    statistics = StateStatistics(
        means=IndexTable.from_columns(
            model_file.table_name,
            model_file.index_names,
            [state.mean for state in states],
            crack_mm=[state.crack_mm for state in states],
            crack_sd_mm=[state.crack_sd_mm for state in states],
            load_kn=[state.load_kn for state in states],
            specimen=[state.specimen for state in states],
            is_low_fidelity=[state.is_low_fidelity for state in states],
        ),
        row_counts=np.array([state.row_count for state in states]),
        replicate_variance=np.array([state.replicate_variance for state in states]),
        mean_variance=np.array([state.mean_variance for state in states]),
        within_inspection_variance=np.array(model_file.within_inspection_variance),
        between_inspection_variance=np.array(model_file.between_inspection_variance),
        correlation=ErrorCorrelation(
            np.array(model_file.correlation_loadings), model_file.correlation_degrees_of_freedom
        ),
    )
    options = FitOptions(
        model_file.kind, model_file.target, model_file.noise_floor_factor, model_file.index_method
    )
    model = TableModel(statistics, options, getattr(model_file, model_file.kind).model_dump(by_alias=True))
    if model_file.kind == "paper":
        # This model factorises its covariance at first use, and some corruption is detected only then.
        model.predict_indices(np.array([model.min_target]), model.second_input_origin)
    return model


def _format_first_error(error: ValidationError) -> str:
    details = error.errors(include_input=False)[0]
    location, message = ".".join(map(str, details["loc"])), details["msg"].removeprefix("Value error, ")
    return f"{location}: {message}" if location else message
