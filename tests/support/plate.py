"""A simulated plate that tests can inspect in any state."""

import numpy as np

from lambwatch.daemon.pipeline.inspection import InspectionRecord, Measurement, demodulate_scans
from lambwatch.models.assessment.labels import Label
from lambwatch.simulators import Faults, Specimen, WaveSimulator


class SimulatedPlate:
    def __init__(self, seed=0, **options):
        self.specimen = Specimen(seed)
        self.waves = WaveSimulator(self.specimen, seed, **options)

    def create_inspection(self, crack_mm=0.0, *, celsius=20.0, load_kn=0.0, label=False, repeats=1, **faults):
        """Set the plate's state and return an inspection of it. `faults` are the arguments of `Faults`."""
        specimen = self.specimen
        specimen.crack_mm, specimen.temperature_c, specimen.load_kn = crack_mm, celsius, load_kn
        self.waves.faults = Faults(**faults)
        self.waves.new_inspection()
        scans = tuple(self.waves.scan() for _ in range(repeats))
        return InspectionRecord(scans, None, load_kn, Measurement(crack_mm) if label else None)

    def acquire_envelopes(self, crack_mm=0.0, **state):
        """Return the envelopes and conditions of one inspection."""
        record = self.create_inspection(crack_mm, **state)
        return demodulate_scans(record.scans, None), record.conditions

    def create_labels(self, sizes, source=None, **state):
        """Return a label for each crack size in `sizes`."""
        return [
            Label(f"{source}{index}", *self.acquire_envelopes(crack_mm, **state), crack_mm, source=source)
            for index, crack_mm in enumerate(sizes)
        ]

    def write_scan(self, path, crack_mm=0.0, **state):
        """Write one scan to `path` as waveform CSV."""
        (scan,) = self.create_inspection(crack_mm, **state).scans
        columns = [np.arange(scan.signals.shape[1]) / scan.sample_rate_hz, scan.drive[0], *scan.signals]
        header = ",".join(["time", "drive", *scan.paths])
        np.savetxt(path, np.transpose(columns), "%.6e", ",", header=header, comments="")

    def write_scan_list(self, path, sizes, labelled=True):
        """Write a scan for each crack size, and a scan list of them at `path`. Returns `path`."""
        rows = ["file,crack_mm"]
        for index, crack_mm in enumerate(sizes):
            self.write_scan(path.with_name(f"{path.stem}{index}.csv"), crack_mm)
            rows.append(f"{path.stem}{index}.csv,{crack_mm if labelled else ''}")
        path.write_text("\n".join(rows) + "\n")
        return path
