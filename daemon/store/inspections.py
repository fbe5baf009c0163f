"""Queries on stored inspections: their states, indices, envelopes and raw data."""

import json
from collections.abc import Iterable, Iterator
from enum import Enum
from itertools import chain, starmap
from typing import NamedTuple

from lambwatch.daemon.messages.core import IndicesMessage, StateMessage
from lambwatch.daemon.store.reader import RawKind, StoreReader

_INSPECTION_PAGE_SIZE = 32
_SIZE_HISTORY_PAGE_SIZE = 10_000


class StateFilter(Enum):
    """A condition on an inspection's state. The value is its SQL."""

    ANY = "true"
    USABLE = "json_extract(state, '$.state') != 'unknown'"
    CLASSIFIED = "json_extract(state, '$.state') NOT IN ('learning', 'unknown')"
    HAS_CYCLE = "json_extract(state, '$.cycle') NOT NULL"
    HEALTHY_WITH_CYCLE = (
        f"json_extract(state, '$.state') = 'healthy' AND {HAS_CYCLE}"
        " AND json_extract(state, '$.alarm') IS NULL"
    )
    """Healthy, with a cycle count and no latched alarm."""
    HAS_VALID_CRACK_SIZE = (
        "json_extract(state, '$.state') != 'healthy' AND json_extract(state, '$.crack_mm.low') > 0"
        " AND inspections.seq NOT IN (SELECT affected.seq FROM labels CROSS JOIN inspections AS affected"
        " WHERE crack_mm > 0 AND affected.seq > after AND affected.seq <= withdrawn_after)"
    )
    """A crack size to which no withdrawn label contributed."""


class StoredInspection(NamedTuple):
    """An inspection without its raw data. Retention may have deleted `context_json` and `envelopes`."""

    seq: int
    age_s: float
    state_json: str
    context_json: str | None
    envelopes: bytes | None
    retention_rank: int | None


def get_seq_range(store: StoreReader) -> tuple[int, int] | None:
    """Return the first and the last stored `seq`, or None for an empty store."""
    first_seq = store.query_value("SELECT min(seq) FROM inspections")
    return None if first_seq is None else (first_seq, store.get_last_seq())


def get_last_scanned_seq(store: StoreReader) -> int | None:
    """Return the last inspection whose envelopes are stored, if any."""
    seq: int | None = store.query_value("SELECT max(seq) FROM details")
    return seq


def find_state(
    store: StoreReader,
    state_filter: StateFilter = StateFilter.ANY,
    *,
    first_seq: int = 0,
    last_seq: int | None = None,
    earliest: bool = False,
) -> StateMessage | None:
    """Return the latest (or `earliest`) matching state from `first_seq` to `last_seq` inclusive, if any."""
    text = store.query_value(
        f"SELECT state FROM inspections WHERE seq BETWEEN ? AND ? AND {state_filter.value}"
        f" ORDER BY seq {'ASC' if earliest else 'DESC'} LIMIT 1",
        [first_seq, store.get_last_seq() if last_seq is None else last_seq],
    )
    return StateMessage.model_validate_json(text) if text else None


def find_specimen_state(
    store: StoreReader, state_filter: StateFilter, specimen: str | None, last_seq: int
) -> StateMessage | None:
    """Return the latest matching state of `specimen` up to `last_seq` inclusive, if any."""
    text = store.query_value(
        "SELECT state FROM inspections WHERE seq <= ? AND json_extract(state, '$.specimen') IS ?"
        f" AND {state_filter.value} ORDER BY seq DESC LIMIT 1",
        [last_seq, specimen],
    )
    return StateMessage.model_validate_json(text) if text else None


def sample_states(store: StoreReader, seqs: Iterable[int | None]) -> list[StateMessage]:
    """Return the first stored state at or after each of `seqs`, in order and without duplicates."""
    rows = store.query(
        "SELECT state FROM inspections WHERE seq IN"
        " (SELECT (SELECT min(seq) FROM inspections WHERE seq >= value) FROM json_each(?)) ORDER BY seq",
        [json.dumps(list(seqs))],
    )
    return [StateMessage.model_validate_json(text) for (text,) in rows]


def get_indices(store: StoreReader, seqs: Iterable[int]) -> dict[int, IndicesMessage]:
    """Return the damage indices of those of `seqs` that have any, by `seq`."""
    rows = store.query(
        "SELECT seq, indices FROM details WHERE indices NOT NULL AND seq IN (SELECT value FROM json_each(?))",
        [json.dumps(list(seqs))],
    )
    return {seq: IndicesMessage.model_validate_json(text) for seq, text in rows}


def get_envelopes(store: StoreReader, seq: int) -> bytes | None:
    """Return an inspection's encoded envelopes, if they are stored."""
    blob: bytes | None = store.query_value("SELECT envelopes FROM details WHERE seq = ?", [seq])
    return blob


def get_context_json(store: StoreReader, seq: int) -> str | None:
    """Return the context in which an inspection was classified, if it is stored."""
    text: str | None = store.query_value("SELECT context FROM details WHERE seq = ?", [seq])
    return text


def get_all_raw_data(store: StoreReader, seq: int) -> list[tuple[RawKind, bytes]]:
    """Return an inspection's encoded scans and images, in the order of acquisition."""
    return store.query("SELECT kind, data FROM raws WHERE seq = ? ORDER BY n", [seq])


def count_raw_data(store: StoreReader, kind: RawKind) -> int:
    return int(store.query_value("SELECT count(*) FROM raws WHERE kind = ?", [kind]) or 0)


def iterate_raw_data_seqs(store: StoreReader, first_seq: int, last_seq: int) -> Iterator[int]:
    """Yield each `seq` that has raw data, from `first_seq` to `last_seq` inclusive."""
    sql = "SELECT DISTINCT seq FROM raws WHERE seq > max(?1, ?2 - 1) AND seq <= ?3 ORDER BY seq LIMIT 1000"
    return (seq for page in store.query_pages(sql, first_seq, last_seq) for (seq,) in page)


def iterate_inspections(store: StoreReader, last_seq: int) -> Iterator[StoredInspection]:
    """Yield the inspections up to `last_seq` inclusive, oldest first."""
    sql = (
        "SELECT seq, age_s, state, context, envelopes, rank FROM inspections LEFT JOIN details USING (seq)"
        " LEFT JOIN kept USING (seq) WHERE seq > ? AND seq <= ? ORDER BY seq LIMIT ?"
    )
    pages = store.query_pages(sql, last_seq, _INSPECTION_PAGE_SIZE)
    return starmap(StoredInspection, chain.from_iterable(pages))


def iterate_size_history(
    store: StoreReader, first_seq: int
) -> Iterator[tuple[StateMessage, str | None, bool]]:
    """Yield each inspection from `first_seq` on, oldest first.

    An entry has the state, the context JSON if it is stored, and whether the size is `HAS_VALID_CRACK_SIZE`.
    """
    sql = (
        f"SELECT seq, state, context, {StateFilter.HAS_VALID_CRACK_SIZE.value} FROM inspections"
        " LEFT JOIN details USING (seq) WHERE seq > max(?1, ?2 - 1) ORDER BY seq LIMIT ?3"
    )
    for page in store.query_pages(sql, first_seq, _SIZE_HISTORY_PAGE_SIZE):
        for _, state_json, context_json, is_valid in page:
            yield StateMessage.model_validate_json(state_json), context_json, bool(is_valid)
