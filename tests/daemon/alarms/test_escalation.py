"""Tests escalation beyond the calibrated range, and repeated alerts for a growing crack with no size."""

from contextlib import closing

import numpy as np
import pytest

from lambwatch.daemon.acquisition.preconditions import require_unfinished_test
from lambwatch.daemon.config import Config
from lambwatch.daemon.errors import InputError
from lambwatch.daemon.pipeline.inspection import Measurement
from lambwatch.daemon.store import Store
from support.monitors import FakeClock, create_trained_pipeline, summarize_alerts
from support.plate import SimulatedPlate

RAISED_ALERTS = [("crack", "raised", "detected")]


@pytest.fixture
def store():
    with closing(Store(None, "run")) as store:
        yield store


@pytest.fixture
def plate():
    return SimulatedPlate(seed=3)


def collect_alerts(pipeline, plate, sizes_mm):
    return [
        alert
        for size_mm in sizes_mm
        for alert in pipeline.process_and_commit(plate.create_inspection(size_mm)).alerts
    ]


def create_calibrated_pipeline(store, plate, sizes_mm):
    pipeline = create_trained_pipeline(store, FakeClock())
    for size_mm in sizes_mm:
        pipeline.process_and_commit(plate.create_inspection(size_mm, label=True))
    while refit_job := pipeline.model.assessor.create_refit_job():
        pipeline.model.apply_refit(pipeline.model.assessor, refit_job())
    return pipeline


@pytest.mark.parametrize(
    ("calibration_mm", "crack_mm", "expected"),
    [
        ([2, 4, 6], 7, "warning"),
        ([2, 4, 6], 10, "critical"),
        ([2, 4, 6], 12, "critical"),
        ([1, 2, 3], 4.2, "warning"),
        ([1, 2, 3], 10, "critical"),
    ],
)
def test_state_crack_past_calibration_follows_upper_bound(store, plate, calibration_mm, crack_mm, expected):
    state = (
        create_calibrated_pipeline(store, plate, calibration_mm)
        .process_and_commit(plate.create_inspection(crack_mm))
        .state
    )
    assert (state.state, state.beyond_calibration) == (expected, True)
    assert state.crack_mm.low <= crack_mm <= state.crack_mm.high


def test_require_unfinished_critical_by_upper_bound_needs_a_label(store, plate, tmp_path):
    pipeline = create_calibrated_pipeline(store, plate, [2, 4, 6])
    config = Config(data_dir=tmp_path, array={"backend": "simulator"})
    state = pipeline.process_and_commit(plate.create_inspection(9.5)).state
    with pytest.raises(
        InputError, match=f"may have reached the critical 10 mm.*label inspection {state.seq}"
    ):
        require_unfinished_test(config, store, 0)
    pipeline.model.add_label(state.seq, Measurement(9.5))
    require_unfinished_test(config, store, 0)


def test_alarm_unsized_crack_grows_is_raised_at_each_step(store, plate):
    pipeline = create_trained_pipeline(store, FakeClock())
    assert summarize_alerts(collect_alerts(pipeline, plate, [3] * 6)) == RAISED_ALERTS
    for size_mm in (6, 12, 20, 40):
        alerts = collect_alerts(pipeline, plate, [size_mm] * 6)
        assert summarize_alerts(alerts) == RAISED_ALERTS
        assert "the crack is growing" in alerts[0].reason


@pytest.mark.parametrize("command", ["acknowledge", "shelve"])
def test_alarm_silenced_then_restarted_is_raised_only_by_growth(store, plate, command):
    pipeline = create_trained_pipeline(store, FakeClock())
    collect_alerts(pipeline, plate, [3] * 3)
    if command == "shelve":
        pipeline.alarms.shelve_alarm("crack", 24)
    else:
        pipeline.alarms.acknowledge_alarms("crack")
    pipeline.unit_of_work.commit()
    pipeline = create_trained_pipeline(store, FakeClock())
    assert collect_alerts(pipeline, plate, [3] * 4) == []
    (alert,) = collect_alerts(pipeline, plate, [8] * 3)
    assert (alert.event, alert.acknowledged, alert.shelved_until) == ("raised", False, None)


@pytest.mark.parametrize("crack_mm", [2, 8])
def test_alarm_constant_crack_in_varying_temperature_is_raised_once(store, plate, crack_mm):
    pipeline, temperatures_c = (
        create_trained_pipeline(store, FakeClock()),
        20 + 15 * np.sin(np.arange(100) / 8),
    )
    results = [
        pipeline.process_and_commit(plate.create_inspection(crack_mm, celsius=celsius))
        for celsius in temperatures_c
    ]
    assert summarize_alerts(alert for result in results for alert in result.alerts) == RAISED_ALERTS


def test_alarm_one_outlier_neither_raises_nor_masks_growth(store, plate):
    pipeline = create_trained_pipeline(store, FakeClock())
    assert summarize_alerts(collect_alerts(pipeline, plate, [3, 3, 3, 20, 3, 3, 3])) == RAISED_ALERTS
    assert summarize_alerts(collect_alerts(pipeline, plate, [6, 6, 6])) == RAISED_ALERTS


def test_alarm_growth_between_sparse_inspections_is_confirmed_by_time(store, plate):
    pipeline = create_trained_pipeline(store, clock := FakeClock())
    collect_alerts(pipeline, plate, [3, 3, 3, 8])
    clock.now_s += pipeline.config.alarms.confirm_s
    assert summarize_alerts(pipeline.alarms.update_alarms()) == RAISED_ALERTS
