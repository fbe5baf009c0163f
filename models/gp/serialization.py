"""Convert a `MultiFidelityGP` to JSON-compatible data, and validate that data when loading it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Self

import numpy as np

from lambwatch.models.errors import DataError
from lambwatch.models.gp.hyperparameters import Hyperparameters
from lambwatch.models.gp.settings import Settings
from lambwatch.models.gp.sufficient_statistics import StateStatistics
from lambwatch.models.gp.validation import MAX_MAGNITUDE, MAX_VARIANCE, check_range, to_float_array

FORMAT = "lambwatch.gp"
VERSION = 1


@dataclass(frozen=True)
class ModelSnapshot:
    """All the data that defines a model.

    `is_y_flat` is true if y had shape (n,) and not (n, paths). `x_names` and `y_names` are the column names,
    if the model was fitted to data frames.
    """

    settings: Settings
    hyperparameters: Hyperparameters
    low: StateStatistics
    high: StateStatistics
    is_y_flat: bool
    x_names: list[str] = field(default_factory=list)
    y_names: list[str] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        """Return the snapshot as dicts, lists, strings, numbers and booleans."""
        arrays = {
            name: getattr(self.hyperparameters, name).tolist() for name in Hyperparameters.get_array_names()
        }
        if not self.hyperparameters.unresolved_variance.any():
            del arrays["unresolved_variance"]
        column_names = {"x_names": self.x_names, "y_names": self.y_names}
        return {
            "format": FORMAT,
            "version": VERSION,
            "settings": asdict(self.settings),
            "hyperparameters": {"kernel": self.hyperparameters.kernel, **arrays},
            "low": _serialize_states(self.low),
            "high": _serialize_states(self.high),
            "flat": self.is_y_flat,
            **{key: list(names) for key, names in column_names.items() if names},
        }

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """Parse the result of `to_dict`. Raises DataError for any other data."""
        if not isinstance(data, Mapping) or data.get("format") != FORMAT:
            raise DataError(f"not a saved Gaussian process: its format is not {FORMAT!r}")
        if data.get("version") != VERSION:
            raise DataError(
                f"the saved model has version {data.get('version')!r}; only {VERSION} is supported"
            )
        settings = Settings(**_get_section(data, "settings", Settings))
        hyperparameters = Hyperparameters(
            **_get_section(data, "hyperparameters", Hyperparameters, optional_key="unresolved_variance")
        )
        is_y_flat, max_states = data.get("flat"), settings.get_merge_limit(hyperparameters.dimensions)
        if not isinstance(is_y_flat, bool) or (is_y_flat and hyperparameters.paths > 1):
            raise DataError("the saved model's 'flat' must be true or false, and false for several paths")
        low, high = (_parse_states(data, level, hyperparameters, max_states) for level in ("low", "high"))
        x_names, y_names = _parse_names(data, "x_names"), _parse_names(data, "y_names")
        return cls(settings, hyperparameters, low, high, is_y_flat, x_names, y_names)


def _parse_names(data: Mapping[str, Any], key: str) -> list[str]:
    names = data.get(key, [])
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise DataError(f"the saved model's {key!r} must be a list of strings")
    return list(names)


def _get_section(
    data: Mapping[str, Any], key: str, dataclass_type: type[Any], optional_key: str | None = None
) -> Mapping[str, Any]:
    section, expected_keys = (
        data.get(key),
        [field.name for field in fields(dataclass_type) if field.name != optional_key],
    )
    if not isinstance(section, Mapping) or set(section) - {optional_key} != set(expected_keys):
        raise DataError(f"the saved model's {key!r} must have exactly these keys: {', '.join(expected_keys)}")
    return section


def _serialize_states(states: StateStatistics) -> dict[str, Any]:
    return {field.name: getattr(states, field.name).tolist() for field in fields(states)}


def _parse_states(
    data: Mapping[str, Any], level: str, hyperparameters: Hyperparameters, max_states: int
) -> StateStatistics:
    section = _get_section(data, level, StateStatistics)
    arrays = {key: to_float_array(f"{level}.{key}", value) for key, value in section.items()}
    n, d, path_count = arrays["count"].size, hyperparameters.dimensions, hyperparameters.paths
    if n > max_states:
        raise DataError(f"{level} is too large: it has {n} states, and the limit is {max_states}")
    expected_shapes = {
        "x": (n, d),
        "count": (n,),
        "mean": (n, path_count),
        "scatter": (n, path_count),
        "origin": (d,),
        "cell": (d,),
    }
    for key, shape in expected_shapes.items():
        # An array with no rows loses its column count in JSON.
        if arrays[key].shape != shape and (arrays[key].size or shape[0]):
            raise DataError(f"{level}.{key} has shape {arrays[key].shape}, not {shape}")
        arrays[key] = arrays[key].reshape(shape).copy()
        check_range(f"{level}.{key}", arrays[key], MAX_VARIANCE if key == "scatter" else 10 * MAX_MAGNITUDE)
    states = StateStatistics(**arrays)
    if (states.count < 1).any() or (states.count != np.floor(states.count)).any():
        raise DataError(f"{level}.count must contain integers of at least 1")
    if (states.scatter < 0).any() or (states.cell < 0).any():
        raise DataError(f"{level}.scatter and {level}.cell must not be negative")
    return states
