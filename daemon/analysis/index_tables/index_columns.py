"""Distinguishes damage indices from counters, time stamps, identifiers and recorded conditions.

Those can correlate with the crack size during a test, so a model would fit them well and rely on them.
"""

import re

import numpy as np

from lambwatch.drivers.file_io import number_parsing
from lambwatch.drivers.file_io.csv_dialect import normalize_name, split_words
from lambwatch.drivers.file_io.units import CELSIUS
from lambwatch.drivers.formats.specimen_columns import has_specimen_name
from lambwatch.drivers.table import Column, Table
from lambwatch.models.array_types import Floats, Ints

INDEX_PREFIX = "index_"

_IDENTIFIER_WORDS = frozenset({"id", "no", "nr", "num", "number", "seq", "sequence", "counter", "unnamed"})
_INDEX_WORDS = frozenset({"rmsd", "janapati", "di", "tof"})
_SIGNAL_FEATURE_WORDS = frozenset(
    {
        "correlation",
        "energy",
        "delay",
        "amplitude",
        "rms",
        "flight",
        "arrival",
        "attenuation",
        "kurtosis",
        "skewness",
    }
)
"""These identify an index only without a condition word: ``wind_rms`` is not an index."""
_CONDITION_WORDS = frozenset(
    {
        "temperature",
        "temp",
        "thermocouple",
        "degc",
        "ambient",
        "humidity",
        "rh",
        "moisture",
        "dew",
        "dewpoint",
        "pressure",
        "barometer",
        "hpa",
        "mbar",
        "wind",
        "rain",
        "rainfall",
        "solar",
        "irradiance",
        "voltage",
        "current",
        "supply",
        "battery",
        "gain",
        "drive",
        "excitation",
        "setting",
        "setpoint",
    }
)
_COUNTER_WORDS = frozenset(
    {"row", "scan", "repeat", "replicate", "inspection", "run", "step", "cycles", "kcycles"}
)
_TIME_WORDS = frozenset(
    {
        "time",
        "timestamp",
        "stamp",
        "date",
        "datetime",
        "epoch",
        "elapsed",
        "age",
        "hour",
        "hours",
        "day",
        "days",
    }
)
_DATE_OR_TIME = re.compile(r"\d+([-/.])\w+\1\d+|\d+:\d\d")
_MIN_REPLICATE_STEPS = 6
_MIN_EVENLY_SPACED_VALUES = 4
_MAX_RELATIVE_SPACING_VARIATION = 1e-3
_MAX_TIME_STAMP_RELATIVE_RANGE = 0.02
_MIN_SERIAL_DATE = 30_000
"""1982 as a spreadsheet's day number. Unix times are larger."""


def has_index_name(column: Column) -> bool:
    """Return whether the header alone identifies a damage index."""
    words = split_words(column.name)
    has_index_word = bool(words & _INDEX_WORDS) or {"damage", "index"} <= words
    has_feature_word = bool(words & _SIGNAL_FEATURE_WORDS) and not _has_condition_name(column)
    return column.header.casefold().startswith(INDEX_PREFIX) or (
        not column.header.startswith("_")
        and (has_index_word or has_feature_word)
        and not words & _IDENTIFIER_WORDS
    )


def get_text_exclusion(table: Table, column: Column) -> str | None:
    """Return why the header or the cell text rules out an index, or None.

    A column that mixes numbers and words is not ruled out, so that its words are reported as errors.
    """
    words, cells = split_words(column.name), [cell for cell in table.get_cells(column) if cell]
    if column.header.startswith("_"):
        return "'_' prefix"
    if cells and not any(
        cell[0].isdigit() or number_parsing.parse_number(cell) is not None for cell in cells
    ):
        return "text"
    if has_index_name(column):
        return None
    if (
        has_specimen_name(column)
        or not normalize_name(column.name)
        or words & (_IDENTIFIER_WORDS | _COUNTER_WORDS)
    ):
        return "named as a counter or identifier"
    if _has_condition_name(column):
        return "named as a condition or setting"
    # A time in microseconds or less is a wave's travel time.
    if words & _TIME_WORDS and column.unit not in ("us", "ns", "ps"):
        return "named as a time"
    if cells and all(_DATE_OR_TIME.match(cell) for cell in cells):
        return "dates or times"
    return None


def get_value_exclusion(values: Floats, state_ids: Ints, specimen_ids: Ints) -> str | None:
    """Return why the values are not a measurement, or None. Replicate rows share a `state_ids` entry."""
    is_finite = np.isfinite(values)
    values, state_ids, specimen_ids = values[is_finite], state_ids[is_finite], specimen_ids[is_finite]
    if not len(values):
        return None
    if (values == np.round(values)).all():
        return "integers, like a counter or identifier"
    is_same_specimen = np.diff(specimen_ids) == 0
    steps, distinct_values = np.diff(values)[is_same_specimen], np.unique(values)
    is_increasing = bool(steps.any() and (steps >= 0).all())
    is_monotonic = is_increasing or bool(steps.any() and (steps <= 0).all())
    if len(distinct_values) >= _MIN_EVENLY_SPACED_VALUES and (
        is_monotonic or len(distinct_values) == len(values)
    ):
        spacing = np.diff(distinct_values)
        if np.ptp(spacing) <= _MAX_RELATIVE_SPACING_VARIATION * spacing.mean():
            return "evenly spaced, like a counter or clock"
    # Measurement noise would reverse some of the steps between replicates.
    if is_monotonic and (np.diff(state_ids)[is_same_specimen] == 0).sum() >= _MIN_REPLICATE_STEPS:
        return "monotonic even across replicates, like a clock"
    has_small_range = np.ptp(distinct_values) < _MAX_TIME_STAMP_RELATIVE_RANGE * distinct_values[0]
    if is_increasing and distinct_values[0] > _MIN_SERIAL_DATE and has_small_range:
        return "increasing from a large offset, like a time stamp"
    return None


def _has_condition_name(column: Column) -> bool:
    """Return whether the header or its unit names an environmental condition or an instrument setting."""
    return bool(split_words(column.header) & _CONDITION_WORDS) or column.unit in CELSIUS
