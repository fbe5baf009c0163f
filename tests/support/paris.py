"""Simulated crack sizes that follow a known Paris law."""

import numpy as np
from scipy import signal

from lambwatch.models.growth import Geometry
from lambwatch.models.growth.paris import fit_specimen_line
from lambwatch.models.growth.paris_uncertainty import SpecimenReadings

COEFFICIENT, EXPONENT, STRESS_MPA = 1e-7, 3.0, 60.0


def simulate_readings(rng, count, noise_mm, scatter=0.0, correlation_mm=0.5, end_mm=20.0, by_size=False):
    """Return `count` readings from 5 mm, at equal steps of cycle or, with `by_size`, of size.

    `scatter` is the standard deviation of ln(rate), an AR(1) process along the crack.
    """
    size = np.linspace(5, end_mm, 1000)
    decay = np.exp(-(size[1] - size[0]) / correlation_mm)
    innovations = rng.standard_normal(len(size))
    innovations[1:] *= np.sqrt(1 - decay**2)
    factor = np.exp(scatter * signal.lfilter([1], [1, -decay], innovations))
    rate = COEFFICIENT * Geometry().compute_stress_intensity(size, STRESS_MPA) ** EXPONENT * factor
    cycle = np.append(0, np.cumsum(np.diff(size) * 2 / (rate[1:] + rate[:-1])))
    sampled = (
        np.interp(np.linspace(5, end_mm, count), size, cycle) if by_size else np.linspace(0, cycle[-1], count)
    )
    measured = np.interp(sampled, cycle, size) + rng.normal(0, noise_mm, count)
    return SpecimenReadings(sampled, measured, np.zeros(count), np.full(count - 1, STRESS_MPA), Geometry())


def compute_sample(readings, method):
    rates = method(readings.cycle, readings.crack_mm)
    return readings.geometry.compute_stress_intensity(rates.crack_mm, STRESS_MPA), rates.mm_per_cycle


def fit_readings(readings, method):
    return fit_specimen_line(*compute_sample(readings, method), readings)
