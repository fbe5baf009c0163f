"""The first stage of an inspection, which depends on neither the sizing model nor earlier inspections."""

from collections.abc import Sequence
from dataclasses import dataclass

from lambwatch.daemon.pipeline.inspection import (
    InspectionRecord,
    ScanFormat,
    create_frequency_error,
    demodulate_scans,
)
from lambwatch.daemon.store.envelope_codec import decode_sweep, encode_envelopes
from lambwatch.drivers.pzt import MAX_SWEEP_LENGTH, Scan
from lambwatch.models.assessment.labels import SAME_FREQUENCY_TOLERANCE, LabelledSpecimen
from lambwatch.models.errors import DataError, SignalError
from lambwatch.models.waves.burst import measure_frequency
from lambwatch.models.waves.compensation import Conditions
from lambwatch.models.waves.envelope import Envelopes, estimate_burst_frequency

# Without a drive record, the frequency is that of the received waves, which damage and temperature shift.
_RECEIVED_FREQUENCY_TOLERANCE = 0.12


@dataclass(frozen=True, eq=False)
class PreprocessedScan:
    """An inspection's demodulated scans, averaged at each burst frequency."""

    sweep: tuple[Envelopes, ...]
    packed_envelopes: bytes
    """`sweep` in the store's encoding."""
    conditions: Conditions

    @property
    def envelopes(self) -> Envelopes:
        """The first frequency's envelopes."""
        return self.sweep[0]


def preprocess_record(
    record: InspectionRecord, specimen: LabelledSpecimen | None, *, may_add_frequency: bool = False
) -> PreprocessedScan:
    """Demodulate `record` with the paths and frequencies of the baselines of `specimen`, if it has any.

    Raises `SignalError` if it has no usable scan or, unless `may_add_frequency`, a frequency that has no
    baseline. Raises `DataError` if it does not match its baseline in another way.
    """
    if record.error is not None or not (record.scans or record.envelopes):
        raise SignalError(record.error or "there is no scan")
    specimen = specimen or LabelledSpecimen()
    may_add_frequency = may_add_frequency or specimen.baseline is None
    packed_envelopes = record.envelopes or encode_envelopes(
        *demodulate_sweep(record.scans, list_scan_formats(specimen), may_add_frequency=may_add_frequency)
    )
    # The analysis uses the stored precision, so that the model is bit-identical after a restart.
    sweep = decode_sweep(packed_envelopes)
    if new_frequencies_hz := list_new_frequencies(sweep, specimen):
        frequencies_hz = [baseline.frequency_hz for baseline in specimen.list_baselines()]
        if not may_add_frequency:
            raise create_frequency_error(new_frequencies_hz[0], frequencies_hz)
        if len(frequencies_hz) + len(new_frequencies_hz) > MAX_SWEEP_LENGTH:
            raise DataError(f"the scans have more than the limit of {MAX_SWEEP_LENGTH} burst frequencies")
    return PreprocessedScan(sweep, packed_envelopes, record.conditions)


def list_new_frequencies(sweep: Sequence[Envelopes], specimen: LabelledSpecimen) -> list[float]:
    """Return the frequencies in Hz of `sweep` at which `specimen` has no baseline."""
    return [scan.frequency_hz for scan in sweep if specimen.find_baseline(scan.frequency_hz) is None]


def select_nearest_scan(scans: Sequence[Scan], frequency_hz: float) -> Scan:
    """Return the first of `scans` whose burst is nearest to `frequency_hz`."""
    if len(scans) == 1:
        return scans[0]
    return min(scans, key=lambda scan: abs(_identify_frequency(scan)[0] - frequency_hz))


def list_scan_formats(specimen: LabelledSpecimen) -> list[ScanFormat]:
    """Return the format of each baseline of `specimen`."""
    return [ScanFormat(item.paths, item.frequency_hz, item.duration_s) for item in specimen.list_baselines()]


def demodulate_sweep(
    scans: Sequence[Scan], formats: Sequence[ScanFormat], *, may_add_frequency: bool
) -> list[Envelopes]:
    """Return the envelopes at each frequency, in the order of `formats` and then of `scans`."""
    if len(formats) == 1 and not may_add_frequency:
        return [demodulate_scans(scans, formats[0])]
    formats_by_frequency = {scan_format.frequency_hz: scan_format for scan_format in formats}
    groups: dict[float, list[Scan]] = {frequency_hz: [] for frequency_hz in formats_by_frequency}
    for scan in scans:
        frequency_hz, tolerance = _identify_frequency(scan)
        nearest_hz = min(groups, key=lambda group_hz: abs(frequency_hz / group_hz - 1), default=frequency_hz)
        is_repeat = abs(frequency_hz / nearest_hz - 1) <= tolerance
        groups.setdefault(nearest_hz if is_repeat else frequency_hz, []).append(scan)
    return [
        demodulate_scans(group, formats_by_frequency.get(frequency_hz))
        for frequency_hz, group in groups.items()
        if group
    ]


def _identify_frequency(scan: Scan) -> tuple[float, float]:
    """Return the burst frequency in Hz, and the fraction by which that of a repeat may differ."""
    if scan.frequency_hz:
        return scan.frequency_hz, SAME_FREQUENCY_TOLERANCE
    if scan.drive is None:
        return estimate_burst_frequency(scan.signals, scan.sample_rate_hz), _RECEIVED_FREQUENCY_TOLERANCE
    frequency_hz, uncertainty = measure_frequency(scan.drive, scan.sample_rate_hz)
    return frequency_hz, SAME_FREQUENCY_TOLERANCE + uncertainty
