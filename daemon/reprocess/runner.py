"""Reprocesses one data directory into a new one."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from lambwatch.daemon.common.clock import SystemClock
from lambwatch.daemon.errors import DaemonError, StoreError
from lambwatch.daemon.export.output_directory import stage_output_directory
from lambwatch.daemon.export.store_reader import SourceStore
from lambwatch.daemon.reprocess.config_overrides import ConfigOverrides
from lambwatch.daemon.reprocess.event_replay import EventReplay
from lambwatch.daemon.reprocess.read_ahead import get_default_process_count
from lambwatch.daemon.reprocess.summary import ReprocessSummary
from lambwatch.daemon.store import Store
from lambwatch.drivers.errors import DriverError
from lambwatch.models.errors import ModelError


def reprocess_store(
    data_directory: Path,
    output_directory: Path,
    overrides: ConfigOverrides,
    on_progress: Callable[[], object] = lambda: None,
    process_count: int | None = None,
) -> ReprocessSummary:
    """Replay the history in `data_directory` with `overrides`, into a new store in `output_directory`.

    `data_directory` is only read, and a failure leaves no output. `on_progress` is called after each
    inspection. `process_count` limits the processes that are used, including this one.
    """
    with (
        closing(SourceStore(data_directory)) as source,
        stage_output_directory(output_directory) as staging_directory,
        closing(Store(staging_directory, "replay", create=True)) as output_store,
    ):
        # An unfinished staging directory is deleted, so a write-ahead log would only write each scan twice.
        output_store.set_durability(is_durable=False)
        summary = ReprocessSummary(data_directory, output_directory, source.final_seq)
        event_replay = EventReplay(
            source, output_store, overrides, process_count or get_default_process_count()
        )
        for inspection in event_replay:
            summary.add_inspection(inspection)
            on_progress()
        summary.failed_actions = event_replay.actions.failed_actions

        # The next commit synchronizes the whole database file to the disk.
        output_store.set_durability(is_durable=True)
        detail = summary.to_dict() | {"settings": overrides.sections}
        write_buffer = output_store.write_buffer
        write_buffer.commit(write_buffer.prepare_action(SystemClock().utc().isoformat(), "reprocess", detail))
        output_store.set_disk_reserve(False)
    return summary


def try_reprocess_store(
    data_directory: Path,
    output_directory: Path,
    overrides: ConfigOverrides,
    on_progress: Callable[[], object] = lambda: None,
    process_count: int | None = None,
) -> ReprocessSummary | str:
    """Call `reprocess_store`, but return an error as a message, so that other directories are still run."""
    try:
        return reprocess_store(data_directory, output_directory, overrides, on_progress, process_count)
    except (DaemonError, DriverError, ModelError) as error:
        has_directory = isinstance(error, StoreError) and error.directory
        return str(error) if has_directory else f"{data_directory}: {error}"
