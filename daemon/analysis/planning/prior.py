"""Writes a simulation as labelled scans, with one scan list for each crack site."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lambwatch.daemon.analysis.planning.layout_file import SimulationJob
from lambwatch.daemon.common.output_files import create_directory, write_csv
from lambwatch.daemon.errors import InputError
from lambwatch.drivers.acellent_writer import write_acellent
from lambwatch.drivers.pzt import Scan
from lambwatch.models.fullwave import PlateResponse

_SAMPLES_PER_PERIOD = 16


@dataclass(frozen=True)
class PriorList:
    """The scan list of one crack site."""

    layout: str
    site: str
    file: str
    scan_count: int
    max_crack_mm: float


def check_pzt_numbers(job: SimulationJob) -> None:
    """Raise `InputError` if a PZT's name is not a number, which the scan files need."""
    for pzt in job.specimen.pzts:
        if not (pzt.name.isascii() and pzt.name.isdigit()):
            raise InputError(f"{job.path}: layout.pzt_mm: a prior needs numbered PZTs, not {pzt.name!r}")


def write_priors(
    output_directory: Path, job: SimulationJob, response: PlateResponse, decay_s: float = math.inf
) -> list[PriorList]:
    """Write `prior.csv` for the first site, `prior-2.csv` for the second, and so on, with their scans.

    Damping reduces their amplitude by a factor of e in `decay_s`. The undamaged records peak at 1.
    """
    sample_rate_hz, names = _SAMPLES_PER_PERIOD * job.burst.frequency_hz, response.pzt_names
    times_s = np.arange(math.ceil(job.settings.duration_s * sample_rate_hz)) / sample_rate_hz
    drive, damping = job.burst.sample(times_s), np.exp(-times_s / decay_s)
    paths = tuple(f"{names[actuator]}-{names[sensor]}" for actuator, sensor in job.pairs)
    undamaged = response.compute_undamaged(job.pairs).sum(axis=0)
    gain = damping / np.abs(damping * response.grid.convolve(undamaged, drive, sample_rate_hz)).max()
    lists = []
    for index, (site_name, sizes_mm) in enumerate(zip(response.site_names, response.sizes_mm, strict=True)):
        scan_directory = f"site-{index + 1}"
        create_directory(output_directory / scan_directory)
        size_count = np.searchsorted(sizes_mm, job.max_prior_crack_mm) + 1
        rows = [
            (f"{scan_directory}/crack_{size_mm:g}_mm.mat", size_mm)
            for size_mm in sizes_mm[:size_count].tolist()
        ]
        changes = response.compute_crack_change(index, job.pairs)[:size_count]
        records = gain * response.grid.convolve(undamaged + changes.sum(axis=1), drive, sample_rate_hz)
        for (file_name, _), signals in zip(rows, records, strict=True):
            scan = Scan(
                paths,
                signals.astype(np.float32),
                drive[None].astype(np.float32),
                sample_rate_hz,
                job.burst.frequency_hz,
                simulated=True,
            )
            write_acellent(output_directory / file_name, scan)
        list_path = output_directory / (f"prior-{index + 1}.csv" if index else "prior.csv")
        write_csv(list_path, ("file", "crack_mm"), rows)
        lists.append(PriorList(str(job.path), site_name, str(list_path), len(rows), rows[-1][1]))
    return lists
