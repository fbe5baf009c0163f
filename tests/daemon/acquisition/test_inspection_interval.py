from datetime import UTC, datetime

import numpy as np
import pytest

from lambwatch.daemon.acquisition.inspection_interval import GrowthRateSchedule
from lambwatch.daemon.config.fatigue import FatigueConfig
from lambwatch.daemon.messages.core import IntervalEstimate, StateMessage
from lambwatch.simulators import Specimen

CRITICAL_MM = 22


def create_state(cycle, estimate_mm):
    return StateMessage(
        site="a",
        structure="b",
        time=datetime.now(UTC),
        seq=1,
        cycle=cycle,
        state="detected" if estimate_mm > 1 else "healthy",
        reason=None,
        crack_mm=IntervalEstimate(estimate=estimate_mm, low=0, high=30),
    )


def test_schedule_at_reduced_load_shortens_block_near_end_of_step():
    fatigue = FatigueConfig(
        mean_kn=11, amplitude_kn=9, frequency_hz=5, block_cycles=8000, least_block_cycles=2000, growth_mm=1
    )
    schedule, mm_per_cycle = GrowthRateSchedule(fatigue, CRITICAL_MM), 1e-4
    for cycle in range(0, 40_001, 8000):
        cycle_count = schedule(create_state(cycle, 5 + mm_per_cycle * cycle), (5.5, 4.5), 9.3)
    assert cycle_count == pytest.approx(0.3 / mm_per_cycle, abs=1)


@pytest.mark.parametrize("seed", range(5))
def test_schedule_with_accelerating_crack_shortens_blocks(seed):
    specimen, rng = Specimen(seed), np.random.default_rng(seed)
    fatigue = FatigueConfig(mean_kn=11, amplitude_kn=9, frequency_hz=5, block_cycles=5000)
    schedule = GrowthRateSchedule(fatigue, CRITICAL_MM)
    block_cycles, sizes_mm = [], []
    while (estimate_mm := specimen.crack_mm + rng.normal(0, 0.1)) < CRITICAL_MM:
        state = create_state(specimen.cycle, estimate_mm)
        block_cycles.append(int(schedule(state, (11, 9), CRITICAL_MM)))
        specimen.apply_cycles(block_cycles[-1], fatigue.mean_kn, fatigue.amplitude_kn)
        sizes_mm.append(specimen.crack_mm)
    block_cycles, sizes_mm = np.array(block_cycles), np.array(sizes_mm)
    early_cycles = np.median(block_cycles[(sizes_mm > 3) & (sizes_mm < 7)])
    late_cycles = np.median(block_cycles[(sizes_mm > 17) & (sizes_mm < 21)])
    assert block_cycles[0] > early_cycles > 1.3 * late_cycles
    assert np.diff(sizes_mm[sizes_mm > 5]).max() < 1
    assert sizes_mm[-1] < CRITICAL_MM + 0.5
