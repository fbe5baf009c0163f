"""Tests of the ambient temperature model."""

import numpy as np
import pytest

from lambwatch.simulators import Weather
from lambwatch.simulators.ambient_temperature import DAY_S


def test_weather_over_one_year_has_daily_and_seasonal_cycles_within_20_k():
    weather = Weather(2)
    hourly_c = np.array([weather.temperature_c(hour * DAY_S / 24) for hour in range(365 * 24)]).reshape(
        365, 24
    )
    assert 0 <= hourly_c.min() < 5
    assert 35 < hourly_c.max() <= 40
    assert np.ptp(hourly_c.mean(axis=0)) == pytest.approx(12, abs=1)
    assert np.ptp(hourly_c.mean(axis=1)) > 20
    assert Weather(2).temperature_c(0) == hourly_c[0, 0] != Weather(3).temperature_c(0)
