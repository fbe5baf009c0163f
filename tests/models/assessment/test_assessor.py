"""`Assessor` on the simulated plate."""

from dataclasses import replace

import numpy as np
import pytest

from lambwatch.models.assessment.assessor import Assessor, AssessorSettings
from support.plate import SimulatedPlate


def create_assessor(bench, sizes=(0, 0, 0, 2, 8, 14, 20), model="joint", **state):
    return Assessor(AssessorSettings(model), bench.create_labels(sizes, **state))


def estimate_size(assessor, inspection):
    return assessor.assess_scan(*inspection).estimate.size


def test_assess_crack_beyond_calibration_is_at_least_largest_label():
    bench = SimulatedPlate(1)
    estimate = create_assessor(bench, [0, 0, 2, 4, 6]).assess_scan(*bench.acquire_envelopes(18.0)).estimate
    assert (estimate.is_beyond_calibration, estimate.is_explained, estimate.size.low) == (True, True, 6)
    assert estimate.size.estimate > 10


def test_assess_slowly_growing_crack_is_detected():
    bench = SimulatedPlate(2)
    assessor = create_assessor(bench, [0, 0, 0])
    evidence = [
        assessor.assess_scan(*bench.acquire_envelopes(crack_mm)).evidence
        for crack_mm in np.linspace(0, 2, 400)
    ]
    assert max(evidence[:10]) < 1 < min(evidence[200:])


def test_assess_dead_transducer_widens_interval():
    bench = SimulatedPlate(3)
    assessor = create_assessor(bench)
    all_paths_size, reduced_size = (
        estimate_size(assessor, bench.acquire_envelopes(11.0, dead=dead)) for dead in ((), {2})
    )
    assert reduced_size.low < 11 < reduced_size.high
    assert reduced_size.high - reduced_size.low > all_paths_size.high - all_paths_size.low


def replace_load_with_strain(conditions):
    """Return `conditions` as a gauge with an offset of 500 microstrain would measure them."""
    return replace(conditions, load_kn=None, strain_microstrain=500 + 40 * conditions.load_kn)


def test_assess_strain_without_load_compensates_as_load_does():
    bench = SimulatedPlate(4)
    labels = [
        replace(label, id=str(load_kn))
        for load_kn in (0, 20, 40, 60)
        for label in bench.create_labels([0], load_kn=load_kn)
    ]
    strain_labels = [
        replace(label, conditions=replace_load_with_strain(label.conditions)) for label in labels
    ]
    load_assessor, strain_assessor = (
        Assessor(AssessorSettings(), items) for items in (labels, strain_labels)
    )
    scan, conditions = bench.acquire_envelopes(load_kn=55)
    expected = load_assessor.assess_scan(scan, conditions)
    actual = strain_assessor.assess_scan(scan, replace_load_with_strain(conditions))
    assert (actual.comparison.change, actual.evidence) == pytest.approx(
        (expected.comparison.change, expected.evidence)
    )
    assert [summary.load_range_kn for summary in strain_assessor.summarize_baselines().values()] == [None]

    # A baseline with loads must not take a strain, which has another scale, for a missing load.
    baseline = load_assessor.monitored_specimen.baseline
    no_load_change = baseline.compare_scan(scan, replace(conditions, load_kn=None)).change
    assert baseline.compare_scan(scan, replace_load_with_strain(conditions)).change == no_load_change
    assert no_load_change != pytest.approx(expected.comparison.change)


def test_assess_unknown_load_estimates_it():
    bench = SimulatedPlate(4)
    labels = [label for load in (0, 10, 20) for label in bench.create_labels([0, 3, 8, 14], load_kn=load)]
    assessor = Assessor(AssessorSettings(), labels)
    scan, conditions = bench.acquire_envelopes(11.0, load_kn=15)
    known_load_estimate = assessor.assess_scan(scan, conditions).estimate
    unknown_load_estimate = assessor.assess_scan(scan, replace(conditions, load_kn=None)).estimate
    assert known_load_estimate.size.low < 11 < known_load_estimate.size.high < 12
    assert unknown_load_estimate.size.low < 11 < unknown_load_estimate.size.high
    assert (
        known_load_estimate.load_kn,
        unknown_load_estimate.load_kn.low < 15 < unknown_load_estimate.load_kn.high,
    ) == (None, True)


def test_assess_reference_specimens_only_is_narrowed_by_own_labels():
    bench = SimulatedPlate(5)
    reference_labels = [
        label
        for seed in (6, 7, 8)
        for label in SimulatedPlate(seed).create_labels([0, 3, 7, 12], f"plate {seed}")
    ]
    assessor = Assessor(AssessorSettings(), reference_labels + bench.create_labels([0, 0]))
    initial_size = estimate_size(assessor, bench.acquire_envelopes(9.0))
    for label in bench.create_labels([4, 8]):
        assessor.add_label(label)
    assessor.apply_fit(assessor.create_refit_job()())
    refitted_size = estimate_size(assessor, bench.acquire_envelopes(9.0))
    assert initial_size.low < refitted_size.low < 9 < refitted_size.high < initial_size.high
    assert assessor.create_refit_job() is None


def test_assessor_source_at_other_frequency_is_skipped_with_reason():
    source_labels = SimulatedPlate(0, frequency_hz=150e3).create_labels([0, 5], "low")
    assessor = Assessor(AssessorSettings(), source_labels + SimulatedPlate(0).create_labels([0]))
    assert (assessor.get_skipped_sources(), assessor.get_sizing_model()) == (
        {"low": "its burst is at 150 kHz, not 250 kHz"},
        None,
    )


def test_assess_notched_baseline_reports_total_length():
    bench = SimulatedPlate(9)
    assert estimate_size(
        create_assessor(bench, [3, 3, 6, 10]), bench.acquire_envelopes(8.0)
    ).estimate == pytest.approx(8, abs=0.4)


def test_add_label_paper_model_updates_gp_in_place():
    bench = SimulatedPlate(10)
    assessor = create_assessor(bench, model="paper")
    gp = assessor.get_sizing_model().gp
    assessor.add_label(*bench.create_labels([5]))
    assert (assessor.get_sizing_model().gp is gp, len(gp.high)) == (True, 6)


@pytest.mark.parametrize("model", ["joint", "paper"])
def test_refit_job_with_callback_calls_it_only_while_running(model):
    bench, calls = SimulatedPlate(11), []
    assessor = create_assessor(bench, [0, 0, 3, 6], model)
    assert assessor.create_refit_job() is None
    assessor.add_label(*bench.create_labels([12]))
    job = assessor.create_refit_job(lambda: calls.append(None))
    assert not calls
    job()
    assert len(calls) > 1
