"""Tests of the specimen's fatigue life and manufacturing variation."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lambwatch.simulators import Plate, SimulatorError, Specimen

MEAN_AND_AMPLITUDE_KN = (11, 9)


def test_fatigue_life_across_seeds_has_expected_mean_scatter_and_initiation():
    specimens = [Specimen(seed) for seed in range(40)]
    life_cycles = np.array([specimen.cycles_to(20, *MEAN_AND_AMPLITUDE_KN) for specimen in specimens])
    initiation_cycles = np.array([specimen.cycles_to(0, *MEAN_AND_AMPLITUDE_KN) for specimen in specimens])
    assert life_cycles.mean() == pytest.approx(100_000, rel=0.1)
    assert 0.04 < life_cycles.std() / life_cycles.mean() < 0.2
    assert np.mean(initiation_cycles / life_cycles) == pytest.approx(0.25, abs=0.03)


@pytest.mark.parametrize("crack_mm", [0, 2, 20])
def test_cycles_to_crack_size_returns_exact_cycle(crack_mm):
    specimen = Specimen(3)
    cycle = specimen.cycles_to(crack_mm, *MEAN_AND_AMPLITUDE_KN)
    specimen.apply_cycles(cycle - 1, *MEAN_AND_AMPLITUDE_KN)
    assert specimen.crack_mm <= crack_mm
    specimen.apply_cycles(1, *MEAN_AND_AMPLITUDE_KN)
    assert specimen.crack_mm > crack_mm
    specimen.apply_cycles(500, *MEAN_AND_AMPLITUDE_KN)
    assert specimen.cycles_to(crack_mm, *MEAN_AND_AMPLITUDE_KN) == cycle


@given(st.lists(st.integers(0, 30_000), max_size=12))
def test_apply_cycles_split_into_blocks_gives_same_state(blocks):
    split_specimen, expected_specimen = Specimen(1), Specimen(1)
    for cycles in blocks:
        split_specimen.apply_cycles(cycles, *MEAN_AND_AMPLITUDE_KN)
    expected_specimen.apply_cycles(sum(blocks), *MEAN_AND_AMPLITUDE_KN)
    assert (split_specimen.cycle, split_specimen.crack_mm) == (
        expected_specimen.cycle,
        expected_specimen.crack_mm,
    )


def test_fatigue_life_at_half_load_is_eight_times_longer():
    specimen = Specimen()
    assert specimen.cycles_to(20, 5.5, 4.5) == pytest.approx(
        8 * specimen.cycles_to(20, *MEAN_AND_AMPLITUDE_KN), rel=1e-4
    )


def test_apply_cycles_in_compression_grows_no_crack():
    specimen = Specimen()
    specimen.apply_cycles(10**7, -11, 9)
    assert (specimen.cycle, specimen.crack_mm) == (10**7, 0)


def test_apply_cycles_after_setting_crack_continues_growth():
    specimen = Specimen()
    specimen.crack_mm = 8
    specimen.apply_cycles(100, *MEAN_AND_AMPLITUDE_KN)
    assert 8 < specimen.crack_mm < 8.1


def test_apply_cycles_beyond_fracture_stops_count():
    specimen = Specimen()
    fracture_cycle = specimen.cycles_to(math.inf, *MEAN_AND_AMPLITUDE_KN)
    specimen.apply_cycles(10**6, *MEAN_AND_AMPLITUDE_KN)
    assert specimen.is_broken
    assert specimen.crack_mm > 25
    assert specimen.cycle == fracture_cycle


def test_specimen_across_seeds_varies_within_tolerances():
    plates = [Specimen(seed).as_built_plate for seed in range(30)]
    position_errors_mm = np.array([plate.elements_mm for plate in plates]) - Plate().elements_mm
    assert position_errors_mm.std() == pytest.approx(0.3, rel=0.15)
    assert 0 < np.std([plate.thickness_mm for plate in plates]) < 0.03


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: Plate(width_mm=100), "outside the"),
        (lambda: Plate(thickness_mm=0), "thickness_mm"),
        (lambda: Plate(sensors_mm=((77, 127),)), "in the hole"),
        (lambda: setattr(Specimen(), "crack_mm", math.nan), "crack_mm"),
        (lambda: Specimen().apply_cycles(-1, *MEAN_AND_AMPLITUDE_KN), "negative"),
        (lambda: Specimen().cycles_to(5, 11, 0), "no crack"),
    ],
)
def test_specimen_invalid_argument_raises_simulator_error(action, message):
    with pytest.raises(SimulatorError, match=message):
        action()
