"""Finds the periods in which the structure was not monitored, from all stored states."""

from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import chain
from statistics import median

from lambwatch.daemon.store.chart_queries import SEQ_COLUMN, TIME_COLUMN, InspectionPage

MAX_GAPS = 500
MIN_PAUSE_S = 60.0
PAUSE_FACTOR = 5
"""A pause is this many times longer than the median of the recent intervals."""

_MEDIAN_WINDOW = 9
# The running time does not advance while the daemon is down. A smaller difference is a clock adjustment.
_MIN_DOWNTIME_S = 5.0


@dataclass
class Gap:
    """A period without monitoring, in Unix time."""

    start_s: float
    end_s: float
    reason: str

    @property
    def start_time(self) -> datetime:
        return datetime.fromtimestamp(self.start_s, UTC)


@dataclass
class Coverage:
    """The counts of a store's states, and its gaps."""

    state_counts: Counter[str] = field(default_factory=Counter)
    gaps: deque[Gap] = field(default_factory=lambda: deque(maxlen=MAX_GAPS))
    """The latest `MAX_GAPS` of `gap_count`."""
    gap_count: int = 0
    missing_count: int = 0
    """The inspections that retention deleted or that were never stored."""

    def add_gap(self, gap: Gap) -> None:
        self.gaps.append(gap)
        self.gap_count += 1


def compute_coverage(pages: Iterable[InspectionPage], *, has_external_times: bool) -> Coverage:
    """Count the states, and find the downtimes, the pauses and the periods in the state `unknown`.

    With `has_external_times`, the inspections may be dated by a sender or a scan list. Their times then
    cannot be compared with the running time, so a downtime is found only as a pause.
    """
    coverage = Coverage()
    unknown_gap: Gap | None = None
    intervals_s: deque[float] = deque(maxlen=_MEDIAN_WINDOW)
    previous_seq, previous_age_s, previous_time_s = 0, 0.0, None
    for seq, age_s, time_s, state, reason in chain.from_iterable(map(_iterate_entries, pages)):
        coverage.state_counts[state] += 1
        coverage.missing_count += seq - previous_seq - 1
        if previous_time_s is not None:
            interval_s, running_s = time_s - previous_time_s, age_s - previous_age_s
            if not has_external_times and interval_s - running_s > _MIN_DOWNTIME_S:
                cause = "lambwatch was not running, or the clock was set forward"
                coverage.add_gap(Gap(previous_time_s, time_s, cause))
            elif seq == previous_seq + 1 and not unknown_gap:
                if (
                    interval_s > MIN_PAUSE_S
                    and intervals_s
                    and interval_s > PAUSE_FACTOR * median(intervals_s)
                ):
                    coverage.add_gap(Gap(previous_time_s, time_s, "a pause between inspections"))
                intervals_s.append(interval_s)
        if unknown_gap:
            unknown_gap.end_s = time_s
        if state != "unknown":
            unknown_gap = None
        elif not unknown_gap:
            unknown_gap = Gap(time_s, time_s, f"unknown: {reason}")
            coverage.add_gap(unknown_gap)
        previous_seq, previous_age_s, previous_time_s = seq, age_s, time_s
    if unknown_gap:
        unknown_gap.reason += " (still unknown at the end)"
    return coverage


def _iterate_entries(page: InspectionPage) -> Iterable[tuple[int, float, float, str, str | None]]:
    """Return each inspection's `seq`, running time, Unix time, state and reason."""
    seqs, times_s = page.rows[:, SEQ_COLUMN].astype(int).tolist(), page.rows[:, TIME_COLUMN].tolist()
    return zip(seqs, page.ages_s, times_s, page.states, page.reasons, strict=True)
