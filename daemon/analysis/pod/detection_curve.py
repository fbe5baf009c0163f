"""Fits a probability of detection (POD) curve, and summarizes it."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from lambwatch.daemon.analysis.pod.inputs import DetectionData
from lambwatch.models.errors import DataError
from lambwatch.models.pod import PodCurve, ResponseModelError, Trials, fit_hits, fit_responses

_MIN_RECOMMENDED_SPECIMENS = 6
_CURVE_POINT_COUNT = 60


@dataclass(frozen=True, eq=False)
class PodAnalysis:
    """A POD curve with its data. `hit_trials` holds the hits and misses of the cracked inspections."""

    inspections: DetectionData
    hit_trials: Trials
    curve: PodCurve
    notes: list[str]

    @classmethod
    def from_inspections(cls, inspections: DetectionData, *, hits_only: bool = False) -> Self:
        """Fit the signal responses if possible and not `hits_only`, and otherwise the hits and misses."""
        is_cracked, notes = inspections.crack_mm > 0, list(inspections.notes)
        sizes_mm = inspections.crack_mm[is_cracked]
        specimen = None if inspections.specimen is None else inspections.specimen[is_cracked]
        hit_trials = Trials.from_inspections(sizes_mm, inspections.is_hit[is_cracked], specimen)
        if inspections.response is not None and inspections.threshold is not None and not hits_only:
            try:
                curve = fit_responses(
                    sizes_mm, inspections.response[is_cracked], inspections.threshold, specimen
                )
                return cls(inspections, hit_trials, curve, notes)
            except ResponseModelError as error:
                notes.append(f"{error}, so only hits and misses are used")
        try:
            return cls(inspections, hit_trials, fit_hits(hit_trials), notes)
        except DataError as error:
            raise DataError("; ".join([str(error), *notes])) from None

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON data: a50, a90, a90/95, the counts, any notes and the sampled curve."""
        curve, is_hit = self.curve, self.inspections.is_hit
        a50_mm, a90_mm, a90_95_mm = (
            curve.find_size_mm(0.5),
            curve.find_size_mm(0.9),
            curve.find_size_mm(0.9, use_lower_bound=True),
        )
        min_mm, max_mm = curve.tested_range_mm
        sizes_mm = np.geomspace(
            min(min_mm, a50_mm or np.inf) / 2, max(max_mm, a90_95_mm or 0), _CURVE_POINT_COUNT
        )
        pod, pod_low = curve.compute_probability(sizes_mm)
        is_undamaged = self.inspections.crack_mm == 0
        return {
            "method": "hits" if curve.log_response is None else "responses",
            "a50_mm": a50_mm,
            "a90_mm": a90_mm,
            "a90_95_mm": a90_95_mm,
            "specimens": self.hit_trials.specimen_count,
            "cracks": len(self.hit_trials.value),
            "inspections": int((~is_undamaged).sum()),
            "misses": int((~is_hit[~is_undamaged]).sum()),
            "sound_inspections": int(is_undamaged.sum()),
            "false_calls": int(is_hit[is_undamaged].sum()),
            "notes": self.notes + self._collect_warnings(a50_mm, a90_mm, a90_95_mm),
            "curve": {
                "crack_mm": sizes_mm.tolist(),
                "pod": pod.round(5).tolist(),
                "pod_low": pod_low.round(5).tolist(),
            },
        }

    def _collect_warnings(
        self, a50_mm: float | None, a90_mm: float | None, a90_95_mm: float | None
    ) -> list[str]:
        min_mm, max_mm = self.curve.tested_range_mm
        specimen_count, warnings = self.hit_trials.specimen_count, []
        if specimen_count == 1:
            warnings.append("there is one specimen, so the curve applies only to that specimen")
        elif specimen_count < _MIN_RECOMMENDED_SPECIMENS:
            warnings.append(
                f"with {specimen_count} specimens, the between-specimen variance is uncertain, "
                "which widens the bound"
            )
        if a90_95_mm is None:
            warnings.append("a90/95 cannot be determined from the data")
        for name, size_mm in (("a50", a50_mm), ("a90", a90_mm), ("a90/95", a90_95_mm)):
            if size_mm is not None and not min_mm <= size_mm <= max_mm:
                warnings.append(
                    f"{name} is extrapolated: the cracks tested were {min_mm:.3g} to {max_mm:.3g} mm"
                )
        return warnings


def format_pod_summary(summary: dict[str, Any]) -> str:
    """Return the text form of the result of `PodAnalysis.to_dict`."""
    sizes_mm = {"a50": summary["a50_mm"], "a90": summary["a90_mm"], "a90/95": summary["a90_95_mm"]}
    lines = [
        f"{name:7} {'-' if size_mm is None else f'{size_mm:.3g} mm'}" for name, size_mm in sizes_mm.items()
    ]
    lines.append(
        "\nFitted to {method}. Specimens: {specimens}; cracks: {cracks}; inspections: {inspections}; "
        "misses: {misses}.".format_map(summary)
    )
    if summary["sound_inspections"]:
        lines.append(
            "False calls: {false_calls} in {sound_inspections} undamaged inspections.".format_map(summary)
        )
    return "\n".join(lines + [f"Note: {note}." for note in summary["notes"]])
