import numpy as np
import pytest
from scipy.linalg import lstsq

from lambwatch.models.detection.alignment import AlignedScan
from lambwatch.models.detection.regression import NestedRegression
from lambwatch.models.waves.envelope import get_sample_times

SAMPLE_COUNT, NOISE_VARIANCE = 30, 0.01


def generate_scans(seed, count):
    values = np.random.default_rng(seed).normal(size=(count, 2, SAMPLE_COUNT, 2)) @ [1, 1j]
    return [
        AlignedScan(row, np.full(2, SAMPLE_COUNT), np.full(2, NOISE_VARIANCE), 0.0, None, None)
        for row in values
    ]


def solve_ridge_residual(reference, columns, target):
    t, slope = get_sample_times(SAMPLE_COUNT), np.gradient(reference)
    design = np.transpose([0.3 * reference * t / t.mean(), 0.3 * slope, 0.1 * slope * t / t.mean(), *columns])
    penalty = np.sqrt(NOISE_VARIANCE * SAMPLE_COUNT) * np.eye(design.shape[1])
    return target - design @ lstsq(np.vstack([design, penalty]), np.pad(target, (0, len(penalty))))[0]


@pytest.mark.parametrize("seed", range(3))
def test_residuals_each_prefix_and_held_out_scan_match_least_squares(seed):
    *scans, target = generate_scans(seed, 13)
    rows = [scan.values[1] for scan in scans]
    regression = NestedRegression(scans)
    residuals = regression.compute_residuals(target.values, [1, 5, 12])
    for count, residual in zip((1, 5, 12), residuals, strict=True):
        expected = solve_ridge_residual(rows[0], rows[:count], target.values[1])
        np.testing.assert_allclose(residual[1], expected, atol=1e-5)
    expected = solve_ridge_residual(rows[0], rows[:4] + rows[5:10], rows[4])
    np.testing.assert_allclose(regression.compute_held_out_residuals(10)[4, 1], expected, atol=1e-5)


def test_remove_scans_then_add_scan_equals_new_regression_exactly():
    *scans, target = generate_scans(0, 13)
    regression = NestedRegression(scans[:11])
    regression.remove_scans([7, 3])
    regression.add_scan(scans[11])
    expected = NestedRegression([scan for index, scan in enumerate(scans) if index not in (3, 7)])
    np.testing.assert_array_equal(
        regression.compute_residuals(target.values, [10]), expected.compute_residuals(target.values, [10])
    )


def test_find_redundant_duplicated_scans_drops_one_of_each():
    scans = generate_scans(0, 6)
    redundant = NestedRegression([*scans, scans[2], scans[4]]).find_redundant_scans(range(1, 8), 2)
    assert sorted({6: 2, 7: 4}.get(index, index) for index in redundant) == [2, 4]
