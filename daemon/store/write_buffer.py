"""Buffers writes until the next commit. After a failed commit they stay buffered, and are retried."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from functools import partial
from typing import Literal, NamedTuple

from lambwatch.daemon.store.database import Database
from lambwatch.daemon.store.deletions import DataKind, Deletion, DeletionLog, DeletionReason
from lambwatch.daemon.store.detector_records import write_detector_record
from lambwatch.daemon.store.outbox import Outbox, OutboxWrite
from lambwatch.daemon.store.reader import RawKind
from lambwatch.daemon.store.schema import LAST_SEQ, PERMANENT_RANK
from lambwatch.daemon.store.settings import Setting

Write = Callable[[], object]
type WriteCategory = Literal["raw", "results", "actions", "vital"]
"""Selects the limit that applies while the disk fails. The model and the alarms depend on `vital` writes,
which are never dropped."""

MAX_PENDING_WRITES: dict[WriteCategory, int] = {"results": 1000, "actions": 10_000}
MAX_PENDING_RAW_BYTES = 64 << 20

# Allowances for partly filled pages, page pointers, and the pages of the tables and indexes themselves.
_ROW_OVERHEAD_BYTES = 2048
_COMMIT_OVERHEAD_BYTES = 64 << 10
_PAGE_OVERHEAD_FACTOR = 1.01


class _PendingWrite(NamedTuple):
    category: WriteCategory
    write: Write
    byte_counts: Mapping[DataKind, int]
    seq: int


class CommittedWrites(NamedTuple):
    """What one transaction wrote, for `WriteBuffer.confirm_commit`."""

    write_count: int
    settings: dict[str, str]
    detector_records: dict[tuple[str, str], bytes | None]
    outbox_write: OutboxWrite


class WriteBuffer:
    """The writes of the next transaction. Only one thread may use it at a time."""

    def __init__(self, database: Database, outbox: Outbox, deletions: DeletionLog, seq: int) -> None:
        self._database, self._outbox, self._deletions = database, outbox, deletions
        self.seq = seq
        """The last inspection, stored or pending."""
        self.settings: dict[str, str] = {}
        """The pending settings, encoded, by key."""
        self.detector_records: dict[tuple[str, str], bytes | None] = {}
        """The pending records of the change detectors, by scope and key. None deletes a record."""
        self.dropped_counts: dict[WriteCategory, int] = {"raw": 0, "results": 0, "actions": 0}
        """The count of dropped writes in each category."""
        self._writes: list[_PendingWrite] = []

    @property
    def has_unsaved_writes(self) -> bool:
        """Whether a commit would write anything."""
        return (
            bool(self._writes or self.settings or self.detector_records) or self._outbox.has_unsaved_changes
        )

    def add_write(self, category: WriteCategory, write: Write, byte_count: int = 0) -> None:
        """Call `write`, which stores about `byte_count` bytes, in the next transaction."""
        self._writes.append(_PendingWrite(category, write, {"action": byte_count}, self.seq))

    def set_setting[T](self, setting: Setting[T], value: T) -> None:
        """Write a setting with the next commit."""
        self.settings |= setting.to_entry(value)

    def has_pending_setting[T](self, setting: Setting[T]) -> bool:
        return setting.key in self.settings

    def estimate_bytes(self) -> tuple[int, int]:
        """Return the space that the next commit needs for raw data, and for everything else."""
        raw_bytes = 0
        other_bytes = _COMMIT_OVERHEAD_BYTES + self._outbox.unsaved_bytes
        other_bytes += sum(map(len, self.settings.values()))
        other_bytes += sum(len(data or b"") for data in self.detector_records.values())
        for pending in self._writes:
            byte_count = (
                round(sum(pending.byte_counts.values()) * _PAGE_OVERHEAD_FACTOR) + _ROW_OVERHEAD_BYTES
            )
            if pending.category == "raw":
                raw_bytes += byte_count
            else:
                other_bytes += byte_count
        return raw_bytes, other_bytes

    def add_inspection(
        self, age_s: float, state: str, context: str | None, indices: str | None, envelopes: bytes | None
    ) -> None:
        """Add an inspection under the next `seq`. `state`, `context` and `indices` are JSON."""
        self.seq = seq = self.seq + 1

        def insert_rows() -> None:
            self._database.query("INSERT INTO inspections VALUES (?, ?, ?)", [seq, age_s, state])
            if envelopes:
                sql = "INSERT INTO details VALUES (?, ?, ?, ?)"
                self._database.query(sql, [seq, context, indices, envelopes])

        byte_counts: dict[DataKind, int] = {"state": len(state)}
        if envelopes:
            byte_counts["indices"] = len(envelopes) + len(indices or "") + len(context or "")
        self._writes.append(_PendingWrite("results", insert_rows, byte_counts, seq))

    def add_raw_data(self, seq: int, kind: RawKind, data: bytes) -> None:
        """Add an encoded scan or image of inspection `seq`."""
        write = partial(self._database.query, "INSERT INTO raws VALUES (NULL, ?, ?, ?)", [seq, kind, data])
        self._writes.append(_PendingWrite("raw", write, {kind: len(data)}, seq))

    def protect_inspections(self, seqs: Iterable[int], rank: int = PERMANENT_RANK) -> None:
        """Raise the retention rank of the inspections `seqs` to at least `rank`."""
        sql = (
            "INSERT INTO kept SELECT value, ? FROM json_each(?) WHERE true"
            " ON CONFLICT DO UPDATE SET rank = max(rank, excluded.rank)"
        )
        self._add_statement("actions", sql, rank, json.dumps(list(seqs)))

    def add_message(self, topic: str, message: str) -> None:
        """Add the JSON of a message that has no table of its own."""
        sql = "INSERT INTO messages VALUES (NULL, ?, ?, ?)"
        write = partial(self._database.query, sql, [self.seq, topic, message])
        self._writes.append(_PendingWrite("results", write, {"message": len(message)}, self.seq))

    def add_version(self, scope: str, kind: str, time: str, content: str) -> None:
        """Add a config or fit version, which applies from the next inspection on."""
        sql = f"INSERT INTO editions VALUES (NULL, {LAST_SEQ}, ?, ?, ?, ?)"
        self._add_statement("vital", sql, scope, kind, time, content)
        self.settings[f"{kind}{scope}"] = content

    def prepare_action(self, time: str, action: str, detail: Mapping[str, object]) -> Write:
        """Return the write that records an action, for `add_write` or `commit`. `time` is ISO 8601."""
        sql = f"INSERT INTO actions VALUES (NULL, {LAST_SEQ}, ?, ?, ?)"
        # SQLite's JSON has no NaN, so non-finite numbers become strings.
        finite_detail = json.loads(json.dumps(detail, default=str), parse_constant=str)
        return partial(self._database.query, sql, [time, action, json.dumps(finite_detail)])

    def add_command(self, command_id: str, origin: str, command: str, reply: str) -> None:
        """Add the JSON of a command and its reply, or replace the reply of a stored command."""
        sql = (
            "INSERT INTO commands VALUES (NULL, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET reply = excluded.reply"
        )
        self._add_statement("actions", sql, command_id, origin, command, reply)

    def commit(self, *unbuffered_writes: Write) -> None:
        """Write everything in one transaction. A `StoreError` discards only `unbuffered_writes`."""
        self.confirm_commit(self._write_transaction(unbuffered_writes, lambda: None))

    def start_commit(self) -> Future[CommittedWrites]:
        """Write everything in one transaction, and return while the writer thread waits for the disk.

        Pass the future's result to `confirm_commit`. Until then, or until the future raises `StoreError`,
        writes may be added for the next transaction, but none may be dropped or committed.
        """
        return self._database.start_operation(partial(self._write_transaction, ()))

    def confirm_commit(self, committed: CommittedWrites) -> None:
        """Remove the `committed` writes, and keep those that were added since."""
        self._outbox.confirm_write(committed.outbox_write)
        del self._writes[: committed.write_count]
        self.settings = _subtract_items(self.settings, committed.settings)
        self.detector_records = _subtract_items(self.detector_records, committed.detector_records)

    def drop_excess_writes(self) -> None:
        """Drop the oldest writes of each category that exceeds its limit."""
        counts: Counter[WriteCategory] = Counter()
        raw_bytes, retained_writes = 0, []
        for pending in reversed(self._writes):
            category = pending.category
            counts[category] += 1
            if category == "raw":
                raw_bytes += sum(pending.byte_counts.values())
                is_over_limit = raw_bytes > MAX_PENDING_RAW_BYTES
            else:
                is_over_limit = (
                    category in MAX_PENDING_WRITES and counts[category] > MAX_PENDING_WRITES[category]
                )
            if is_over_limit:
                self._record_drop(pending, "write_failure")
            else:
                retained_writes.append(pending)
        self._writes = retained_writes[::-1]

    def drop_raw_data(self, kind: RawKind) -> bool:
        """Drop the pending raw data of `kind` for lack of disk space. Returns whether there was any."""
        dropped_writes = [pending for pending in self._writes if kind in pending.byte_counts]
        self._writes = [pending for pending in self._writes if kind not in pending.byte_counts]
        for pending in dropped_writes:
            self._record_drop(pending, "disk_space")
        return bool(dropped_writes)

    def _write_transaction(
        self, unbuffered_writes: Iterable[Write], before_commit: Callable[[], None]
    ) -> CommittedWrites:
        """Write and commit. It does not use the buffer after it has called `before_commit`."""
        with self._database.transaction():
            for pending in self._writes:
                pending.write()
            for key, text in self.settings.items():
                self._database.set_setting_text(key, text)
            for (scope, key), data in self.detector_records.items():
                write_detector_record(self._database, scope, key, data)
            for write in unbuffered_writes:
                write()
            committed = CommittedWrites(
                len(self._writes),
                self.settings.copy(),
                self.detector_records.copy(),
                self._outbox.write_changes(),
            )
            before_commit()
        return committed

    def _record_drop(self, pending: _PendingWrite, reason: DeletionReason) -> None:
        self.dropped_counts[pending.category] += 1
        for kind, byte_count in pending.byte_counts.items():
            self._deletions.add(Deletion(kind, reason, pending.seq, pending.seq, 1, byte_count))

    def _add_statement(self, category: WriteCategory, sql: str, *parameters: object) -> None:
        byte_count = sum(len(parameter) for parameter in parameters if isinstance(parameter, str))
        self.add_write(category, partial(self._database.query, sql, parameters), byte_count)


def _subtract_items[Key, Value](items: dict[Key, Value], removed: dict[Key, Value]) -> dict[Key, Value]:
    """Return the entries of `items` that `removed` does not have with an equal value."""
    return dict(item for item in items.items() if item not in removed.items())
