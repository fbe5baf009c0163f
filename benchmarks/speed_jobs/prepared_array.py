"""A plug-in PZT array that serves scans from memory, so that a benchmark measures only the daemon."""

import asyncio
import time
from dataclasses import replace

import numpy as np

from lambwatch.daemon.rig.simulator_config import MEAN_KN
from lambwatch.drivers.errors import EndOfRecording
from lambwatch.simulators import Specimen, WaveSimulator

MAX_PREPARED_SCANS = 1000
"""They take 320 MB. A longer run repeats each group of `GROUP_LENGTH` scans."""
GROUP_LENGTH = 20
UNDAMAGED_FRACTION = 0.25
MAX_CRACK_MM = 12


def simulate_scans(crack_sizes_mm, sample_count, seed=0):
    """Yield the scan of a separate inspection for each crack size."""
    specimen = Specimen()
    specimen.load_kn = MEAN_KN
    simulator = WaveSimulator(specimen, seed, samples=sample_count)
    for specimen.crack_mm in crack_sizes_mm:
        simulator.new_inspection()
        # The daemon expects measured scans from a plug-in, and rejects a change of origin.
        yield replace(simulator.scan(), simulated=False)


class PreparedArray:
    """Returns `scan_count` scans of a growing crack at `scans_per_s`, and then ends the run."""

    def __init__(self, acquisition, *, scans_per_s, scan_count):
        progress = np.linspace(0, 1, min(scan_count, MAX_PREPARED_SCANS))
        crack_sizes_mm = np.interp(progress, [UNDAMAGED_FRACTION, 1], [0, MAX_CRACK_MM]).tolist()
        self._scans = list(simulate_scans(crack_sizes_mm, acquisition.points))
        self._scans_per_s = scans_per_s
        self._scan_count = scan_count
        self._scan_index = 0
        self._start_time_s = 0.0

    async def connect(self):
        self._start_time_s = time.monotonic()

    async def scan(self):
        scan_index = self._scan_index
        if scan_index == self._scan_count:
            raise EndOfRecording(f"all {self._scan_count} prepared scans were served")
        self._scan_index += 1
        if (delay_s := self._start_time_s + scan_index / self._scans_per_s - time.monotonic()) > 0:
            await asyncio.sleep(delay_s)
        group_index = scan_index * len(self._scans) // self._scan_count // GROUP_LENGTH
        return self._scans[group_index * GROUP_LENGTH + scan_index % GROUP_LENGTH]

    async def close(self):
        pass
