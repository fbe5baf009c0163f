"""Blocking calls for scripts and notebooks: replay recordings, and read a data directory."""

import asyncio
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, closing
from pathlib import Path
from typing import Any, Literal

from lambwatch.daemon.config import MonitorConfig, build_monitor_config
from lambwatch.daemon.config.loader import read_layout_table
from lambwatch.daemon.export.data_frames import DataDirectory
from lambwatch.daemon.export.replay_results import build_result_rows
from lambwatch.daemon.messages.core import StateMessage
from lambwatch.daemon.reprocess.export_replay import replay_export
from lambwatch.daemon.reprocess.replay import Recordings, replay_recordings
from lambwatch.drivers.formats.options import WaveformOptions, split_names
from lambwatch.drivers.scan_list import read_scan_list

__all__ = ["DataDirectory", "replay"]


class _ReplayCancelledError(Exception):
    """Ends the replay thread after the calling thread was interrupted."""


def replay(
    scans: Path | str,
    *,
    calibration: Path | str | None = None,
    prior: Path | str | None = None,
    layout: Path | str | None = None,
    model: Literal["joint", "paper"] | None = None,
    warning_mm: float | None = None,
    critical_mm: float | None = None,
    drive: str | int | None = None,
    channels: str | Sequence[str | int] = (),
    paths: str | Sequence[str] = (),
    sample_rate_hz: float | None = None,
    frequency_hz: float | None = None,
    record: int | None = None,
) -> list[dict[str, Any]]:
    """Replay the scan list `scans`, and return the rows that `lambwatch replay --out` would write.

    There is one row for each inspection, with None for an empty cell. Its `file` is relative to the scan
    list's directory, if it is inside it. The keyword arguments are the command's options of the same names.
    `channels` and `paths` take a list, or a string with commas.

    It works whether or not an event loop is running. Bad input raises `FormatError` or `InputError`.
    """
    path = Path(scans)
    options = WaveformOptions(
        None if drive is None else str(drive),
        _list_names(channels),
        _list_names(paths),
        sample_rate_hz,
        frequency_hz,
        record,
    )
    settings: dict[str, dict[str, Any]] = {
        "model": {"kind": model, "calibration": calibration, "prior": prior},
        "alarms": {"warning_mm": warning_mm, "critical_mm": critical_mm},
    }
    if layout:
        settings["layout"] = read_layout_table(Path(layout))
    if exported_states := replay_export(path, settings, None, has_broker=False):
        with closing(exported_states):
            return build_result_rows(path, read_scan_list(path), list(exported_states))
    config = build_monitor_config(structure="replay", **settings)
    recordings = Recordings.from_scan_list(path, config, options)
    return build_result_rows(path, recordings.inspections, _replay_states(recordings, config))


def _list_names(names: str | Sequence[str | int]) -> tuple[str, ...]:
    return split_names(names) if isinstance(names, str) else tuple(map(str, names))


def _replay_states(recordings: Recordings, config: MonitorConfig) -> list[StateMessage]:
    """Replay in a separate thread, because a notebook's thread already runs an event loop."""
    cancel_event = threading.Event()

    def check_cancelled() -> None:
        if cancel_event.is_set():
            raise _ReplayCancelledError

    async def collect_states() -> list[StateMessage]:
        async with aclosing(replay_recordings(recordings, config, None, check_cancelled)) as results:
            return [result.state async for result in results]

    with ThreadPoolExecutor(1) as executor:
        try:
            return executor.submit(asyncio.run, collect_states()).result()
        finally:
            cancel_event.set()
