"""Verifies the solver against exact solutions, conservation laws, symmetries and finer meshes."""

from dataclasses import replace

import numpy as np
import pytest

from lambwatch.models.errors import DataError
from lambwatch.models.fullwave import PlateResponse, PlateTheory, simulate_plate, split_specimen
from lambwatch.models.fullwave.planning import find_detectable_sizes
from lambwatch.models.fullwave.plate_theory import Part
from lambwatch.models.fullwave.rayleigh_lamb import find_guided_modes
from lambwatch.models.specimen import CrackSite, Notch, Polygon, Pzt
from support.fullwave import (
    ALUMINIUM,
    BURST,
    COUPON,
    PAIRS,
    SAMPLE_RATE_HZ,
    SETTINGS,
    compute_relative_error,
    measure_direct_waves,
    measure_energy_balance,
    synthesize_records,
)


@pytest.fixture(scope="module")
def response():
    return simulate_plate(COUPON, SETTINGS, thread_count=1)


def compute_records(response, pairs=PAIRS, offsets_mm=None):
    """Return the undamaged records and the change for each size of the first site, stacked in that order."""
    changes = response.compute_crack_change(0, pairs, offsets_mm)[1:]
    return synthesize_records(
        response, np.vstack([response.compute_undamaged(pairs, offsets_mm)[None], changes])
    )


def test_simulate_plate_direct_waves_match_theory_and_rayleigh_lamb():
    waves, theory = measure_direct_waves(1.0, 1.0, 600e3), PlateTheory(ALUMINIUM, 1.0)
    exact = {mode.mode: mode for mode in find_guided_modes(ALUMINIUM, 1.0, 1.0, 600e3)}
    for mode, (speed_m_s, _) in waves.items():
        assert speed_m_s == pytest.approx(theory.compute_phase_velocity(mode, 600e3), rel=2e-3)
        assert speed_m_s == pytest.approx(exact[mode].phase_velocity_m_s, rel=0.015)
    # Mindlin's linear displacement through the thickness understates A0 at the face, by 22% at 0.6 MHz mm.
    expected_ratio = exact["A0"].pzt_amplitude / exact["S0"].pzt_amplitude
    assert waves["A0"][1] / waves["S0"][1] == pytest.approx(expected_ratio, rel=0.25)


@pytest.mark.parametrize("part", Part)
def test_simulate_plate_work_of_drive_equals_energy_of_undamped_modes(part):
    plate = replace(COUPON, outline=Polygon.from_size(20, 16), pzts=(Pzt("1", (8, 7), 6.35),))
    energy_ratio, record_error = measure_energy_balance(plate, part)
    assert energy_ratio == pytest.approx(1, abs=0.02)
    assert record_error < 0.05


def test_simulate_plate_swapped_actuator_and_sensor_give_same_records(response):
    assert (
        compute_relative_error(compute_records(response, PAIRS[:, ::-1]), compute_records(response)).max()
        < 1e-5
    )


def test_simulate_plate_finer_mesh_changes_records_little(response):
    refined = simulate_plate(COUPON, replace(SETTINGS, resolution=1.6))
    assert compute_relative_error(compute_records(response), compute_records(refined)).max() < 0.04


def test_simulate_plate_rotated_specimen_gives_same_records(response):
    def rotate(point):
        rotated = complex(*point) * np.exp(1j * np.radians(37))
        return rotated.real, rotated.imag

    specimen = replace(
        COUPON,
        outline=Polygon(tuple(map(rotate, COUPON.outline.vertices_mm))),
        pzts=tuple(replace(pzt, centre_mm=rotate(pzt.centre_mm)) for pzt in COUPON.pzts),
        crack_sites=(CrackSite("edge", rotate((0, 24)), 37),),
    )
    records = compute_records(simulate_plate(specimen, SETTINGS))
    assert compute_relative_error(records, compute_records(response)).max() < 0.04


@pytest.mark.parametrize("start_mm", [0, 20], ids=["edge", "interior"])
def test_simulate_plate_crack_scatters_like_narrow_notch(start_mm):
    """The notch is part of the mesh, so it shares none of the crack's low-rank algebra."""
    site = CrackSite("site", (start_mm, 24), 0)
    cracked = simulate_plate(replace(COUPON, crack_sites=(site,)), SETTINGS)
    notch = Notch(site.start_mm, (start_mm + 4, 24), 0.05)
    notched = simulate_plate(
        replace(COUPON, crack_sites=(), notches=(notch,)), replace(SETTINGS, resolution=1.3)
    )
    undamaged, *changes = compute_records(cracked)
    expected = synthesize_records(notched, notched.compute_undamaged(PAIRS)) - undamaged
    errors = compute_relative_error(np.array(changes), expected)
    assert errors[-1].max() < 0.1 < 0.25 < errors[-2].min()


def test_simulate_plate_threads_give_identical_result_and_report_progress(response):
    reports = []
    threaded = simulate_plate(COUPON, SETTINGS, lambda *report: reports.append(report), thread_count=3)
    total = 2 * len(response.grid.bins)
    assert reports == [(count, total) for count in range(1, total + 1)]
    for name, array in response.to_arrays().items():
        assert np.array_equal(threaded.to_arrays()[name], array)


def test_simulate_plate_exception_in_progress_callback_cancels():
    with pytest.raises(ZeroDivisionError):
        simulate_plate(COUPON, SETTINGS, lambda *_: 1 / 0)


def test_simulate_plate_crossing_sites_are_simulated_separately_and_keep_their_order(response):
    crossing, remote = CrackSite("crossing", (2, 22), 90), CrackSite("remote", (40, 24), 180)
    specimen = replace(COUPON, crack_sites=(crossing, *COUPON.crack_sites, remote))
    groups = split_specimen(specimen, SETTINGS)
    assert [group.crack_sites for group in groups] == [(crossing, remote), COUPON.crack_sites]
    combined = simulate_plate(specimen, SETTINGS)
    assert combined.site_names == ("crossing", "edge", "remote")
    assert np.array_equal(combined.compute_crack_change(1, PAIRS), response.compute_crack_change(0, PAIRS))


def test_simulate_plate_site_without_ligament_is_named_in_error():
    with pytest.raises(DataError, match="'short' is too close to the next edge"):
        simulate_plate(replace(COUPON, crack_sites=(CrackSite("short", (39, 24), 0),)), SETTINGS)


def test_plate_response_offsets_match_simulation_of_moved_pzts(response):
    offsets_mm = np.array([(0.7, -0.7), (-0.5, 0.3), (0, 1)])
    pzts = tuple(
        replace(pzt, centre_mm=tuple((pzt.centre_mm + offset).tolist()))
        for pzt, offset in zip(COUPON.pzts, offsets_mm, strict=True)
    )
    expected = compute_records(simulate_plate(replace(COUPON, pzts=pzts), SETTINGS))
    assert compute_relative_error(compute_records(response, offsets_mm=offsets_mm), expected).max() < 0.01
    assert compute_relative_error(compute_records(response), expected).min() > 0.03


def test_plate_response_restored_from_arrays_is_identical(response):
    restored = PlateResponse.from_arrays(COUPON, SETTINGS, response.to_arrays())
    assert np.array_equal(compute_records(restored), compute_records(response))


def test_frequency_grid_impulse_response_convolved_with_burst_matches_record(response):
    spectra = response.compute_undamaged(PAIRS).sum(axis=0)
    expected, lead_count = synthesize_records(response, spectra), response.grid.lead_count(SAMPLE_RATE_HZ)
    drive = BURST.sample(np.arange(expected.shape[1]) / SAMPLE_RATE_HZ)
    records = np.array([np.convolve(row, drive) for row in response.grid.to_time(spectra, SAMPLE_RATE_HZ)])
    assert compute_relative_error(records[:, lead_count:][:, : len(drive)], expected) < 0.02


def test_find_detectable_sizes_more_noise_needs_longer_crack(response):
    sizes_mm = [find_detectable_sizes(response, PAIRS, BURST, ratio)["edge"] for ratio in (0.002, 0.008, 0.1)]
    assert 0 < sizes_mm[0] < sizes_mm[1] < sizes_mm[2] < 4
    assert sizes_mm[1] == pytest.approx(2 * sizes_mm[0])
    assert find_detectable_sizes(response, PAIRS, BURST, 10) == {"edge": None}


def test_find_detectable_sizes_path_with_nan_noise_is_ignored(response):
    expected = find_detectable_sizes(response, PAIRS[2:], BURST, 0.05)
    assert find_detectable_sizes(response, PAIRS, BURST, [np.nan, np.nan, 0.05]) == pytest.approx(expected)
    assert find_detectable_sizes(response, PAIRS, BURST, np.nan) == {"edge": None}
    with pytest.raises(DataError, match="min_echo_ratio must be positive"):
        find_detectable_sizes(response, PAIRS, BURST, 0)
