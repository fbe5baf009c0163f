"""Builds the messages that report one inspection."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lambwatch.daemon.alarms.classification import Classification
from lambwatch.daemon.messages.core import Alert, IndicesMessage, IntervalEstimate, StateMessage
from lambwatch.daemon.messages.forecast import ForecastMessage
from lambwatch.daemon.pipeline.inspection import InspectionRecord
from lambwatch.models.assessment.assessor import Assessment
from lambwatch.models.waves.baseline import BaselineComparison
from lambwatch.models.waves.indices import compute_compensated_indices
from lambwatch.models.waves.sensor_diagnostics import SensorFault


@dataclass(frozen=True)
class InspectionResult:
    """The messages that one inspection produced."""

    state: StateMessage
    indices: IndicesMessage | None
    alerts: list[Alert]
    forecast: ForecastMessage | None = None
    """None if the forecast was not updated."""
    is_wave_model_pending: bool = False
    """The wave model is still being built, so a later inspection may size a crack that this one cannot."""
    is_superseded: bool = False
    """A newer scan has shown more damage, so this result is only stored, and changes no alarm or forecast."""


def create_state_message(
    header: dict[str, Any],
    record: InspectionRecord,
    classification: Classification,
    assessment: Assessment | None,
    faults: Sequence[SensorFault],
) -> StateMessage:
    """Return the state message of `record`. `header` includes `seq` and `cycle`."""
    estimated_load_kn = assessment.estimate.load_kn if assessment and assessment.estimate else None
    return StateMessage(
        **header,
        **vars(classification),
        evidence=round(assessment.evidence, 3)
        if assessment and not assessment.comparison.invalid_reason
        else None,
        faults=tuple(map(str, faults)),
        load_kn=record.load_kn,
        estimated_load_kn=IntervalEstimate.from_interval(estimated_load_kn) if estimated_load_kn else None,
        temperature_c=record.conditions.temperature_c,
        strain_microstrain=record.strain_microstrain,
    )


def compute_index_fields(comparison: BaselineComparison, frequency_hz: float) -> dict[str, Any] | None:
    """Return the measured fields of an `IndicesMessage`, or None if there is no compensated scan."""
    if (scan := comparison.scan) is None:
        return None
    indices = vars(compute_compensated_indices(scan, frequency_hz))
    rows = np.array(list(indices.values())).round(5).T.tolist()
    paths = {
        path: None if math.isnan(row[0]) else dict(zip(indices, row, strict=True))
        for path, row in zip(comparison.paths, rows, strict=True)
    }
    return {"frequency_hz": round(frequency_hz), "stretch": round(scan.stretch, 7), "paths": paths}
