"""Decides when a change is evidence of a crack.

Real series have isolated outliers, so a change must usually repeat. It is a crack at once only if it is well
above every change that has gone away again on this structure, and does not resemble a surface load.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from lambwatch.models.array_types import Complexes, Floats, Ints
from lambwatch.models.detection.residual_tests import ResidualTest
from lambwatch.models.detection.result import DetectionStatus
from lambwatch.models.detection.window_statistics import compute_coherence, compute_coherence_weights

# The scans with the same change that confirm a step, a drift or a possible surface load, and a weak drift.
_STEP_SCAN_COUNT, _SLOW_SCAN_COUNT, _WEAK_DRIFT_SCAN_COUNT = 3, 10, 30
_MAX_WEAK_DRIFT_EVIDENCE = 1.3
# A crack may open only under load, so this many undamaged scans may lie between those scans.
_MAX_GAP_COUNT = 4
# Two residuals with at least this correlation show the same change.
MIN_COHERENCE = 0.35
# The same change continues down to this evidence.
_RELEASE_EVIDENCE = 0.85
# Down to this evidence, a scan that still shows a confirmed crack is not undamaged.
_MIN_RELATED_EVIDENCE = 0.6
# The evidence for a crack in one scan: at least this, and this multiple of the largest transient.
_MIN_IMMEDIATE_EVIDENCE, _TRANSIENT_MARGIN = 1.25, 2.0
# The largest transient is multiplied by this at each undamaged scan.
_TRANSIENT_DECAY = 0.999
# A droplet or a surface mass loads the A0 mode and hardly the faster S0 mode. It therefore changes the first
# arrivals by less than this, and the whole scan by less than this rms.
_MAX_SURFACE_LOAD_ARRIVAL_CHANGE, _MAX_SURFACE_LOAD_RMS = 0.035, 0.09
# With fewer paths, the first arrivals can miss a crack.
_MIN_SURFACE_LOAD_PATH_COUNT = 4


@dataclass(frozen=True, eq=False)
class Confirmation:
    """The state of the confirmation after a scan. The field names are a stored format."""

    status: DetectionStatus = "undamaged"
    residual: Complexes | None = None
    """The residual of the current change, or None if there is none. It is not updated once confirmed."""
    weights: Floats | None = None
    """The result of `compute_coherence_weights` for `residual`. Release 0.4.0 did not store it."""
    repeat_count: int = 0
    """The number of scans that have shown the current change."""
    required_count: int = _STEP_SCAN_COUNT
    gap_count: int = 0
    """The number of undamaged scans since the last of them."""
    is_crack: bool = False
    """Whether the current change has been classified as a crack."""
    is_surface_load: bool = False
    """Whether it resembles liquid or a mass on the surface."""
    is_scatter: bool = False
    """Whether the previous scan also changed, but differently, as when the noise has increased."""
    is_related: bool = False
    """Whether an undamaged scan shows part of the current change, and so must not be learned."""
    max_pending_evidence: float = 0.0
    """The largest evidence of the current change, until it is confirmed."""
    max_transient_evidence: float = 0.0
    """The largest evidence of an unconfirmed change that went away."""

    @property
    def is_confirmed(self) -> bool:
        """Whether enough scans have shown the current change."""
        return self.repeat_count >= self.required_count

    def select_test(self, step: ResidualTest, drift: ResidualTest) -> ResidualTest:
        """Return `step`, with the larger evidence, if it shows a change. Otherwise return the stronger."""
        is_step_pending = self.status != "undamaged" and self.required_count == _STEP_SCAN_COUNT
        if step.evidence >= min(1.0, drift.evidence) or (
            is_step_pending
            and step.evidence >= _RELEASE_EVIDENCE
            and (self.is_confirmed or self._is_repeated(step))
        ):
            return step._replace(evidence=max(step.evidence, drift.evidence))
        return drift

    def add_scan(
        self, test: ResidualTest, anchor_rms: float, window_counts: Ints, max_anchor_evidence: float
    ) -> Self:
        """Return the state after a scan whose decisive result is `test`.

        `anchor_rms` is the scan's rms residual from the anchor, and `max_anchor_evidence` is the largest
        evidence of a held-out anchor scan.
        """
        evidence, is_confirmed = test.evidence, self.is_confirmed
        if evidence < _MIN_RELATED_EVIDENCE or (evidence < 1 and self.residual is None):
            return self._add_undamaged_scan(is_related=False)
        if is_confirmed and self.status == "crack" and evidence >= _RELEASE_EVIDENCE:
            return self
        is_repeat = self._is_repeated(test)
        is_continuous = self.status != "undamaged"
        if evidence < (_RELEASE_EVIDENCE if is_repeat and is_continuous else 1):
            if is_repeat and is_confirmed:
                return replace(self, status="changed")
            return self._add_undamaged_scan(is_related=is_repeat)
        is_surface_load = bool(
            np.count_nonzero(window_counts) >= _MIN_SURFACE_LOAD_PATH_COUNT
            and test.novelty.arrival_change < _MAX_SURFACE_LOAD_ARRIVAL_CHANGE
            and anchor_rms < _MAX_SURFACE_LOAD_RMS
        )
        required_count = _SLOW_SCAN_COUNT if is_surface_load else _STEP_SCAN_COUNT
        if test.name == "drift":
            required_count = (
                _WEAK_DRIFT_SCAN_COUNT if evidence < _MAX_WEAK_DRIFT_EVIDENCE else _SLOW_SCAN_COUNT
            )
        repeat_count = self.repeat_count + 1 if is_repeat else 1
        max_transient = max(self.max_transient_evidence, max_anchor_evidence)
        is_immediate = evidence >= max(_MIN_IMMEDIATE_EVIDENCE, _TRANSIENT_MARGIN * max_transient)
        is_confirmed = repeat_count >= required_count or (is_confirmed and is_repeat)
        required_count = min(required_count, repeat_count) if is_confirmed else required_count
        is_crack = is_confirmed or (is_immediate and not is_surface_load) or (self.is_crack and is_repeat)
        return type(self)(
            status="crack" if is_crack else "changed",
            residual=test.residual,
            weights=compute_coherence_weights(test.power, test.ratios),
            repeat_count=repeat_count,
            required_count=required_count,
            is_crack=is_crack,
            is_surface_load=is_surface_load,
            is_scatter=is_continuous and not (is_crack or is_repeat),
            max_pending_evidence=0.0 if is_confirmed else max(self.max_pending_evidence, evidence),
            max_transient_evidence=self.max_transient_evidence,
        )

    def _is_repeated(self, test: ResidualTest) -> bool:
        """Return whether `test` shows the current change.

        An outlier also contains any weak drift. To confirm a step, which takes only three scans, the two
        residuals must therefore correlate where each of them is largest.
        """
        if self.residual is None:
            return False
        all_weights = [compute_coherence_weights(test.power, test.ratios)]
        if test.name == "step" and not self.is_confirmed and self.weights is not None:
            all_weights.append(self.weights)
        return all(
            compute_coherence(test.residual, self.residual, weights) >= MIN_COHERENCE
            for weights in all_weights
        )

    def _add_undamaged_scan(self, *, is_related: bool) -> Self:
        if self.residual is not None and self.gap_count < _MAX_GAP_COUNT:
            return replace(
                self,
                status="undamaged",
                gap_count=self.gap_count + 1,
                is_scatter=False,
                is_related=is_related,
            )
        transient = max(_TRANSIENT_DECAY * self.max_transient_evidence, self.max_pending_evidence)
        if self.residual is None and _TRANSIENT_MARGIN * transient < _MIN_IMMEDIATE_EVIDENCE:
            return self
        return type(self)(max_transient_evidence=transient)
