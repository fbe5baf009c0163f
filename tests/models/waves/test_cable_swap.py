import pytest

from lambwatch.models.waves.baseline import Baseline
from support.plate import SimulatedPlate


@pytest.mark.parametrize("crack_mm", [0, 3])
@pytest.mark.parametrize("pair", [(1, 2), (4, 6)])
def test_compare_swapped_cables_names_both_elements(pair, crack_mm):
    plate = SimulatedPlate(sample_rate_hz=2e6, samples=334)
    baseline = Baseline.from_scan(*plate.acquire_envelopes())
    comparison = baseline.compare_scan(*plate.acquire_envelopes(crack_mm, celsius=30, swapped=[pair]))
    assert [fault.cause for fault in comparison.faults] == ["swapped"]
    assert f"PZTs {pair[0]} and {pair[1]} are swapped" in comparison.invalid_reason


def test_compare_swapped_cables_with_dead_element_lists_only_usable_paths():
    plate = SimulatedPlate(sample_rate_hz=2e6, samples=334)
    baseline = Baseline.from_scan(*plate.acquire_envelopes())
    dead, swapped = baseline.compare_scan(*plate.acquire_envelopes(dead=[1], swapped=[(4, 6)])).faults
    assert (dead.element, swapped.element) == ("1", "4 and 6")
    assert swapped.paths == ("2-4", "2-6", "3-4", "3-6")
