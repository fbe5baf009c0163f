"""Tests of growth rates under changing loads: their flags, the threshold, and stored tests."""

from contextlib import closing

import numpy as np
import pytest

from lambwatch.daemon.config import MonitorConfig
from lambwatch.daemon.messages.core import IntervalEstimate, StateMessage
from lambwatch.daemon.pipeline.processor import Pipeline
from lambwatch.daemon.store import Store
from lambwatch.daemon.store.sequence_position import BLOCK_ACTION, BLOCK_INTERRUPTED_ACTION
from lambwatch.models.growth import Geometry
from lambwatch.models.growth.rate_analysis import analyze_rates
from lambwatch.models.growth.stress_history import StressHistory
from lambwatch.simulators import Plate, Specimen
from support.commands import run_lambwatch_expecting_error, run_lambwatch_json
from support.monitors import FakeClock

COMPACT = Geometry("compact", 50)


def analyze_k_history(crack_mm, delta_k, compute_rate=lambda delta_k: 1e-7 * delta_k**3, **options):
    """Analyse a compact specimen that has `delta_k` between consecutive sizes, at a load ratio of 0."""
    cycle = np.append(0, np.cumsum(np.diff(crack_mm) / compute_rate(delta_k)))
    stress_mpa = delta_k / COMPACT.compute_stress_intensity((crack_mm[1:] + crack_mm[:-1]) / 2)
    stress = StressHistory(cycle, stress_mpa, np.zeros_like(stress_mpa))
    return analyze_rates(cycle, crack_mm, np.zeros_like(cycle), stress, COMPACT, **options)


def test_analyze_rates_k_decreasing_test_gives_threshold_and_paris_line():
    crack_mm = np.arange(12, 38, 0.3)
    delta_k = np.geomspace(15, 3.005, len(crack_mm) - 1)
    analysis = analyze_k_history(
        crack_mm, delta_k, lambda delta_k: 1e-7 * delta_k**3 * (1 - (3 / delta_k) ** 8)
    )
    assert analysis.threshold.delta_k.estimate == pytest.approx(3.02, rel=0.02)
    assert analysis.paris_fit.exponent.estimate == pytest.approx(3, abs=0.05)
    assert analysis.flags["near_threshold"][-1]
    assert not analysis.flags["k_gradient"].any()


def test_analyze_rates_steep_load_shedding_is_flagged():
    crack_mm = np.arange(12, 20, 0.3)
    analysis = analyze_k_history(crack_mm, 15 * np.exp(-0.15 * (crack_mm[1:] - 12)))
    assert analysis.flags["k_gradient"][3:].all()
    assert analysis.threshold.delta_k is None


def test_analyze_rates_short_ligament_is_flagged_only_with_yield_strength():
    crack_mm = np.arange(20.0, 46)
    delta_k = np.linspace(30, 40, len(crack_mm) - 1)
    assert "ligament" not in analyze_k_history(crack_mm, delta_k).flags
    analysis = analyze_k_history(crack_mm, delta_k, yield_strength_mpa=300)
    expected = 50 - analysis.rates.crack_mm < 4e3 / np.pi * (delta_k / 300) ** 2
    assert analysis.flags["ligament"].tolist() == expected.tolist()
    assert 0 < expected.sum() < len(expected)


def store_overload_test(data_directory, *, is_simulated=False):
    """Store the true sizes of a test at two load levels, with one overload and one interrupted block."""
    config = MonitorConfig(
        forecast={"geometry": "hole", "width_mm": Plate.width_mm, "hole_diameter_mm": Plate.hole_diameter_mm},
        layout={"thickness_mm": Plate.thickness_mm},
    )
    specimen = Specimen(1)
    specimen.crack_mm = 4
    blocks = [(8000, 6.6, 5.4)] * 12 + [(1500, 11, 9)] * 5 + [(1, 17, 15)] + [(1500, 11, 9)] * 22
    with closing(Store(data_directory, "run", create=True)) as store:
        pipeline = Pipeline(config, store, FakeClock())
        for index, (cycles, mean_kn, amplitude_kn) in enumerate(blocks):
            block = {"cycle": specimen.cycle, "cycles": 10**6 if index == 3 else cycles, "frequency_hz": 10}
            pipeline.unit_of_work.stage_action(
                BLOCK_ACTION, block | {"mean_kn": mean_kn, "amplitude_kn": amplitude_kn}
            )
            if index == 3:
                pipeline.unit_of_work.stage_action(BLOCK_INTERRUPTED_ACTION, block | {"cycles": cycles})
            specimen.apply_cycles(cycles, mean_kn, amplitude_kn)
            size_mm = specimen.crack_mm
            state = StateMessage(
                **pipeline.headers.create_header() | {"simulated": is_simulated},
                seq=index + 1,
                cycle=specimen.cycle,
                state="detected",
                reason=None,
                crack_mm=IntervalEstimate(estimate=size_mm, low=size_mm - 0.1, high=size_mm + 0.1),
            )
            pipeline._stage_state(state, 0.0)
        pipeline.unit_of_work.commit()


def test_growth_rate_config_of_simulated_test_reads_its_store_and_marks_result(tmp_path):
    store_overload_test(tmp_path / "data", is_simulated=True)
    config_file = tmp_path / "rig.toml"
    config_file.write_text('data_dir = "data"\n[array]\nbackend = "simulator"\n')
    (curve,) = run_lambwatch_json("growth-rate", config_file)
    assert curve["simulated"] is True
    assert curve["mm_per_cycle"]
    assert "lambwatch report" in run_lambwatch_expecting_error("forecast", config_file, "--limit-mm", "20")


def test_growth_rate_stored_test_uses_its_blocks_and_omits_retarded_rates(tmp_path):
    store_overload_test(tmp_path / "data")
    (curve,) = run_lambwatch_json("growth-rate", tmp_path / "data")
    assert curve["paris_m_interval"]["low"] < 3 < curve["paris_m_interval"]["high"] < 4.2
    retarded_indices = [index for index, flags in enumerate(curve["flags"]) if "retardation" in flags]
    assert 0 < len(retarded_indices) < 5
    assert not any(curve["fitted"][index] for index in retarded_indices)
    assert (curve["unchecked"], curve["threshold"]) == (["ligament"], None)
    assert curve["load_ratio"] == pytest.approx([0.1] * len(curve["cycle"]), abs=0.01)
    assert "a labelled crack" in run_lambwatch_expecting_error(
        "growth-rate", tmp_path / "data", "--sizes", "labels"
    )
