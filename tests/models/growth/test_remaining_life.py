from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lambwatch.drivers.table import read_table
from lambwatch.models.growth import (
    CrackHistory,
    ParisLaw,
    Population,
    fit_population,
    forecast_remaining_life,
)
from lambwatch.models.growth.bounded_history import BoundedHistory


def compute_cycles(crack_mm, rate_factor=1.0):
    return 2e5 / rate_factor * (2**-0.5 - np.asarray(crack_mm, float) ** -0.5)


def simulate_growth(end_mm, rate_factor=1.0, count=30):
    sizes = np.linspace(2, end_mm, count)
    return compute_cycles(sizes, rate_factor), sizes


@cache
def build_population():
    rate_factors = np.random.default_rng(0).lognormal(0, 0.08, 20)
    return fit_population(
        [CrackHistory.from_readings(*simulate_growth(20, rate_factor)) for rate_factor in rate_factors],
        ParisLaw(),
    )


@pytest.mark.slow
def test_remaining_life_virkler_leave_one_out_meets_targets(data):
    table = read_table(data / "virkler" / "growth.csv")
    names, cycle, size = (
        np.array(table.get_cells("specimen")),
        table.parse_numbers("cycle"),
        table.parse_numbers("crack_mm"),
    )
    histories, rows = (
        {name: CrackHistory.from_readings(cycle[names == name], size[names == name]) for name in set(names)},
        [],
    )
    for name, history in histories.items():
        early = history.take(history.crack_mm <= 20)
        population = fit_population(
            [histories[other] for other in sorted(histories) if other != name], ParisLaw()
        )
        interval, true_cycles = (
            forecast_remaining_life(early, 49.8, population).remaining_cycles,
            history.exposure[-1] - early.exposure[-1],
        )
        rows.append(
            (
                abs(interval.estimate / true_cycles - 1),
                interval.low <= true_cycles <= interval.high,
                (interval.high - interval.low) / true_cycles,
            )
        )
    error, coverage, width = np.mean(rows, axis=0)
    assert error <= 0.07
    assert coverage >= 0.88
    assert width <= 0.45


def test_remaining_life_with_fleet_has_narrower_interval():
    true_cycles, history = (
        compute_cycles(20) - compute_cycles(6),
        CrackHistory.from_readings(*simulate_growth(6)),
    )
    generic, with_fleet = (
        forecast_remaining_life(history, 20, population).remaining_cycles
        for population in (Population(), build_population())
    )
    assert (generic.estimate, with_fleet.estimate) == pytest.approx((true_cycles, true_cycles), rel=0.06)
    assert with_fleet.high - with_fleet.low < (generic.high - generic.low) / 4


def test_remaining_life_atypical_specimen_covers_truth():
    life = forecast_remaining_life(
        CrackHistory.from_readings(*simulate_growth(6, rate_factor=3)), 20, build_population()
    )
    assert (
        life.remaining_cycles.low < compute_cycles(20, 3) - compute_cycles(6, 3) < life.remaining_cycles.high
    )
    assert "does not grow as the reference" in life.reason


def test_remaining_life_load_change_is_accurate():
    cycle, sizes = simulate_growth(8)
    is_high_load = sizes > 5
    cycle = np.cumsum(np.diff(cycle, prepend=0) / np.where(is_high_load, 1.5**3, 1))
    life = forecast_remaining_life(
        CrackHistory.from_readings(cycle, sizes, load=np.where(is_high_load, 1.5, 1)),
        20,
        build_population(),
        1.5,
    )
    assert life.remaining_cycles.estimate == pytest.approx(
        (compute_cycles(20) - compute_cycles(8)) / 1.5**3, rel=0.05
    )


@pytest.mark.parametrize(
    ("sizes", "expected_generic", "expected_with_fleet"),
    [
        ([], "no crack", "no crack"),
        ([3], "too few", "rests on the prior"),
        ([3, 3.5], "too few", "rests on the prior"),
        ([5, 4.9, 4.8], "shrinks", "shrinks"),
        ([2, 3, 4, 5, 6, 7, 3], "shrinks", "shrinks"),
        ([4] * 10, "not grown", "not grown"),
    ],
)
def test_remaining_life_insufficient_history_reports_reason(sizes, expected_generic, expected_with_fleet):
    history = CrackHistory.from_readings(8000 * np.arange(len(sizes)), sizes)
    life = forecast_remaining_life(history, 20, Population())
    assert life.remaining_cycles is None
    assert expected_generic in life.reason
    assert expected_with_fleet in forecast_remaining_life(history, 20, build_population()).reason


def test_remaining_life_outlier_size_is_excluded():
    cycle, sizes = simulate_growth(8)
    expected = forecast_remaining_life(CrackHistory.from_readings(cycle, sizes), 20, build_population())
    sizes[12] *= 10
    life = forecast_remaining_life(CrackHistory.from_readings(cycle, sizes), 20, build_population())
    assert life.remaining_cycles.estimate == pytest.approx(expected.remaining_cycles.estimate, rel=0.01)
    assert "outlying" in life.reason


def test_remaining_life_more_readings_with_persistent_error_keeps_width():
    widths = []
    for count in (50, 5000):
        cycle, sizes = simulate_growth(8, count=count)
        track = BoundedHistory()
        for step, size in zip(np.diff(cycle, prepend=0), sizes, strict=True):
            track.add_cycles(step, 1.0, 3.0)
            track.add_size(size, 0.4)
        assert len(track.rows) <= 64
        interval = forecast_remaining_life(track.to_history(), 10, build_population()).remaining_cycles
        assert interval.low < compute_cycles(10) - cycle[-1] < interval.high
        widths.append(interval.high - interval.low)
    assert widths[1] > 0.8 * widths[0]


@given(
    st.lists(st.tuples(st.integers(0, 10**9), st.floats(0, 60), st.floats(0, 2)), min_size=1, max_size=120),
    st.booleans(),
)
def test_remaining_life_any_history_gives_ordered_interval_or_reason(rows, is_sorted):
    columns = np.array(rows).T
    for population in (Population(), build_population()):
        life = forecast_remaining_life(
            CrackHistory.from_readings(*(np.sort(columns) if is_sorted else columns)), 50, population
        )
        assert (
            life.reason
            if life.remaining_cycles is None
            else 0
            <= life.remaining_cycles.low
            <= life.remaining_cycles.estimate
            <= life.remaining_cycles.high
            < np.inf
        )
