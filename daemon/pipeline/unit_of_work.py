"""Stages a pipeline's writes, and commits them in one transaction with its checkpoint and alerts."""

from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from functools import partial

from lambwatch.daemon.common.clock import Clock
from lambwatch.daemon.config.pipeline import StoreConfig
from lambwatch.daemon.errors import StoreError
from lambwatch.daemon.messages.core import Message
from lambwatch.daemon.pipeline.alarm_manager import AlarmManager
from lambwatch.daemon.pipeline.checkpoint import CheckpointManager
from lambwatch.daemon.store import Store
from lambwatch.daemon.store.maintenance import StoreMaintenance
from lambwatch.daemon.store.settings import Setting
from lambwatch.daemon.store.write_buffer import Write


class UnitOfWork:
    """Collects writes in the store's write buffer until `commit`. For the pipeline thread.

    With `strict`, a failed commit raises `StoreError`. Otherwise it raises the alarm `equipment:disk`.
    """

    def __init__(
        self,
        config: StoreConfig,
        store: Store,
        clock: Clock,
        checkpoints: CheckpointManager,
        alarms: AlarmManager,
        *,
        strict: bool,
    ) -> None:
        self._store, self._clock, self._checkpoints, self._alarms = store, clock, checkpoints, alarms
        self._strict = strict
        self._maintenance = StoreMaintenance(store, config, clock)
        self.commit_listeners: list[Callable[[], object]] = []
        """Called before each transaction, to stage state that is too slow to encode for every scan."""

    @property
    def is_commit_due(self) -> bool:
        """Whether retention or a retry needs a commit, although no inspection causes one."""
        return self._maintenance.is_commit_due(self._checkpoints.age_s)

    def create_action_write(self, action: str, detail: Mapping[str, object]) -> Write:
        """Return the write that adds an entry to the action log, without staging it."""
        return self._store.write_buffer.prepare_action(self._clock.utc().isoformat(), action, detail)

    def stage_action(self, action: str, detail: Mapping[str, object]) -> None:
        """Stage an entry for `lambwatch history DIR actions`."""
        self._store.write_buffer.add_write("actions", self.create_action_write(action, detail))

    def stage_message(self, topic: str, message: Message) -> None:
        """Stage a message for `lambwatch history DIR TOPIC`. This does not publish it."""
        self._store.write_buffer.add_message(topic, message.model_dump_json())

    def stage_setting[T](self, setting: Setting[T], value: T) -> None:
        self._store.write_buffer.set_setting(setting, value)

    def stage_settings(self, settings: Mapping[str, str]) -> None:
        """Stage entries from `Setting.to_entry`."""
        self._store.write_buffer.settings.update(settings)

    def commit(self) -> bool:
        """Commit all staged writes, and return whether they are on disk.

        After a failure, the writes stay staged for the next commit, within the write buffer's bounds.
        """
        return self._complete_commit(self._write_transaction, self._store.write_buffer.seq)

    def start_commit(self) -> Callable[[], object]:
        """Start a `commit` whose disk I/O runs in the store's writer thread, and return its completion.

        Further writes may be staged meanwhile. Call the returned function before the next commit; it blocks
        while `Store.is_writing`, and handles or raises a failure as `commit` does.
        """
        write_buffer = self._store.write_buffer
        try:
            self._prepare_transaction()
            future = write_buffer.start_commit()
        except StoreError as error:
            future = Future()
            future.set_exception(error)
        return partial(
            self._complete_commit, lambda: write_buffer.confirm_commit(future.result()), write_buffer.seq
        )

    def _complete_commit(self, complete_transaction: Callable[[], None], last_seq: int) -> bool:
        store, maintenance, checkpoints = self._store, self._maintenance, self._checkpoints
        try:
            complete_transaction()
        except StoreError as error:
            if self._strict:
                raise
            store.write_buffer.drop_excess_writes()
            self._alarms.set_alarm("equipment", "disk", maintenance.handle_failure(error, checkpoints.age_s))
        else:
            store.outbox.release_stored_alerts()
            if not self._alarms.set_alarm("equipment", "disk", maintenance.handle_commit(checkpoints.age_s)):
                return True
        finally:
            store.update_marker(last_seq)
            store.deletions.flush_log(checkpoints.age_s)
        # The second transaction retries a failed one, or stores the disk alarm's new alert.
        with suppress(StoreError):
            self._write_transaction()
            store.deletions.save(self._clock.utc())
        store.outbox.release()
        return not store.write_buffer.has_unsaved_writes

    def _write_transaction(self) -> None:
        self._prepare_transaction()
        self._store.write_buffer.commit()

    def _prepare_transaction(self) -> None:
        for listener in self.commit_listeners:
            listener()
        self._maintenance.prepare_commit(self._checkpoints.age_s)
        self._update_space_alarms()
        self._checkpoints.stage_checkpoint()

    def _update_space_alarms(self) -> None:
        """Use separate alarms, so that acknowledging the warning hides neither a deletion nor a failure."""
        maintenance, is_active = self._maintenance, self._alarms.is_active("equipment:disk-space")
        warning = maintenance.get_space_warning(is_active=is_active)
        # After a restart, a warning that depends on the write rate stays until the rate is measured again.
        if warning or maintenance.is_write_rate_known or not is_active:
            self._alarms.set_alarm("equipment", "disk-space", warning)
        if maintenance.is_deleting(self._checkpoints.age_s):
            reason = "data is being deleted for lack of disk space; `lambwatch history DIR actions` lists it"
            self._alarms.set_alarm("data", "deleted", reason)
        elif not warning:
            self._alarms.set_alarm("data", "deleted", None)
