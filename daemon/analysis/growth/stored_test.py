"""Reads the crack sizes, the load blocks and the specimen of a stored test, for its growth rates."""

import json
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import scipy  # Subpackages load lazily, which keeps start-up fast.

from lambwatch.daemon.analysis.growth.loading import LoadBlocks
from lambwatch.daemon.config import MonitorConfig
from lambwatch.daemon.config.forecast import ForecastConfig
from lambwatch.daemon.config.stress_intensity import LoadedGeometry
from lambwatch.daemon.errors import InputError
from lambwatch.daemon.pipeline.config_snapshot import parse_stored_config
from lambwatch.daemon.pipeline.forecast_state import compute_size_sd_mm, get_unsized_reason
from lambwatch.daemon.pipeline.growth_table import GrowthCurve
from lambwatch.daemon.store.chart_queries import list_specimens
from lambwatch.daemon.store.inspections import StateFilter, find_state, iterate_size_history, sample_states
from lambwatch.daemon.store.queries import read_history, require_store
from lambwatch.daemon.store.read_only import ReadOnlyConnection
from lambwatch.daemon.store.sequence_position import BLOCK_ACTION, BLOCK_INTERRUPTED_ACTION, BlockRecord
from lambwatch.daemon.store.settings import CONFIG_VERSION
from lambwatch.models.array_types import Floats
from lambwatch.models.growth import Geometry
from lambwatch.models.growth.rate_validity import MIN_INCREMENT_MM

type SizeSource = Literal["waves", "labels"]
type Reading = tuple[int, float, float]
"""The cycle, the size and its standard uncertainty."""


@dataclass(frozen=True, eq=False)
class StoredTest:
    """What a data directory holds about its specimens' crack growth."""

    curves: list[GrowthCurve]
    blocks: LoadBlocks | None
    geometry: Geometry
    thickness_mm: float | None
    """The gross section's area over the width of `geometry`."""
    yield_strength_mpa: float | None
    is_simulated: bool


def read_stored_test(data_directory: Path, size_source: SizeSource) -> StoredTest:
    """Read the test in `data_directory`. Raises `InputError` if it has no crack size with a cycle count."""
    require_store(data_directory)
    with closing(ReadOnlyConnection(data_directory)) as store:
        snapshot = store.get_setting(CONFIG_VERSION)
        readings = _read_estimates(store) if size_source == "waves" else _read_labels(store)
        end_states = sample_states(store, [1, store.get_last_seq()])
    if not readings:
        source = "a labelled crack" if size_source == "labels" else "a sized crack"
        raise InputError(f"{data_directory}: no inspection has both a cycle count and {source}")
    curves = [
        _build_curve(specimen, rows, smooth=size_source == "waves") for specimen, rows in readings.items()
    ]
    config = _parse_config(snapshot)
    geometry, thickness_mm = (
        config.forecast.build_law(config.layout, config.alarms.critical_mm).geometry,
        None,
    )
    with suppress(InputError):
        thickness_mm = LoadedGeometry.from_config(config).area_mm2 / (geometry.width_mm or 1.0)
    return StoredTest(
        curves,
        _read_blocks(data_directory),
        geometry,
        thickness_mm,
        config.forecast.yield_strength_mpa,
        is_simulated=any(state.simulated for state in end_states),
    )


def downsample_readings(cycle: Floats, crack_mm: Floats, sd_mm: Floats) -> tuple[Floats, Floats, Floats]:
    """Return increasing sizes that are `MIN_INCREMENT_MM` apart, from estimates in cycle order."""
    monotonic = scipy.optimize.isotonic_regression(crack_mm)
    # Each pooled run is one reading, at its mean cycle.
    starts = monotonic.blocks[:-1]
    run_cycles, run_mm = np.add.reduceat(cycle, starts) / np.diff(monotonic.blocks), monotonic.x[starts]
    indices = [0]
    for index in range(1, len(starts)):
        if run_mm[index] >= run_mm[indices[-1]] + MIN_INCREMENT_MM:
            indices.append(index)
    return run_cycles[indices], run_mm[indices], sd_mm[starts][indices]


def _read_estimates(store: ReadOnlyConnection) -> dict[str | None, list[Reading]]:
    """Return each specimen's valid estimates since its last healthy inspection."""
    # The inspections of several specimens may be interleaved, so those are all read.
    has_one_specimen = len(list_specimens(store)) == 1
    healthy_state = find_state(store, StateFilter.HEALTHY_WITH_CYCLE) if has_one_specimen else None
    readings: dict[str | None, list[Reading]] = {}
    for state, _, is_valid in iterate_size_history(store, healthy_state.seq if healthy_state else 1):
        if state.cycle is None:
            continue
        if state.state == "healthy" and state.alarm is None:
            readings.pop(state.specimen, None)
        elif is_valid and state.crack_mm and not get_unsized_reason(state):
            reading = state.cycle, state.crack_mm.estimate, compute_size_sd_mm(state.crack_mm)
            readings.setdefault(state.specimen, []).append(reading)
    return readings


def _read_labels(store: ReadOnlyConnection) -> dict[str | None, list[Reading]]:
    """Return each specimen's active labels of a crack."""
    labels = {
        label["seq"]: label
        for label in map(json.loads, read_history(store.data_directory, "labels"))
        if label["crack_mm"] and not label["withdrawn"]
    }
    readings: dict[str | None, list[Reading]] = {}
    for state in sample_states(store, labels):
        if state.cycle is not None and (label := labels.get(state.seq)):
            readings.setdefault(state.specimen, []).append((state.cycle, label["crack_mm"], label["sd_mm"]))
    return readings


def _build_curve(specimen: str | None, readings: list[Reading], *, smooth: bool) -> GrowthCurve:
    cycle, crack_mm, sd_mm = np.array(sorted(readings), float).T
    if smooth:
        cycle, crack_mm, sd_mm = downsample_readings(cycle, crack_mm, sd_mm)
    return GrowthCurve(specimen, cycle, crack_mm, sd_mm, None)


def _parse_config(snapshot: str | None) -> MonitorConfig:
    if snapshot is None:
        return MonitorConfig()
    forecast: dict[str, Any] = json.loads(snapshot)["config"].get("forecast", {}) | {"prior": None}
    return parse_stored_config(snapshot).model_copy(
        update={"forecast": ForecastConfig.model_validate(forecast)}
    )


def _read_blocks(data_directory: Path) -> LoadBlocks | None:
    """Return the blocks that ran, or None if there are none. Cycles between them have no known load."""
    blocks: list[BlockRecord] = []
    for action in map(json.loads, read_history(data_directory, "actions")):
        if action["action"] == BLOCK_ACTION:
            blocks.append(BlockRecord.model_validate(action["detail"]))
        elif (
            action["action"] == BLOCK_INTERRUPTED_ACTION
            and blocks
            and blocks[-1].cycle == action["detail"]["cycle"]
        ):
            blocks[-1] = blocks[-1].model_copy(update={"cycles": action["detail"]["cycles"]})
    if not blocks:
        return None
    starts = np.maximum.accumulate([block.cycle for block in blocks])
    ends = np.minimum(starts + [block.cycles for block in blocks], np.append(starts[1:], np.inf))
    peaks_kn = np.zeros((2, 2 * len(blocks) - 1))
    peaks_kn[:, ::2] = np.transpose(
        [(block.mean_kn + block.amplitude_kn, block.mean_kn - block.amplitude_kn) for block in blocks]
    )
    return LoadBlocks(np.column_stack([starts, ends]).ravel(), peaks_kn)
