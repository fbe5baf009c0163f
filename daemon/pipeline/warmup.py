"""One-time preparation of a process, so that no inspection is delayed by it later."""

import gc
import sys

import numpy as np

from lambwatch.daemon.pipeline.acquisition_settings import measure_burst_cycles
from lambwatch.daemon.pipeline.inspection import demodulate_scans
from lambwatch.daemon.store.raw_codec import encode_scan
from lambwatch.drivers.pzt import Scan
from lambwatch.models.assessment.assessor import Assessor, AssessorSettings
from lambwatch.models.assessment.labels import Label
from lambwatch.models.detection.detector import ChangeDetector
from lambwatch.models.localization.warmup import warm_up_locator
from lambwatch.models.waves.compensation import Conditions
from lambwatch.models.waves.envelope import Envelopes
from lambwatch.models.waves.indices import compute_compensated_indices
from lambwatch.models.waves.transmit_pulse import blank_transmit_pulse

# A scan releases the GIL dozens of times, and each time it may wait this long for a CPU-bound thread.
_SWITCH_INTERVAL_S = 0.0005
# More objects than a batch of scans allocates, so that the collector does not traverse a batch repeatedly.
_GC_THRESHOLD = 20_000
_SAMPLES_PER_PERIOD, _PERIOD_COUNT = 24, 30
# With fewer scans, the detector attributes a change to unknown scatter and does not confirm it.
_BASELINE_SCAN_COUNT = 5


def warm_up_kernels(*, has_crack_sites: bool = False) -> None:
    """Run a synthetic scan through every JIT kernel, which compiles it or loads it from the cache.

    The kernels that locate cracks are included only if the layout `has_crack_sites`.
    """
    scans, conditions = [_create_synthetic_scan(1.0), _create_synthetic_scan(0.7)], Conditions()
    labels = [
        Label(str(crack_mm), demodulate_scans([scan], None), conditions, crack_mm)
        for crack_mm, scan in enumerate(scans)
    ]
    assessment = Assessor(AssessorSettings(), labels).assess_scan(labels[1].scan, conditions)
    if compensated_scan := assessment.comparison.scan:
        compute_compensated_indices(compensated_scan, 1.0)
    encode_scan(scans[0])
    measure_burst_cycles(scans, 1.0)
    blank_transmit_pulse(scans[0].signals, float(_SAMPLES_PER_PERIOD), 0.0, 0.0, np.zeros(1))
    if has_crack_sites:
        warm_up_locator()
    _warm_up_detector(labels[0].scan, demodulate_scans([_create_synthetic_scan(-1.0)], None))


def configure_low_latency_runtime() -> None:
    """Tune the GIL and the garbage collector of the whole process. Call it at the end of start-up."""
    sys.setswitchinterval(_SWITCH_INTERVAL_S)
    # Otherwise a full collection would traverse all objects from start-up, which takes about 0.1 s.
    gc.freeze()
    gc.set_threshold(_GC_THRESHOLD)


def _warm_up_detector(undamaged_scan: Envelopes, cracked_scan: Envelopes) -> None:
    """Run the kernels that learn an undamaged scan and that confirm a repeated change."""
    detector, conditions = ChangeDetector(), Conditions()
    for _ in range(_BASELINE_SCAN_COUNT):
        detector.add_undamaged_scan(undamaged_scan, conditions)
    for scan in (undamaged_scan, cracked_scan, cracked_scan):
        detector.record_detection(detector.classify_scan(scan, conditions))


def _create_synthetic_scan(echo_amplitude: float) -> Scan:
    """Return a scan of one path at 1 Hz, with a first arrival and one echo."""
    time_s = np.arange(_SAMPLES_PER_PERIOD * _PERIOD_COUNT) / _SAMPLES_PER_PERIOD
    drive, arrival, echo = (
        np.sin(2 * np.pi * time_s) * np.exp(-((time_s - center_s) ** 2) / 2) for center_s in (3, 12, 20)
    )
    signal = np.round(arrival + echo_amplitude * echo, 3)
    sample_rate_hz = float(_SAMPLES_PER_PERIOD)
    return Scan(
        ("1-2",), signal[None].astype(np.float32), drive[None].astype(np.float32), sample_rate_hz, 1.0
    )
