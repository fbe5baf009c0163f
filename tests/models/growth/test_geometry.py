import numpy as np
import pytest

from lambwatch.models.errors import DataError
from lambwatch.models.growth import (
    CrackHistory,
    Geometry,
    ParisLaw,
    Population,
    fit_population,
    forecast_remaining_life,
)
from lambwatch.simulators.growth import compute_bowie_factor
from lambwatch.simulators.plate import Plate


@pytest.mark.parametrize(
    ("geometry", "crack_mm", "factor"),
    [
        (Geometry("centre"), 5, 1.0),
        (Geometry("centre", 100), 25, 1.187),
        (Geometry("edge"), 1, 1.122),
        (Geometry("edge", 100), 50, 2.825),
        (Geometry("hole", None, 10), 1e-6, 3 * 1.122),
        (Geometry("hole", None, 10), 1e6, 0.5**0.5),
        (Geometry("hole-both", None, 10), 5, 1.45),
        (Geometry("compact", 50), 25, 9.66 / np.sqrt(np.pi / 2)),
    ],
)
def test_factor_reference_cases_match_published_values(geometry, crack_mm, factor):
    assert geometry.compute_factor(np.array([crack_mm], float)) == pytest.approx(factor, rel=0.008)


def test_factor_hole_matches_bowie_fit_and_centre_crack_limit():
    sizes = np.linspace(0.3, 30, 30)
    assert Geometry("hole", None, 12.7).compute_factor(sizes) == pytest.approx(
        compute_bowie_factor(Plate(), sizes), rel=0.04
    )
    two_cracks, centre = Geometry("hole-both", 100, 2), Geometry("centre", 100)
    assert two_cracks.compute_stress_intensity(np.array([29.0])) == pytest.approx(
        centre.compute_stress_intensity(np.array([30.0])), rel=0.02
    )


@pytest.mark.parametrize(
    "arguments", [("hole",), ("compact",), ("edge", -1), ("hole", 10, 12), ("unknown", 10)]
)
def test_geometry_invalid_dimensions_raises(arguments):
    with pytest.raises(DataError):
        Geometry(*arguments)


def test_forecast_compact_size_below_valid_range_is_refused():
    law, cycle = ParisLaw(Geometry("compact", 50)), np.arange(8) * 1e4
    from_notch, from_load_line = (
        CrackHistory.from_readings(cycle, start + cycle / 1e4) for start in (4, 9.9)
    )
    life = forecast_remaining_life(from_notch, 30, Population(law))
    assert life.remaining_cycles is None
    assert "below a/W = 0.2" in life.reason
    assert forecast_remaining_life(from_load_line, 30, Population(law)).remaining_cycles.low > 0
    with pytest.raises(DataError, match="the limit, 8 mm, is below a/W"):
        forecast_remaining_life(from_notch, 8, Population(law))
    with pytest.raises(DataError, match="specimens' smallest size"):
        fit_population([from_notch, from_load_line], law)
