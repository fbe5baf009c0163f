"""Deletes stored data, the least valuable first. Inspections of rank `PERMANENT_RANK` are never deleted."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime

from lambwatch.daemon.config.pipeline import StoreConfig
from lambwatch.daemon.store import Store
from lambwatch.daemon.store.database import wrap_store_errors
from lambwatch.daemon.store.deletions import Deletion, DeletionReason
from lambwatch.daemon.store.schema import HOURLY_RANK, PERMANENT_RANK
from lambwatch.daemon.store.space import measure_pages
from lambwatch.daemon.store.sweep_files import measure_sweep_bytes

ALERT_CONTEXT_INSPECTIONS = 5
"""Protected inspections on each side of an alert. Twice as many of the newest are protected too."""

_CHUNK_SIZE = 64
# Enough to keep up with a full queue, and few enough that a store far over its limit delays no scan.
_MAX_CHUNKS = 16
_DAY_S = 86_400

# SQL for a row's data kind and size. `length` of a blob does not read the blob.
_ROW_SQL = {
    "raws": ("t.kind", "length(data)"),
    "details": (
        "'indices'",
        "coalesce(length(envelopes), 0) + coalesce(length(indices), 0) + coalesce(length(context), 0)",
    ),
    "inspections": ("'state'", "length(t.state)"),
    "messages": ("'message'", "length(message)"),
}
_IS_UNPROTECTED = "NOT EXISTS (SELECT 1 FROM kept AS k WHERE k.seq = t.seq AND rank >= ?)"


@dataclass
class _RetentionStage:
    tables: tuple[str, ...]
    protected_rank: int
    """The lowest retention rank that this stage does not delete."""
    age_limit: DeletionReason | None = None
    """The field of `StoreConfig` that holds its age limit."""
    cursor_seq: int = 0
    """The stage has nothing left to delete up to this `seq`."""


class _InsufficientDataError(Exception):
    """Rolls back a deletion that did not free enough space."""


class Retention:
    """Each method records its deletions, at `time`, in the transaction that makes them."""

    def __init__(self, store: Store, config: StoreConfig) -> None:
        self._store, self._config = store, config
        self._sweep_bytes = 0
        self._scan_stages = [
            _RetentionStage(("raws",), HOURLY_RANK, "raw_days"),
            _RetentionStage(("raws",), PERMANENT_RANK),
            _RetentionStage(("details",), HOURLY_RANK, "indices_days"),
            _RetentionStage(("details",), PERMANENT_RANK),
        ]
        self._stages = [
            *self._scan_stages,
            _RetentionStage(("inspections", "messages", "details", "raws"), HOURLY_RANK, "state_days"),
            _RetentionStage(("inspections", "messages"), PERMANENT_RANK),
        ]

    def apply_age_limits(self, age_s: float, time: datetime) -> bool:
        """Return whether all expired rows are gone. `age_s` is running time, not the wall clock."""
        limits = [
            (stage, stage.age_limit, age_s - days * _DAY_S)
            for stage in self._stages
            if stage.age_limit and (days := getattr(self._config, stage.age_limit)) is not None
        ]
        with self._begin_transaction(time) as deletions:
            for _ in range(_MAX_CHUNKS):
                chunks = (
                    self._delete_chunk(stage, reason, before_s=limit_s) for stage, reason, limit_s in limits
                )
                if not (chunk := next(filter(None, chunks), None)):
                    return True
                deletions += chunk
        return False

    def update_sweep_size(self) -> None:
        """Measure the files of load sweeps, which are protected data that counts towards `max_mb`."""
        if self._config.max_mb and (directory := self._store.data_directory):
            with wrap_store_errors(directory):
                self._sweep_bytes = measure_sweep_bytes(directory)

    def apply_size_limit(self, time: datetime) -> str | None:
        """Return the problem, if protected data alone exceeds `max_mb`."""
        if (max_mb := self._config.max_mb) is None:
            return None
        with self._begin_transaction(time) as deletions:
            for _ in range(_MAX_CHUNKS):
                if (excess_bytes := measure_pages(self._store)[0] + self._sweep_bytes - max_mb * 1e6) <= 0:
                    break
                if not (chunk := self._delete_least_valuable("max_mb", excess_bytes, include_results=True)):
                    used_mb = max_mb + excess_bytes / 1e6
                    return f"protected data takes {used_mb:.0f} MB, and store.max_mb is {max_mb:g}"
                deletions += chunk
        return None

    def free_pages(self, required_bytes: float, time: datetime, *, include_results: bool) -> bool:
        """Delete until the file has `required_bytes` of free pages. If that is impossible, delete nothing.

        States, messages and alerts are deleted only with `include_results`. Returns whether it succeeded.
        """
        with suppress(_InsufficientDataError):
            with self._begin_transaction(time) as deletions:
                while (missing_bytes := required_bytes - measure_pages(self._store)[1]) > 0:
                    chunk = self._delete_least_valuable(
                        "disk_space", missing_bytes, include_results=include_results
                    )
                    if not chunk:
                        raise _InsufficientDataError
                    deletions += chunk
            return True
        return False

    @contextmanager
    def _begin_transaction(self, time: datetime) -> Iterator[list[Deletion]]:
        cursor_seqs = [stage.cursor_seq for stage in self._stages]
        try:
            with self._store.deletions.transaction(time) as deletions:
                yield deletions
        except BaseException:
            for stage, seq in zip(self._stages, cursor_seqs, strict=True):
                stage.cursor_seq = seq
            raise

    def _delete_least_valuable(
        self, reason: DeletionReason, target_bytes: float, *, include_results: bool
    ) -> list[Deletion]:
        for stage in self._stages if include_results else self._scan_stages:
            if chunk := self._delete_chunk(stage, reason, target_bytes=target_bytes):
                return chunk
        return self._delete_alerts(reason) if include_results else []

    def _delete_chunk(
        self,
        stage: _RetentionStage,
        reason: DeletionReason,
        *,
        before_s: float = math.inf,
        target_bytes: float = math.inf,
    ) -> list[Deletion]:
        """Delete the stage's oldest rows from before `before_s`, and stop at `target_bytes`."""
        query, newest_seq = self._store.query, self._store.get_last_seq() - 2 * ALERT_CONTEXT_INSPECTIONS
        rows = query(
            f"SELECT t.seq, coalesce(i.age_s, 0), sum({_ROW_SQL[stage.tables[0]][1]})"
            f" FROM {stage.tables[0]} AS t LEFT JOIN inspections AS i ON i.seq = t.seq"
            f" WHERE t.seq > ? AND t.seq <= ? AND {_IS_UNPROTECTED} GROUP BY t.seq ORDER BY t.seq LIMIT ?",
            [stage.cursor_seq, newest_seq, stage.protected_rank, _CHUNK_SIZE],
        )
        stage.cursor_seq = rows[0][0] - 1 if rows else max(newest_seq, 0)
        seqs = []
        for seq, age_s, byte_count in rows:
            if age_s >= before_s or target_bytes <= 0:
                break
            seqs.append(seq)
            target_bytes -= byte_count
        if not seqs:
            return []
        condition = f"seq BETWEEN ? AND ? AND {_IS_UNPROTECTED}"
        parameters = [seqs[0], seqs[-1], stage.protected_rank]
        deletions = []
        for table in stage.tables:
            kind_sql, size_sql = _ROW_SQL[table]
            sql = f"SELECT {kind_sql}, min(seq), max(seq), count(*), sum({size_sql}) FROM {table} AS t"
            totals = query(f"{sql} WHERE {condition} GROUP BY 1", parameters)
            deletions += [Deletion(kind, reason, *total) for kind, *total in totals]
            query(f"DELETE FROM {table} AS t WHERE {condition}", parameters)
        if "inspections" in stage.tables:
            query(f"DELETE FROM kept AS t WHERE {condition}", parameters)
        return deletions

    def _delete_alerts(self, reason: DeletionReason) -> list[Deletion]:
        """Crack alerts, undelivered alerts and the newest thousand are protected."""
        rows = self._store.query(
            "DELETE FROM alerts WHERE n IN (SELECT n FROM alerts WHERE kind != 'crack'"
            " AND n NOT IN (SELECT alert FROM outbox) AND n < (SELECT max(n) - 1000 FROM alerts)"
            f" ORDER BY n LIMIT {_CHUNK_SIZE}) RETURNING json_extract(message, '$.seq'), length(message)"
        )
        return [Deletion("alert", reason, seq, seq, 1, byte_count) for seq, byte_count in rows]
