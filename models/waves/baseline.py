"""The baseline of an undamaged structure, and the comparison of scans with it.

A baseline changes only through `Baseline.add_undamaged_scan`, so it is a fixed reference for sizing features,
damage indices and sensor diagnostics. `lambwatch.models.detection` decides whether a change is a crack.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np

from lambwatch.models.array_types import Floats, Ints
from lambwatch.models.errors import DataError
from lambwatch.models.waves import sensor_diagnostics
from lambwatch.models.waves.baseline_library import BaselineLibrary
from lambwatch.models.waves.cable_swap import detect_swapped_cables
from lambwatch.models.waves.compensation import CompensatedScan, Conditions, compensate_scan
from lambwatch.models.waves.compensation_jit import normalize_paths
from lambwatch.models.waves.envelope import Envelopes
from lambwatch.models.waves.sensor_diagnostics import CHANGE_THRESHOLD, SensorFault
from lambwatch.models.waves.time_stretch import MAX_STRETCH

# An undamaged inspection with a larger rms residual starts a new library: the structure has changed
# permanently.
_MAX_LIBRARY_RESIDUAL = 0.45
_MAX_LIBRARY_COUNT = 4
# Below this extrapolation error, the conditions cannot explain a path's phase offset.
_MAX_JITTER_EXTRAPOLATION_ERROR = 0.02
# The loss of ln(amplitude) allowed beyond what a path's two elements explain. Only damage causes more.
_MAX_PATH_LOSS = 0.3
_MIN_CORRELATION = 0.45
_MIN_SINGLE_PATH_LOG_GAIN = np.log(1 / 3)
# The compensation's priors allow a relative speed change of 5e-5 per kN. With this factor that is 1.25 per
# unit of strain, which is the order of the acoustoelastic effect in metals.
_EQUIVALENT_KN_PER_MICROSTRAIN = 0.025

type LoadSource = Literal["load", "strain"]


@dataclass(frozen=True, eq=False)
class BaselineComparison:
    """The result of comparing one scan with a baseline."""

    paths: tuple[str, ...]
    scan: CompensatedScan | None
    """None when no path can be used."""
    faults: tuple[SensorFault, ...]
    suspected_fault: SensorFault | None = None
    """An element that may be debonded, for which this scan alone is inconclusive."""

    @cached_property
    def change(self) -> float:
        """The size of the change, where 1 is the limit of the variation within the baseline."""
        if (scan := self.scan) is None:
            return 0.0
        # A residual this large counts as a change, however large the baseline's scatter is.
        residual_ratio = max(scan.residual.tolist()) / (
            _MAX_LIBRARY_RESIDUAL + CHANGE_THRESHOLD * scan.extrapolation_error
        )
        return float(max(max(scan.score.tolist()) / CHANGE_THRESHOLD, residual_ratio, self.path_loss))

    @cached_property
    def path_loss(self) -> float:
        """The largest loss of a path's amplitude that its two elements do not explain. The limit is 1."""
        if (scan := self.scan) is None:
            return 0.0
        return sensor_diagnostics.compute_unexplained_loss(self.paths, scan) / (
            _MAX_PATH_LOSS * (1 + 2 * scan.library.condition_model.scatter_sd)
        )

    @cached_property
    def invalid_reason(self) -> str | None:
        """The reason why the scan can neither show nor exclude damage, or None if it is valid."""
        if (scan := self.scan) is None:
            return "no path can be used: " + "; ".join(map(str, self.faults))
        if swaps := [fault for fault in self.faults if fault.cause == "swapped"]:
            return str(swaps[0])
        # A crack cannot decorrelate every path; noise, miswiring or a different structure can.
        if scan.path_count > 2 and max(map(abs, scan.correlation.tolist())) < _MIN_CORRELATION:
            return "no path resembles the baseline at any temperature: check the cables and the structure"
        if abs(scan.stretch) > MAX_STRETCH:
            return f"the waves' speed is {-scan.stretch:+.1%} off the baseline's, too much to compensate"
        if self.change < 1 and 3.5 * sum(scan.usable_counts.tolist()) < sum(
            scan.library.usable_counts.tolist()
        ):
            return "too little of the scan is usable to exclude a crack"
        if self.change < 1 and any(fault.cause == "weak" for fault in self.faults):
            return "the only path has lost most of its amplitude: a loose sensor, a lower gain or a crack"
        return None


@dataclass(frozen=True, eq=False)
class Baseline:
    """Libraries of undamaged inspections, oldest first, for one set of paths and one excitation."""

    paths: tuple[str, ...]
    frequency_hz: float
    duration_s: float
    libraries: tuple[BaselineLibrary, ...]
    inspection_count: int = 1
    load_source: LoadSource | None = None
    """The measurement that compensation takes as the load, or None while no scan has had either.

    It never changes once set, because the two have different scales and offsets.
    """

    @classmethod
    def from_scan(cls, scan: Envelopes, conditions: Conditions) -> Self:
        """Create a baseline from one undamaged scan. Raises `DataError` if no path is usable."""
        if not scan.usable_counts.any():
            raise DataError("; ".join(map(str, sensor_diagnostics.find_record_faults(scan))))
        baseline = cls(scan.paths, scan.frequency_hz, scan.duration_s, (), 1, _find_load_source(conditions))
        return replace(baseline, libraries=(_create_library(scan, baseline.resolve_conditions(conditions)),))

    def resolve_conditions(self, conditions: Conditions) -> Conditions:
        """Return `conditions` with the load that compensation uses, which is not for display or sizing."""
        if self.load_source != "strain":
            return conditions
        strain = conditions.strain_microstrain
        return replace(
            conditions, load_kn=None if strain is None else _EQUIVALENT_KN_PER_MICROSTRAIN * strain
        )

    def add_undamaged_scan(self, scan: Envelopes, conditions: Conditions) -> Self:
        """Return a copy that includes `scan`, which must be known to be undamaged."""
        if self.load_source is None and (load_source := _find_load_source(conditions)):
            return replace(self, load_source=load_source).add_undamaged_scan(scan, conditions)
        conditions = self.resolve_conditions(conditions)
        comparison = self.compare_scan(scan, conditions)
        compensated = comparison.scan
        if compensated is None:
            raise DataError(comparison.invalid_reason)
        libraries = [library for library in self.libraries if compensated.library is not library]
        if (
            compensated.residual.max()
            > _MAX_LIBRARY_RESIDUAL + CHANGE_THRESHOLD * compensated.extrapolation_error
        ):
            libraries = [*self.libraries, _create_library(scan, conditions)]
        elif ((scan.usable_counts > 0) & (compensated.library.usable_counts == 0)).any():
            # A path that the library lacks is now usable. Restart the library if the scan has more paths.
            has_more_paths = np.count_nonzero(scan.usable_counts) > np.count_nonzero(
                compensated.library.usable_counts
            )
            libraries.append(_create_library(scan, conditions) if has_more_paths else compensated.library)
        else:
            condition = _build_condition_vector(compensated.stretch, conditions)
            log_rms = compensated.library.log_rms + compensated.log_gain
            signal = compensated.signal * compensated.usable_rms[:, None]
            # With few paths, jitter is indistinguishable from damage, and phase is too informative to
            # discard.
            phases = compensated.phase[compensated.usable_counts > 0]
            phase_jitter = (
                float(np.mean(phases**2))
                if len(phases) > 3 and compensated.extrapolation_error < _MAX_JITTER_EXTRAPOLATION_ERROR
                else 0.0
            )
            libraries.append(
                compensated.library.add_inspection(
                    signal,
                    compensated.usable_counts,
                    log_rms,
                    compensated.noise_variance,
                    condition,
                    phase_jitter,
                )
            )
        return replace(
            self, libraries=tuple(libraries[-_MAX_LIBRARY_COUNT:]), inspection_count=self.inspection_count + 1
        )

    def compare_scan(
        self, scan: Envelopes, conditions: Conditions, debonding: SensorFault | None = None
    ) -> BaselineComparison:
        """Compensate `scan` against the nearest library, excluding faulty paths and those of `debonding`."""
        if len(scan.values) != len(self.paths):
            raise DataError(f"the scan has {len(scan.values)} paths, and the baseline has {len(self.paths)}")
        conditions = self.resolve_conditions(conditions)
        faults, usable_counts = sensor_diagnostics.find_record_faults(scan), scan.usable_counts
        while True:
            if debonding:
                faults.append(debonding)
                usable_counts = np.where(np.isin(self.paths, debonding.paths), 0, usable_counts)
            compensated = self._compensate_to_nearest(scan, conditions, usable_counts)
            if compensated and (swap := detect_swapped_cables(self.paths, compensated)):
                return BaselineComparison(self.paths, compensated, (*faults, swap))
            evidence, debonding = (
                sensor_diagnostics.detect_debonding(self.paths, compensated) if compensated else (0.0, None)
            )
            if evidence <= 1:
                break
        library = compensated.library if compensated else self.libraries[-1]
        path_count = compensated.path_count if compensated else 0
        if path_count < len(self.paths):
            faults += sensor_diagnostics.attribute_faults(
                self.paths, (library.usable_counts == 0) & (usable_counts > 0), "no baseline"
            )
        if (
            compensated
            and path_count == 1
            and compensated.log_gain[compensated.usable_counts > 0] < _MIN_SINGLE_PATH_LOG_GAIN
        ):
            faults.append(
                SensorFault(
                    "weak", sensor_diagnostics.select_paths(self.paths, compensated.usable_counts > 0)
                )
            )
        return BaselineComparison(self.paths, compensated, tuple(faults), debonding)

    def _compensate_to_nearest(
        self, scan: Envelopes, conditions: Conditions, usable_counts: Ints
    ) -> CompensatedScan | None:
        candidates = [
            compensated
            for library in self.libraries
            if (compensated := compensate_scan(scan, conditions, library, usable_counts))
        ]
        if len(candidates) < 2:
            return candidates[0] if candidates else None
        # The newest library represents the current structure, so an older one is used only if it fits well.
        closest = min(candidates, key=lambda compensated: compensated.residual.max())
        return closest if closest.residual.max() < _MAX_LIBRARY_RESIDUAL / 2 else candidates[-1]


def _find_load_source(conditions: Conditions) -> LoadSource | None:
    if conditions.load_kn is not None:
        return "load"
    return None if conditions.strain_microstrain is None else "strain"


def _create_library(scan: Envelopes, conditions: Conditions) -> BaselineLibrary:
    sample_count = scan.values.shape[1] - 3
    usable_counts = np.clip(scan.usable_counts - 3, 0, sample_count)
    values, rms = normalize_paths(scan.values[:, :sample_count].copy(), usable_counts)
    condition = _build_condition_vector(0.0, conditions)[None]
    return BaselineLibrary(
        values[None],
        condition,
        np.ones(1),
        scan.noise_variance / rms**2,
        np.log(rms),
        usable_counts,
        conditions.temperature_c,
    )


def _build_condition_vector(stretch: float, conditions: Conditions) -> Floats:
    return np.array([stretch, np.nan if conditions.load_kn is None else conditions.load_kn])
