from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest

from lambwatch.models.errors import DataError
from lambwatch.models.growth.paris import fit_pooled_line
from lambwatch.models.growth.rate import compute_polynomial_rates, compute_secant_rates
from support.paris import COEFFICIENT, EXPONENT, compute_sample, fit_readings, simulate_readings


def assert_coverage(fits):
    for name, expected in (("exponent", EXPONENT), ("coefficient", COEFFICIENT)):
        intervals = [getattr(fit, name) for fit in fits]
        assert np.mean([interval.low < expected < interval.high for interval in intervals]) >= 0.9


def test_specimen_line_exact_sizes_recovers_parameters():
    fit = fit_readings(simulate_readings(np.random.default_rng(0), 200, 0), compute_polynomial_rates)
    assert (fit.coefficient.estimate, fit.exponent.estimate) == pytest.approx(
        (COEFFICIENT, EXPONENT), rel=0.02
    )
    assert fit.exponent.high - fit.exponent.low < 0.05


@pytest.mark.parametrize(
    ("method", "count", "noise_mm", "scatter"),
    [
        (compute_secant_rates, 7, 0.02, 0.15),
        (compute_polynomial_rates, 12, 0.02, 0.15),
        (compute_polynomial_rates, 12, 0.2, 0),
    ],
)
def test_specimen_line_six_rates_intervals_cover_truth(method, count, noise_mm, scatter):
    fits = []
    for seed in range(80):
        with suppress(DataError):
            fits.append(
                fit_readings(simulate_readings(np.random.default_rng(seed), count, noise_mm, scatter), method)
            )
    assert len(fits) >= 72
    assert_coverage(fits)
    assert np.median([fit.exponent.high - fit.exponent.estimate for fit in fits]) < 1.3


def test_specimen_line_growth_within_noise_is_refused():
    with pytest.raises(DataError, match="increments of growth"):
        fit_readings(simulate_readings(np.random.default_rng(0), 12, 0.2, end_mm=6), compute_secant_rates)


def test_specimen_line_stated_uncertainty_widens_interval():
    readings = simulate_readings(np.random.default_rng(0), 12, 0.01)
    exact, uncertain = (
        fit_readings(replace(readings, sd_mm=np.full(12, sd)), compute_secant_rates).exponent
        for sd in (0, 0.5)
    )
    assert uncertain.high - uncertain.low > 2 * (exact.high - exact.low)


def test_pooled_line_scatter_between_specimens_intervals_cover_truth():
    rng, fits = np.random.default_rng(0), []
    for _ in range(150):
        samples = [
            compute_sample(simulate_readings(rng, 12, 0.02, 0.15, 3), compute_secant_rates) for _ in range(4)
        ]
        fits.append(
            fit_pooled_line([(delta_k, rate * rng.lognormal(0, 0.2)) for delta_k, rate in samples], [])
        )
    assert_coverage(fits)


def simulate_sample(rng, min_delta_k, rate_count, coefficient_factor):
    delta_k = np.geomspace(min_delta_k, 1.6 * min_delta_k, rate_count)
    return delta_k, coefficient_factor * COEFFICIENT * delta_k**EXPONENT * rng.lognormal(0, 0.03, rate_count)


def test_pooled_line_coefficient_correlated_with_delta_k_range_recovers_exponent():
    rng = np.random.default_rng(0)
    fit = fit_pooled_line([simulate_sample(rng, 7, 30, 1 / 1.3), simulate_sample(rng, 11, 15, 1.3)], [])
    assert fit.exponent.estimate == pytest.approx(EXPONENT, abs=0.1)
    assert fit.coefficient.low < COEFFICIENT / 1.3 < COEFFICIENT * 1.3 < fit.coefficient.high


@pytest.mark.parametrize("rate_counts", [(30, 15), (20, 10, 5, 1), (2,) * 6])
def test_pooled_line_different_delta_k_ranges_intervals_cover_truth(rate_counts):
    rng, fits = np.random.default_rng(0), []
    for _ in range(200):
        samples = [
            simulate_sample(rng, rng.uniform(5, 15), rate_count, rng.lognormal(0, 0.3))
            for rate_count in rate_counts
        ]
        fits.append(fit_pooled_line(samples, []))
    assert_coverage(fits)


@pytest.mark.parametrize("rate_counts", [(1, 1, 1, 1), (20, 1, 0)])
def test_pooled_line_fewer_than_two_specimens_with_delta_k_range_is_refused(rate_counts):
    rng = np.random.default_rng(0)
    samples = [simulate_sample(rng, 5 + index, count, 1) for index, count in enumerate(rate_counts)]
    with pytest.raises(DataError, match="needs 2 specimens within which delta-K varies"):
        fit_pooled_line(samples, [])
