"""Scans the specimen at several loads, saves the scans, and estimates the crack-opening load.

The baseline and the sizing model apply only at the inspection load, so these scans bypass the pipeline.
"""

import asyncio
import itertools
import logging
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from lambwatch.daemon.acquisition.held_inspection import acquire_held_inspection
from lambwatch.daemon.acquisition.motion import MotionController
from lambwatch.daemon.common.output_files import create_directory, write_csv
from lambwatch.daemon.config import Config
from lambwatch.daemon.config.load_steps import SweepStep
from lambwatch.daemon.errors import DaemonError, StoreError
from lambwatch.daemon.messages.core import IntervalEstimate
from lambwatch.daemon.pipeline.inspection import InspectionRecord, demodulate_scans
from lambwatch.daemon.rig.backends import Rig
from lambwatch.daemon.store.sweep_files import SWEEP_DIRECTORY_NAME
from lambwatch.drivers.acellent_writer import write_acellent
from lambwatch.drivers.errors import DriverError
from lambwatch.models.crack_closure import estimate_opening_load
from lambwatch.models.errors import DataError
from lambwatch.models.waves.envelope import Envelopes

log = logging.getLogger(__name__)

_SCAN_LIST_NAME = "scans.csv"


@dataclass
class SweepResult:
    """The results of a load sweep so far."""

    loads_kn: list[float] = field(default_factory=list)
    """The loads that were scanned."""
    envelopes: list[Envelopes] = field(default_factory=list)
    """The mean of the scans at each load, at the first burst frequency."""
    scan_list_rows: list[tuple[str, float]] = field(default_factory=list)
    directory: Path | None = None
    cycle: int | None = None
    opening_load_kn: IntervalEstimate | None = None
    error: str | None = None
    """The reason that the sweep ended early."""

    def to_detail(self) -> dict[str, object]:
        """Return the `detail` of the `load sweep` action."""
        return {
            "cycle": self.cycle,
            "loads_kn": self.loads_kn,
            "opening_load_kn": self.opening_load_kn.model_dump() if self.opening_load_kn else None,
            "scan_list": str(self.directory / _SCAN_LIST_NAME) if self.directory else None,
            "error": self.error,
        }


class LoadSweeper:
    """Runs load sweeps. Each is saved in a new directory under `sweeps` in the data directory."""

    def __init__(self, config: Config, rig: Rig, motion: MotionController) -> None:
        self._config, self._rig, self._motion = config, replace(rig, camera=None), motion

    async def run_sweep(
        self, step: SweepStep, should_abort: Callable[[], bool], *, has_crack: bool
    ) -> SweepResult | None:
        """Return the result of `step`, or None if `should_abort` returned true before one of its loads.

        A scan that fails or cannot be saved ends the sweep and raises an alarm, but does not end the test.
        The opening load is estimated only if `has_crack` is true.
        """
        motion, result = self._motion, SweepResult(cycle=self._motion.poller.last_cycle)
        for load_kn in step.loads_kn:
            if should_abort():
                return None
            await motion.settle_at_load(load_kn, self._rig.scan_timeout_s)
            motion.monitor.status.set_phase("sweeping")
            result.error = await self._scan_load(
                load_kn, step.scan_count or self._config.programme.repeats, result
            )
            if result.error:
                break
        if has_crack and not result.error:
            result.opening_load_kn = await asyncio.to_thread(_estimate_and_log_opening_load, result)
        motion.monitor.status.report_instrument_health("sweep", result.error)
        return result

    async def _scan_load(self, load_kn: float, scan_count: int, result: SweepResult) -> str | None:
        """Add the scans at the held load `load_kn` to `result`, and return the error if that fails."""
        monitor = self._motion.monitor
        timeout_s = self._motion.limit_checker.config.blind_s + scan_count * self._rig.scan_timeout_s
        monitor.status.report_progress(timeout_s, inspection_within_s=timeout_s)
        try:
            async with asyncio.timeout(timeout_s):
                record = await acquire_held_inspection(self._rig, self._motion, load_kn, scan_count)
                # The settings mark a watched directory's files as processed.
                monitor.jobs.commit_job(
                    lambda pipeline: pipeline.unit_of_work.stage_settings(record.settings)
                )
                if (cause := record.error) is None:
                    await asyncio.to_thread(self._save_and_demodulate, record, load_kn, scan_count, result)
                    return None
        except TimeoutError:
            cause = f"no scan was saved within {timeout_s:g} s"
        except (DaemonError, DriverError, DataError, OSError) as error:
            cause = str(error)
        return f"the load sweep ended at {load_kn:g} kN: {cause}"

    def _save_and_demodulate(
        self, record: InspectionRecord, load_kn: float, scan_count: int, result: SweepResult
    ) -> None:
        data_directory, min_free_mb = self._config.data_dir, self._config.store.free_mb
        if shutil.disk_usage(data_directory).free - record.nbytes < 1e6 * min_free_mb:
            raise StoreError(f"{data_directory}: has less than store.free_mb ({min_free_mb:g} MB) free")
        result.directory = result.directory or _create_sweep_directory(data_directory)
        for scan in record.scans:
            file_name = f"{len(result.scan_list_rows) + 1}.mat"
            write_acellent(result.directory / file_name, scan)
            result.scan_list_rows.append((file_name, load_kn))
        write_csv(result.directory / _SCAN_LIST_NAME, ("file", "load_kn"), result.scan_list_rows)
        frequency_count = max(len(record.scans) // scan_count, 1)
        envelopes = demodulate_scans(record.scans[::frequency_count], None)
        _require_same_paths(envelopes, result.envelopes)
        result.envelopes.append(envelopes)
        result.loads_kn.append(load_kn)


def _estimate_and_log_opening_load(result: SweepResult) -> IntervalEstimate | None:
    if (load := estimate_opening_load(result.loads_kn, result.envelopes)) is None:
        return None
    log.info("the crack opens at %.3g kN (%.3g to %.3g)", load.estimate, load.low, load.high)
    return IntervalEstimate.from_interval(load)


def _require_same_paths(envelopes: Envelopes, earlier_envelopes: Sequence[Envelopes]) -> None:
    if earlier_envelopes and envelopes.paths != earlier_envelopes[0].paths:
        raise DataError("the scan's paths differ from those at the first load")


def _create_sweep_directory(data_directory: Path) -> Path:
    candidates = (data_directory / SWEEP_DIRECTORY_NAME / f"{number:04}" for number in itertools.count(1))
    directory = next(path for path in candidates if not path.exists())
    create_directory(directory)
    return directory
