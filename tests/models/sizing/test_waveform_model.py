"""`WaveformSizingModel` on synthetic features."""

import json
from dataclasses import replace

import numpy as np
import pytest

from lambwatch.models.errors import DataError
from lambwatch.models.intervals import Interval
from lambwatch.models.sizing.metrics import AccuracyMetrics
from lambwatch.models.sizing.subsampling import select_examples
from lambwatch.models.sizing.training_data import FeatureReading, FeatureView, TrainingExample
from lambwatch.models.sizing.waveform_model import WaveformModelSettings, WaveformSizingModel

SETTINGS = WaveformModelSettings()


class SyntheticFeatures:
    """Thirty smooth features that are 0 at size 0, and need not be monotonic."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.frequency, self.phase = self.rng.uniform(0.05, 0.5, 30), self.rng.uniform(0, 6, 30)

    def make_reading(self, size):
        values = np.sin(self.frequency * size + self.phase) - np.sin(self.phase)
        return FeatureReading((FeatureView(values + self.rng.normal(0, 0.02, 30), 0.02**2),))

    def make_examples(self, sizes=(2, 6, 10, 15, 20), sd=0.0):
        return [TrainingExample(self.make_reading(size), size + self.rng.normal(0, sd), sd) for size in sizes]


def get_interval_width(estimate):
    return estimate.size.high - estimate.size.low


@pytest.mark.parametrize("label_sd", [0.0, 0.4])
def test_estimate_unseen_sizes_has_nominal_coverage(label_sd):
    results = []
    for seed in range(25):
        features = SyntheticFeatures(seed)
        model = WaveformSizingModel(features.make_examples(sd=label_sd), SETTINGS)
        results += [
            (size, model.estimate_size(features.make_reading(size)).size)
            for size in features.rng.uniform(0, 20, 8)
        ]
    scores = AccuracyMetrics.from_estimates(results)
    assert scores.coverage > 0.91
    assert scores.rmse < 0.2 + label_sd


def test_estimate_missing_features_widens_interval():
    features = SyntheticFeatures(0)
    model, complete_reading = (
        WaveformSizingModel(features.make_examples(), SETTINGS),
        features.make_reading(12.5),
    )
    partial_reading = FeatureReading(
        (FeatureView(np.where(np.arange(30) < 15, complete_reading.views[0].values, np.nan), 0.02**2),)
    )
    assert get_interval_width(model.estimate_size(partial_reading)) > get_interval_width(
        model.estimate_size(complete_reading)
    )
    assert model.estimate_size(FeatureReading((FeatureView(np.full(30, np.nan)),))) is None


def test_predict_feature_missing_in_one_example_stays_finite():
    features = SyntheticFeatures(1)
    examples = features.make_examples()
    examples[1].reading.views[0].values[:20] = np.nan
    assert np.isfinite(WaveformSizingModel(examples, SETTINGS).predict()[0]).all()


def test_estimate_random_features_is_not_explained():
    features = SyntheticFeatures(2)
    model = WaveformSizingModel(features.make_examples(np.arange(1, 21)), SETTINGS)
    assert not model.estimate_size(
        FeatureReading((FeatureView(features.rng.normal(0, 0.4, 30), 0.02**2),))
    ).is_explained


def test_estimate_recent_size_neither_narrows_nor_biases_interval():
    features = SyntheticFeatures(3)
    model, reading = WaveformSizingModel(features.make_examples(), SETTINGS), features.make_reading(8.0)
    size = initial_size = model.estimate_size(reading).size
    for _ in range(200):
        size = model.estimate_size(reading, size).size
    assert (size.low, size.high) == pytest.approx((initial_size.low, initial_size.high), abs=0.02)
    assert model.estimate_size(reading, Interval(18, 17.5, 18.5)).size.estimate == pytest.approx(8, abs=0.3)


def test_estimate_bimodal_likelihood_is_resolved_by_recent_size():
    def make_reading(size):
        return FeatureReading((FeatureView(np.array([np.sin(size * np.pi / 20)]), 1e-4),))

    model = WaveformSizingModel(
        [TrainingExample(make_reading(size), size) for size in range(1, 21)], SETTINGS
    )
    assert get_interval_width(model.estimate_size(make_reading(15.0))) > 9
    assert model.estimate_size(make_reading(15.0), Interval(14, 13.5, 14.5)).size.estimate == pytest.approx(
        15, abs=0.2
    )


def test_hyperparameters_json_round_trip_gives_same_estimate():
    features = SyntheticFeatures(4)
    examples, reading = features.make_examples(), features.make_reading(7.0)
    model = WaveformSizingModel(examples, SETTINGS)
    loaded_model = WaveformSizingModel(
        examples, SETTINGS, json.loads(json.dumps(model.serialize_hyperparameters()))
    )
    assert loaded_model.estimate_size(reading) == model.estimate_size(reading)


def test_select_examples_many_labels_keeps_size_range():
    selected_examples = select_examples(SyntheticFeatures(5).make_examples(np.linspace(0.01, 20, 3000)), 50)
    assert 30 < len(selected_examples) <= 50
    assert max(example.size for example in selected_examples) > 19.5


def test_model_only_undamaged_labels_raises():
    with pytest.raises(DataError, match="above 0"):
        WaveformSizingModel(SyntheticFeatures(0).make_examples([0, 0]), SETTINGS)


def test_estimate_many_reference_specimens_stays_accurate():
    features = SyntheticFeatures(6)
    references = [
        replace(example, source=f"specimen {index}")
        for index in range(70)
        for example in features.make_examples(np.linspace(1.5, 20, 12))
    ]
    model = WaveformSizingModel(references + features.make_examples([3, 6, 9, 12, 15, 18]), SETTINGS)
    sizes = np.linspace(1, 19, 19)
    scores = AccuracyMetrics.from_estimates(
        [(size, model.estimate_size(features.make_reading(size)).size) for size in sizes]
    )
    assert scores.rmse < 0.1
    assert scores.coverage > 0.9


def test_estimate_far_from_labels_keeps_unlabelled_view_weights():
    """The specimen's first view is unrelated to the source's, so only nearby labels can predict it."""
    source_echoes, specimen_echoes, arrivals = (SyntheticFeatures(seed) for seed in (7, 8, 9))

    def make_reading(size, echoes=specimen_echoes):
        return FeatureReading(echoes.make_reading(size).views + arrivals.make_reading(size).views)

    examples = [TrainingExample(make_reading(size), size) for size in (1, 2, 3)] + [
        TrainingExample(make_reading(size, source_echoes), size, source="model") for size in range(2, 21, 2)
    ]
    unlabelled_weights, far_reading, near_reading = (0.25, 1.0), make_reading(16), make_reading(2.5)
    model, unlabelled_model = (
        WaveformSizingModel(examples, WaveformModelSettings(weights, unlabelled_weights))
        for weights in ((1.0, 0.5), unlabelled_weights)
    )
    assert model.estimate_size(far_reading).size == unlabelled_model.estimate_size(far_reading).size
    assert model.estimate_size(near_reading).size != unlabelled_model.estimate_size(near_reading).size


def test_with_examples_equals_new_model_and_keeps_original():
    features = SyntheticFeatures(10)
    examples, reading = features.make_examples([2, 6, 10, 15, 20, 24], sd=0.1), features.make_reading(7.0)
    model = WaveformSizingModel(examples[:-1], SETTINGS)
    original_estimate = model.estimate_size(reading)
    expected = WaveformSizingModel(examples, SETTINGS, model.serialize_hyperparameters())
    assert model.with_examples(examples).estimate_size(reading) == expected.estimate_size(reading)
    assert model.estimate_size(reading) == original_estimate != expected.estimate_size(reading)


def test_predict_feature_slice_equals_columns_of_whole_prediction():
    model = WaveformSizingModel(SyntheticFeatures(11).make_examples(), SETTINGS)
    expected = np.array(model.predict())[:, :, 10:20]
    np.testing.assert_allclose(model.predict(None, slice(10, 20)), expected, atol=1e-12)
