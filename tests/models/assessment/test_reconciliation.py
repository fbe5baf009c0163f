"""Tests how the sizing model's evidence modifies the change detectors' result."""

from types import SimpleNamespace

import pytest

from lambwatch.models.assessment.reconciliation import reconcile_change
from lambwatch.models.assessment.result import Change, Sizing
from lambwatch.models.intervals import Interval
from lambwatch.models.sizing.posterior import SizeEstimate


def reconcile_status(
    status, *, log_odds, misfit, low_mm=1.0, difference=2.0, margin=0.5, labels=(), **sizing_fields
):
    estimate = SizeEstimate(Interval(2.0, low_mm, 3.0), log_odds, False, misfit, misfit < 16)
    reading = SimpleNamespace(
        channel=SimpleNamespace(specimen=SimpleNamespace(origin_mm=0.0, cracked_labels=labels)),
        comparison=SimpleNamespace(change=difference),
        scan=SimpleNamespace(frequency_hz=250e3),
        locate_difference=lambda: (("1-4",), (40.0, 60.0)),
    )
    return reconcile_change(Change(250e3, status, margin), Sizing(estimate, **sizing_fields), reading).status


@pytest.mark.parametrize(
    ("status", "evidence", "expected_status"),
    [
        ("undamaged", {"log_odds": 20, "misfit": 2}, "crack"),
        ("undamaged", {"log_odds": 20, "misfit": 5}, "undamaged"),
        ("undamaged", {"log_odds": 6, "misfit": 5, "margin": 1.1}, "changed"),
        ("undamaged", {"log_odds": 2, "misfit": 5, "margin": 1.1, "low_mm": 0}, "undamaged"),
        ("changed", {"log_odds": 20, "misfit": 5}, "crack"),
        ("changed", {"log_odds": 20, "misfit": 50}, "changed"),
        ("undamaged", {"log_odds": 6, "misfit": 1}, "crack"),
        ("undamaged", {"log_odds": 6, "misfit": 1, "difference": 0.8}, "undamaged"),
        ("undamaged", {"log_odds": 6, "misfit": 2}, "changed"),
        ("undamaged", {"log_odds": 2, "misfit": 1, "low_mm": 0}, "changed"),
        ("changed", {"log_odds": 6, "misfit": 4}, "changed"),
        ("changed", {"log_odds": 6, "misfit": 4, "labels": ["label"]}, "crack"),
        ("crack", {"log_odds": -3, "misfit": 50}, "crack"),
        ("crack", {"log_odds": -3, "misfit": 50, "is_surface_change": True}, "changed"),
    ],
)
def test_reconcile_change_status_and_sizing_give_expected_status(status, evidence, expected_status):
    assert reconcile_status(status, **evidence) == expected_status
