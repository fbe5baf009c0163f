"""Decides when data is deleted from the store, and which disk alarms apply."""

import math
from contextlib import suppress
from pathlib import Path

from lambwatch.daemon.common.clock import Clock
from lambwatch.daemon.config.pipeline import StoreConfig
from lambwatch.daemon.errors import StoreError
from lambwatch.daemon.store import RESERVE_BYTES, Store
from lambwatch.daemon.store.retention import Retention
from lambwatch.daemon.store.space import DiskSpace, measure_disk
from lambwatch.daemon.store.space_forecast import SpaceForecast

# A nearly full disk accepts one commit and rejects the next, so its alarm stays active this long.
_ALARM_HOLD_S = 300.0
_AGE_LIMIT_INTERVAL_S = 600.0
_RETRY_INTERVAL_S = 10.0
# The free space that each kind of data leaves. Raw data never takes the released reserve from results.
_RESULT_FLOOR_BYTES = 1 << 20
_RAW_FLOOR_BYTES = RESERVE_BYTES + 2 * _RESULT_FLOOR_BYTES
# A WAL that cannot be checkpointed blocks every write, deletions included. The reserve must cover it.
_MAX_UNALLOCATED_BYTES = RESERVE_BYTES // 2
# Below this much free space the WAL is restarted before each commit, so that it does not grow.
_LOW_SPACE_BYTES = 128e6


class StoreMaintenance:
    """Manages disk space around each commit. `now_s` is the store's running time, not the wall clock."""

    def __init__(self, store: Store, config: StoreConfig, clock: Clock) -> None:
        self._store, self._config, self._clock = store, config, clock
        self._retention, self._forecast = Retention(store, config), SpaceForecast()
        self._failure: str | None = None
        self._failed_s = self._age_limits_applied_s = self._last_attempt_s = -math.inf
        self._disk_full = False
        self._space: DiskSpace | None = None
        self._has_deleted = False
        self._deleted_s = -math.inf

    def is_commit_due(self, now_s: float) -> bool:
        """Return whether a commit is due although no inspection has arrived."""
        needs_retry = (
            self._failure
            or self._store.write_buffer.has_unsaved_writes
            or self._store.deletions.has_unsaved_deletions
        )
        return now_s - self._last_attempt_s >= (_RETRY_INTERVAL_S if needs_retry else _AGE_LIMIT_INTERVAL_S)

    def prepare_commit(self, now_s: float) -> None:
        """Make space for the pending writes, or drop the raw data for which there is none."""
        disk_full, self._disk_full, self._has_deleted = self._disk_full, False, False
        if (directory := self._store.data_directory) is None:
            return
        self._space = space = measure_disk(self._store, directory)
        if self._store.purpose == "run":
            self._forecast.add_sample(now_s, space.used_bytes)
        pending_bytes = sum(self._store.write_buffer.estimate_bytes())
        if space.free_bytes - 2 * pending_bytes < _LOW_SPACE_BYTES:
            if space.free_bytes < _RESULT_FLOOR_BYTES:
                self._store.set_disk_reserve(False)
            self._store.checkpoint_wal()
            space = measure_disk(self._store, directory)
        if not self._allocate_space(space, disk_full=disk_full, include_raw=True):
            for kind in ("strain", "image", "scan"):
                self._has_deleted |= self._store.write_buffer.drop_raw_data(kind)
                if self._allocate_space(space, disk_full=disk_full, include_raw=kind != "scan"):
                    break
        # After `disk_full`, the alarm of the failed write is active already.
        if self._has_deleted and not disk_full:
            self._deleted_s = now_s

    def is_deleting(self, now_s: float) -> bool:
        """Return whether data was deleted or dropped for disk space within the last `_ALARM_HOLD_S`."""
        return now_s - self._deleted_s < _ALARM_HOLD_S

    def get_space_warning(self, *, is_active: bool) -> str | None:
        """Return the low-space warning, if any. `is_active` is whether its alarm is already raised."""
        if self._space is None:
            return None
        max_bytes = (self._config.max_mb or math.inf) * 1e6
        return self._forecast.get_warning(
            self._space, self._get_floor_bytes(self._space), max_bytes, is_active=is_active
        )

    @property
    def is_write_rate_known(self) -> bool:
        return self._forecast.bytes_per_s is not None

    def handle_commit(self, now_s: float) -> str | None:
        """Apply retention after a successful commit, and return the current disk problem, if any."""
        self._last_attempt_s, time = now_s, self._clock.utc()
        try:
            self._store.deletions.save(time)
            if (
                now_s - self._age_limits_applied_s >= _AGE_LIMIT_INTERVAL_S
                and self._retention.apply_age_limits(now_s, time)
            ):
                self._age_limits_applied_s = now_s
                # Listing the files is too slow for every commit.
                self._retention.update_sweep_size()
            size_problem = self._retention.apply_size_limit(time)
            if self._store.data_directory:
                self._maintain_reserve(self._store.data_directory)
        except StoreError as error:
            return self.handle_failure(error, now_s)
        if size_problem:
            self._failure, self._failed_s = size_problem, now_s
        elif now_s - self._failed_s >= _ALARM_HOLD_S:
            self._failure = None
        return self._failure

    def handle_failure(self, error: StoreError, now_s: float) -> str:
        """Release the reserve after a failed write, and return the text of the disk alarm."""
        self._failure, self._failed_s, self._last_attempt_s = (
            f"the store cannot be written: {error}",
            now_s,
            now_s,
        )
        self._disk_full = error.disk_full
        self._store.set_disk_reserve(False)
        with suppress(StoreError):
            self._store.checkpoint_wal()
        return self._failure

    def _maintain_reserve(self, directory: Path) -> None:
        space = measure_disk(self._store, directory)
        if space.unallocated_bytes > _MAX_UNALLOCATED_BYTES:
            self._store.start_wal_checkpoint()
        if not self._failure and space.free_bytes > RESERVE_BYTES + _RAW_FLOOR_BYTES:
            self._store.set_disk_reserve(True)

    def _get_floor_bytes(self, space: DiskSpace) -> float:
        return max(min(self._config.free_mb * 1e6, space.total_bytes / 4), _RAW_FLOOR_BYTES)

    def _allocate_space(self, space: DiskSpace, *, disk_full: bool, include_raw: bool) -> bool:
        """Return whether the pending writes fit, after any deletion that makes them fit.

        `disk_full` means that the last write found no space, whatever `space` says, as under a quota.
        """
        raw_bytes, result_bytes = self._store.write_buffer.estimate_bytes()
        if include_raw and not raw_bytes:
            return False
        required_bytes = raw_bytes + result_bytes
        # A commit is written twice: first to the WAL, for which deleting rows makes no space.
        wal_growth_bytes = max(required_bytes - space.wal_bytes, 0)
        if wal_growth_bytes > max(space.free_bytes, 0):
            return False
        free_bytes = 0 if disk_full else space.free_bytes - wal_growth_bytes
        floors: list[tuple[float, bool]] = [(_RAW_FLOOR_BYTES, False)]
        # If even an empty store would leave less than `free_mb`, deleting for that limit cannot help.
        if space.free_bytes + space.used_bytes + space.reusable_bytes > (
            floor := self._get_floor_bytes(space)
        ):
            floors.insert(0, (floor, False))
        if not include_raw:
            floors[-1] = _RESULT_FLOOR_BYTES, True
        for floor_bytes, include_results in floors:
            reused_bytes = required_bytes - max(free_bytes - floor_bytes, 0)
            if reused_bytes <= space.reusable_bytes:
                return True
            if self._retention.free_pages(reused_bytes, self._clock.utc(), include_results=include_results):
                self._has_deleted = True
                return True
        return False
