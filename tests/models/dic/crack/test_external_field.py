"""`find_cracks` returns accurate cracks or, at a low load, raises an error."""

import numpy as np
import pytest

from lambwatch.models.dic import Elastic, find_cracks
from lambwatch.models.errors import DataError, SignalError
from support.crack_fields import (
    DLR_CELL_MM,
    compute_crack_displacement,
    generate_noise,
    load_dlr_field,
    make_grid,
    resample_noise,
    split_components,
)

POINTS = make_grid(100, 0.3)


def find_cracks_with_noise(displacement, seed=0):
    noise = 5e-4 * generate_noise(POINTS.shape, np.random.default_rng(seed))
    return find_cracks(*split_components(POINTS, displacement + noise))


@pytest.mark.parametrize(
    ("index", "load_ratio", "seed"), [(0, 0.02, 0), (0, 0.1, 0), (1, 0.05, 0), (2, 0.05, 1)]
)
def test_find_cracks_measured_field_at_low_load_is_refused(data, index, load_ratio, seed):
    displacement, noise = load_dlr_field(data, index)
    rng = np.random.default_rng([seed, 1000 * index, int(1000 * load_ratio)])
    displacement = load_ratio * displacement + resample_noise(noise, displacement.shape, rng)
    with pytest.raises(SignalError, match="noise"):
        find_cracks(*split_components(make_grid(256, DLR_CELL_MM), displacement))


@pytest.mark.slow
def test_find_cracks_load_sweep_covers_truth_or_refuses():
    z_scores, refusals = [], []
    for seed, strain in enumerate(np.geomspace(1e-5, 2e-3, 16)):
        try:
            (crack,) = find_cracks_with_noise(compute_crack_displacement(POINTS, 15.1j, 15.7, strain), seed)
            z_scores.append(abs(crack.length_mm - 15.7) / crack.sd_mm)
        except SignalError as error:
            refusals.append(str(error))
    assert min(len(z_scores), len(refusals)) >= 4
    assert max(z_scores) < 2.5
    assert all("noise" in message for message in refusals)


@pytest.mark.parametrize("strain", [0, 2e-5, -2e-3])
def test_find_cracks_insufficient_tension_does_not_report_no_crack(strain):
    with pytest.raises(SignalError, match="cannot be excluded"):
        find_cracks_with_noise(strain * (1j * POINTS.imag - POINTS.real / 3))


def test_find_cracks_uncracked_field_in_tension_returns_empty_list():
    assert find_cracks_with_noise(2e-3 * (1j * POINTS.imag - POINTS.real / 3)) == []


def test_find_cracks_undamaged_field_returns_empty_list():
    y, x = np.indices((60, 60))
    noise = np.random.default_rng(0).normal(0, 1e-4, (2, 60, 60))
    assert find_cracks(x, y, noise[0] - 3e-4 * x, noise[1] + 1e-3 * y + 1e-5 * x * y) == []


def test_find_cracks_too_few_points_raises():
    y, x = np.indices((60, 60))
    with pytest.raises(DataError, match="100 points or more"):
        find_cracks(x, y, np.full(x.shape, np.nan), y)


@pytest.mark.parametrize(("index", "tip"), [(0, (40, 128)), (1, (99, 129)), (2, (155, 122))])
@pytest.mark.slow
def test_find_cracks_measured_field_locates_tip_within_three_cells(data, index, tip):
    with np.load(data / "dic" / "dlr_fatigue_fields.npz") as fields:
        u, v = fields["displacement"][index]
    cell_mm = 70 / 255
    y, x = cell_mm * np.indices(u.shape)
    (crack,) = find_cracks(x, y, u, v)
    assert np.hypot(*(np.array(crack.tip_mm) / cell_mm - tip)) <= 3


@pytest.mark.parametrize("half_mm", [30, 40, 50])
@pytest.mark.slow
def test_find_cracks_finite_element_field_matches_tips_and_handbook_k1(data, half_mm):
    nodes = np.loadtxt(*(data / "dic" / "dlr_fe_nodemaps").glob(f"*_a_{half_mm / 100}_*"), delimiter=";")
    cracks = find_cracks(*nodes[:, [1, 2, 4, 5]].T, Elastic(72, 0.33))
    tips = np.array(sorted(crack.tip_mm for crack in cracks))
    assert np.hypot(*(tips - [(-half_mm, 0), (half_mm, 0)]).T).max() <= 0.5
    # Feddersen's formula. The files give 10 kN and a width of 200 mm; their strains imply 2 mm thick.
    expected_k1 = 25 * np.sqrt(np.pi * half_mm / 1000 / np.cos(np.pi * half_mm / 200))
    for crack in cracks:
        assert crack.length_mm == pytest.approx(half_mm, abs=0.5)
        assert crack.k1_mpa_sqrt_m == pytest.approx(expected_k1, rel=0.05)


def test_find_cracks_regular_field_above_max_grid_side_with_missing_points_is_accurate(monkeypatch):
    monkeypatch.setattr("lambwatch.models.dic.crack.external_field._MAX_GRID_SIDE", 90)
    points = make_grid(200, 0.15)
    displacement = compute_crack_displacement(points, 15.1j, 15.7, 1e-3)
    displacement += 1e-4 * generate_noise(points.shape, np.random.default_rng(0))
    displacement[(points.real < 15) & (np.abs(points.imag - 15.1) < 0.2)] = np.nan
    (crack,) = find_cracks(*split_components(points, displacement))
    assert crack.tip_mm == pytest.approx((15.7, 15.1), abs=0.3)
