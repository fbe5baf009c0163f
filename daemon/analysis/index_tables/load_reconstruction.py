"""Reconstructs low-fidelity rows of indices at loads that were not scanned."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lambwatch.daemon.analysis.index_tables.index_rows import IndexMethod, InspectionScan
from lambwatch.daemon.analysis.index_tables.table import IndexTable, format_names
from lambwatch.daemon.errors import InputError
from lambwatch.drivers.table import read_table
from lambwatch.models.waves.envelope import average_envelopes
from lambwatch.models.waves.load_response import LoadResponse, PathStrains

_MAX_LOAD_STEPS = 1000
_STRAIN_PER_MICROSTRAIN = 1e-6
_STRAIN_COLUMNS = (
    "actuator_microstrain_per_kn",
    "sensor_microstrain_per_kn",
    "path_microstrain_per_kn",
    "length_mm",
)


def reconstruct_load_rows(
    scans: Sequence[InspectionScan],
    baseline_scans: Sequence[InspectionScan],
    method: IndexMethod,
    step_kn: float,
    strains: PathStrains | None,
) -> tuple[IndexTable, LoadResponse]:
    """Fit the load response of `scans`, and return rows at multiples of `step_kn` and that response.

    The rows span the loads of `scans`, and are relative to the mean of `baseline_scans`. Raises `InputError`
    if `step_kn` is too small or too large for that span.
    """
    loads_kn = [scan.conditions.load_kn or 0.0 for scan in scans]
    reference_kn = float(np.mean([scan.conditions.load_kn or 0.0 for scan in baseline_scans]))
    reference = average_envelopes([scan.envelopes for scan in baseline_scans])
    response = LoadResponse.fit(
        reference, reference_kn, [scan.envelopes for scan in scans], loads_kn, strains
    )
    span_kn = np.ptp(loads_kn)
    if not span_kn / _MAX_LOAD_STEPS <= step_kn <= span_kn:
        raise InputError(
            f"--reconstruct {step_kn:g}: the loads span {span_kn:g} kN, "
            f"so the step must be from {span_kn / _MAX_LOAD_STEPS:g} to {span_kn:g} kN"
        )
    grid_kn = step_kn * np.arange(round(min(loads_kn) / step_kn), round(max(loads_kn) / step_kn) + 1)
    rows = [
        method.compute_raw_row(response.reconstruct_envelopes(load_kn), reference, response.window)
        for load_kn in grid_kn
    ]
    return IndexTable.from_columns(
        "", method.get_column_names(reference.paths), rows, load_kn=grid_kn, is_low_fidelity=True
    ), response


def read_path_strains(path: Path, wave_paths: Sequence[str]) -> PathStrains:
    """Read a `--strains` file, and return its rows in the order of `wave_paths`, such as ``1-4``."""
    table = read_table(path, expect=("path", *_STRAIN_COLUMNS))
    path_names = [name.replace(" ", "") for name in table.get_cells("path")]
    actuator_microstrain, sensor_microstrain, path_microstrain, length_mm = (
        table.parse_numbers(header) for header in _STRAIN_COLUMNS
    )
    table.reject_rows(table.get_column("length_mm"), length_mm <= 0, "is not greater than 0")
    is_duplicate = np.array([path_names.count(name) > 1 for name in path_names])
    table.reject_rows(table.get_column("path"), is_duplicate, "appears more than once")
    if missing_paths := [name for name in wave_paths if name not in path_names]:
        raise InputError(
            f"{path}: has no row for path {format_names(missing_paths)}; "
            f"its paths are {format_names(path_names)}"
        )
    rows = [path_names.index(name) for name in wave_paths]
    return PathStrains(
        _STRAIN_PER_MICROSTRAIN * actuator_microstrain[rows],
        _STRAIN_PER_MICROSTRAIN * sensor_microstrain[rows],
        _STRAIN_PER_MICROSTRAIN * (path_microstrain * length_mm)[rows],
    )


def format_load_response(specimen: str, response: LoadResponse) -> str:
    """Return each path's change of amplitude and arrival time per kN, and any fitted constants, as text."""
    subject = f"the first arrivals of {specimen}" if specimen else "the first arrivals"
    lines = [f"Change in {subject} per kN:"]
    for index, path in enumerate(response.reference.paths):
        gain, delay_ns = response.gain_per_kn[index], 1e3 * response.delay_us_per_kn[index]
        is_fitted = response.window[index].any()
        change = f"{gain:+.3%} in amplitude, {delay_ns:+.2f} ns in arrival time" if is_fitted else "unknown"
        lines.append(f"  {path}  {change}")
    if constants := response.constants:
        phase_text = f"K_phase = {constants.k_phase_us_per_mm:.3g} us/mm"
        if constants.separable:
            lines.append(f"A = {constants.a:.3g}, B = {constants.b:.3g}, {phase_text}")
        else:
            lines.append(f"A + B = {constants.a + constants.b:.3g}, {phase_text}")
            lines.append(
                "A and B are assumed equal: every path has the same ratio of actuator to sensor strain."
            )
    return "\n".join(lines)
