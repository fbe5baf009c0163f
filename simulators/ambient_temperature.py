"""Simulates the temperature of an outdoor structure."""

import math

import numpy as np

from lambwatch.simulators.plate import REFERENCE_C
from lambwatch.simulators.random_streams import create_rng

DAY_S = 86_400.0
YEAR_S = 365.25 * DAY_S
MAX_DEVIATION_K = 20.0
_SEASONAL_AMPLITUDE_K, _DAILY_AMPLITUDE_K, _NOISE_SD_K = 11.0, 6.0, 2.0
_MIN_NOISE_PERIOD_S, _MAX_NOISE_PERIOD_S = 3600.0, 21 * DAY_S
_NOISE_TERM_COUNT = 24


class Weather:
    """Ambient temperature, T(t) = 20 C + sum_j A_j sin(2 pi t / P_j + phi_j), with A_j in K and t, P_j in s.

    The terms are a seasonal cycle, a daily cycle, and noise with periods from one hour to three weeks.
    T depends only on `seed` and t, so it can be evaluated in any order and is the same after a restart.
    """

    def __init__(self, seed: int = 0) -> None:
        rng = create_rng("weather", seed)
        periods_s = np.exp(
            rng.uniform(math.log(_MIN_NOISE_PERIOD_S), math.log(_MAX_NOISE_PERIOD_S), _NOISE_TERM_COUNT)
        )
        # Each term's variance is proportional to its period, so slow variations are the largest.
        noise_amplitudes_k = _NOISE_SD_K * np.sqrt(2 * periods_s / periods_s.sum())
        self._amplitudes_k = np.append([_SEASONAL_AMPLITUDE_K, _DAILY_AMPLITUDE_K], noise_amplitudes_k)
        self._radians_per_s = math.tau / np.append([YEAR_S, DAY_S], periods_s)
        self._phases = rng.uniform(0, math.tau, len(self._amplitudes_k))

    def temperature_c(self, time_s: float) -> float:
        """Return the temperature at `time_s`, clipped to `REFERENCE_C` +- `MAX_DEVIATION_K`."""
        deviation_k = float(self._amplitudes_k @ np.sin(self._radians_per_s * time_s + self._phases))
        return REFERENCE_C + min(max(deviation_k, -MAX_DEVIATION_K), MAX_DEVIATION_K)
