"""Debounces per-inspection levels, so that a single outlier cannot change an alarm."""

from collections.abc import Sequence

from pydantic import BaseModel


class Confirmation(BaseModel):
    """A debounced severity level, where 0 means no alarm. Its field names are a stored format."""

    level: int = 0
    """The confirmed level."""
    votes: list[int] = []
    """The levels of the most recent inspections, oldest first."""
    since_s: list[float] = []
    """For each level from 1 up, the time since which every vote has reached it."""

    @property
    def pending_level(self) -> int | None:
        """The latest vote, if it is above the confirmed level."""
        return len(self.since_s) if len(self.since_s) > self.level else None

    def add_vote(self, level: int, required_count: int, now_s: float) -> None:
        """Add one inspection's `level`, and update the confirmed level.

        The level falls after `required_count` consecutive lower votes. It rises when `required_count` of
        the last `4 * required_count - 3` votes are higher, because a crack that opens only under load does
        not show in every scan.
        """
        window_length = 4 * required_count - 3
        self.votes = [*self.votes, level][-window_length:]
        self.since_s = (self.since_s + [now_s] * level)[:level]
        if len(self.votes) < required_count:
            return
        if (recent_max := max(self.votes[-required_count:])) < self.level:
            self.limit_level(recent_max)
        else:
            self.level = max(self.level, min(sorted(self.votes)[-required_count], level))

    def confirm_by_timeout(self, timeouts_s: Sequence[float], now_s: float) -> None:
        """Confirm each level that no vote has contradicted for its timeout; `timeouts_s[0]` is for level 1.

        This bounds the alarm delay when inspections are far apart.
        """
        for level, (since_s, timeout_s) in enumerate(zip(self.since_s, timeouts_s, strict=False), 1):
            if now_s - since_s >= timeout_s:
                self.level = max(self.level, level)

    def limit_level(self, max_level: int) -> None:
        """Clamp the confirmed level and all votes to `max_level`."""
        self.level = min(self.level, max_level)
        self.votes = [min(vote, max_level) for vote in self.votes]
        del self.since_s[max_level:]
