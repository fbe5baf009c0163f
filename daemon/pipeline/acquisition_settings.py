"""Ties a baseline to the acquisition settings and the scan origin that it was recorded with.

The baseline's settings are read from the stored config versions and raw scans, which every format holds.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from lambwatch.daemon.config.array import AcquisitionConfig, WiringConfig
from lambwatch.daemon.pipeline.inspection import MISMATCH_REMEDY, InspectionRecord, SettingsMismatchError
from lambwatch.daemon.pipeline.preprocessing import select_nearest_scan
from lambwatch.daemon.store.inspections import StateFilter, find_state
from lambwatch.daemon.store.label_queries import find_label
from lambwatch.daemon.store.raw_codec import decode_scan
from lambwatch.daemon.store.reader import StoreReader
from lambwatch.daemon.store.scan_origin import ScanOrigins
from lambwatch.daemon.store.versions import find_version_json
from lambwatch.drivers.pzt import Scan
from lambwatch.drivers.scan_list import Inspection, read_inspection
from lambwatch.models.assessment.labels import Label, LabelledSpecimen
from lambwatch.models.waves.burst import measure_cycles

ArraySection = Mapping[str, Any]
"""The `[array]` section as it is in a stored config version."""

_CYCLES_TOLERANCE = 0.12
_FILE_BACKENDS = ("acellent", "replay", "mqtt", "http")


def extract_settings(array: ArraySection | None) -> dict[str, object]:
    """Return the settings that affect the signal, by name. Addresses, timeouts and `averaging` do not."""
    if array is None:
        return {}
    if array["backend"] in _FILE_BACKENDS:
        return {"backend": " or ".join(_FILE_BACKENDS)}
    settings = {key: array[key] for key in ("backend", "name", "seed") if key in array}
    settings |= {key: array[key] for key in ("signal_type", "frequency_hz", "sample_rate_hz", "points")}
    if sweep_hz := array.get("frequencies_hz"):
        settings["frequency_hz"] = sorted(sweep_hz) if len(sweep_hz) > 1 else sweep_hz[0]
    unused_keys = {"actuators", "sensors"} if array["signals"] else set()
    section = {key: array[key] for key in AcquisitionConfig.model_fields.keys() - unused_keys if key in array}
    definitions = sorted(
        AcquisitionConfig(**section).acquisition.definitions, key=lambda definition: definition.path
    )
    settings["paths"] = " ".join(definition.path for definition in definitions)
    for key in ("amplitude_v", "gain_db"):
        values = {definition.path: getattr(definition, key) for definition in definitions}
        is_uniform = len(set(values.values())) == 1
        settings[key] = values[definitions[0].path] if is_uniform else values
    if "wiring" in array:
        wiring = WiringConfig(**array["wiring"])
        elements = sorted(
            {number for definition in definitions for number in (definition.actuator, definition.sensor)}
        )
        settings |= {
            "wiring.amplifier_gain": wiring.amplifier_gain,
            "wiring.amplifier_input_ohm": wiring.wiring.amplifier_input_ohm,
            "wiring.columns": [
                wiring.columns[number - 1] if wiring.columns else number for number in elements
            ],
        }
    return settings


def describe_origin_mismatch(simulated: bool) -> str:
    """Return the error message for scans with the flag `simulated` in a store of the other origin."""
    scan_origin, store_origin = ("simulated", "real") if simulated else ("real", "simulated")
    return (
        f"the scans are {scan_origin}, but the stored baseline, labels and alarms come from {store_origin} "
        "scans. Set data_dir to a new directory, or restore the previous [array] section"
    )


def measure_burst_cycles(scans: Sequence[Scan], frequency_hz: float) -> float | None:
    """Return the cycle count of the burst that is nearest to `frequency_hz`, or None if it has no record."""
    cycle_counts = {
        scan: cycle_count
        for scan in scans
        if scan.drive is not None
        and (cycle_count := measure_cycles(scan.drive[0], scan.sample_rate_hz / frequency_hz)) is not None
    }
    return cycle_counts[select_nearest_scan(list(cycle_counts), frequency_hz)] if cycle_counts else None


@dataclass(frozen=True)
class _AcquisitionSummary:
    simulated: bool
    settings: Mapping[str, object] = field(default_factory=dict)
    burst_cycles: float | None = None


class AcquisitionGuard:
    """Each `check_*` method raises `SettingsMismatchError` if scans cannot be compared with the baseline.

    With `require_same_origin`, simulated and real scans cannot share a store even before it has a baseline.
    """

    def __init__(
        self,
        store: StoreReader,
        scope: str,
        origins: ScanOrigins,
        array: ArraySection | None,
        *,
        require_same_origin: bool,
    ) -> None:
        self._require_same_origin = require_same_origin
        self._store, self._scope, self._origins = store, scope, origins
        self._settings = extract_settings(array)
        self._references: dict[str, _AcquisitionSummary] = {}
        """The baseline's acquisition, by the id of a baseline's first label."""
        self._calibration_scans: Sequence[Scan] = ()

    def read_calibration_burst(self, entries: Sequence[Inspection]) -> None:
        """Read the scans of the calibration's smallest crack, because a list's raw scans are not stored."""
        if labelled_entries := [entry for entry in entries if entry.crack_mm is not None]:
            self._calibration_scans = read_inspection(
                min(labelled_entries, key=lambda entry: entry.crack_mm or 0)
            )

    def register_baseline(self, label: Label, scans: Sequence[Scan], simulated: bool) -> None:
        """Record the settings of a baseline that starts with the current, not yet stored, inspection."""
        cycles = measure_burst_cycles(scans, label.scan.frequency_hz)
        self._references = {label.id: _AcquisitionSummary(simulated, self._settings, cycles)}

    def is_store_simulated(self, specimen: LabelledSpecimen) -> bool | None:
        """Return the origin of the baseline or, without one, of the last usable inspection, if any."""
        seq = self._find_reference(_get_first_label(specimen))[0] if specimen.baseline else None
        if seq is None and (state := find_state(self._store, StateFilter.USABLE)):
            seq = state.seq
        return None if seq is None else self._origins.is_simulated(seq)

    def get_burst_cycles(self, specimen: LabelledSpecimen) -> float | None:
        """Return the measured cycle count of the baseline's burst, or None if it has no drive record."""
        reference = self._references.get(_get_first_label(specimen).id)
        if reference is None:
            reference = self._get_reference(specimen, bool(self.is_store_simulated(specimen)))
            # The scans' origin was only assumed, so the next check must determine it again.
            self._references = {}
        return reference.burst_cycles

    def check_settings(self, specimen: LabelledSpecimen, simulated: bool) -> None:
        """Check the current config, and the origin `simulated`, against the baseline of `specimen`."""
        if specimen.baseline:
            _check_match(
                self._get_reference(specimen, simulated), _AcquisitionSummary(simulated, self._settings)
            )
        elif self._require_same_origin and self.is_store_simulated(specimen) == (not simulated):
            raise SettingsMismatchError(describe_origin_mismatch(simulated))

    def check_burst(
        self, specimen: LabelledSpecimen, record: InspectionRecord, frequency_hz: float, simulated: bool
    ) -> None:
        """Check the cycle count of the burst at `frequency_hz`, if that is the baseline's first frequency."""
        if specimen.baseline and specimen.baseline.frequency_hz == frequency_hz:
            cycles = record.burst_cycles or measure_burst_cycles(record.scans, frequency_hz)
            _check_match(self._get_reference(specimen, simulated), _AcquisitionSummary(simulated, {}, cycles))

    def check_inspection(self, specimen: LabelledSpecimen, seq: int, frequency_hz: float) -> None:
        """Check the stored inspection `seq`, with its first burst at `frequency_hz`, before labelling."""
        if specimen.baseline:
            stored = self._read_acquisition(seq, frequency_hz)
            if frequency_hz != specimen.baseline.frequency_hz:
                stored = replace(stored, burst_cycles=None)
            _check_match(self._get_reference(specimen, stored.simulated), stored)

    def _get_reference(self, specimen: LabelledSpecimen, simulated: bool) -> _AcquisitionSummary:
        label = _get_first_label(specimen)
        if label.id not in self._references:
            (seq, is_listed), frequency_hz = self._find_reference(label), label.scan.frequency_hz
            if seq is None:
                reference = _AcquisitionSummary(simulated, self._settings)
            else:
                reference = self._read_acquisition(seq, frequency_hz)
            if is_listed:
                # The list's own scans fix the frequency and the burst, whatever the config was.
                settings = {key: value for key, value in reference.settings.items() if key != "frequency_hz"}
                cycles = measure_burst_cycles(self._calibration_scans, frequency_hz)
                reference = _AcquisitionSummary(reference.simulated, settings, cycles)
            self._references = {label.id: reference}
        return self._references[label.id]

    def _find_reference(self, label: Label) -> tuple[int | None, bool]:
        """Return the inspection that has the baseline's settings, and whether `label` comes from a scan list.

        A scan list states no config, so the first inspection that was compared with it is the reference.
        """
        if (row := find_label(self._store, self._scope, label.id)) is None:
            return None, False
        if row.seq is not None:
            return row.seq, False
        if self._scope:
            return None, True
        state = find_state(self._store, StateFilter.USABLE, first_seq=row.after_seq + 1, earliest=True)
        return (state.seq if state else None), True

    def _read_acquisition(self, seq: int, frequency_hz: float) -> _AcquisitionSummary:
        config_json = find_version_json(self._store, "config", self._scope, seq)
        array = json.loads(config_json)["config"].get("array") if config_json else None
        scans = [decode_scan(data) for data in self._store.get_raw_data(seq, "scan")]
        cycles = measure_burst_cycles(scans, frequency_hz)
        return _AcquisitionSummary(self._origins.is_simulated(seq), extract_settings(array), cycles)


def _get_first_label(specimen: LabelledSpecimen) -> Label:
    """Return the label that started the baseline; earlier ones had no usable signal."""
    return next(
        (label for label in specimen.baseline_labels if label.has_usable_path),
        specimen.baseline_labels[-1],
    )


def _check_match(expected: _AcquisitionSummary, actual: _AcquisitionSummary) -> None:
    if actual.simulated != expected.simulated:
        raise SettingsMismatchError(describe_origin_mismatch(actual.simulated))
    differences = [
        f"array.{key} is {_format_value(value)}, "
        f"but the baseline's is {_format_value(expected.settings[key])}"
        for key, value in actual.settings.items()
        if expected.settings.get(key, value) != value
    ]
    cycles, expected_cycles = actual.burst_cycles, expected.burst_cycles
    if cycles and expected_cycles and abs(cycles / expected_cycles - 1) > _CYCLES_TOLERANCE:
        differences.append(f"the burst has {cycles:.1f} cycles, but the baseline's has {expected_cycles:.1f}")
    if differences:
        raise SettingsMismatchError(f"{'; '.join(differences)}. {MISMATCH_REMEDY}")


def _format_value(value: object) -> str:
    return f"{value:.10g}" if isinstance(value, float) else str(value)
