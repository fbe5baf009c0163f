"""Reads the plotted quantities of stored inspections, without decoding whole state messages."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import get_args

import numpy as np
from pydantic_core import from_json

from lambwatch.daemon.messages.core import State
from lambwatch.daemon.store.inspections import find_state, get_seq_range
from lambwatch.daemon.store.reader import StoreReader
from lambwatch.daemon.store.settings import PURPOSE
from lambwatch.models.array_types import Floats

STATES: tuple[State, ...] = get_args(State)

SEQ_COLUMN, TIME_COLUMN, CYCLE_COLUMN, STATE_COLUMN, FIRST_VALUE_COLUMN = range(5)
"""The columns of a chart row. The time is Unix time, and the state is an index into `STATES`."""

_PAGE_SIZE = 2000
_VALUE_FIELDS = (
    "crack_mm.estimate",
    "crack_mm.low",
    "crack_mm.high",
    "evidence",
    "temperature_c",
    "load_kn",
    "strain_microstrain",
)
COLUMN_COUNT = FIRST_VALUE_COLUMN + len(_VALUE_FIELDS)
_STATE_INDICES = {state: index for index, state in enumerate(STATES)}
_JSON_FIELDS = ("specimen", "state", "reason", "cycle", *_VALUE_FIELDS)
_JSON_PATHS = ", ".join(f"'$.{field}'" for field in _JSON_FIELDS)
# One `json_extract` with all paths, which returns a JSON array, is faster than one for each path.
_SELECT_FIELDS = (
    "SELECT seq, age_s, (julianday(json_extract(state, '$.time')) - 2440587.5) * 86400,"
    f" json_extract(state, {_JSON_PATHS}) FROM inspections WHERE json_valid(state)"
)


@dataclass(frozen=True, eq=False)
class InspectionPage:
    """Consecutive stored inspections, without corrupt ones. Each sequence has one item for each row."""

    rows: Floats
    """The chart rows, of shape (n, `COLUMN_COUNT`). A null value is NaN."""
    ages_s: Sequence[float]
    specimens: Sequence[str | None]
    states: Sequence[State]
    reasons: Sequence[str | None]

    def select_rows(self, specimen: str | None) -> Floats:
        """Return the chart rows of `specimen`."""
        return np.asarray(self.rows[np.array(self.specimens, object) == specimen])


def iterate_inspection_pages(store: StoreReader, first_seq: int, last_seq: int) -> Iterator[InspectionPage]:
    """Yield the inspections from `first_seq` to `last_seq` inclusive, oldest first."""
    sql = f"{_SELECT_FIELDS} AND seq > max(?1, ?2 - 1) AND seq <= ?3 ORDER BY seq LIMIT ?4"
    return map(_parse_page, store.query_pages(sql, first_seq, last_seq, _PAGE_SIZE))


def sample_chart_rows(store: StoreReader, specimen: str | None, seqs: Iterable[int | None]) -> Floats:
    """Return the row of the first stored inspection at or after each of `seqs`, in order of `seq`."""
    sql = (
        f"{_SELECT_FIELDS} AND seq IN"
        " (SELECT (SELECT min(seq) FROM inspections WHERE seq >= value) FROM json_each(?)) ORDER BY seq"
    )
    results = store.query(sql, [json.dumps(list(seqs))])
    return _parse_page(results).select_rows(specimen) if results else np.empty((0, COLUMN_COUNT))


def _parse_page(results: Sequence[tuple[int, float, float, str]]) -> InspectionPage:
    """Convert one or more results of `_SELECT_FIELDS`."""
    seqs, ages_s, times_s, json_arrays = zip(*results, strict=True)
    # Slicing one flat array into columns is faster than transposing one array for each row.
    items, stride = from_json(f"[{','.join(array[1:-1] for array in json_arrays)}]"), len(_JSON_FIELDS)
    specimens, states, reasons, cycles, *values = (items[index::stride] for index in range(stride))
    columns = (seqs, times_s, cycles, map(_STATE_INDICES.get, states), *values)
    rows = np.array([np.fromiter(column, float, len(seqs)) for column in columns]).T
    return InspectionPage(rows, ages_s, specimens, states, reasons)


def list_specimens(store: StoreReader) -> list[str | None]:
    """Return the specimens in order of their first inspection. Only a replay has named specimens."""
    if store.get_setting(PURPOSE) != "replay":
        return [None]
    sql = "SELECT json_extract(state, '$.specimen') FROM inspections GROUP BY 1 ORDER BY min(seq)"
    return [specimen for (specimen,) in store.query(sql)] or [None]


def find_adjacent_seqs(store: StoreReader, seq: int) -> tuple[int | None, int | None]:
    """Return the stored inspections before and after `seq`. Each is None if there is none."""
    return (
        store.query_value("SELECT max(seq) FROM inspections WHERE seq < ?", [seq]),
        store.query_value("SELECT min(seq) FROM inspections WHERE seq > ?", [seq]),
    )


def find_seq_at_time(store: StoreReader, time: datetime) -> int | None:
    """Return the last inspection at or before `time`, else the first one, or None for an empty store.

    It is a binary search, which assumes that the clock was not set back.
    """
    if (seq_range := get_seq_range(store)) is None:
        return None
    low_seq, high_seq = seq_range
    while low_seq < high_seq:
        middle_seq = (low_seq + high_seq + 1) // 2
        state = find_state(store, first_seq=middle_seq, earliest=True)
        if state and state.time <= time:
            low_seq = state.seq
        else:
            high_seq = middle_seq - 1
    return low_seq
