"""Tests of which camera measurements become labels."""

import pytest

from lambwatch.daemon.imaging.auto_labeler import AutoLabeler
from lambwatch.daemon.pipeline.cross_check import compare_with_waves
from support.dic_results import make_crack_result, make_wave_state


def submit_length(labeler, pipeline, length_mm, wave_size_mm, **overrides):
    dic_result, state = make_crack_result(length_mm), make_wave_state(pipeline, wave_size_mm, **overrides)
    return labeler.add_label(
        pipeline, dic_result.crack, state, compare_with_waves(dic_result, state, 1.0).agrees
    )


def test_add_label_sequence_of_lengths_accepts_only_plausible_ones(pipeline):
    labeler = AutoLabeler()

    def get_rejection_reason(length_mm, wave_size_mm, **overrides):
        label_id, reason = submit_length(labeler, pipeline, length_mm, wave_size_mm, **overrides)
        assert reason or pipeline.model.labels.is_active(label_id)
        return reason

    assert "does not confirm it" in get_rejection_reason(6, 3)
    assert get_rejection_reason(6, 3) is None
    assert "has not grown" in get_rejection_reason(6.02, 6)
    assert "partly closed" in get_rejection_reason(5, 5)
    assert "unknown" in get_rejection_reason(7, 7, state="unknown")
    assert "do not detect" in get_rejection_reason(7, 0)
    pipeline.clock.now_s += 90_000
    assert get_rejection_reason(6.02, 6) is None
    assert [label.crack_mm for label in pipeline.model.specimen.cracked_labels] == [6, 6.02]


def test_add_label_length_far_below_wave_size_is_rejected(pipeline):
    labeler = AutoLabeler()
    for _ in range(3):
        label_id, reason = submit_length(labeler, pipeline, 0.8, 8)
        assert label_id is None
        assert "7.50 to 8.50" in reason


@pytest.mark.parametrize("previous_mm", [3.5, 6])
def test_add_label_single_outlier_is_rejected(pipeline, previous_mm):
    labeler = AutoLabeler()
    submit_length(labeler, pipeline, previous_mm, 6)
    label_id, reason = submit_length(labeler, pipeline, 12, 6)
    assert label_id is None
    assert "disagrees with the waves" in reason
