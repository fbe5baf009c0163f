"""Fatigue crack growth: geometry factors, growth rates and remaining life."""

from lambwatch.models.growth.geometry import Geometry
from lambwatch.models.growth.history import CrackHistory
from lambwatch.models.growth.paris_law import ParisLaw
from lambwatch.models.growth.population import Population
from lambwatch.models.growth.population_fit import fit_population
from lambwatch.models.growth.remaining_life import LifeForecast, forecast_remaining_life

__all__ = [
    "CrackHistory",
    "Geometry",
    "LifeForecast",
    "ParisLaw",
    "Population",
    "fit_population",
    "forecast_remaining_life",
]
