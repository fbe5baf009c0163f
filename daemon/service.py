"""The entry point of `lambwatch run`: it starts the store, the pipeline and the acquisition."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import closing, nullcontext
from dataclasses import replace
from functools import partial

from lambwatch.daemon.acquisition.preconditions import require_unfinished_test
from lambwatch.daemon.acquisition.runner import run_acquisition
from lambwatch.daemon.common.clock import Clock
from lambwatch.daemon.common.sd_notify import notify_systemd
from lambwatch.daemon.config import Config
from lambwatch.daemon.config.ingest import NetworkArrayConfig
from lambwatch.daemon.errors import DaemonError, InputError
from lambwatch.daemon.imaging.dic_stage import run_dic_stage
from lambwatch.daemon.imaging.hidden_crack.stage import run_hidden_crack_stage
from lambwatch.daemon.ingest.runner import ScanIngest
from lambwatch.daemon.inputs.input_set import InputSet
from lambwatch.daemon.notify.destination import load_destinations
from lambwatch.daemon.notify.runner import run_notifications
from lambwatch.daemon.pipeline.acquisition_settings import describe_origin_mismatch
from lambwatch.daemon.pipeline.inspection import SettingsMismatchError
from lambwatch.daemon.pipeline.label_import import LabelList, synchronize_label_lists
from lambwatch.daemon.pipeline.processor import Pipeline
from lambwatch.daemon.pipeline.stored_alarms import read_active_alarms
from lambwatch.daemon.pipeline.warmup import configure_low_latency_runtime, warm_up_kernels
from lambwatch.daemon.rig.backends import Rig, create_rig, detect_simulator
from lambwatch.daemon.runtime.lifecycle import Output, start_monitor
from lambwatch.daemon.runtime.wave_model_builder import run_wave_model_builder
from lambwatch.daemon.safety.armed_marker import ArmedMarkerFile, lock_instruments
from lambwatch.daemon.safety.external_stop import stop_frame
from lambwatch.daemon.safety.stop_reason import StopReason
from lambwatch.daemon.sparkplug.config_check import require_protobuf
from lambwatch.daemon.store import Store
from lambwatch.daemon.store.acquisition_progress import StoredCycleCount, load_processed_files
from lambwatch.daemon.web.dashboard import serve_dashboard
from lambwatch.drivers.errors import DriverError

log = logging.getLogger(__name__)


async def run_daemon(
    config: Config, clock: Clock, *, arm: bool = False, start_step: int | None = None
) -> StopReason | None:
    """Run the daemon until it is cancelled, its recordings end, or its fatigue test stops.

    With `arm`, it drives the load frame and returns why the test stopped. Otherwise it returns None.
    `start_step` is the one-based step of `fatigue.sequence` that replaces the stored position.
    """
    with lock_instruments(config.data_dir):
        safety_problem = await _stop_abandoned_frame(config, arm=arm)
        if arm and (arming_problems := config.list_arm_rejection_reasons()):
            raise InputError("\n  ".join(["the frame cannot be armed:", *arming_problems]))
        with closing(Store(config.data_dir, "run", create=True)) as store:
            outputs = await _create_outputs(config, store, clock)
            cycle_count = StoredCycleCount.from_store(store)
            if arm:
                _require_complete_store(store)
                require_unfinished_test(config, store, cycle_count.cycle)
            scan_source = (
                ScanIngest(config.array, config, clock)
                if isinstance(config.array, NetworkArrayConfig)
                else create_rig(config, clock, cycle_count, load_processed_files(store))
            )
            simulated = await detect_simulator(config.array)
            if simulated is None and not store.get_last_seq():
                simulated = True
            log.info("loading the model; the first start after an installation also compiles its kernels")
            pipeline = await asyncio.to_thread(_create_pipeline, config, store, clock, simulated)
            if arm:
                _require_baseline_settings(pipeline)
            if pipeline.headers.simulated:
                log.warning("the scans are simulated: no result describes a real structure")
            return await _monitor_structure(
                config, pipeline, scan_source, outputs, safety_problem, arm=arm, start_step=start_step
            )


async def _monitor_structure(
    config: Config,
    pipeline: Pipeline,
    scan_source: Rig | ScanIngest,
    outputs: Sequence[Output],
    safety_problem: str | None,
    *,
    arm: bool,
    start_step: int | None,
) -> StopReason | None:
    """Run `pipeline` with its servers and inputs, on the scans of `scan_source`."""
    store, clock = pipeline.store, pipeline.clock
    inputs = InputSet(config.inputs, config.mqtt, clock)
    ingest = scan_source if isinstance(scan_source, ScanIngest) else None
    subscribers = [source.subscriber for source in (inputs, ingest) if source and source.subscriber]
    async with (
        ingest.listen() if ingest else nullcontext(),
        start_monitor(pipeline, subscribers, outputs) as monitor,
        inputs.run(monitor.status),
        inputs.count_strain(monitor.jobs, config.forecast.exponent),
        run_wave_model_builder(monitor),
        serve_dashboard(monitor, store, clock),
        run_dic_stage(config.active_dic, monitor, store),
        run_hidden_crack_stage(config.hidden_crack, monitor, store),
    ):
        configure_low_latency_runtime()
        notify_systemd("READY=1")
        if safety_problem:
            monitor.status.report_instrument_health("safety", safety_problem)
        await inputs.wait_for_first_samples()
        if isinstance(scan_source, Rig):
            return await run_acquisition(
                config, replace(scan_source, inputs=inputs), monitor, clock, arm=arm, start_step=start_step
            )
        await scan_source.run(monitor, inputs)
        return None


async def _create_outputs(config: Config, store: Store, clock: Clock) -> list[Output]:
    """Return the notifications and the Sparkplug node, if configured. Raises `InputError` if unusable."""
    outputs: list[Output] = []
    if config.notify:
        destinations = await asyncio.to_thread(load_destinations, config.notify)
        outputs.append(partial(run_notifications, config.notify, destinations, store, clock))
    if config.sparkplug:
        require_protobuf()
        from lambwatch.daemon.sparkplug.edge_node import run_edge_node

        outputs.append(partial(run_edge_node, config.sparkplug, store, clock))
    return outputs


def _require_complete_store(store: Store) -> None:
    """Refuse to arm after a restore or a loss, because the store may lack load cycles and crack growth."""
    for alarm in read_active_alarms(store):
        if alarm.alarm == "data:store":
            raise InputError(
                f"the frame is not armed: {alarm.reason}. Inspect the specimen, and acknowledge data:store"
            )


async def _stop_abandoned_frame(config: Config, *, arm: bool) -> str | None:
    """Stop a frame that the last run left armed, and return the reason for the safety alarm, if any.

    This precedes opening the store and the model, which may be slow or damaged.
    """
    marker = ArmedMarkerFile(config.data_dir)
    if not marker.exists():
        return None
    problem = "the last run ended without stopping the frame that it had armed"
    try:
        return f"{problem}. {await stop_frame(marker, config.frame)}"
    except (DaemonError, DriverError) as error:
        if arm:
            raise
        return f"{problem}, and its stop is not confirmed: {error}, then run `lambwatch stop`"


def _require_baseline_settings(pipeline: Pipeline) -> None:
    try:
        pipeline.acquisition.check_settings(pipeline.model.specimen, pipeline.headers.simulated)
    except SettingsMismatchError as error:
        raise InputError(f"the frame is not armed: {error}") from None


def _create_pipeline(config: Config, store: Store, clock: Clock, simulated: bool | None) -> Pipeline:
    """Load the pipeline, and import the config's calibration and prior. It blocks."""
    warm_up_kernels(has_crack_sites=bool(config.layout.crack_sites))
    pipeline = Pipeline(config, store, clock, simulated=simulated)
    if simulated is not None and pipeline.acquisition.is_store_simulated(pipeline.model.specimen) == (
        not simulated
    ):
        raise InputError(f"{config.data_dir}: {describe_origin_mismatch(simulated)}")
    calibration_path, prior_path = config.model.calibration, config.model.prior
    calibration = LabelList.from_file(calibration_path, is_prior=False) if calibration_path else None
    prior = LabelList.from_file(prior_path, is_prior=True) if prior_path else None
    synchronize_label_lists(pipeline, [label_list for label_list in (calibration, prior) if label_list])
    if calibration:
        pipeline.acquisition.read_calibration_burst(next(iter(calibration.specimens.values())))
    for source, reason in pipeline.model.assessor.get_skipped_sources().items():
        log.warning("the prior %s is not used: %s", source, reason)
    return pipeline
