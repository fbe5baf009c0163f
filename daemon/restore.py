"""`lambwatch restore`: replaces a store with a backup, without losing what is known about the structure."""

import shutil
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from lambwatch.daemon.alarms.registry import CRACK_STATES
from lambwatch.daemon.common.clock import Clock
from lambwatch.daemon.errors import InputError, StoreError
from lambwatch.daemon.messages.core import Alarm, StateMessage
from lambwatch.daemon.pipeline.config_snapshot import parse_stored_config
from lambwatch.daemon.pipeline.processor import Pipeline
from lambwatch.daemon.pipeline.stored_alarms import read_active_alarms
from lambwatch.daemon.safety.arm_authorization import ARM_ONCE_FILE_NAME
from lambwatch.daemon.safety.armed_marker import ArmedMarkerFile, lock_instruments
from lambwatch.daemon.store import DATABASE_FILE_NAME, Store, lock_directory
from lambwatch.daemon.store.backup import BackupSummary, move_durably, stage_backup
from lambwatch.daemon.store.database import wrap_store_errors
from lambwatch.daemon.store.inspections import find_state
from lambwatch.daemon.store.read_only import ReadOnlyStore
from lambwatch.daemon.store.recovery import MARKER_FILE_NAME, create_quarantine_directory, quarantine_database
from lambwatch.daemon.store.settings import CONFIG_VERSION, STORE_ID, Setting
from lambwatch.daemon.store.sweep_files import SWEEP_DIRECTORY_NAME

# A restore cannot undo load cycles or crack growth, and these settings limit what an armed test may do.
_IRREVERSIBLE_SETTING_KEYS = ("frame-count", "sequence-position", "critical-at-mm")
_REPLACED_PREFIX = "replaced"


@dataclass(frozen=True)
class RestoreResult:
    """The outcome of a restore."""

    backup: BackupSummary
    replaced_directory: Path | None
    """Where the previous store and the replaced sweeps are now. None if there were none."""
    kept_alarms: tuple[Alarm, ...]
    """The crack alarms of the previous store, which stay active."""


@dataclass(frozen=True)
class _PreviousStore:
    store_id: str | None
    last_state: StateMessage
    crack_alarms: tuple[Alarm, ...]
    settings: dict[str, str]


def restore_backup(
    backup_path: Path, data_directory: Path, structure_name: str | None, clock: Clock
) -> RestoreResult:
    """Make the backup the store of `data_directory`, and raise the alarm `data:store` in it.

    The previous store, and each sweep that the backup replaces, is moved to a subdirectory. No instrument is
    contacted.

    Parameters
    ----------
    structure_name
        The `SITE/STRUCTURE` that the backup must be of, or None to accept any.

    Raises
    ------
    DaemonError
        If a daemon is running, a frame may be armed, or the backup is unusable. The store is then unchanged.
    """
    with lock_instruments(data_directory), ExitStack() as resources:
        with wrap_store_errors(data_directory):
            lock_directory(data_directory, resources)
        if ArmedMarkerFile(data_directory).exists():
            raise InputError(f"{data_directory}: the frame may still be armed; run `lambwatch stop` first")
        staging_directory, summary = resources.enter_context(stage_backup(backup_path, data_directory))
        if (config_json := ReadOnlyStore(staging_directory).get_setting(CONFIG_VERSION)) is None:
            raise InputError(f"{backup_path}: it holds no inspection by `lambwatch run` or `lambwatch demo`")
        config = parse_stored_config(config_json)
        if structure_name not in (None, stored_name := f"{config.site}/{config.structure}"):
            raise InputError(
                f"{backup_path}: is a backup of {stored_name}, not of {structure_name}. "
                "If the structure was renamed, add --sure"
            )
        previous = _read_previous_store(data_directory)
        # The marker keeps `seq` increasing.
        with suppress(FileNotFoundError):
            shutil.copyfile(data_directory / MARKER_FILE_NAME, staging_directory / MARKER_FILE_NAME)
        with closing(Store(staging_directory, summary.purpose)) as store:
            if previous and previous.store_id != store.get_setting(STORE_ID):
                previous = replace(previous, settings={})
            _record_restore(Pipeline(config, store, clock), backup_path, summary, previous)
        (data_directory / ARM_ONCE_FILE_NAME).unlink(missing_ok=True)
        replaced_directory = quarantine_database(data_directory, _REPLACED_PREFIX)
        for file_name in (DATABASE_FILE_NAME, MARKER_FILE_NAME):
            move_durably(staging_directory / file_name, data_directory / file_name)
        with wrap_store_errors(data_directory):
            replaced_directory = _restore_sweeps(staging_directory, data_directory, replaced_directory)
    return RestoreResult(summary, replaced_directory, previous.crack_alarms if previous else ())


def _restore_sweeps(
    staging_directory: Path, data_directory: Path, replaced_directory: Path | None
) -> Path | None:
    """Move the staged sweeps into `data_directory`, whose sweeps of other names stay.

    Returns `replaced_directory`, which is created if it is None and a sweep is replaced.
    """
    for source_path in sorted((staging_directory / SWEEP_DIRECTORY_NAME).glob("*")):
        relative_path = source_path.relative_to(staging_directory)
        if (target_path := data_directory / relative_path).exists():
            replaced_directory = replaced_directory or create_quarantine_directory(
                data_directory, _REPLACED_PREFIX
            )
            (replaced_directory / SWEEP_DIRECTORY_NAME).mkdir(exist_ok=True)
            target_path.rename(replaced_directory / relative_path)
        target_path.parent.mkdir(exist_ok=True)
        move_durably(source_path, target_path)
    return replaced_directory


def _read_previous_store(data_directory: Path) -> _PreviousStore | None:
    """Return None if there is no store, or if it is empty or unreadable."""
    store = ReadOnlyStore(data_directory, missing_ok=True)
    with suppress(StoreError, ValueError):
        if last_state := find_state(store):
            crack_alarms = tuple(alarm for alarm in read_active_alarms(store) if alarm.kind == "crack")
            settings = {
                key: text
                for key in _IRREVERSIBLE_SETTING_KEYS
                if (text := store.get_setting(Setting(key, str)))
            }
            return _PreviousStore(store.get_setting(STORE_ID), last_state, crack_alarms, settings)
    return None


def _record_restore(
    pipeline: Pipeline, backup_path: Path, summary: BackupSummary, previous: _PreviousStore | None
) -> None:
    if previous:
        pipeline.unit_of_work.stage_settings(previous.settings)
        for alarm in previous.crack_alarms:
            level, reason = (
                CRACK_STATES.index(alarm.state),
                alarm.reason or "it was active before the restore",
            )
            pipeline.alarms.latch_crack_alarm(
                alarm.alarm, level, None, reason, alarm.since, previous.last_state
            )
    reason = (
        f"the store was restored from a backup that ends at inspection {summary.last_seq}; later "
        "inspections, labels and load cycles may be missing"
    )
    pipeline.alarms.set_alarm("data", "store", reason)
    # The structure may have cracked since the backup, and further baseline training would hide that.
    if pipeline.model.specimen.baseline:
        pipeline.model.mark_baseline_ready()
    else:
        pipeline.model.block_baseline_training(
            "the restored backup has no baseline. Inspect the structure and run `lambwatch rebaseline`"
        )
    pipeline.unit_of_work.stage_action("restore", {"file": str(backup_path), "last_seq": summary.last_seq})
    if not pipeline.unit_of_work.commit():
        raise StoreError(f"{backup_path}: its copy cannot be written")
