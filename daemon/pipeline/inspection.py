"""The input of the pipeline, and the demodulation of its scans into envelopes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

from lambwatch.daemon.store.raw_codec import EncodedRawData, encode_raw_data
from lambwatch.drivers.camera import Image
from lambwatch.drivers.pzt import Scan
from lambwatch.models.assessment.result import Change
from lambwatch.models.errors import DataError, SignalError
from lambwatch.models.growth.rainflow import StrainTotals
from lambwatch.models.waves.baseline import Baseline
from lambwatch.models.waves.burst import measure_frequency
from lambwatch.models.waves.compensation import Conditions
from lambwatch.models.waves.envelope import Envelopes, average_envelopes, demodulate, estimate_burst_frequency

_MIN_DURATION_RATIO = 0.9
_FREQUENCY_TOLERANCE = 0.005

MISMATCH_REMEDY = (
    "Restore the baseline's settings, or measure the crack and record a new baseline (`rebaseline`)"
)


class SettingsMismatchError(SignalError):
    """The scan was not recorded with the baseline's acquisition settings, so the two cannot be compared."""


@dataclass(frozen=True)
class Measurement:
    """A crack size that was measured independently of the waves. Its field names are a stored format."""

    crack_mm: float
    sd_mm: float = 0.0
    by: str = "operator"
    """Who or what measured it."""


@dataclass(frozen=True, eq=False)
class InspectionRecord:
    """The data of one inspection: scans of one state of the structure, at one burst frequency or several."""

    scans: tuple[Scan, ...]
    cycle: int | None = None
    load_kn: float | None = None
    label: Measurement | None = None
    """It is added to the model only after this inspection has been classified."""
    error: str | None = None
    """The reason why there are no scans."""
    image: Image | None = None
    settings: Mapping[str, str] = field(default_factory=dict)
    """Store settings to commit with the result, such as the processed files or the frame's cycle count."""
    peaks_kn: tuple[float, float] | None = None
    """The maximum and minimum load of the cycles since the last inspection."""
    envelopes: bytes | None = None
    """Encoded envelopes that replace `scans`: stored ones, or those that another process has demodulated."""
    burst_cycles: float | None = None
    """The burst's measured cycle count, if `envelopes` replace `scans`."""
    temperature_c: float | None = None
    """Overrides the scans' own temperature readings."""
    strain_microstrain: float | None = None
    """The strain that a gauge measured."""
    strain_totals: StrainTotals | None = None
    """The rainflow count of the strain input so far, for the forecast."""
    is_dated: bool = True
    """False for a recording with no date, whose result has the time of the replay."""
    is_late: bool = False
    """The scan was recorded before one that has already shown a crack."""
    stored_detection: Change | None = None
    """The change detectors' stored result, for reprocessing after retention has deleted earlier scans."""
    simulated: bool | None = None
    """Whether the scans come from a simulator. None leaves the pipeline's flag unchanged."""

    @cached_property
    def nbytes(self) -> int:
        """The memory that the scans and the image use."""
        arrays = [array for scan in self.scans for array in (scan.signals, scan.drive) if array is not None]
        return sum(array.nbytes for array in arrays) + (self.image.pixels.nbytes if self.image else 0)

    @cached_property
    def conditions(self) -> Conditions:
        """The load, the strain, and the mean of the valid temperature readings."""
        if self.temperature_c is not None:
            return Conditions(self.load_kn, self.temperature_c, self.strain_microstrain)
        readings = [scan.temperature_c for scan in self.scans if scan.temperature_c is not None]
        # A failed thermometer may read NaN.
        readings = list(filter(math.isfinite, readings))
        return Conditions(self.load_kn, fmean(readings) if readings else None, self.strain_microstrain)

    def pack_raw_data(self) -> EncodedRawData:
        """Return the scans and the image, compressed for the store."""
        return encode_raw_data(self.scans, self.image)


class ScanFormat(NamedTuple):
    """The properties of a baseline on which demodulation depends."""

    paths: tuple[str, ...]
    frequency_hz: float
    duration_s: float


def demodulate_scans(scans: Sequence[Scan], baseline: Baseline | ScanFormat | None) -> Envelopes:
    """Demodulate and average `scans`, with the frequency and path order of `baseline` or the first scan.

    Raises `DataError` if a scan has other paths, another frequency or too short a duration.
    """
    if baseline:
        paths, frequency_hz, duration_s = baseline.paths, baseline.frequency_hz, baseline.duration_s
    else:
        first_scan = scans[0]
        burst = first_scan.signals if first_scan.drive is None else first_scan.drive
        paths = first_scan.paths
        frequency_hz = first_scan.frequency_hz or estimate_burst_frequency(burst, first_scan.sample_rate_hz)
        duration_s = max(scan.signals.shape[1] / scan.sample_rate_hz for scan in scans)
    return average_envelopes([_demodulate_scan(scan, paths, frequency_hz, duration_s) for scan in scans])


def _demodulate_scan(
    scan: Scan, paths: tuple[str, ...], frequency_hz: float, expected_duration_s: float
) -> Envelopes:
    if scan.paths != paths:
        if sorted(scan.paths) != sorted(paths):
            raise DataError(
                f"its paths ({', '.join(scan.paths)}) differ from the baseline's ({', '.join(paths)})"
            )
        scan = scan.reorder_paths(paths)
    duration_s = scan.signals.shape[1] / scan.sample_rate_hz
    if duration_s < _MIN_DURATION_RATIO * expected_duration_s:
        raise DataError(
            f"the record is cut short: it lasts {duration_s * 1e6:.0f} us "
            f"where the others last {expected_duration_s * 1e6:.0f} us"
        )
    if scan.frequency_hz:
        _check_frequency(scan.frequency_hz, frequency_hz, 0.0)
    scan_envelopes = demodulate(paths, scan.signals, scan.drive, scan.sample_rate_hz, frequency_hz)
    # This follows `demodulate`, which rejects a drive record that contains no burst.
    if not scan.frequency_hz and scan.drive is not None:
        measured_hz, uncertainty = measure_frequency(scan.drive, scan.sample_rate_hz)
        _check_frequency(measured_hz, frequency_hz, uncertainty)
    return scan_envelopes


def create_frequency_error(actual_hz: float, expected_hz: Sequence[float]) -> SettingsMismatchError:
    """Return the error for a burst at `actual_hz`, which is none of the baseline's `expected_hz`."""
    expected_text = " or ".join(f"{round(frequency_hz, -2):.0f}" for frequency_hz in expected_hz)
    return SettingsMismatchError(
        f"the burst's frequency_hz is {round(actual_hz, -2):.0f}, "
        f"but the baseline's is {expected_text}. {MISMATCH_REMEDY}"
    )


def _check_frequency(actual_hz: float, expected_hz: float, uncertainty: float) -> None:
    if abs(actual_hz / expected_hz - 1) > _FREQUENCY_TOLERANCE + uncertainty:
        raise create_frequency_error(actual_hz, [expected_hz])
