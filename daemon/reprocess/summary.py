"""Summarizes how the reprocessed results differ from the stored ones."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lambwatch.daemon.reprocess.event_replay import InputKind, ReplayedInspection

_COMPARED_FIELDS = ("state", "reason", "crack_mm", "alarm")
_MAX_LISTED_FAILURES = 20


@dataclass
class ReprocessSummary:
    """Statistics of reprocessing `data_directory` into `output_directory`."""

    data_directory: Path
    output_directory: Path
    source_inspection_count: int
    """The number of inspections ever stored in `data_directory`, including deleted ones."""
    input_counts: Counter[InputKind] = field(default_factory=Counter)
    unchanged_count: int = 0
    """The number of inspections with the same state, reason, size and alarm."""
    state_change_counts: Counter[str] = field(default_factory=Counter)
    """The keys have the form "warning to critical"."""
    max_size_change_mm: float = 0.0
    last_state: str = "unknown"
    failed_actions: list[str] = field(default_factory=list)

    @property
    def inspection_count(self) -> int:
        """The number of reprocessed inspections."""
        return self.input_counts.total()

    @property
    def skipped_count(self) -> int:
        """The number of inspections that were skipped because retention had deleted their data."""
        return self.source_inspection_count - self.inspection_count

    def add_inspection(self, inspection: ReplayedInspection) -> None:
        """Update the statistics with `inspection`."""
        stored_state, new_state = inspection.stored_state, inspection.new_state
        self.input_counts[inspection.input_kind] += 1
        self.last_state = new_state.state
        if all(getattr(stored_state, name) == getattr(new_state, name) for name in _COMPARED_FIELDS):
            self.unchanged_count += 1
        if stored_state.state != new_state.state:
            self.state_change_counts[f"{stored_state.state} to {new_state.state}"] += 1
        if stored_state.crack_mm and new_state.crack_mm:
            change_mm = abs(stored_state.crack_mm.estimate - new_state.crack_mm.estimate)
            self.max_size_change_mm = max(self.max_size_change_mm, round(change_mm, 4))

    def to_dict(self) -> dict[str, Any]:
        """Return the `--json` output. The `reprocess` action stores it, so its keys are a fixed format."""
        return {
            "folder": str(self.data_directory),
            "out": str(self.output_directory),
            "inspections": self.inspection_count,
            "from_scans": self.input_counts["scans"],
            "from_envelopes": self.input_counts["envelopes"],
            "thinned": self.skipped_count,
            "same": self.unchanged_count,
            "changed_states": dict(self.state_change_counts),
            "largest_change_mm": self.max_size_change_mm,
            "last_state": self.last_state,
            "not_repeated": self._list_failures(),
        }

    def format_text(self) -> str:
        """Return the summary as lines of text for the terminal."""
        lines = [
            f"{self.data_directory} -> {self.output_directory}: "
            f"{self.inspection_count:,} inspections, the last now {self.last_state}",
            f"  {self.unchanged_count:,} have the same result; "
            f"sizes differ by at most {self.max_size_change_mm:g} mm",
            *(f"  {count:,} went from {change}" for change, count in self.state_change_counts.items()),
        ]
        if other_count := self.inspection_count - self.unchanged_count - self.state_change_counts.total():
            lines.append(f"  {other_count:,} keep their state, with another size, reason or alarm")
        if envelope_count := self.input_counts["envelopes"]:
            lines.append(f"  {envelope_count:,} had no raw scans left, and were classified from envelopes")
        if self.skipped_count:
            lines.append(f"  {self.skipped_count:,} more were deleted by retention, and are skipped")
        lines += [f"  not repeated: {failure}" for failure in self._list_failures()]
        return "\n".join(lines)

    def _list_failures(self) -> list[str]:
        failures = self.failed_actions[:_MAX_LISTED_FAILURES]
        if omitted_count := len(self.failed_actions) - len(failures):
            failures.append(f"{omitted_count} more")
        return failures
