"""`lambwatch check`: tests everything that a config names, concurrently. The frame is only queried."""

import asyncio
import os
import shutil
from collections.abc import Awaitable, Callable, Iterator
from itertools import chain, starmap
from pathlib import Path

from lambwatch.daemon.acquisition.sequence_check import find_sequence_problems
from lambwatch.daemon.common.check_result import CheckResult
from lambwatch.daemon.common.clock import Clock
from lambwatch.daemon.config import Config
from lambwatch.daemon.config.ingest import NetworkArrayConfig
from lambwatch.daemon.errors import DaemonError, InputError
from lambwatch.daemon.ingest.config_check import probe_ingest
from lambwatch.daemon.inputs.config_check import probe_inputs
from lambwatch.daemon.mqtt.connection_check import probe_broker
from lambwatch.daemon.mqtt.embedded_broker import find_free_port
from lambwatch.daemon.notify.config_check import probe_notifications
from lambwatch.daemon.pipeline.baseline_check import find_baseline_mismatch
from lambwatch.daemon.pipeline.inspection import demodulate_scans
from lambwatch.daemon.pipeline.label_import import LabelList
from lambwatch.daemon.rig.backends import FileBackedArray, Rig, create_rig, detect_simulator
from lambwatch.daemon.safety.armed_marker import ArmedMarkerFile, is_daemon_running
from lambwatch.daemon.safety.limits import LimitChecker
from lambwatch.daemon.sparkplug.config_check import probe_sparkplug
from lambwatch.daemon.store.inspections import find_state
from lambwatch.daemon.store.read_only import ReadOnlyStore
from lambwatch.daemon.web.config_check import probe_dashboard
from lambwatch.drivers.camera import Camera
from lambwatch.drivers.errors import DriverError, InstrumentError
from lambwatch.drivers.file_io.directory_listing import NoNewFileError
from lambwatch.drivers.frame import LoadFrame
from lambwatch.drivers.interlock import require_ready_to_move
from lambwatch.drivers.pzt import Scan
from lambwatch.models.errors import DataError
from lambwatch.models.waves.sensor_diagnostics import find_record_faults

MIN_FREE_GB = 1.0
"""The free disk space that `check` requires. Retention has its own threshold, `store.free_mb`."""


type _Check = Awaitable[list[CheckResult]]

_SIMULATED = CheckResult("simulated", None, "the scans come from a simulator; no real structure is monitored")


async def check_rig(config: Config, clock: Clock, *, notify: bool = False) -> list[CheckResult]:
    """Check the instruments, the data directory, broker, dashboard, label lists and limits.

    With `notify`, it sends a test notification to each URL.
    """
    is_running = is_daemon_running(config.data_dir)
    checks: dict[str, _Check] = {
        "instruments": _check_instruments(config, clock, is_running),
        "inputs": probe_inputs(config, clock, is_running),
        "data folder": asyncio.to_thread(_check_data_directory, config, is_running),
        "broker": _check_broker(config, is_running),
        "dashboard": asyncio.to_thread(probe_dashboard, config.http, is_running),
        "notify": probe_notifications(config, send_test=notify),
        "sparkplug": asyncio.to_thread(probe_sparkplug, config),
    }
    for name, path in (("calibration", config.model.calibration), ("prior", config.model.prior)):
        if path:
            checks[name] = asyncio.to_thread(_check_label_list, name, path)
    return [*await _run_checks(checks), *_check_limits(config)]


async def _run_checks(checks: dict[str, _Check]) -> list[CheckResult]:
    """Run the checks concurrently, and report an error as a failed result under its check's name."""

    async def run_check(name: str, check: _Check) -> list[CheckResult]:
        try:
            return await check
        except (DaemonError, DriverError, DataError, OSError) as error:
            return [CheckResult(name, False, line) for line in (str(error) or "did not answer").splitlines()]

    return list(chain.from_iterable(await asyncio.gather(*starmap(run_check, checks.items()))))


async def _check_instruments(config: Config, clock: Clock, is_running: bool) -> list[CheckResult]:
    detected_simulator: bool | None
    if isinstance(config.array, NetworkArrayConfig):
        results = await _run_checks({"array": _check_ingest(config.array, config, is_running)})
        detected_simulator = is_simulated = config.array.simulated
    elif is_running:
        results = [CheckResult("instruments", None, "not tried, since a daemon is using them")]
        detected_simulator = None
        last_state = find_state(ReadOnlyStore(config.data_dir, missing_ok=True))
        is_simulated = config.array.backend == "simulator" or (
            last_state is not None and last_state.simulated
        )
    else:
        results = await _check_devices(create_rig(config, clock), config)
        detected_simulator = await detect_simulator(config.array)
        is_simulated = bool(detected_simulator)
    results += await _run_checks({"baseline": asyncio.to_thread(_check_baseline, config, detected_simulator)})
    return [_SIMULATED, *results] if is_simulated else results


async def _check_ingest(array: NetworkArrayConfig, config: Config, is_running: bool) -> list[CheckResult]:
    return [await asyncio.to_thread(probe_ingest, array, config, is_running)]


async def _check_devices(rig: Rig, config: Config) -> list[CheckResult]:
    async def check_and_close(
        check: _Check, close_device: Callable[[], Awaitable[None]]
    ) -> list[CheckResult]:
        try:
            async with asyncio.timeout(rig.scan_timeout_s + rig.image_timeout_s):
                return await check
        finally:
            await close_device()

    checks: dict[str, _Check] = {"array": check_and_close(_check_array(rig), rig.array.close)}
    if rig.frame:
        checks["frame"] = check_and_close(_check_frame(rig.frame, config), rig.frame.close)
    if rig.camera:
        checks["camera"] = check_and_close(_check_camera(rig.camera), rig.camera.close)
    return await _run_checks(checks)


def _check_baseline(config: Config, simulated: bool | None) -> list[CheckResult]:
    if (mismatch := find_baseline_mismatch(config, simulated)) is None:
        return []
    # With a calibration it is no failure: a changed calibration replaces the baseline at the next start.
    return [CheckResult("baseline", None if config.model.calibration else False, mismatch)]


async def _check_array(rig: Rig) -> list[CheckResult]:
    await rig.array.connect()
    if isinstance(rig.array, FileBackedArray):
        return [CheckResult("array", True, f"its directory holds {rig.array.backlog} scans")]
    identities = getattr(rig.array, "identities", {})
    results = [CheckResult(name, True, identity) for name, identity in identities.items()]
    return results + await _run_checks({"array": _check_scan(rig)})


async def _check_scan(rig: Rig) -> list[CheckResult]:
    """Take one scan at each burst frequency. In a sweep, the name of each result ends with its frequency."""
    results = []
    for _ in range(rig.frequency_count):
        scan = await rig.array.scan()
        suffix = (
            f" at {scan.frequency_hz / 1e3:g} kHz" if rig.frequency_count > 1 and scan.frequency_hz else ""
        )
        detail = (
            f"{len(scan.paths)} paths of {scan.signals.shape[1]} points at {scan.sample_rate_hz / 1e6:g} MHz"
        )
        results.append(CheckResult(f"array{suffix}", True, detail))
        results += _check_paths(scan, "" if rig.is_file_based else " V", suffix)
    return results


def _check_paths(scan: Scan, unit: str, name_suffix: str) -> Iterator[CheckResult]:
    faults = find_record_faults(demodulate_scans([scan], None))
    for path, signal in zip(scan.paths, scan.signals, strict=True):
        path_faults = [str(fault) for fault in faults if path in fault.paths]
        detail = "; ".join([f"peak {abs(signal).max():.3g}{unit}", *path_faults])
        yield CheckResult(f"path {path}{name_suffix}", not path_faults, detail)


async def _check_frame(frame: LoadFrame, config: Config) -> list[CheckResult]:
    await frame.connect()
    try:
        status = await frame.status()
    except NoNewFileError as error:
        return [CheckResult("frame", None, str(error))]
    detail = (
        f"{status.load_kn:z.2f} kN, {status.position_mm:z.3f} mm, {'moving' if status.moving else 'at rest'}"
    )
    detail += f", in {status.control} control" if status.control else f", cycle {status.cycle}"
    results = [
        CheckResult("frame", not status.fault, f"{status.fault}; {detail}" if status.fault else detail)
    ]
    if config.limits and (
        violation := LimitChecker(config.limits, status.position_mm).find_violation(status)
    ):
        results.append(CheckResult("limits", False, violation.detail))
    if config.fatigue and status.control and not status.fault:
        try:
            require_ready_to_move(status)
        except InstrumentError as error:
            results.append(CheckResult("arming", None, str(error)))
    return results


async def _check_camera(camera: Camera) -> list[CheckResult]:
    await camera.connect()
    image = await camera.capture()
    pixels, scale = image.pixels, f"{image.mm_per_px:g} mm a pixel" if image.mm_per_px else "no scale"
    size = f"{pixels.shape[1]} x {pixels.shape[0]} pixels"
    return [CheckResult("camera", True, f"{size}, grey levels {pixels.min()} to {pixels.max()}, {scale}")]


def _check_data_directory(config: Config, is_running: bool) -> list[CheckResult]:
    directory = config.data_dir
    existing_path = next(path for path in (directory, *directory.parents) if path.exists())
    if not (existing_path.is_dir() and os.access(existing_path, os.W_OK | os.X_OK)):
        raise InputError(f"{existing_path}: is not a writable directory")
    free_gb = shutil.disk_usage(existing_path).free / 1e9
    directory_detail = str(directory) if existing_path == directory else f"{directory}, to be created"
    disk_detail = (
        f"{free_gb:.1f} GB; this check requires {MIN_FREE_GB:g} GB, "
        f"and old scans may be deleted below store.free_mb ({config.store.free_mb:g} MB)"
    )
    results = [
        CheckResult("data folder", True, directory_detail),
        CheckResult("free disk", free_gb >= MIN_FREE_GB, disk_detail),
    ]
    if not is_running and ArmedMarkerFile(directory).exists():
        results.append(
            CheckResult("armed", False, "the last test's stop was never confirmed: run `lambwatch stop`")
        )
    return results


async def _check_broker(config: Config, is_running: bool) -> list[CheckResult]:
    if config.mqtt.address is not None:
        return await probe_broker(config, is_running)
    port = config.mqtt.embedded_port
    is_available = is_running or find_free_port(port) is not None
    detail = f"embedded, on port {port}" if port else "embedded, on any free port"
    return [CheckResult("broker", is_available, detail if is_available else f"{detail}, which is in use")]


def _check_label_list(name: str, path: Path) -> list[CheckResult]:
    sizes_mm = [
        label.crack_mm for label in LabelList.from_file(path, is_prior=name == "prior").read_all_labels()
    ]
    if not sizes_mm:
        raise InputError(f"{path}: none of its specimens has a usable baseline")
    detail = f"{path}: {len(sizes_mm)} inspections, from {min(sizes_mm):g} to {max(sizes_mm):g} mm"
    return [CheckResult(name, True, detail)]


def _check_limits(config: Config) -> Iterator[CheckResult]:
    if limits := config.limits:
        detail = f"{limits.min_load_kn:g} to {limits.max_load_kn:g} kN"
        if config.fatigue:
            detail += "; the test is {:g} to {:g} kN".format(*config.fatigue.overall_range_kn)
        yield CheckResult("load limits", True, detail)
        yield CheckResult("travel limit", True, f"{limits.travel_mm:g} mm either way")
    detail = f"warning at {config.alarms.warning_mm:g} mm, critical at {config.alarms.critical_mm:g} mm"
    if config.model.calibration or config.model.prior or config.layout.crack_sites:
        yield CheckResult("crack limits", True, detail)
    else:
        yield CheckResult(
            "crack limits", None, f"{detail}; but with no calibration or prior, cracks get no size"
        )
    if config.fatigue:
        yield from (CheckResult("sequence", False, problem) for problem in find_sequence_problems(config))
        yield from (CheckResult("arming", None, problem) for problem in config.list_arm_rejection_reasons())
