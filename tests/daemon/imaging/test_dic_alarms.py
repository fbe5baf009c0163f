"""Tests of the alarms that compare_with_waves the camera with the guided waves."""

import pytest

from lambwatch.daemon.errors import InputError
from lambwatch.daemon.imaging.dic_alarms import CameraAlarms
from lambwatch.daemon.pipeline.cross_check import compare_with_waves
from lambwatch.daemon.safety.stop_reason import StopCause
from support.dic_results import FAILED_RESULT, NO_CRACK_RESULT, make_crack_result, make_wave_state
from support.lab import ENDLESS_BLOCK, open_lab


def apply_result(pipeline, dic_result, wave_size_mm):
    """Apply `dic_result` to alarms reloaded from the store, and return the camera's active alarms."""
    state = make_wave_state(pipeline, wave_size_mm)
    CameraAlarms.from_store(pipeline.store).update_alarms(
        pipeline, dic_result, state, compare_with_waves(dic_result, state, 1.0)
    )
    pipeline.unit_of_work.commit()
    return {name: alarm.state for name, alarm in pipeline.checkpoint.alarms.active.items() if name != "crack"}


@pytest.mark.parametrize(
    ("dic_result", "wave_size_mm", "overrides", "expected"),
    [
        (make_crack_result(3), 3.8, {}, True),
        (make_crack_result(3), 6, {}, False),
        (make_crack_result(3, "doubtful"), 6, {}, True),
        (make_crack_result(9), 6, {}, False),
        (make_crack_result(9), 6, {"beyond_calibration": True}, True),
        (make_crack_result(3), 0, {}, False),
        (NO_CRACK_RESULT, 0, {}, True),
        (NO_CRACK_RESULT, 6, {}, False),
        (NO_CRACK_RESULT, 6, {"load_kn": 0.0}, None),
        (FAILED_RESULT, 6, {}, None),
    ],
)
def test_cross_check_camera_and_wave_sizes_reports_agreement(
    pipeline, dic_result, wave_size_mm, overrides, expected
):
    assert (
        compare_with_waves(dic_result, make_wave_state(pipeline, wave_size_mm, **overrides), 1.0).agrees
        is expected
    )


def test_disagreement_alarm_two_consecutive_images_raise_and_clear_it(pipeline):
    dic_results = [NO_CRACK_RESULT] * 2 + [make_crack_result(3)] * 2
    alarms = [list(apply_result(pipeline, dic_result, 3)) for dic_result in dic_results]
    assert alarms == [[], ["data:disagreement"], ["data:disagreement"], []]


def test_camera_alarm_crack_missed_by_waves_is_latched(pipeline):
    dic_results = make_crack_result(0.9), NO_CRACK_RESULT, make_crack_result(0.9, "doubtful")
    assert [apply_result(pipeline, dic_result, 0) for dic_result in dic_results] == [{}] * 3
    assert apply_result(pipeline, make_crack_result(0.9), 0) == {"crack:camera": "detected"}
    assert apply_result(pipeline, NO_CRACK_RESULT, 0) == {"crack:camera": "detected"}
    assert make_wave_state(pipeline, 0).alarm == "detected"
    pipeline.alarms.acknowledge_alarms(None)
    assert apply_result(pipeline, FAILED_RESULT, 0) == {"crack:camera": "detected"}
    assert apply_result(pipeline, NO_CRACK_RESULT, 0) == {}


def test_camera_alarm_doubtful_length_does_not_lower_it(pipeline):
    for _ in range(2):
        apply_result(pipeline, make_crack_result(12), 0)
    pipeline.alarms.acknowledge_alarms(None)
    assert apply_result(pipeline, make_crack_result(0.9, "doubtful"), 0)["crack:camera"] == "critical"


def test_failure_alarm_three_failed_images_raise_it(pipeline):
    dic_results = [FAILED_RESULT] * 3 + [NO_CRACK_RESULT]
    alarms = [list(apply_result(pipeline, dic_result, 0)) for dic_result in dic_results]
    assert alarms == [[], [], ["data:dic"], []]


async def test_armed_test_critical_camera_crack_stops_it_permanently(tmp_path):
    async with open_lab(tmp_path) as lab:
        fatigue_test = lab.start_daemon(fatigue=ENDLESS_BLOCK)
        await lab.wait_until_cycling()
        lab.monitor.status.report_critical_crack("11 mm")
        assert (await fatigue_test).cause == StopCause.CRITICAL
        lab.assert_safe()
        with pytest.raises(InputError, match="has reached the critical"):
            await lab.start_daemon()
