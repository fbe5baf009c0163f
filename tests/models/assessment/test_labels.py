"""The bounds on the memory of one specimen's labels."""

import pickle
from dataclasses import replace

import numpy as np

from lambwatch.models.assessment.labels import MAX_LABELS, LabelledSpecimen
from support.plate import SimulatedPlate


def test_labelled_specimen_many_labels_keeps_bounded_even_sample():
    (label,), specimen = SimulatedPlate().create_labels([0]), LabelledSpecimen()
    for crack_mm in np.linspace(0, 20, 3 * MAX_LABELS):
        specimen.add_label(replace(label, crack_mm=crack_mm))
    assert len(specimen.cracked_labels) == MAX_LABELS
    assert (
        np.diff([0, *(cracked_label.crack_mm for cracked_label in specimen.cracked_labels), 20]).max() < 0.3
    )


def test_label_scan_is_held_in_single_and_returned_in_double_precision():
    (label,) = SimulatedPlate().create_labels([0])
    values = np.random.default_rng(0).normal(size=(240, 150)) * (1 + 1j)
    label = replace(label, scan=replace(label.scan, values=values))
    data = pickle.dumps(label)
    assert len(data) < 0.6 * values.nbytes
    np.testing.assert_array_equal(
        pickle.loads(data).scan.values, values.astype(np.complex64).astype(complex), strict=True
    )
