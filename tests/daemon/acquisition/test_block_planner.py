import math
from contextlib import suppress
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from lambwatch.daemon.config.fatigue import FatigueConfig
from lambwatch.daemon.config.load_steps import CycleStep
from lambwatch.daemon.config.stress_intensity import LoadedGeometry
from lambwatch.daemon.safety.stop_reason import StopCause, StopTestError
from lambwatch.models.growth.geometry import Geometry
from lambwatch.simulators import Specimen
from support.sequences import PLATE, create_planner, create_state, plan_and_complete_block

MIN_LOAD_KN, MAX_LOAD_KN = -8.0, 22.0


def create_fatigue(*sequence, **keys):
    keys = {"mean_kn": 11, "amplitude_kn": 9, "frequency_hz": 5, "inspection_kn": 2} | keys
    return FatigueConfig.model_validate(keys | {"sequence": list(sequence)})


def run_on_specimen(fatigue, specimen):
    """Return the true length before each block and its plan, with a sizing error of 0.03 mm."""
    planner, rng, blocks = create_planner(fatigue), np.random.default_rng(0), []
    with pytest.raises(StopTestError, match="sequence complete"):  # noqa: PT012
        for _ in range(2000):
            size_mm = max(specimen.crack_mm + rng.normal(0, 0.03), 0)
            interval_mm = max(size_mm - 0.06, 0), size_mm, size_mm + 0.06
            state = create_state(specimen.cycle, interval_mm, "detected" if size_mm > 0.3 else "healthy")
            plan = plan_and_complete_block(planner, state)
            blocks.append((specimen.crack_mm, plan))
            specimen.apply_cycles(plan.record.cycles, plan.record.mean_kn, plan.record.amplitude_kn)
    return blocks


def compute_delta_k(plan, crack_mm):
    return 2 * plan.record.amplitude_kn * float(PLATE.compute_intensity_per_kn(np.array(crack_mm)))


def test_precrack_from_undamaged_specimen_sheds_load_to_final_delta_k():
    precrack = {"delta_k_mpa_sqrt_m": 8, "final_delta_k_mpa_sqrt_m": 5, "until_crack_mm": 4}
    specimen = Specimen(1)
    blocks = run_on_specimen(create_fatigue(precrack, block_cycles=20_000, growth_mm=0.25), specimen)
    amplitudes_kn = np.array([plan.record.amplitude_kn for _, plan in blocks])
    assert amplitudes_kn[0] == 9
    assert np.abs(amplitudes_kn[1:] / amplitudes_kn[:-1] - 1).max() <= 0.1 + 1e-9
    assert specimen.crack_mm == pytest.approx(4, abs=0.15)
    assert compute_delta_k(blocks[-1][1], specimen.crack_mm) == pytest.approx(5, rel=0.03)


def test_threshold_step_follows_gradient_and_ends_when_crack_arrests():
    step = {"delta_k_mpa_sqrt_m": 4, "final_delta_k_mpa_sqrt_m": 1, "until_rate_mm_per_cycle": 1e-7}
    specimen = Specimen(2)
    specimen.crack_mm = 3
    blocks = run_on_specimen(create_fatigue(step, block_cycles=500_000, passes=1), specimen)
    sizes_mm, delta_k = np.transpose([(size_mm, compute_delta_k(plan, size_mm)) for size_mm, plan in blocks])
    assert np.polyfit(sizes_mm, np.log(delta_k), 1)[0] == pytest.approx(-0.08, abs=0.002)
    assert 1.6 < delta_k[-1] < 2.2


def test_k_control_with_wide_interval_meets_target_at_upper_bound():
    planner = create_planner(create_fatigue({"delta_k_mpa_sqrt_m": 6, "cycles": 9000}))
    plan = plan_and_complete_block(planner, create_state(0, (3, 5, 9)))
    assert compute_delta_k(plan, 9) == pytest.approx(6)
    assert plan.record.mean_kn / plan.record.amplitude_kn == pytest.approx(11 / 9)
    assert plan.problem is None


def test_k_control_after_jump_in_length_takes_largest_step_and_shortest_block():
    planner = create_planner(create_fatigue({"delta_k_mpa_sqrt_m": 6, "cycles": 9000}))
    first = plan_and_complete_block(planner, create_state(0, (3, 3, 3)))
    second = plan_and_complete_block(planner, create_state(first.record.cycles, (20, 20, 20)))
    assert second.record.amplitude_kn == pytest.approx(0.9 * first.record.amplitude_kn)
    assert second.record.cycles == planner.fatigue.least_block_cycles
    assert "max_load_step" in second.problem


@pytest.mark.parametrize(("first_delta_k", "second_delta_k", "ratio"), [(7, 4, 0.9), (4, 7, 1.1)])
def test_k_control_first_block_of_step_changes_load_by_max_load_step(first_delta_k, second_delta_k, ratio):
    steps = [{"delta_k_mpa_sqrt_m": delta_k, "cycles": 500} for delta_k in (first_delta_k, second_delta_k)]
    planner = create_planner(create_fatigue(*steps, least_block_cycles=400, growth_mm=100))
    plans = [plan_and_complete_block(planner, create_state(400 * index, (5, 5, 5))) for index in range(3)]
    previous, first = next(pair for pair in pairwise(plans) if pair[1].record.step == 2)
    assert first.record.amplitude_kn == pytest.approx(ratio * previous.record.amplitude_kn)
    assert first.record.cycles == 400
    assert "max_load_step" in first.problem


@pytest.mark.parametrize(("amplitude_kn", "expected_factor"), [(9, 0.9), (8, 0.8)])
def test_k_control_after_constant_load_sheds_from_its_peak_or_amplitude(amplitude_kn, expected_factor):
    first_step = {"cycles": 101, "mean_kn": 20 - amplitude_kn, "amplitude_kn": amplitude_kn}
    planner = create_planner(create_fatigue(first_step, {"delta_k_mpa_sqrt_m": 4, "cycles": 9000}))
    plans = [plan_and_complete_block(planner, create_state(100 * index, (5, 5, 5))) for index in range(3)]
    assert next(plan.load_scale for plan in plans if plan.load_scale) == pytest.approx(expected_factor)


def test_k_control_overload_and_following_step_run_at_their_targets():
    steps = {"delta_k_mpa_sqrt_m": 4, "cycles": 101}, {"delta_k_mpa_sqrt_m": 7, "cycles": 1}
    planner = create_planner(create_fatigue(*steps))
    plans = [plan_and_complete_block(planner, create_state(100 * index, (5, 5, 5))) for index in range(4)]
    assert plans[-1].record.pass_number == 2
    assert {(plan.record.step, round(compute_delta_k(plan, 5), 6)) for plan in plans} == {(1, 4), (2, 7)}


def test_k_control_with_unreachable_target_runs_step_load_and_reports_it():
    planner = create_planner(create_fatigue({"delta_k_mpa_sqrt_m": 60, "cycles": 9000}))
    plan = plan_and_complete_block(planner, create_state(0, (5, 5, 5)))
    assert (plan.record.mean_kn, plan.record.amplitude_kn) == (11, 9)
    assert "too low" in plan.problem


def test_k_control_below_inspection_load_ends_test():
    planner = create_planner(create_fatigue({"delta_k_mpa_sqrt_m": 3, "cycles": 9000}, inspection_kn=11))
    with pytest.raises(StopTestError) as error:
        plan_and_complete_block(planner, create_state(0, (5, 5, 5)))
    assert error.value.stop.cause is StopCause.INSPECTION_OVERLOAD


@pytest.mark.parametrize(
    "state",
    [
        create_state(0, None, "healthy"),
        create_state(0, None),
        create_state(0, (4, 5, 6), beyond_calibration=True),
        create_state(0, (4, 5, 500)),
        create_state(0, (4, math.nan, 6)),
    ],
)
def test_k_control_without_valid_length_plans_no_block(state):
    planner = create_planner(create_fatigue({"delta_k_mpa_sqrt_m": 6, "cycles": 9000}))
    assert plan_and_complete_block(planner, state) is None


def test_later_pass_with_smaller_estimate_does_not_repeat_precrack():
    planner = create_planner(create_fatigue({"until_crack_mm": 3}, {"cycles": 1}))
    plans = [plan_and_complete_block(planner, create_state(0, (a, a, a))) for a in (2, 3.05, 2.95)]
    assert [(plan.record.pass_number, plan.record.step) for plan in plans] == [(1, 1), (1, 2), (2, 2)]


def test_block_after_low_load_step_is_shortened_for_higher_load():
    low_step, high_step = {"until_crack_mm": 6, "mean_kn": 5.5, "amplitude_kn": 4.5}, {"until_crack_mm": 9}
    specimen = Specimen(3)
    specimen.crack_mm = 3
    blocks = run_on_specimen(create_fatigue(low_step, high_step, block_cycles=100_000), specimen)
    assert np.diff([size_mm for size_mm, _ in blocks]).max() < 1


LOAD_KEYS = st.one_of(
    st.fixed_dictionaries({}, optional={"mean_kn": st.floats(-2, 14), "amplitude_kn": st.floats(1e-3, 11)}),
    st.fixed_dictionaries({}, optional={"min_kn": st.floats(-9, 5), "max_kn": st.floats(1, 23)}),
)
DELTA_K = st.floats(0.01, 20) | st.floats(0.01, 1000)
CONTROL_KEYS = st.just({}) | st.fixed_dictionaries(
    {"delta_k_mpa_sqrt_m": DELTA_K}, optional={"final_delta_k_mpa_sqrt_m": DELTA_K}
)
END_KEYS = st.fixed_dictionaries(
    {"cycles": st.integers(1, 9000)}, optional={"until_crack_mm": st.floats(0.1, 40)}
)
STEPS = st.builds(lambda load, control, end: load | control | end, LOAD_KEYS, CONTROL_KEYS, END_KEYS)
# A label acts only through later estimates, so arbitrary estimates cover every label.
INTERVALS_MM = st.lists(st.floats(0, 30), min_size=3, max_size=3).map(sorted) | st.tuples(*[st.floats()] * 3)
GEOMETRIES = st.sampled_from(
    [PLATE.geometry, Geometry("compact", 50), Geometry("edge", 40, notch_mm=5), Geometry("centre", 80)]
)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    st.lists(STEPS, min_size=1, max_size=3),
    st.lists(
        st.tuples(INTERVALS_MM, st.sampled_from(["healthy", "detected", "unknown"])), min_size=4, max_size=10
    ),
    GEOMETRIES,
    st.floats(1, 2000),
)
def test_any_accepted_sequence_with_any_estimates_stays_within_limits(steps, estimates, geometry, area_mm2):
    try:
        fatigue = create_fatigue(*steps, inspection_kn=0)
        fatigue.validate_load_limits(MIN_LOAD_KN, MAX_LOAD_KN)
    except ValueError:
        assume(False)
    planner, cycle = create_planner(fatigue, LoadedGeometry(geometry, area_mm2)), 0
    with suppress(StopTestError):
        for interval_mm, state in estimates:
            previous = planner.cursor.position
            if plan := plan_and_complete_block(planner, create_state(cycle, interval_mm, state)):
                block, step = plan.record, planner.cursor.step
                low_kn, high_kn = CycleStep(block.mean_kn, block.amplitude_kn, 1).range_kn
                assert MIN_LOAD_KN < low_kn <= high_kn < MAX_LOAD_KN
                assert 0 < block.amplitude_kn <= step.amplitude_kn
                assert 1 <= block.cycles <= fatigue.block_cycles
                is_same_step = (block.pass_number - 1, block.step - 1) == (
                    previous.pass_index,
                    previous.step_index,
                )
                if is_same_step and previous.load_scale:
                    assert abs(plan.load_scale / previous.load_scale - 1) <= fatigue.max_load_step + 1e-9
                cycle += block.cycles
