"""Adds, withdraws and loads the model's labels. A withdrawn label stays in the store."""

from collections.abc import Iterator

from lambwatch.daemon.store.envelope_codec import decode_sweep, encode_envelopes
from lambwatch.daemon.store.reader import StoreReader
from lambwatch.daemon.store.schema import LAST_SEQ, PERMANENT_RANK
from lambwatch.models.assessment.labels import Label
from lambwatch.models.waves.compensation import Conditions

# A label of a large array has several hundred kB.
_PAGE_SIZE = 16
_FUTURE_SEQ = 1 << 62
_IS_ACTIVE = "scope = ? AND withdrawn_after IS NULL"
# A label's strain is that of its inspection, which retention never deletes.
_STRAIN = (
    "(SELECT iif(json_valid(state), json_extract(state, '$.strain_microstrain'), NULL)"
    " FROM inspections WHERE inspections.seq = labels.seq)"
)
_LATER_COUNT = "coalesce(max(after - seq, 0), 0)"
_LABEL_COLUMNS = f"id, envelopes, load_kn, temperature_c, {_STRAIN}, crack_mm, sd_mm, {_LATER_COUNT}"


class StoredLabels:
    """The labels of one `scope`; a replay has one scope per specimen. Write inside a transaction."""

    def __init__(self, store: StoreReader, scope: str) -> None:
        self._store, self._scope = store, scope

    def __iter__(self) -> Iterator[Label]:
        """Yield the active labels, oldest first."""
        return self.iterate_active_at(_FUTURE_SEQ)

    def __contains__(self, label_id: object) -> bool:
        """Return whether the label exists, active or withdrawn."""
        sql = "SELECT 1 FROM labels WHERE scope = ? AND id = ?"
        return bool(self._store.query(sql, [self._scope, label_id]))

    def iterate_active_at(self, seq: int) -> Iterator[Label]:
        """Yield the labels that were active when inspection `seq` was classified, oldest first."""
        sql = (
            f"SELECT n, {_LABEL_COLUMNS}, iif(retired_after >= ?3, NULL, source) FROM labels"
            " WHERE n > ?1 AND scope = ?2 AND after < ?3 AND coalesce(withdrawn_after, ?3) >= ?3"
            " ORDER BY n LIMIT ?4"
        )
        for page in self._store.query_pages(sql, self._scope, seq, _PAGE_SIZE):
            for _, *columns in page:
                yield _decode_label(*columns)

    def add(self, label: Label, seq: int | None, by: str) -> None:
        """Store `label`, measured by `by`, and protect its inspection `seq` from retention."""
        measurement = label.crack_mm, label.sd_mm, by
        conditions = label.conditions.load_kn, label.conditions.temperature_c
        self._store.query(
            f"INSERT INTO labels VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, {LAST_SEQ}, NULL, NULL, ?)",
            [
                label.id,
                self._scope,
                label.source,
                seq,
                *measurement,
                *conditions,
                encode_envelopes(*label.scans),
            ],
        )
        if seq is not None:
            self._store.query("INSERT OR REPLACE INTO kept VALUES (?, ?)", [seq, PERMANENT_RANK])

    def list_ids_measured_by(self, measured_by: str) -> list[str]:
        """Return the ids of the active labels with that `measured_by`."""
        return self._list_active_ids("measured_by", measured_by)

    def list_inspection_ids(self, seq: int) -> list[str]:
        """Return the ids of the active labels of inspection `seq`."""
        return self._list_active_ids("seq", seq)

    def is_active(self, label_id: str) -> bool:
        """Return whether the label exists and is not withdrawn."""
        return bool(self._list_active_ids("id", label_id))

    def withdraw(self, label_id: str) -> None:
        sql = f"UPDATE labels SET withdrawn_after = {LAST_SEQ} WHERE {_IS_ACTIVE} AND id = ?"
        self._store.query(sql, [self._scope, label_id])

    def retire(self, source: str) -> None:
        """Reassign the monitored specimen's labels to a reference specimen named `source`."""
        sql = f"UPDATE labels SET source = ?, retired_after = {LAST_SEQ} WHERE scope = ? AND source IS NULL"
        self._store.query(sql, [source, self._scope])

    def _list_active_ids(self, column: str, value: object) -> list[str]:
        sql = f"SELECT id FROM labels WHERE {_IS_ACTIVE} AND {column} = ?"
        return [label_id for (label_id,) in self._store.query(sql, [self._scope, value])]


def load_original_label(store: StoreReader, row_id: int) -> Label:
    """Return the label in row `row_id` as it was added, before any re-baseline retired it."""
    sql = f"SELECT {_LABEL_COLUMNS}, iif(retired_after IS NULL, source, NULL) FROM labels WHERE n = ?"
    return _decode_label(*store.query(sql, [row_id])[0])


def _decode_label(
    label_id: str,
    blob: bytes,
    load_kn: float | None,
    temperature_c: float | None,
    strain_microstrain: float | None,
    crack_mm: float,
    sd_mm: float,
    later_inspection_count: int,
    source: str | None,
) -> Label:
    sweep = decode_sweep(blob)
    conditions = Conditions(load_kn, temperature_c, strain_microstrain)
    return Label(label_id, sweep[0], conditions, crack_mm, sd_mm, source, sweep[1:], later_inspection_count)
