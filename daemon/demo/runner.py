"""Assembles and runs the demo. In a data directory that has been used, it resumes the stored test."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, aclosing, closing
from dataclasses import dataclass
from pathlib import Path

from lambwatch.daemon.common.clock import Clock
from lambwatch.daemon.config import MonitorConfig
from lambwatch.daemon.config.dic import DicConfig
from lambwatch.daemon.demo.rig_process import run_rig_process
from lambwatch.daemon.demo.sequencer import DemoSequencer
from lambwatch.daemon.demo.simulated_rig import DemoRig
from lambwatch.daemon.errors import InputError
from lambwatch.daemon.imaging.dic_stage import run_dic_stage
from lambwatch.daemon.messages.core import StateMessage
from lambwatch.daemon.messages.dic import DicMessage
from lambwatch.daemon.pipeline.inspection import InspectionRecord
from lambwatch.daemon.pipeline.preprocessing import preprocess_record
from lambwatch.daemon.pipeline.processor import InspectionResult, Pipeline
from lambwatch.daemon.pipeline.warmup import configure_low_latency_runtime, warm_up_kernels
from lambwatch.daemon.rig.simulator_config import MEAN_KN
from lambwatch.daemon.runtime.lifecycle import start_monitor
from lambwatch.daemon.safety.stop_reason import StopCause
from lambwatch.daemon.store import Store
from lambwatch.daemon.store.settings import define_json_setting
from lambwatch.daemon.web.dashboard import serve_dashboard
from lambwatch.models.assessment.labels import Label

_DEFAULT_SCAN_COUNT = 100
_MIN_SCAN_COUNT = 50
_DEFAULT_SAMPLE_COUNT = 4000
_FIXED_RATE_SAMPLE_COUNT = 8000
_GROWTH_PAST_CRITICAL_MM = 2.0
_IMAGE_DRAIN_TIMEOUT_S = 1.0


@dataclass(frozen=True)
class _DemoSetup:
    """What a resumed test must keep. The field names are those in the store."""

    seed: int
    samples: int


_DEMO_SETUP = define_json_setting("demo", _DemoSetup)


@dataclass(frozen=True)
class DemoOptions:
    """The options of `lambwatch demo`. Without `data_directory` the store is temporary."""

    duration_s: float = 60.0
    seed: int | None = None
    data_directory: Path | None = None
    scans_per_s: float | None = None


@dataclass(frozen=True)
class DemoUpdate:
    """What the demo displays after one inspection."""

    result: InspectionResult
    true_crack_mm: float
    dic_message: DicMessage | None
    """The result of the latest image that has been measured."""
    completed_fraction: float
    mqtt_description: str
    """The broker's address and the topic filter."""
    dashboard_url: str | None


async def run_demo(options: DemoOptions, config: MonitorConfig, clock: Clock) -> AsyncGenerator[DemoUpdate]:
    """Run the simulated fatigue test, and yield an update for each stored inspection."""
    async with AsyncExitStack() as stack:
        store = stack.enter_context(closing(Store(options.data_directory, "demo", create=True)))
        rig = _create_rig(store, options, config)
        batches = await stack.enter_async_context(run_rig_process(rig))
        pipeline = await asyncio.to_thread(_create_pipeline, config, store, clock, rig)
        monitor = await stack.enter_async_context(start_monitor(pipeline, any_broker_port=True))
        dashboard_url = await stack.enter_async_context(
            serve_dashboard(monitor, store, clock, require_port=True)
        )
        dic_stage = await stack.enter_async_context(
            run_dic_stage(DicConfig(), monitor, store, _IMAGE_DRAIN_TIMEOUT_S)
        )
        assert monitor.broker
        assert dic_stage
        mqtt_description = f"{monitor.broker.address}  {config.topic_prefix}/#"
        for instrument in ("frame", "array", "camera"):
            monitor.status.report_instrument_health(instrument, None)
        configure_low_latency_runtime()
        sequencer = DemoSequencer(rig, monitor, dic_stage, clock, has_fixed_rate=bool(options.scans_per_s))
        results = await stack.enter_async_context(aclosing(sequencer.run_inspections(batches)))
        result = None
        async for item, result in results:
            yield DemoUpdate(
                result=result,
                true_crack_mm=item.true_crack_mm,
                dic_message=dic_stage.latest_message,
                completed_fraction=item.scan_number / rig.scan_count,
                mqtt_description=mqtt_description,
                dashboard_url=dashboard_url,
            )
        if result:
            cause = StopCause.CRITICAL if result.state.state == "critical" else StopCause.LAST_CYCLE
            detail = f"{cause.value}: the simulated frame has stopped, at cycle {result.state.cycle}"
            monitor.status.record_action("test ended", cause=cause.value, detail=detail)


def _create_rig(store: Store, options: DemoOptions, config: MonitorConfig) -> DemoRig:
    """Create the rig. A resumed test keeps its stored seed and record length."""
    sample_count = _FIXED_RATE_SAMPLE_COUNT if options.scans_per_s else _DEFAULT_SAMPLE_COUNT
    setup = store.get_setting(_DEMO_SETUP) or _DemoSetup(options.seed or 0, sample_count)
    if options.seed not in (None, setup.seed):
        raise InputError(
            f"{options.data_directory}: the stored test has seed {setup.seed}, not {options.seed}; "
            "pass that seed or a new --data-dir"
        )
    with store.transaction():
        store.set_setting(_DEMO_SETUP, setup)
    scan_count = _DEFAULT_SCAN_COUNT
    if options.scans_per_s:
        scan_count = max(round(options.scans_per_s * options.duration_s), _MIN_SCAN_COUNT)
    last_state = store.get_last_state_json()
    return DemoRig(
        seed=setup.seed,
        sample_count=setup.samples,
        scan_count=scan_count,
        duration_s=options.duration_s,
        final_crack_mm=config.alarms.critical_mm + _GROWTH_PAST_CRITICAL_MM,
        resume_after_cycle=(StateMessage.model_validate_json(last_state).cycle or 0) if last_state else -1,
    )


def _create_pipeline(config: MonitorConfig, store: Store, clock: Clock, rig: DemoRig) -> Pipeline:
    warm_up_kernels(has_crack_sites=bool(config.layout.crack_sites))
    pipeline = Pipeline(config, store, clock)
    if not pipeline.model.assessor.has_prior:
        pipeline.model.import_labels(_create_prior_labels(rig))
    return pipeline


def _create_prior_labels(rig: DemoRig) -> list[Label]:
    labels = []
    for crack_mm, scan in rig.generate_prior_scans():
        preprocessed = preprocess_record(InspectionRecord((scan,), load_kn=MEAN_KN), None)
        label_id = f"simulation-{crack_mm:g}"
        labels.append(
            Label(label_id, preprocessed.envelopes, preprocessed.conditions, crack_mm, source="simulation")
        )
    return labels
