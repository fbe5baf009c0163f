"""Replacements for the pipeline's clock, input record and baseline policy that follow a stored history."""

from dataclasses import dataclass
from datetime import UTC, datetime

from lambwatch.daemon.pipeline.baseline_learning import BaselinePolicy
from lambwatch.daemon.pipeline.checkpoint import Checkpoint
from lambwatch.daemon.pipeline.inspection import InspectionRecord, Measurement
from lambwatch.models.waves.envelope import Envelopes


class ReplayClock:
    """A `Clock` that is set to the time of the event being replayed, so that results keep their times."""

    def __init__(self) -> None:
        self.age_s, self.time = 0.0, datetime.now(UTC)

    def monotonic(self) -> float:
        return self.age_s

    def utc(self) -> datetime:
        return self.time

    async def sleep(self, seconds: float) -> None:
        self.age_s += seconds

    def advance_to(self, time: datetime, max_age_s: float) -> None:
        """Set the wall clock to `time`, and advance `age_s` by the difference, but not past `max_age_s`.

        Events between inspections have only a wall-clock time, and that clock may have been stepped.
        """
        elapsed_s = max((time - self.time).total_seconds(), 0)
        self.age_s = max(min(self.age_s + elapsed_s, max_age_s), self.age_s)
        self.time = time


@dataclass(frozen=True, eq=False)
class StoredRecord(InspectionRecord):
    """An inspection that was read back from a store."""

    was_baseline_sample: bool = False
    """Whether the baseline policy originally selected it, with no label, to train the baseline."""


@dataclass(frozen=True)
class StoredBaselinePolicy(BaselinePolicy):
    """Trains the baseline on the inspections that originally trained it.

    Stored times are rounded, so selecting by `baseline.hours` again could pick other inspections.
    """

    def select_label(
        self, checkpoint: Checkpoint, record: InspectionRecord, scan: Envelopes, now_s: float
    ) -> Measurement | None:
        is_eligible = record.label or (isinstance(record, StoredRecord) and record.was_baseline_sample)
        return super().select_label(checkpoint, record, scan, now_s) if is_eligible else None
