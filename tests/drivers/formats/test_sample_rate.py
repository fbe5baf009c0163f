import numpy as np
import pytest

from lambwatch.drivers.formats.sample_rate import InvalidTimeColumnError, fit_sample_rate_hz


def make_times(rate_hz, count=4000):
    return np.arange(count) / rate_hz


def round_to_digits(values, count):
    return np.array([float(f"{value:.{count - 1}e}") for value in values])


@pytest.mark.parametrize("rate_hz", [4e6, 20e6, 24e6, 48e6, 250e6, 31.25e6])
@pytest.mark.parametrize("start_s", [0, -2e-5])
def test_fit_sample_rate_rounded_times_give_exact_rate(rate_hz, start_s):
    assert fit_sample_rate_hz(np.round(make_times(rate_hz) + start_s, 10)) == rate_hz


def test_fit_sample_rate_irregular_rate_is_not_rounded():
    assert fit_sample_rate_hz(make_times(23_999_123.0)) == 23_999_123.0


@pytest.mark.parametrize("rate_hz", [20e6, 24e6, 250e6])
@pytest.mark.parametrize("count", [3, 4])
def test_fit_sample_rate_few_digits_give_exact_rate(rate_hz, count):
    assert fit_sample_rate_hz(round_to_digits(make_times(rate_hz), count)) == rate_hz


@pytest.mark.parametrize("jitter", [0.01, 0.3, 2])
@pytest.mark.parametrize("seed", range(3))
def test_fit_sample_rate_jitter_and_outliers_give_exact_rate(jitter, seed):
    values = make_times(20e6) + np.random.default_rng(seed).normal(0, jitter / 20e6, 4000)
    values[[0, 700, 3999]] = [1, 0, -1]
    assert fit_sample_rate_hz(values) == 20e6


@pytest.mark.parametrize(
    ("gap_index", "missing_count"), [(5, 1), (2000, 1), (3990, 1), (1000, 50), (300, 1500)]
)
def test_fit_sample_rate_missing_rows_reports_row(gap_index, missing_count):
    with pytest.raises(InvalidTimeColumnError, match="missing") as error_info:
        fit_sample_rate_hz(
            np.delete(np.round(make_times(24e6), 10), slice(gap_index, gap_index + missing_count))
        )
    assert error_info.value.row == gap_index


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (np.zeros(100), "does not increase"),
        (make_times(1e6)[::-1], "does not increase"),
        (np.insert(make_times(1e6), 500, 499e-6), "repeated"),
        (np.r_[make_times(1e6), make_times(1e6)], "repeated"),
        (make_times(1e6)[np.random.default_rng(0).random(4000) > 0.1], "missing"),
        (np.round(make_times(24e6), 4), "more digits|does not increase"),
        (make_times(1e6) ** 2, "missing|out of order"),
        (np.r_[make_times(1e6), 1e300], "too large"),
    ],
)
def test_fit_sample_rate_invalid_times_raises(values, cause):
    with pytest.raises(InvalidTimeColumnError, match=cause):
        fit_sample_rate_hz(values)
