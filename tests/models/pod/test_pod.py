import numpy as np
import pytest
from scipy import stats

from lambwatch.models.errors import DataError
from lambwatch.models.pod import ResponseModelError, Trials, fit_hits, fit_responses


def simulate_study(specimen_count, size_count, between_sd=0.3, within_sd=0.15, slope_sd=0.0, seed=0):
    rng = np.random.default_rng(seed)
    crack_mm = np.exp(rng.uniform(-0.5, 2.5, (specimen_count, size_count)))
    errors = rng.normal(0, between_sd, (specimen_count, 1)) + rng.normal(0, within_sd, crack_mm.shape)
    response = (crack_mm / 2) ** rng.normal(1, slope_sd, (specimen_count, 1)) * np.exp(errors)
    return crack_mm.ravel(), response.ravel(), np.arange(specimen_count).repeat(size_count)


def fit_hit_miss(sizes, response, specimen):
    return fit_hits(Trials.from_inspections(sizes, response >= 1, specimen))


def fit_signal_response(sizes, response, specimen):
    return fit_responses(sizes, response, 1.0, specimen)


@pytest.mark.parametrize("fit", [fit_hit_miss, fit_signal_response])
def test_pod_large_study_recovers_a90(fit):
    curve = fit(*simulate_study(150, 12))
    assert curve.find_size_mm(0.9) == pytest.approx(2 * np.exp(1.2816 * np.hypot(0.3, 0.15)), rel=0.07)
    assert 1 < curve.find_size_mm(0.9, use_lower_bound=True) / curve.find_size_mm(0.9) < 1.15


@pytest.mark.parametrize("fit", [fit_hit_miss, fit_signal_response])
def test_pod_dependent_inspections_do_not_tighten_bound(fit):
    data = simulate_study(6, 30)
    bound = fit(*data).find_size_mm(0.9, use_lower_bound=True)
    assert fit(*(np.tile(column, 20) for column in data)).find_size_mm(
        0.9, use_lower_bound=True
    ) == pytest.approx(bound)
    assert bound > 1.1 * fit(*data[:2], None).find_size_mm(0.9, use_lower_bound=True)


def test_fit_responses_independent_data_matches_tolerance_limit():
    sizes, response, _ = simulate_study(40, 1)
    bound, x = (
        np.log(fit_responses(sizes, response, 1.0).find_size_mm(0.9, use_lower_bound=True)),
        np.log(sizes),
    )
    line = stats.linregress(x, np.log(response))
    sd = np.std(np.log(response) - line.slope * x, ddof=2)
    sqrt_leverage = np.sqrt(1 / 40 + (bound - x.mean()) ** 2 / (40 * x.var()))
    margin = sd * sqrt_leverage * stats.nct.ppf(0.95, 38, 1.2816 / sqrt_leverage)
    assert line.intercept + line.slope * bound == pytest.approx(margin, rel=0.015)


def test_fit_responses_random_slopes_recovers_their_sd():
    curve = fit_signal_response(*simulate_study(30, 12, between_sd=0.1, within_sd=0.05, slope_sd=0.2))
    assert np.sqrt(np.median(curve.variance[1])) == pytest.approx(0.2, rel=0.3)


def test_fit_hits_complete_separation_gives_bound():
    sizes = np.geomspace(1, 10, 40)
    curve = fit_hits(Trials.from_inspections(sizes, sizes > 3))
    assert 3 < curve.find_size_mm(0.9) < curve.find_size_mm(0.9, use_lower_bound=True) < 6


def test_pod_unusable_data_raises_with_reason():
    sizes, response, specimen = simulate_study(8, 20)
    with pytest.raises(DataError, match="every crack was found"):
        fit_hit_miss(sizes, response + 1, specimen)
    with pytest.raises(DataError, match="does not rise"):
        fit_signal_response(sizes, 1 / response, specimen)
    with pytest.raises(ResponseModelError, match="clipped at 2"):
        fit_signal_response(sizes, np.minimum(response, 2), specimen)
    with pytest.raises(DataError, match="3 different sizes"):
        Trials.from_inspections([1, 1, 2, 2], [0, 0, 1, 1])
