"""Tests of the guided-wave simulator."""

from dataclasses import replace

import numpy as np
import pytest

from lambwatch.drivers.errors import InstrumentError
from lambwatch.simulators import (
    PERFECT,
    Faults,
    Imperfections,
    Plate,
    SimulatorError,
    Specimen,
    WaveSimulator,
)

AFTER_BURST = slice(600, None)
FIRST_ARRIVAL = slice(700, 1300)


def create_ideal_simulator(seed=1, **options):
    return WaveSimulator(Specimen(seed), imperfections=PERFECT, **options)


def scan_signals(simulator, **state):
    for name, value in state.items():
        setattr(simulator.specimen, name, value)
    return simulator.scan().signals.astype(float)


def compute_residual(measured_signals, baseline, window=AFTER_BURST):
    """Return each path's residual energy in `window`, relative to the baseline's energy."""
    return ((measured_signals - baseline)[:, window] ** 2).sum(axis=1) / (baseline[:, window] ** 2).sum(
        axis=1
    )


def create_large_plate_simulator(*sensors_mm):
    """Simulate a plate so large that only direct waves arrive from the actuator at (2000, 2000) mm."""
    plate = Plate(4000, 4000, hole_mm=(100, 100), actuators_mm=((2000, 2000),), sensors_mm=sensors_mm)
    return WaveSimulator(Specimen(0, plate), imperfections=PERFECT)


def compute_centroid_us(record):
    """Return the time of the energy centroid of a record sampled at 24 MHz."""
    return np.average(np.arange(len(record)), weights=record**2) / 24


def test_scan_default_settings_has_five_peak_drive():
    scan = create_ideal_simulator().scan()
    (drive,) = scan.drive
    assert scan.paths == ("1-4", "1-5", "1-6", "2-4", "2-5", "2-6", "3-4", "3-5", "3-6")
    assert np.count_nonzero(np.diff((drive > 0.01).astype(int)) == 1) == 5
    assert np.abs(np.fft.rfft(drive, 24_000)).argmax() == pytest.approx(250, abs=1)


def test_scan_large_plate_modes_arrive_at_group_speeds():
    scan = create_large_plate_simulator((2000, 2300)).scan()
    (signal,), start_us, s0_mask = scan.signals, compute_centroid_us(scan.drive[0]), np.arange(4000) < 90 * 24
    assert 300e3 / (compute_centroid_us(signal * s0_mask) - start_us) == pytest.approx(5268, rel=0.01)
    assert 300e3 / (compute_centroid_us(signal * ~s0_mask) - start_us) == pytest.approx(2966, rel=0.01)


def test_scan_under_tension_changes_delay_and_gain_by_path_direction():
    simulator = create_large_plate_simulator((2000, 2300), (2300, 2000))
    unloaded_signals, loaded_signals = (
        scan_signals(simulator, load_kn=load_kn)[:, : 90 * 24] for load_kn in (0, 500)
    )
    axial_delay_us, transverse_delay_us = (
        compute_centroid_us(loaded_signal) - compute_centroid_us(unloaded_signal)
        for unloaded_signal, loaded_signal in zip(unloaded_signals, loaded_signals, strict=True)
    )
    axial_gain, transverse_gain = loaded_signals.std(axis=1) / unloaded_signals.std(axis=1) - 1
    assert axial_delay_us > 0.1
    assert axial_gain > 0.03
    assert transverse_delay_us / axial_delay_us == pytest.approx(-Plate().poisson, abs=0.03)
    assert transverse_gain < 0
    assert transverse_gain == pytest.approx(-Plate().poisson * axial_gain, abs=0.01)


def test_scan_at_higher_temperature_is_approximately_time_stretched():
    simulator = create_ideal_simulator()
    signal_20_c, signal_40_c = (
        scan_signals(simulator, temperature_c=temperature_c)[4, AFTER_BURST] for temperature_c in (20, 40)
    )
    sample_offsets = np.arange(600, 4000) - 12 * 24

    def compute_misfit(stretch):
        return (
            1
            - np.corrcoef(np.interp(sample_offsets / stretch, sample_offsets, signal_20_c), signal_40_c)[0, 1]
            ** 2
        )

    assert compute_misfit(1) > 0.1
    assert 1e-4 < min(map(compute_misfit, np.linspace(1, 1.01, 101))) < 0.02
    assert signal_40_c.std() / signal_20_c.std() == pytest.approx(0.95, abs=0.02)


def test_scan_growing_crack_has_smooth_non_monotonic_residual():
    simulator = create_ideal_simulator()
    baseline = scan_signals(simulator)
    assert compute_residual(scan_signals(simulator, crack_mm=0.01), baseline).max() < 1e-8
    residuals = np.array(
        [
            compute_residual(scan_signals(simulator, crack_mm=crack_mm), baseline, FIRST_ARRIVAL)
            for crack_mm in np.arange(0, 25, 0.25)
        ]
    )
    assert (np.abs(np.diff(residuals, 2, axis=0)) < 0.03 * residuals.max(axis=0)).all()
    assert (residuals[-1] < 0.7 * residuals.max(axis=0)).any()
    assert {simulator.paths[path] for path in np.argsort(residuals[-1])[-2:]} == {"2-6", "3-5"}
    assert np.array_equal(scan_signals(simulator, crack_mm=0), baseline)


@pytest.mark.parametrize("crack_mm", [2, 8, 14])
def test_scan_cracked_specimen_residual_matches_full_wave_model_in_magnitude(data, crack_mm):
    full_wave_baseline, full_wave_signals = (
        np.loadtxt(data / f"plate/scans/simulated_{size:02}.csv", delimiter=",", skiprows=1)[:, -9:].T
        for size in (0, crack_mm)
    )
    simulator = create_ideal_simulator()
    baseline = scan_signals(simulator)
    ratio = compute_residual(scan_signals(simulator, crack_mm=crack_mm), baseline) / compute_residual(
        full_wave_signals, full_wave_baseline
    )
    assert 0.4 < np.median(ratio) < 2.5
    assert ((ratio > 0.1) & (ratio < 10)).all()


def test_scan_after_state_changes_depends_only_on_current_state():
    simulator = create_ideal_simulator()
    for state in ({"crack_mm": 9}, {"load_kn": 20}, {"temperature_c": 3}, {"crack_mm": 4}, {"load_kn": 5}):
        final_signals = scan_signals(simulator, **state)
    assert np.array_equal(
        final_signals, scan_signals(create_ideal_simulator(), crack_mm=4, load_kn=5, temperature_c=3)
    )


@pytest.mark.parametrize("frequency_hz", [100e3, 250e3, 400e3])
def test_scan_at_half_sample_rate_matches_decimated_scan(frequency_hz):
    full_rate_signals = scan_signals(create_ideal_simulator(frequency_hz=frequency_hz), crack_mm=10)
    half_rate_signals = scan_signals(
        create_ideal_simulator(frequency_hz=frequency_hz, sample_rate_hz=12e6), crack_mm=10
    )
    assert compute_residual(half_rate_signals[:, :2000], full_rate_signals[:, ::2], slice(None)).max() < 1e-3
    assert np.abs(full_rate_signals[:, :500]).max() < 0.01 * np.abs(full_rate_signals).max()


def test_scan_with_equal_seeds_is_reproducible():
    first_signals, same_seed_signals, other_seed_signals = (
        scan_signals(WaveSimulator(Specimen(1), seed)) for seed in (5, 5, 6)
    )
    assert np.array_equal(first_signals, same_seed_signals)
    assert not np.array_equal(first_signals, other_seed_signals)


def test_noise_across_repeats_is_white():
    simulator = WaveSimulator(Specimen(1), imperfections=replace(PERFECT, noise_v=0.005))
    noise = np.array([scan_signals(simulator) for _ in range(100)]) - scan_signals(create_ideal_simulator())
    assert noise.std() == pytest.approx(0.005, rel=0.02)
    assert noise.mean(axis=0).std() == pytest.approx(0.0005, rel=0.05)
    assert np.abs(np.corrcoef(noise.reshape(100, -1)) - np.eye(100)).max() < 0.04


def test_inspection_variation_between_repeats_is_constant_until_next_inspection():
    imperfections = replace(PERFECT, inspection_gain=0.004, inspection_delay_s=3e-9, inspection_k=0.1)
    simulator = WaveSimulator(Specimen(1), imperfections=imperfections)
    first_signals = scan_signals(simulator)
    assert np.array_equal(scan_signals(simulator), first_signals)
    second_signals = scan_signals(simulator, cycle=1000)
    simulator.new_inspection()
    assert 1e-6 < compute_residual(second_signals, first_signals).mean() < 1e-3
    assert 1e-6 < compute_residual(scan_signals(simulator), second_signals).mean() < 1e-3


def test_jitter_across_repeats_shifts_drive_and_signals_equally():
    simulator = create_large_plate_simulator((2000, 2300))
    simulator = WaveSimulator(simulator.specimen, imperfections=replace(PERFECT, jitter_s=20e-9))
    scans = [simulator.scan() for _ in range(50)]
    drive_us, signal_us = np.array(
        [(compute_centroid_us(scan.drive[0]), compute_centroid_us(scan.signals[0])) for scan in scans]
    ).T
    assert drive_us.std() == pytest.approx(0.02, rel=0.3)
    assert (signal_us - drive_us).std() < 0.001


def test_gain_drift_across_repeats_is_slow_and_mostly_common():
    imperfections = replace(PERFECT, common_drift=0.03, element_drift=0.005, drift_scans=30)
    simulator = WaveSimulator(Specimen(1), samples=1500, imperfections=imperfections)
    gains = np.log([scan_signals(simulator).std(axis=1) for _ in range(400)])
    assert gains[:, 0].std() == pytest.approx(0.03, rel=0.4)
    assert np.diff(gains[:, 0]).std() < 0.4 * gains[:, 0].std()
    assert 0.8 < np.corrcoef(gains[:, 0], gains[:, 8])[0, 1] < 0.999


def test_scan_default_imperfections_has_crosstalk_quantization_and_temperature():
    scan = WaveSimulator(Specimen(1)).scan()
    assert np.corrcoef(scan.drive[0, :550], scan.signals[0, :550])[0, 1] > 0.9
    assert not (scan.signals % Imperfections().step_v).any()
    assert 0 < abs(scan.temperature_c - 20) < 1
    assert WaveSimulator(Specimen(1), thermometer=False).scan().temperature_c is None


def test_low_fidelity_scan_is_noise_free_and_biased_but_correlated():
    low_fidelity, high_fidelity = WaveSimulator(Specimen(1), cheap=True), create_ideal_simulator()
    assert np.array_equal(
        scan_signals(low_fidelity), scan_signals(WaveSimulator(Specimen(2), seed=9, cheap=True))
    )
    assert compute_residual(scan_signals(low_fidelity), scan_signals(high_fidelity)).min() > 0.1

    def compute_residual_trend(simulator):
        baseline = scan_signals(simulator)
        return np.ravel(
            [
                compute_residual(scan_signals(simulator, crack_mm=crack_mm), baseline)
                for crack_mm in (2, 8, 14, 20)
            ]
        )

    low_fidelity_trend, high_fidelity_trend = (
        compute_residual_trend(low_fidelity),
        compute_residual_trend(high_fidelity),
    )
    assert np.corrcoef(low_fidelity_trend, high_fidelity_trend)[0, 1] > 0.9


def test_low_fidelity_crack_scattering_is_25_percent_too_low():
    def compute_scattered_rms(simulator):
        return (scan_signals(simulator, crack_mm=8) - scan_signals(simulator, crack_mm=0))[
            :, FIRST_ARRIVAL
        ].std()

    high_fidelity_rms = np.mean([compute_scattered_rms(create_ideal_simulator(seed)) for seed in range(8)])
    assert compute_scattered_rms(WaveSimulator(Specimen(), cheap=True)) / high_fidelity_rms == pytest.approx(
        0.75, abs=0.08
    )


@pytest.mark.parametrize("element", [2, 6])
@pytest.mark.parametrize(("fault", "gain"), [("dead", 0), ("debonded", 0.47)])
def test_faulty_element_changes_only_its_own_paths(element, fault, gain):
    simulator = create_ideal_simulator()
    baseline = scan_signals(simulator)
    simulator.faults = Faults(**{fault: {element}})
    faulty_signals = scan_signals(simulator)
    affected_paths = np.array([str(element) in path for path in simulator.paths])
    assert np.array_equal(faulty_signals[~affected_paths], baseline[~affected_paths])
    assert faulty_signals[affected_paths].std(axis=1) / baseline[affected_paths].std(axis=1) == pytest.approx(
        gain, abs=0.02
    )
    assert compute_residual(faulty_signals, gain * baseline if gain else baseline)[affected_paths].min() > 0.3


def test_faults_changed_between_scans_take_effect():
    simulator = WaveSimulator(Specimen(1), faults=Faults(failing=True))
    with pytest.raises(InstrumentError):
        simulator.scan()
    simulator.faults = Faults(no_arrival=True)
    assert scan_signals(simulator)[:, AFTER_BURST].std() == pytest.approx(Imperfections().noise_v, rel=0.05)
    simulator.faults = Faults(clipping=True)
    clipped_signals = np.abs(scan_signals(simulator))
    assert (clipped_signals == clipped_signals.max()).mean(axis=1).min() > 0.1
    simulator.faults = Faults()
    assert np.abs(scan_signals(simulator)).max(axis=1).min() > 2 * clipped_signals.max()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sample_rate_hz": 500e3}, "at least 4 times"),
        ({"samples": 100}, "shorter than the burst"),
        ({"faults": Faults(dead={0})}, "no element 0"),
    ],
)
def test_wave_simulator_invalid_settings_raises_simulator_error(options, message):
    with pytest.raises(SimulatorError, match=message):
        WaveSimulator(Specimen(), **options)
