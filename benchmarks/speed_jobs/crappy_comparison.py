"""Compares throughput with Crappy: frames pass through a lossy queue to one RMSD for each path.

There is no store, model or broker. Each side's result is its highest rate with under 1% lost.
Crappy has a process for each end. lambwatch runs as in the daemon, and also band-passes each frame
and aligns it on the drive signal.
"""

import asyncio
import itertools
import multiprocessing
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from lambwatch.daemon.common.clock import Moment, SystemClock
from lambwatch.daemon.pipeline.inspection import InspectionRecord, demodulate_scans
from lambwatch.daemon.runtime.inspection_queue import InspectionQueue, QueuedInspection
from lambwatch.models.waves.envelope import find_first_arrival
from lambwatch.models.waves.indices import compute_damage_indices
from lambwatch.simulators import Specimen, WaveSimulator

TRIAL_DURATION_S = 1.5
FORK = multiprocessing.get_context("fork")


def compare_with_crappy(_):
    simulator = WaveSimulator(Specimen(), samples=8000)
    scans = [simulator.scan() for _ in range(8)]
    crappy_rate = find_max_rate(partial(run_in_child_process, run_crappy_trial, scans))
    lambwatch_rate = find_max_rate(partial(run_lambwatch_trial, scans))
    yield (
        lambwatch_rate >= 2 * crappy_rate,
        f"{lambwatch_rate:,.0f} frames a second against Crappy's {crappy_rate:,.0f}: "
        f"{lambwatch_rate / crappy_rate:.1f}x",
    )
    sent_count, processed_count, elapsed_s = run_in_child_process(run_crappy_trial, scans, None)
    yield (
        None,
        (
            f"unpaced, Crappy processes {processed_count / elapsed_s:,.0f} a second "
            f"and loses {1 - processed_count / sent_count:.0%}"
        ),
    )


def find_max_rate(trial):
    """Return the highest rate with under 1% lost. All are tried, since a stall can spoil a low one."""
    trials = [trial(float(rate)) for rate in np.geomspace(2000, 16_000, 23)]
    return max(
        processed_count / elapsed_s
        for sent_count, processed_count, elapsed_s in trials
        if processed_count > 0.99 * sent_count
    )


def run_lambwatch_trial(scans, rate):
    baseline, rmsds = demodulate_scans(scans[:1], None), []
    first_arrival_window = find_first_arrival(baseline.values, baseline.noise_variance)

    def drain_queue(queue):
        for queued_item in queue.take_all():
            scan = demodulate_scans(queued_item.record.scans, None)
            rmsds.append(
                compute_damage_indices(
                    scan.values, baseline.values, first_arrival_window, scan.frequency_hz
                ).rmsd
            )

    async def produce_frames():
        clock, queue, loop = SystemClock(), InspectionQueue(), asyncio.get_running_loop()
        worker, start_time_s, sent_count = (
            ThreadPoolExecutor(1),
            time.perf_counter(),
            0,
        )
        while (elapsed_s := time.perf_counter() - start_time_s) < TRIAL_DURATION_S:
            while sent_count < elapsed_s * rate:
                record, sent_count = InspectionRecord((scans[sent_count % len(scans)],)), sent_count + 1
                queue.put_item(QueuedInspection(record, Moment.now(clock), loop.create_future()))
            drain_future = loop.run_in_executor(worker, drain_queue, queue)
            await asyncio.sleep(0.002)
        await drain_future
        worker.shutdown()
        return sent_count, len(rmsds), time.perf_counter() - start_time_s

    return asyncio.run(produce_frames())


def run_crappy_trial(scans, rate):
    import crappy

    frames, baseline = itertools.cycle([scan.signals for scan in scans]), scans[0].signals
    power, sent_count, processed_count = (baseline**2).sum(axis=1), FORK.RawValue("q"), FORK.RawValue("q")

    class Source(crappy.Block):
        def loop(self):
            if time.time() - self.t0 < TRIAL_DURATION_S:
                self.send({"frame": next(frames)})
                sent_count.value += 1
            else:
                time.sleep(0.2)
                self.stop()

    class Rmsd(crappy.Block):
        def loop(self):
            if data := self.recv_data():
                change = data["frame"] - baseline
                processed_count.value += len(np.sqrt(np.einsum("pt,pt->p", change, change) / power)) > 0

    source, sink = Source(), Rmsd()
    source.freq, sink.freq = rate, None
    crappy.link(source, sink)
    crappy.start(log_level=None, no_raise=True)
    return sent_count.value, processed_count.value, TRIAL_DURATION_S


def run_in_child_process(trial, *arguments):
    """Run `trial` in a child process, since Crappy can start only once in each."""
    receiver, sender = FORK.Pipe()
    process = FORK.Process(target=lambda: sender.send(trial(*arguments)))
    process.start()
    sender.close()
    result = receiver.recv()
    process.join()
    return result
