"""`ChangeDetector` on synthetic echo trains and on the simulated plate."""

from dataclasses import replace

import numpy as np
import pytest

from lambwatch.models.detection.detector import ChangeDetector, DetectorSettings
from lambwatch.models.detection.library import MAX_SCAN_COUNT
from lambwatch.models.errors import DataError
from lambwatch.models.waves.baseline import Baseline
from lambwatch.models.waves.compensation import Conditions
from lambwatch.models.waves.envelope import Envelopes, get_sample_times
from lambwatch.simulators import Environment
from support.plate import SimulatedPlate

PATHS = ("1-2", "1-3", "1-4")
FREQUENCY_HZ = 100e3
TIMES = get_sample_times(160)
ECHO_TIME = 50.0


def generate_packets(times):
    offsets = TIMES - np.asarray(times)[..., None]
    return np.cos(np.pi * offsets / 5) ** 2 * (np.abs(offsets) < 2.5)


class EchoTrain:
    """A structure whose echoes each have their own sensitivity to an unrecorded condition."""

    def __init__(self, seed=0, noise_sd=0.01):
        self.rng, self.noise_sd = np.random.default_rng(seed), noise_sd
        shape = (len(PATHS), 25)
        self.packets = generate_packets(self.rng.uniform(6, 78, shape))
        self.amplitudes = self.rng.uniform(0.3, 1, shape) * np.exp(2j * np.pi * self.rng.random(shape))
        self.phase_rates = self.rng.normal(0, 0.1, shape)

    def acquire_scan(self, condition=0.0, echo=0.0):
        """Return a scan with an echo of amplitude `echo` on path 1-3."""
        amplitudes = self.amplitudes * np.exp(1j * self.phase_rates * condition)
        values = np.einsum("pe,pet->pt", amplitudes, self.packets)
        values[1] += echo * generate_packets(ECHO_TIME)
        values += self.rng.normal(0, self.noise_sd / 2**0.5, (*values.shape, 2)) @ [1, 1j]
        counts, noise_variance = np.full(len(PATHS), len(TIMES)), np.full(len(PATHS), self.noise_sd**2)
        return Envelopes(PATHS, FREQUENCY_HZ, 1e-3, values, noise_variance, counts, counts > 0)

    def create_detector(self, conditions=None, **settings):
        detector = ChangeDetector(DetectorSettings(**settings))
        for condition in np.linspace(-1, 1, 12) if conditions is None else conditions:
            detector.add_undamaged_scan(self.acquire_scan(condition), Conditions())
        return detector


def monitor_scans(detector, scans):
    detections = []
    for scan in scans:
        detections.append(detector.classify_scan(scan, Conditions()))
        detector.record_detection(detections[-1])
    return detections


def monitor_statuses(detector, scans):
    return [detection.status for detection in monitor_scans(detector, scans)]


@pytest.mark.parametrize("seed", range(3))
def test_classify_covered_conditions_raises_no_alarm(seed):
    structure = EchoTrain(seed)
    scans = [structure.acquire_scan(condition) for condition in structure.rng.uniform(-1, 1, 120)]
    assert set(monitor_statuses(structure.create_detector(), scans)) == {"undamaged"}


def test_classify_new_echo_names_path_window_and_margin():
    structure = EchoTrain()
    detection = structure.create_detector().classify_scan(structure.acquire_scan(0.3, echo=0.4), Conditions())
    assert (detection.status, detection.paths, detection.test) == ("crack", ("1-3",), "step")
    start_us, end_us = detection.window_us
    assert start_us < ECHO_TIME / FREQUENCY_HZ * 1e6 < end_us < start_us + 100
    assert f"{detection.evidence:.1f} times the threshold" in detection.reason


@pytest.mark.parametrize("scan_count", [80, 600])
def test_classify_echo_growing_at_any_rate_is_not_absorbed(scan_count):
    structure = EchoTrain()
    scans = [
        structure.acquire_scan(np.sin(index), echo)
        for index, echo in enumerate(np.linspace(0, 0.5, scan_count))
    ]
    assert set(monitor_statuses(structure.create_detector(), scans)[-scan_count // 4 :]) == {"crack"}


def test_add_undamaged_scan_from_before_slow_crack_does_not_absorb_it():
    structure = EchoTrain()
    detector = structure.create_detector()
    scans = [
        structure.acquire_scan(structure.rng.uniform(-1, 1), echo) for echo in np.linspace(0, 0.3, 600)[:300]
    ]
    scan_count = next(
        count for count, scan in enumerate(scans, 1) if monitor_statuses(detector, [scan]) == ["crack"]
    )
    detector.add_undamaged_scan(scans[0], Conditions(), scan_count - 1)
    restored = ChangeDetector.from_records(detector.settings, detector.take_changed_records())
    statuses = monitor_statuses(detector, scans[scan_count:][:20])
    assert statuses.count("crack") >= 15
    assert monitor_statuses(restored, scans[scan_count:][:20]) == statuses


def test_classify_outlier_like_one_in_baseline_is_not_a_crack():
    structure = EchoTrain()
    detector = structure.create_detector()
    detector.add_undamaged_scan(EchoTrain(1).acquire_scan(), Conditions())
    scans = [structure.acquire_scan(echo=echo) for echo in (0.4, 0, 0, 0, 0, 0, 0.4, 0.4, 0.4)]
    assert monitor_statuses(detector, scans) == ["changed", *["undamaged"] * 5, "changed", "changed", "crack"]


def test_classify_intermittent_echo_is_confirmed():
    structure = EchoTrain()
    detector = structure.create_detector()
    detector.add_undamaged_scan(EchoTrain(1).acquire_scan(), Conditions())
    statuses = monitor_statuses(detector, [structure.acquire_scan(echo=echo) for echo in [0.4, 0, 0] * 4])
    assert statuses[::3] == ["changed", "changed", "crack", "crack"]


@pytest.mark.parametrize("baseline_count", [1, 2, 5])
def test_classify_small_baseline_tolerates_scatter_and_finds_large_echo(baseline_count):
    structure = EchoTrain(noise_sd=0.05)
    detector = structure.create_detector(structure.rng.normal(0, 0.5, baseline_count))
    scans = [structure.acquire_scan(condition) for condition in structure.rng.normal(0, 0.5, 10)]
    assert "crack" not in monitor_statuses(detector, scans)
    assert monitor_statuses(detector, [structure.acquire_scan(echo=2.0) for _ in range(10)])[-1] == "crack"


def test_classify_echo_growing_on_one_path_does_not_raise_its_own_allowance():
    structure = EchoTrain(2)
    detector = structure.create_detector()
    scans = [structure.acquire_scan(structure.rng.uniform(-1, 1), echo) for echo in np.linspace(0, 0.6, 200)]
    assert set(monitor_statuses(detector, scans)[-40:]) == {"crack"}


def test_classify_one_scan_baseline_large_scatter_is_changed_and_learned():
    structure = EchoTrain()
    detector = structure.create_detector([0.0])
    scans = [structure.acquire_scan(condition) for condition in structure.rng.uniform(1.5, 3, 20)]
    detections = monitor_scans(detector, scans)
    assert {detection.status for detection in detections} == {"changed"}
    assert "too few inspections" in detections[-1].reason
    assert (
        monitor_statuses(detector, [structure.acquire_scan(2.0, echo=1.0) for _ in range(3)])[-1] == "crack"
    )


def test_classify_one_scan_baseline_repeatable_change_is_a_crack_after_restart():
    plate, detector = SimulatedPlate(1, sample_rate_hz=2e6, samples=400, thermometer=False), ChangeDetector()
    detector.add_undamaged_scan(*plate.acquire_envelopes())
    scans = [plate.acquire_envelopes(12)[0] for _ in range(5)]
    assert monitor_statuses(detector, scans[:2]) == ["changed"] * 2
    restored = ChangeDetector.from_records(detector.settings, detector.take_changed_records())
    assert monitor_statuses(detector, scans[2:]) == monitor_statuses(restored, scans[2:]) == ["crack"] * 3


def test_classify_one_scan_baseline_crack_within_later_scatter_is_released_to_changed():
    structure = EchoTrain(noise_sd=0.003)
    detector = structure.create_detector([0.0])
    statuses = monitor_statuses(
        detector, [structure.acquire_scan(index % 2 * 0.6, 1.0) for index in range(8)]
    )
    assert statuses == ["crack"] * 2 + ["changed"] * 6


def test_classify_one_scan_baseline_growing_change_is_a_crack_after_restart():
    structure = EchoTrain()
    detector = structure.create_detector([0.0])
    # A crack in a small specimen changes every echo, as this condition does.
    scans = [structure.acquire_scan(condition) for condition in (1.5, 2.0, 2.7, 3.6, 3.6)]
    assert monitor_statuses(detector, scans[:3]) == ["changed"] * 3
    restored = ChangeDetector.from_records(detector.settings, detector.take_changed_records())
    assert monitor_statuses(restored, scans[3:]) == ["crack"] * 2


def test_classify_one_scan_baseline_half_of_threshold_is_changed():
    structure = EchoTrain()
    scans = [structure.acquire_scan(echo=echo) for echo in (0, 0.17)]
    repeat, echo = monitor_scans(structure.create_detector([0.0]), scans)
    assert (repeat.status, echo.status) == ("undamaged", "changed")
    assert 0.5 < echo.evidence < 1
    assert "too few inspections" in echo.reason


def test_classify_one_scan_baseline_small_change_above_assumed_scatter_is_changed():
    structure = EchoTrain(noise_sd=0.003)
    scans = [structure.acquire_scan(condition) for condition in (0.0, 0.7)]
    repeat, change = monitor_scans(structure.create_detector([0.0]), scans)
    assert (repeat.status, change.status) == ("undamaged", "changed")


def test_classify_one_scan_baseline_accepts_only_difference_that_has_gone_away():
    structure = EchoTrain()
    detector = structure.create_detector([0.0])
    conditions = np.tile(np.repeat([0.0, 1.0, 2.0, 1.0], 3), 3)
    statuses = monitor_statuses(detector, [structure.acquire_scan(condition) for condition in conditions])
    assert (statuses[6], set(statuses[-12:])) == ("changed", {"undamaged"})
    restored = ChangeDetector.from_records(detector.settings, detector.take_changed_records())
    statuses = monitor_statuses(restored, [structure.acquire_scan(condition) for condition in range(2, 7)])
    assert statuses[0] == "undamaged" != statuses[-1]


def test_classify_step_within_noise_is_changed_after_averaging_and_restart():
    structure = EchoTrain(noise_sd=0.15)
    detector = structure.create_detector()
    assert set(monitor_statuses(detector, [structure.acquire_scan() for _ in range(40)])) == {"undamaged"}
    structure.amplitudes *= 1 + structure.rng.normal(0, 0.15, structure.amplitudes.shape)
    scans = [structure.acquire_scan() for _ in range(50)]
    assert monitor_statuses(detector, scans[:2]) == ["undamaged"] * 2
    restored = ChangeDetector.from_records(detector.settings, detector.take_changed_records())
    detections = monitor_scans(restored, scans[2:])
    assert [item.status for item in detections] == monitor_statuses(detector, scans[2:])
    assert all("has persisted" in item.reason for item in detections[12:])


def test_classify_confirmed_crack_that_falls_below_threshold_is_not_undamaged():
    structure = EchoTrain(noise_sd=0.003)
    detector = structure.create_detector()
    assert monitor_statuses(detector, [structure.acquire_scan(echo=0.1) for _ in range(3)])[-1] == "crack"
    structure.noise_sd = 0.06
    detections = monitor_scans(detector, [structure.acquire_scan(echo=0.1) for _ in range(20)])
    assert {detection.status for detection in detections} == {"changed"}
    assert "has persisted" in detections[-1].reason


@pytest.fixture
def learned_step():
    """A structure and its detector, which has learned an echo of 0.12 that came with a new condition."""
    structure = EchoTrain(noise_sd=0.003)
    detector = structure.create_detector()
    assert monitor_statuses(detector, [structure.acquire_scan(2.0, echo=0.12)]) == ["undamaged"]
    assert detector.summarize_baseline().learned_scan_count == 1
    return structure, detector


def test_classify_learned_step_that_persists_is_changed_after_restart(learned_step):
    structure, detector = learned_step
    restored = ChangeDetector.from_records(detector.settings, detector.take_changed_records())
    detections = monitor_scans(restored, [structure.acquire_scan(2.0, echo=0.12) for _ in range(20)])
    assert {detection.status for detection in detections} == {"changed"}
    assert detections[0].evidence < 1
    assert detections[0].reason.startswith("path 1-3 changed")
    assert "has persisted" in detections[0].reason


def test_classify_weak_localized_step_is_changed_from_tenth_scan():
    structure = EchoTrain(noise_sd=0.003)
    detector = structure.create_detector()
    scans = [structure.acquire_scan(2.0, echo=0.08) for _ in range(15)]
    assert monitor_statuses(detector, scans) == ["undamaged"] * 9 + ["changed"] * 6


def test_classify_learned_step_that_goes_away_is_undamaged_and_deleted(learned_step):
    structure, detector = learned_step
    assert detector.take_changed_records()["learned_step"]
    assert set(monitor_statuses(detector, [structure.acquire_scan() for _ in range(11)])) == {"undamaged"}
    assert detector.take_changed_records()["learned_step"] is None


@pytest.mark.parametrize(
    ("echo", "later_scan_count", "expected_status"), [(0.12, 0, "undamaged"), (0.0, 1, "changed")]
)
def test_add_undamaged_scan_accepts_only_earlier_learned_step(
    learned_step, echo, later_scan_count, expected_status
):
    structure, detector = learned_step
    detector.add_undamaged_scan(structure.acquire_scan(2.0, echo), Conditions(), later_scan_count)
    assert monitor_statuses(detector, [structure.acquire_scan(2.0, echo=0.12)]) == [expected_status]


def test_classify_uncovered_recorded_load_is_inconclusive():
    structure, detector = EchoTrain(), ChangeDetector()
    detector.add_undamaged_scan(structure.acquire_scan(), Conditions(load_kn=0))
    detection = detector.classify_scan(structure.acquire_scan(), Conditions(load_kn=200))
    assert (detection.status, "too far" in detection.reason) == ("changed", True)


def test_classify_dead_path_tests_only_others():
    structure = EchoTrain()
    detector = structure.create_detector()
    scans = [structure.acquire_scan(echo=echo) for echo in (0, 0.4)]
    statuses = monitor_statuses(
        detector, [replace(scan, has_arrival=np.array([False, True, True])) for scan in scans]
    )
    assert statuses == ["undamaged", "crack"]
    assert monitor_statuses(detector, [replace(scans[0], has_arrival=np.zeros(3, bool))]) == ["changed"]


def test_classify_one_path_attenuated_is_a_crack():
    structure = EchoTrain()
    baseline, scan = Baseline.from_scan(structure.acquire_scan(), Conditions()), structure.acquire_scan()
    scan = replace(scan, values=scan.values * [[1], [1], [0.5]])
    detection = structure.create_detector().classify_scan(
        scan, Conditions(), baseline.compare_scan(scan, Conditions())
    )
    assert (detection.status, detection.paths) == ("crack", ("1-4",))


def test_record_learning_forbidden_leaves_library_unchanged():
    structure = EchoTrain()
    detector, frozen_detector = structure.create_detector(), structure.create_detector(adapts=False)
    scans = [structure.acquire_scan(condition) for condition in np.linspace(1, 2.5, 15)]
    for scan in scans:
        detector.record_detection(detector.classify_scan(scan, Conditions()), may_learn=False)
    monitor_scans(frozen_detector, scans)
    assert [item.summarize_baseline().learned_scan_count for item in (detector, frozen_detector)] == [0, 0]
    monitor_scans(detector := structure.create_detector(), scans)
    assert detector.summarize_baseline().learned_scan_count > 0


def test_from_records_at_any_scan_continues_identically_with_bounded_records():
    structure = EchoTrain()
    detector, records = structure.create_detector(np.linspace(-1, 1, MAX_SCAN_COUNT + 5)), {}
    for index in range(60):
        changes = detector.take_changed_records()
        assert (
            index == 0
            or sum(key.startswith("scan/") and blob is not None for key, blob in changes.items()) <= 1
        )
        records = {key: blob for key, blob in (records | changes).items() if blob is not None}
        structure.phase_rates += structure.rng.normal(0, 0.01, structure.phase_rates.shape)
        scan = structure.acquire_scan(1.0, echo=0.4 * (50 < index < 57))
        (expected,) = monitor_scans(detector, [scan])
        if index % 4 == 0:
            (actual,) = monitor_scans(ChangeDetector.from_records(DetectorSettings(), records), [scan])
            assert (actual.status, actual.evidence, actual.reason) == (
                expected.status,
                expected.evidence,
                expected.reason,
            )
        assert len(records) <= MAX_SCAN_COUNT + 3
    assert detector.summarize_baseline().learned_scan_count > 0


def test_summarize_smallest_echo_is_near_detection_limit():
    structure = EchoTrain()
    detector = structure.create_detector()
    summary = detector.summarize_baseline()
    peak = np.abs(structure.acquire_scan(-1).values[1]).max()
    assert summary.paths[1].noise_ratio == pytest.approx(structure.noise_sd / peak, rel=0.05)
    low, high = (
        detector.classify_scan(
            structure.acquire_scan(echo=factor * summary.paths[1].min_echo_ratio * peak), Conditions()
        )
        for factor in (0.4, 1.5)
    )
    assert low.evidence < 1 < high.evidence
    assert (summary.labelled_scan_count, summary.false_alarm_rate) == (12, 1e-3)
    assert summary.false_alarm_rate_bound == pytest.approx(1 - 0.05 ** (1 / summary.held_out_scan_count))


def test_detector_invalid_use_raises():
    with pytest.raises(DataError, match="false_alarm_rate"):
        DetectorSettings(false_alarm_rate=0)
    with pytest.raises(DataError, match="no undamaged scan"):
        ChangeDetector().classify_scan(EchoTrain().acquire_scan(), Conditions())


@pytest.fixture(scope="module")
def plate_detector():
    plate, detector = SimulatedPlate(1, sample_rate_hz=2e6, samples=400, thermometer=False), ChangeDetector()
    for _ in range(5):
        detector.add_undamaged_scan(*plate.acquire_envelopes())
    return plate, detector


@pytest.mark.parametrize(
    ("celsius", "environment"),
    [
        (-10, Environment()),
        (50, Environment()),
        (20, Environment(stress_mpa=100)),
        (20, Environment(stress_mpa=100, stress_direction_deg=45)),
        (30, Environment(gradient_k=(12, 0))),
    ],
)
def test_classify_unrecorded_environment_detects_only_crack(plate_detector, celsius, environment):
    plate, detector = plate_detector
    plate.specimen.environment = environment
    statuses = [
        detector.classify_scan(*plate.acquire_envelopes(size, celsius=celsius)).status for size in (0, 8)
    ]
    assert statuses == ["undamaged", "crack"]
