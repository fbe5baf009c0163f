import csv
import math

import numpy as np
import pytest

from lambwatch.daemon.pipeline.inspection import demodulate_scans
from lambwatch.drivers.scan_list import read_inspection, read_scan_list
from lambwatch.models.waves.baseline import Baseline
from lambwatch.models.waves.compensation import Conditions
from lambwatch.models.waves.imaging import compute_damage_image
from lambwatch.simulators import Faults, Plate, Specimen, WaveSimulator

LAYOUTS = {
    "default": Plate(),
    "off-centre": Plate(hole_mm=(55.0, 100.0)),
    "leftwards": Plate(hole_mm=(95.0, 160.0), crack_angle_deg=180.0),
    "uneven": Plate(
        width_mm=220.0,
        length_mm=280.0,
        hole_mm=(120.0, 150.0),
        actuators_mm=((50.0, 60.0), (115.0, 45.0), (175.0, 70.0)),
        sensors_mm=((45.0, 215.0), (95.0, 235.0), (140.0, 225.0), (185.0, 210.0)),
    ),
}


def build_baseline(scans):
    baseline = Baseline.from_scan(scans[0], Conditions())
    for scan in scans[1:]:
        baseline = baseline.add_undamaged_scan(scan, Conditions())
    return baseline


def compute_image(baseline, scan, plate, element_count=None):
    positions = {str(n): point for n, point in enumerate(plate.elements_mm[:element_count], 1)}
    corner = np.array([plate.width_mm, plate.length_mm])
    return compute_damage_image(
        baseline.compare_scan(scan, Conditions()).scan, scan.paths, positions, np.zeros(2), corner
    )


def compute_error_mm(image, plate, crack_mm):
    """Return the distance from the image's peak to the middle of the crack."""
    offset_mm = math.cos(math.radians(plate.crack_angle_deg)) * (plate.hole_radius_mm + crack_mm / 2)
    return math.dist(image.peak_mm, (plate.hole_mm[0] + offset_mm, plate.hole_mm[1]))


def create_scanner(plate):
    specimen = Specimen(7, plate)
    simulator = WaveSimulator(specimen, 7)

    def acquire_scan(crack_mm=0.0, celsius=20.0, **faults):
        specimen.crack_mm, specimen.temperature_c, simulator.faults = crack_mm, celsius, Faults(**faults)
        simulator.new_inspection()
        return demodulate_scans([simulator.scan()], None)

    return acquire_scan


def test_damage_image_full_wave_simulation_peaks_at_notch(data):
    with (data / "plate" / "growth_truth.csv").open() as file:
        size_by_cycle = {int(row["cycle"]): float(row["crack_mm"]) for row in csv.DictReader(file)}
    scans = [
        (size_by_cycle[entry.cycle], demodulate_scans(read_inspection(entry), None))
        for entry in read_scan_list(data / "plate" / "growth.csv")
        if not 0 < size_by_cycle[entry.cycle] < 6
    ]
    baseline, plate = build_baseline([scan for size, scan in scans if size == 0]), Plate()
    errors_mm = [
        compute_error_mm(compute_image(baseline, scan, plate), plate, size) for size, scan in scans if size
    ]
    assert len(errors_mm) > 20
    assert max(errors_mm) < 15


@pytest.mark.parametrize("plate", LAYOUTS.values(), ids=LAYOUTS)
def test_damage_image_other_layouts_and_temperatures_locates_crack(plate):
    scan = create_scanner(plate)
    baseline = build_baseline([scan() for _ in range(3)])
    for crack_mm, celsius in ((6, 20), (10, 30), (18, 12)):
        assert compute_error_mm(compute_image(baseline, scan(crack_mm, celsius), plate), plate, crack_mm) < 15


def test_damage_image_dead_element_locates_crack():
    plate, scan = Plate(), create_scanner(Plate())
    baseline = build_baseline([scan() for _ in range(3)])
    assert compute_error_mm(compute_image(baseline, scan(8, dead=[1]), plate), plate, 8) < 15


def test_damage_image_too_few_paths_returns_none():
    plate, scan = Plate(), create_scanner(Plate())
    baseline = build_baseline([scan() for _ in range(3)])
    assert compute_image(baseline, scan(8), plate, element_count=4) is None
