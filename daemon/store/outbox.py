"""The queue of alerts for the disk and for the broker. A failure of one does not delay the other."""

import json
import logging
import threading
from typing import NamedTuple

from lambwatch.daemon.errors import StoreError
from lambwatch.daemon.store.database import Database
from lambwatch.daemon.store.deletions import DataKind, Deletion, DeletionLog, DeletionReason

log = logging.getLogger(__name__)

MAX_UNDELIVERED_ALERTS = 100_000
MAX_UNSTORED_ALERTS = 10_000
_CACHED_ALERTS = 256
_LOCK_TIMEOUT_S = 1


class _QueuedAlert(NamedTuple):
    row_id: int
    kind: str
    message: str


class OutboxWrite(NamedTuple):
    """What one transaction wrote, for `Outbox.confirm_write`."""

    last_id: int
    delivered_id: int
    deletions: list[Deletion]


class Outbox:
    """Above either limit it drops the oldest alerts, crack alerts last, and records each loss.

    Alerts have increasing row ids. Each `_*_id` attribute is the last alert that has reached that stage.
    """

    def __init__(self, database: Database, deletions: DeletionLog) -> None:
        self._database, self._deletions, self._lock = database, deletions, threading.Lock()
        self._recent: list[_QueuedAlert] = []
        """The newest alerts, including all that are not on disk."""
        self._last_id: int = database.query_value("SELECT coalesce(max(n), 0) FROM alerts")
        first_undelivered_id: int | None = database.query_value("SELECT min(alert) FROM outbox")
        self.initial_id = self._last_id
        """The last alert from before the store was opened."""
        self._stored_id: int = self._last_id
        self._released_id: int = self._last_id
        self._delivered_id: int = first_undelivered_id - 1 if first_undelivered_id else self._last_id
        self._dequeued_id = self._delivered_id
        self.dropped_count = 0
        """The count of alerts that were dropped before delivery."""

    @property
    def has_undelivered_alerts(self) -> bool:
        """Whether any released alert is undelivered."""
        return self._delivered_id < self._released_id

    @property
    def released_id(self) -> int:
        """The last alert that may be sent."""
        return self._released_id

    @property
    def has_unsaved_changes(self) -> bool:
        return self._stored_id < self._last_id or self._dequeued_id < self._delivered_id

    @property
    def unsaved_bytes(self) -> int:
        with self._lock:
            return sum(len(alert.message) for alert in self._recent if alert.row_id > self._stored_id)

    def add(self, kind: str, message: str) -> None:
        """Queue an alert's JSON. It is not sent before `release`."""
        with self._lock:
            self._last_id += 1
            self._recent.append(_QueuedAlert(self._last_id, kind, message))
            if len(self._recent) > MAX_UNSTORED_ALERTS:
                evicted = next(
                    (alert for alert in self._recent[:-1] if alert.kind != "crack"), self._recent[0]
                )
                self._recent.remove(evicted)
                if evicted.row_id > self._stored_id:
                    if evicted.row_id > self._delivered_id:
                        self.dropped_count += 1
                    self._deletions.add(_describe_loss("alert", "write_failure", evicted.message))

    def release(self) -> None:
        """Allow all queued alerts to be sent, because the disk has failed or is too slow."""
        with self._lock:
            self._released_id = self._last_id

    def release_stored_alerts(self) -> None:
        """Allow the alerts that are on disk to be sent."""
        with self._lock:
            self._released_id = max(self._released_id, self._stored_id)

    def write_changes(self) -> OutboxWrite:
        """Write inside a transaction. After its commit, pass the result to `confirm_write`."""
        with self._lock:
            new_alerts = [alert for alert in self._recent if alert.row_id > self._stored_id]
            last_id, delivered_id = self._last_id, self._delivered_id
        for alert in new_alerts:
            self._database.query("INSERT INTO alerts VALUES (?, ?, ?)", alert)
            self._database.query("INSERT INTO outbox VALUES (?)", [alert.row_id])
        if new_alerts or delivered_id > self._dequeued_id:
            self._database.query("DELETE FROM outbox WHERE alert <= ?", [delivered_id])
        is_over_limit = new_alerts and last_id - delivered_id > MAX_UNDELIVERED_ALERTS
        return OutboxWrite(last_id, delivered_id, self._drop_excess_alerts() if is_over_limit else [])

    def confirm_write(self, write: OutboxWrite) -> None:
        self._deletions.add(*write.deletions)
        with self._lock:
            self._stored_id, self._dequeued_id = write.last_id, write.delivered_id
            self.dropped_count += len(write.deletions)
            del self._recent[:-_CACHED_ALERTS]

    def get_undelivered_alerts(self, limit: int) -> list[tuple[int, str]]:
        """Return the row id and JSON of the next `limit` alerts to send, in order.

        If they must be read from a database that stays locked for a second, it returns none.
        """
        with self._lock:
            delivered_id, released_id = self._delivered_id, self._released_id
            cached_alerts = [
                (alert.row_id, alert.message)
                for alert in self._recent
                if delivered_id < alert.row_id <= released_id
            ][:limit]
        first_cached_id = cached_alerts[0][0] if cached_alerts else released_id + 1
        if (uncached_count := first_cached_id - delivered_id - 1) == 0:
            return cached_alerts
        if not self._database.lock.acquire(timeout=_LOCK_TIMEOUT_S):
            return []
        try:
            if stored_alerts := self._database.query(
                "SELECT n, message FROM outbox JOIN alerts ON n = alert WHERE alert > ? AND alert < ?"
                " ORDER BY alert LIMIT ?",
                [delivered_id, first_cached_id, limit],
            ):
                return stored_alerts
        except StoreError as error:
            log.error("%d undelivered alerts cannot be read: %s", uncached_count, error)
            self.dropped_count += uncached_count
            self._deletions.add(Deletion("alert_delivery", "read_failure", None, None, uncached_count, 0))
        finally:
            self._database.lock.release()
        self.mark_delivered(first_cached_id - 1)
        return cached_alerts

    def read_alerts(self, after_id: int, limit: int) -> list[tuple[int, str]]:
        """Return the row id and JSON of up to `limit` released alerts after `after_id`, delivered or not.

        If they must be read from a database that stays locked for a second, it returns none.
        """
        with self._lock:
            stored_id, released_id = self._stored_id, self._released_id
            cached_alerts = [
                (alert.row_id, alert.message)
                for alert in self._recent
                if after_id < alert.row_id <= released_id
            ][:limit]
        if after_id >= stored_id or (cached_alerts and cached_alerts[0][0] == after_id + 1):
            return cached_alerts
        if not self._database.lock.acquire(timeout=_LOCK_TIMEOUT_S):
            return []
        try:
            sql = "SELECT n, message FROM alerts WHERE n > ? AND n <= ? ORDER BY n LIMIT ?"
            return self._database.query(sql, [after_id, min(stored_id, released_id), limit])
        except StoreError as error:
            if not cached_alerts:
                raise
            # Unreadable alerts must not hold back newer ones.
            log.error("alerts %d to %d cannot be read: %s", after_id + 1, cached_alerts[0][0] - 1, error)
            return cached_alerts
        finally:
            self._database.lock.release()

    def mark_delivered(self, last_row_id: int) -> None:
        """Mark the alerts up to `last_row_id` as delivered. A restart before the next commit resends them."""
        self._delivered_id = max(self._delivered_id, last_row_id)

    def _drop_excess_alerts(self) -> list[Deletion]:
        excess_count = self._database.query_value("SELECT count(*) FROM outbox") - MAX_UNDELIVERED_ALERTS
        deletions: list[Deletion] = []
        for condition in ("kind != 'crack'", "true"):
            sql = (
                f"SELECT n, message FROM outbox JOIN alerts ON n = alert WHERE {condition}"
                " ORDER BY alert LIMIT ?"
            )
            for row_id, message in self._database.query(sql, [max(excess_count - len(deletions), 0)]):
                self._database.query("DELETE FROM outbox WHERE alert = ?", [row_id])
                deletions.append(_describe_loss("alert_delivery", "outbox_limit", message))
        return deletions


def _describe_loss(kind: DataKind, reason: DeletionReason, message: str) -> Deletion:
    seq = json.loads(message).get("seq")
    return Deletion(kind, reason, seq, seq, 1, len(message))
