"""The reuse of a fit to a prior when the monitored specimen has another record length."""

from dataclasses import replace

import pytest

from lambwatch.models.assessment.assessor import Assessor, AssessorSettings
from lambwatch.models.sizing import waveform_model
from support.plate import SimulatedPlate


def test_prior_fit_longer_records_gives_same_size_without_refit(monkeypatch):
    prior = SimulatedPlate(seed=5).create_labels([0, 3, 6, 9, 12], source="reference")
    prior_assessor = Assessor(AssessorSettings(), [*prior, replace(prior[0], source=None)])
    prior_assessor.get_sizing_model()
    plate = SimulatedPlate(samples=8000)
    labels, inspection = [*prior, *plate.create_labels([0, 0])], plate.acquire_envelopes(7.0)
    expected = Assessor(AssessorSettings(), labels).assess_scan(*inspection).estimate.size

    monkeypatch.delattr(waveform_model, "fit_view_hyperparameters")
    assessor = Assessor(AssessorSettings(), labels, prior_assessor.fit)
    size = assessor.assess_scan(*inspection).estimate.size
    assert assessor.fit.features > prior_assessor.fit.features
    assert vars(size) == pytest.approx(vars(expected), abs=0.05)
