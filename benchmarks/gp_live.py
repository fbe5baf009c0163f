"""Times the daemon's default sizing model for gp_speed.py, on simulated scans of 9 paths x 8,000 samples.

lambwatch is timed through `Assessor`, as the daemon calls it. Its times include extracting the labels'
features and sizing one scan. The other libraries get the same features for free, with a row of zeros at 0 mm.

- SMT's MFK takes one output, so it is trained on a random sample of the features, and its time is scaled to
  all of them.
- emukit fits all features of a view in one model with shared hyperparameters, as lambwatch does. A refit
  builds and optimises the model. Optimising from the previous optimum, and `set_data` alone, are timed too.

The RMSE is that of the sampled features at sizes that no model has seen, relative to their rms.
"""

import statistics
from functools import partial

import numpy as np
from cpu_timing import measure_cpu_time
from gp_peers import add_fidelity_column, create_emukit_data, create_emukit_model, train_smt_model

from lambwatch.daemon.pipeline.inspection import demodulate_scans
from lambwatch.models.array_types import Bools, Floats
from lambwatch.models.assessment.assessor import Assessor, AssessorSettings
from lambwatch.models.assessment.feature_layout import FeatureLayout
from lambwatch.models.assessment.labels import Label
from lambwatch.models.sizing.metrics import AccuracyMetrics
from lambwatch.models.sizing.training_data import TrainingExample
from lambwatch.models.waves.compensation import Conditions
from lambwatch.simulators import Specimen, WaveSimulator

MAX_CRACK_MM = 20.0
BASELINE_SIZES_MM = [0.0] * 3
TEST_SIZES_MM = np.linspace(1.3, 19.3, 10)
SAMPLED_FEATURE_COUNT = 8
REPEAT_COUNT = 5


def simulate_labels(sizes_mm: list[float], seed: int, source: str | None = None) -> list[Label]:
    """Return labels of the simulated specimen, or of the low-fidelity model if there is a `source`."""
    specimen = Specimen(seed)
    simulator, labels = WaveSimulator(specimen, samples=8000, cheap=source is not None), []
    for index, crack_mm in enumerate(sizes_mm):
        specimen.crack_mm = crack_mm
        simulator.new_inspection()
        scan = demodulate_scans([simulator.scan()], None)
        labels.append(Label(f"{source}-{index}", scan, Conditions(), crack_mm, source=source))
    return labels


def stack_features(examples: list[TrainingExample], view_index: int) -> Floats:
    return np.array([example.reading.views[view_index].values for example in examples], float)


def create_peer_data(examples: list[TrainingExample], view_index: int, is_used: Bools) -> list[Floats]:
    """Return x_low, y_low, x_high and y_high of one view, with sizes from 0 to 1."""
    arrays = []
    for is_low in (True, False):
        rows = [example for example in examples if (example.source is not None) == is_low]
        y = stack_features(rows, view_index)[:, is_used]
        arrays += [np.array([[0.0], *([row.size / MAX_CRACK_MM] for row in rows)]), np.vstack([0 * y[0], y])]
    return arrays


def time_lambwatch(labels: list[Label], test_example: TrainingExample) -> tuple[float, float, Assessor]:
    """Return the CPU seconds to fit to `labels` and to add the last of them, and the fitted assessor."""

    def size_scan(assessor: Assessor) -> None:
        assessor.get_sizing_model().estimate_size(test_example.reading)

    def add_label(assessor: Assessor) -> None:
        assessor.add_label(labels[-1])
        size_scan(assessor)

    fit_times_s, label_times_s = [], []
    for _ in range(REPEAT_COUNT):
        assessor, previous = (Assessor(AssessorSettings(), items) for items in (labels, labels[:-1]))
        fit_times_s.append(measure_cpu_time(partial(size_scan, assessor))[0])
        size_scan(previous)
        label_times_s.append(measure_cpu_time(partial(add_label, previous))[0])
    return statistics.median(fit_times_s), statistics.median(label_times_s), assessor


def time_emukit(views: list[list[Floats]]) -> tuple[Floats, object]:
    """Return the CPU seconds of a refit, a refit from the previous optimum and `set_data`, and a model."""

    def fit_model(x: Floats, y: Floats):
        model = create_emukit_model(x, y)
        model.optimize()
        return model

    times_s, models = np.zeros(3), []
    for view in views:
        x, y = create_emukit_data(*view)
        refit_s, model = measure_cpu_time(partial(fit_model, x, y))
        previous = fit_model(x[:-1], y[:-1])
        set_data_s = measure_cpu_time(partial(previous.set_data, x, y))[0]
        times_s += refit_s, set_data_s + measure_cpu_time(previous.optimize)[0], set_data_s
        models.append(model)
    return times_s, models[0]


def compare_live_model(label_count: int, simulation_count: int, seed: int) -> None:
    sizes_mm = np.linspace(0, MAX_CRACK_MM, label_count + 1)[1:].tolist()
    labels = simulate_labels([*BASELINE_SIZES_MM, *sizes_mm, *TEST_SIZES_MM.tolist()], seed)
    labels, test_labels = labels[: -len(TEST_SIZES_MM)], labels[-len(TEST_SIZES_MM) :]
    baseline = Assessor(AssessorSettings(), labels).monitored_specimen.baseline
    layout = FeatureLayout.from_baseline(baseline, "joint")
    tests = [layout.build_example(baseline, 0.0, label) for label in test_labels]
    prior = simulate_labels(np.linspace(0, MAX_CRACK_MM, simulation_count + 1).tolist(), seed, "simulation")
    fit_s, label_s, assessor = time_lambwatch([*prior, *labels], tests[0])

    model, examples = assessor.get_model_snapshot()
    masks = [np.isfinite(stack_features(examples + tests, index)).all(axis=0) for index in range(2)]
    views = [create_peer_data(examples, index, mask) for index, mask in enumerate(masks)]
    feature_count = sum(map(np.count_nonzero, masks))
    x_low, y_low, x_high, y_high = views[0]
    columns = np.random.default_rng(seed).choice(y_low.shape[1], SAMPLED_FEATURE_COUNT, replace=False)
    smt_times_s, smt_models = zip(
        *(train_smt_model(x_low, y_low[:, column], x_high, y_high[:, column]) for column in columns),
        strict=True,
    )
    smt_s = statistics.mean(smt_times_s) * feature_count
    (refit_s, warm_refit_s, set_data_s), emukit_model = time_emukit(views)

    x_test, expected = (
        TEST_SIZES_MM[:, None] / MAX_CRACK_MM,
        stack_features(tests, 0)[:, masks[0]][:, columns],
    )
    curves = model.predict()[0][:, masks[0]][:, columns]
    rmse, smt_rmse, emukit_rmse = (
        np.linalg.norm(predictions - expected) / np.linalg.norm(expected)
        for predictions in (
            np.column_stack([np.interp(TEST_SIZES_MM, model.grid.sizes, curve) for curve in curves.T]),
            np.hstack([smt_model.predict_values(x_test) for smt_model in smt_models]),
            emukit_model.predict(add_fidelity_column(x_test))[0][:, columns],
        )
    )
    metrics = AccuracyMetrics.from_estimates(
        [(test.size, model.estimate_size(test.reading).size) for test in tests]
    )
    estimate_s = measure_cpu_time(partial(model.estimate_size, tests[0].reading), 100)[0]
    print(
        f"  {label_count} labels, {simulation_count} simulated, {feature_count} features\n"
        f"    fit    {1e3 * fit_s:6.1f} ms, speed-up {smt_s / fit_s:5.0f}x against SMT"
        f" ({1e3 * smt_s / feature_count:.0f} ms per feature), {refit_s / fit_s:.0f}x against emukit\n"
        f"    label  {1e3 * label_s:6.2f} ms, speed-up {refit_s / label_s:5.0f}x against emukit's refit,"
        f" {warm_refit_s / label_s:.0f}x from its previous optimum,"
        f" {set_data_s / label_s:.0f}x against set_data alone\n"
        f"    scan   {1e3 * estimate_s:6.3f} ms; size RMSE {metrics.rmse:.2f} mm,"
        f" coverage {metrics.coverage:.0%};"
        f" feature RMSE {rmse:.3f}, SMT's {smt_rmse:.3f}, emukit's {emukit_rmse:.3f}",
        flush=True,
    )
