"""Measures the latency of the frame's stop command while the analysis is saturated.

    python benchmarks/stop_latency.py [--trials N]

The Instron driver polls at its default interval, over a socket to a simulated controller in another process.
The pipeline thread classifies and stores scans continuously, and a second thread refits continuously.
Times are wall-clock times until the controller receives the stop command. The exit status is 1 if the
maximum latency from detection exceeds the target.
"""

import argparse
import asyncio
import logging
import multiprocessing
import os
import random
import signal
import statistics
import sys
import tempfile
import threading
import time
from contextlib import closing
from multiprocessing.connection import Connection
from pathlib import Path

from threadpoolctl import threadpool_limits

from lambwatch.daemon.common.clock import Moment, SystemClock
from lambwatch.daemon.config import MonitorConfig
from lambwatch.daemon.config.acquisition import LimitsConfig
from lambwatch.daemon.pipeline.inspection import InspectionRecord, demodulate_scans
from lambwatch.daemon.pipeline.label_import import LabelList, synchronize_label_lists
from lambwatch.daemon.pipeline.processor import InspectionResult, Pipeline
from lambwatch.daemon.rig.simulator_config import AMPLITUDE_KN, MEAN_KN, write_prior
from lambwatch.daemon.runtime.lifecycle import start_monitor
from lambwatch.daemon.runtime.monitor import Monitor
from lambwatch.daemon.safety.frame_poller import FramePoller
from lambwatch.daemon.safety.limits import LimitChecker
from lambwatch.daemon.safety.stop_guard import StopGuard
from lambwatch.daemon.safety.stop_reason import StopCause
from lambwatch.daemon.store import Store
from lambwatch.drivers.frame import Block, Permit
from lambwatch.drivers.instron import InstronFrame
from lambwatch.drivers.link import LinkSettings
from lambwatch.models.assessment.assessor import Assessor, AssessorSettings
from lambwatch.models.assessment.labels import Label
from lambwatch.simulators import Specimen, WaveSimulator
from lambwatch.simulators.actuator import ControllerQuirks
from lambwatch.simulators.wire import serve_rig

TARGET_LATENCY_S = 0.25
POLL_INTERVAL_S = 0.2
STOP_COMMAND = "C200,0"
BASELINE_INSPECTION_COUNT = 6
CAUSES_BY_EVENT = {
    "critical crack": StopCause.CRITICAL,
    "broken specimen": StopCause.BROKEN,
    "overload": StopCause.LIMIT,
    "SIGTERM": StopCause.REQUESTED,
    "exception": StopCause.ERROR,
}
LIMITS = LimitsConfig(min_load_kn=-50, max_load_kn=22, travel_mm=2)


async def serve_frames(connection: Connection) -> None:
    """Serve a new simulated frame for each trial.

    A trial sends the frame's address, receives the event's name, sends the event's time, waits for the trial
    to end, and sends the stop command's arrival time. Both processes read the same monotonic clock.
    """
    while True:
        async with serve_rig(Specimen(), quirks=ControllerQuirks(setpoint_gap_s=0)) as rig:
            connection.send(rig.addresses["load_frame"])
            event_name = await asyncio.to_thread(connection.recv)
            rig.frame.advance()
            event_time_s = time.monotonic()
            if event_name == "broken specimen":
                rig.specimen.crack_mm = 40
            elif event_name == "overload":
                rig.frame.actuator.ramp(25, 0)
            connection.send(event_time_s)
            await asyncio.to_thread(connection.recv)
            connection.send(
                next(
                    time_s for time_s, line in rig.frame.log if time_s > event_time_s and line == STOP_COMMAND
                )
            )


def run_controller_process(connection: Connection) -> None:
    asyncio.run(serve_frames(connection))


def simulate_record(simulator: WaveSimulator, crack_mm: float) -> InspectionRecord:
    simulator.specimen.load_kn = MEAN_KN
    simulator.specimen.crack_mm = crack_mm
    simulator.new_inspection()
    return InspectionRecord((simulator.scan(),), 0, MEAN_KN)


async def start_cycling(link_settings: LinkSettings) -> None:
    """Start a long block of cycles, through a separate connection with no command pacing."""
    frame = InstronFrame(link_settings, pace_s=0, counter_wait_s=0)
    await frame.connect()
    await frame.arm()
    await frame.ramp(MEAN_KN, 0.001)
    await asyncio.sleep(0.01)
    await frame.cycle(Block(10**6, AMPLITUDE_KN, 5))
    await frame.close()


async def run_trial(
    event_name: str,
    connection: Connection,
    monitor: Monitor,
    pipeline: Pipeline,
    cracked_record: InspectionRecord,
) -> tuple[float, float]:
    """Return the seconds until the stop command from the event's detection, and from the event itself."""
    link_settings = LinkSettings(await asyncio.to_thread(connection.recv), timeout_s=10)
    await start_cycling(link_settings)
    frame, clock = InstronFrame(link_settings), SystemClock()
    await frame.arm(Permit.STOP)
    poller = FramePoller(frame, monitor, clock)
    guard = StopGuard(frame, poller, LimitChecker(LIMITS, 0, 20, (2, 20)), clock)
    times_s: dict[str, float] = {}
    is_crack_pending = False

    def record_stop_detection(_: object) -> None:
        if guard.stops:
            times_s.setdefault("detection", time.monotonic())

    def process_and_time_inspection(
        record: InspectionRecord, received_at: Moment | None = None
    ) -> InspectionResult:
        result = Pipeline.process_inspection(pipeline, record, received_at)
        if record is cracked_record:
            times_s["detection"] = time.monotonic()
        return result

    def stop_if_critical(result: InspectionResult) -> None:
        nonlocal is_crack_pending
        if is_crack_pending and result.state.state == "critical":
            is_crack_pending = False
            guard.request_stop(StopCause.CRITICAL, event_name)

    async def trigger_event() -> None:
        nonlocal is_crack_pending
        await poller.wait_for_status()
        # Randomize the event's phase relative to the polls.
        await asyncio.sleep(random.uniform(0, 2 * POLL_INTERVAL_S))
        connection.send(event_name)
        times_s["event"] = connection.recv()
        if event_name == "critical crack":
            is_crack_pending = True
            monitor.inspections.submit_inspection(cracked_record)
        elif event_name in ("SIGTERM", "exception"):
            times_s["event"] = times_s["detection"] = time.monotonic()
            if event_name == "exception":
                raise RuntimeError("injected by the benchmark")
            os.kill(os.getpid(), signal.SIGTERM)
        await asyncio.Event().wait()

    poller.listeners.append(record_stop_detection)
    asyncio.get_running_loop().add_signal_handler(
        signal.SIGTERM, guard.request_stop, StopCause.REQUESTED, event_name
    )
    pipeline.process_inspection = process_and_time_inspection
    monitor.inspections.add_result_listener(stop_if_critical)
    polling_task = asyncio.create_task(poller.run(POLL_INTERVAL_S))
    await guard.run_supervised(trigger_event)
    polling_task.cancel()
    await frame.close()
    assert guard.stops[0].cause is CAUSES_BY_EVENT[event_name], guard.stops
    connection.send(None)
    stop_time_s = await asyncio.to_thread(connection.recv)
    return stop_time_s - times_s["detection"], stop_time_s - times_s["event"]


def format_latencies(latencies_s: tuple[float, ...]) -> str:
    return f"{1e3 * statistics.median(latencies_s):14.0f}{1e3 * max(latencies_s):8.0f}"


async def measure_latencies(connection: Connection, directory: Path, trial_count: int) -> float:
    """Print each event's latencies, and return the maximum from detection, in seconds."""
    simulator, stop_event = WaveSimulator(Specimen()), threading.Event()
    prior = LabelList.from_file(write_prior(directory / "rig.toml", 0), is_prior=True)
    with closing(Store(directory / "data", "run", create=True)) as store:
        pipeline = Pipeline(MonitorConfig(), store, SystemClock())
        synchronize_label_lists(pipeline, [prior])
        for _ in range(BASELINE_INSPECTION_COUNT):
            pipeline.process_and_commit(simulate_record(simulator, 0))
        undamaged_record, cracked_record = simulate_record(simulator, 0), simulate_record(simulator, 14)
        labels = [
            Label(str(crack_mm), demodulate_scans(record.scans, None), record.conditions, crack_mm)
            for crack_mm in range(0, 16, 2)
            for record in [simulate_record(simulator, crack_mm)]
        ]

        def refit_until_stopped() -> None:
            while not stop_event.is_set():
                Assessor(AssessorSettings(), labels).get_sizing_model()

        async with start_monitor(pipeline, publish=False) as monitor:

            async def submit_until_stopped() -> None:
                while not stop_event.is_set():
                    await monitor.inspections.submit_inspection(undamaged_record)

            producers = [submit_until_stopped() for _ in range(3)]
            background_load = asyncio.gather(*producers, asyncio.to_thread(refit_until_stopped))
            print(f"{'ms to the stop command':24}{'from detection':>22}{'from the event':>22}")
            print(f"{'':24}{'median':>14}{'max':>8}{'median':>14}{'max':>8}")
            max_latency_s = 0.0
            try:
                for event_name in CAUSES_BY_EVENT:
                    results = [
                        await run_trial(event_name, connection, monitor, pipeline, cracked_record)
                        for _ in range(trial_count)
                    ]
                    from_detection_s, from_event_s = zip(*results, strict=True)
                    cells = format_latencies(from_detection_s) + format_latencies(from_event_s)
                    print(f"{event_name:24}{cells}", flush=True)
                    max_latency_s = max(max_latency_s, *from_detection_s)
            finally:
                stop_event.set()
                await background_load
        print(f"{store.get_last_seq()} scans were classified during the trials")
    return max_latency_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--trials", type=int, default=8, help="trials per event")
    trial_count = parser.parse_args().trials
    logging.disable()
    parent_connection, child_connection = multiprocessing.Pipe()
    controller_process = multiprocessing.get_context("spawn").Process(
        target=run_controller_process, args=[child_connection], daemon=True
    )
    controller_process.start()
    with tempfile.TemporaryDirectory() as directory, threadpool_limits(1):
        max_latency_s = asyncio.run(measure_latencies(parent_connection, Path(directory), trial_count))
    controller_process.kill()
    print(f"Maximum from detection: {1e3 * max_latency_s:.0f} ms; target: {1e3 * TARGET_LATENCY_S:.0f} ms")
    sys.exit(1 if max_latency_s > TARGET_LATENCY_S else 0)


if __name__ == "__main__":
    main()
