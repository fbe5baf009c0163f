"""The registry of all structures on a broker. All received messages are untrusted."""

from collections import Counter
from collections.abc import Sequence

from pydantic import TypeAdapter

from lambwatch.daemon.common.clock import Clock
from lambwatch.daemon.config.base import Name
from lambwatch.daemon.fleet.structure_status import CONDITIONS, Condition, StructureStatus, StructureTracker
from lambwatch.daemon.messages.core import (
    ActiveAlarms,
    IntervalEstimate,
    Message,
    StateMessage,
    StatusMessage,
)
from lambwatch.daemon.messages.forecast import ForecastMessage

MAX_STRUCTURES = 50_000
MAX_PAYLOAD_BYTES = 256_000
_MAX_BOUND_MAGNITUDE = 1e30

MESSAGE_TYPES: dict[str, type[Message]] = {
    "status": StatusMessage,
    "state": StateMessage,
    "alarms": ActiveAlarms,
    "forecast": ForecastMessage,
}
_KEY_ADAPTER = TypeAdapter(tuple[Name, Name])


class FleetRegistry:
    """Tracks at most `max_structures` structures from their messages.

    A structure is silent once its latest state is older than `silence_timeout_s`.
    """

    def __init__(self, clock: Clock, silence_timeout_s: float, max_structures: int = MAX_STRUCTURES) -> None:
        self._clock, self.silence_timeout_s, self._max_structures = clock, silence_timeout_s, max_structures
        self._trackers: dict[tuple[str, str], StructureTracker] = {}
        self._expected_keys: set[tuple[str, str]] = set()
        self.outage_reason: str | None = None
        """The reason why the broker is unreachable, or None."""
        self.notification_problems: list[str] = []
        """The reason that notifications cannot be delivered."""
        self.retained_count = self.invalid_count = self.over_limit_count = 0

    def expect_structure(self, name: str) -> None:
        """List `name` (SITE/STRUCTURE) even if no message arrives. Raise `ValueError` if it is invalid."""
        key = _KEY_ADAPTER.validate_python(name.split("/"))
        self._expected_keys.add(key)
        self._get_or_add_tracker(key)

    def handle_message(self, topic: str, payload: bytes, is_retained: bool = False) -> None:
        """Apply one MQTT message. An invalid message is counted, and raises no error."""
        if is_retained:
            self.retained_count += 1
        try:
            root, site, name, subtopic = topic.split("/")
            if root != "lambwatch" or subtopic not in MESSAGE_TYPES:
                raise ValueError(topic)
            if (key := (site, name)) not in self._trackers:
                _KEY_ADAPTER.validate_python(key)
        except ValueError:
            self.invalid_count += 1
            return
        if not payload:
            # An empty payload deletes a retained message. Deleting the state retires the structure.
            if subtopic == "state":
                self._trackers.pop(key, None)
                if key in self._expected_keys:
                    self._get_or_add_tracker(key)
            return
        message = _parse_message(MESSAGE_TYPES[subtopic], payload, key)
        if message is None:
            self.invalid_count += 1
        # An invalid state may report a crack in a newer format, so its structure is listed.
        if (message is None and subtopic != "state") or (tracker := self._get_or_add_tracker(key)) is None:
            return
        if message is None:
            tracker.is_state_invalid = True
        else:
            age_s = max((self._clock.utc() - message.time).total_seconds(), 0)
            tracker.apply_message(message, self._clock.monotonic() - age_s, self.silence_timeout_s)

    def mark_connected(self) -> None:
        """Record a new connection: earlier states become outdated, but detected cracks are kept."""
        self.outage_reason = None
        for tracker in self._trackers.values():
            tracker.online, tracker.is_state_current = None, False

    def get_ranking(self) -> list[StructureStatus]:
        """Return the status of every structure, most severe first."""
        now_s, is_connected = self._clock.monotonic(), self.outage_reason is None
        statuses = [
            tracker.get_status(site, name, now_s, self.silence_timeout_s, is_connected)
            for (site, name), tracker in self._trackers.items()
        ]
        return sorted(statuses, key=lambda status: status.sort_key)

    def get_warnings(self) -> list[str]:
        """Return the warnings about the fleet view as a whole."""
        return list(self.get_warnings_by_key().values())

    def get_warnings_by_key(self) -> dict[str, str]:
        """Return the warnings by a key that is constant while a count or cause in the text changes."""
        warnings = {}
        if self.outage_reason:
            warnings["outage"] = (
                f"The broker is unreachable, so the current states are unknown: {self.outage_reason}"
            )
        if self.notification_problems:
            warnings["notify"] = f"People are not notified: {'; '.join(self.notification_problems)}."
        if self.over_limit_count:
            warnings["limit"] = (
                f"Structures are missing: the limit of {self._max_structures:,} is reached. Use --site."
            )
        if not self._trackers:
            warnings["empty"] = (
                "No state has been received. Check the site, and this user's read access in the ACL."
            )
        if self.invalid_count:
            warnings["unreadable"] = f"Messages that could not be read: {self.invalid_count:,}."
        return warnings

    def _get_or_add_tracker(self, key: tuple[str, str]) -> StructureTracker | None:
        if key not in self._trackers:
            if len(self._trackers) >= self._max_structures:
                self.over_limit_count += 1
                return None
            self._trackers[key] = StructureTracker()
        return self._trackers[key]


def count_conditions(statuses: Sequence[StructureStatus]) -> dict[Condition, int]:
    """Return the number of structures in each condition, most severe first."""
    counts = Counter(status.condition for status in statuses)
    return {condition: counts[condition] for condition in CONDITIONS}


def describe_simulated(statuses: Sequence[StructureStatus], condition: Condition) -> str | None:
    """Return how many of the structures in `condition` are simulated, or None if none is."""
    simulated_count = sum(status.simulated and status.condition == condition for status in statuses)
    return f"{simulated_count:,} simulated" if simulated_count else None


def _parse_message(message_type: type[Message], payload: bytes, key: tuple[str, str]) -> Message | None:
    """Return the message, or None if it is invalid or belongs to a structure other than `key`."""
    try:
        message = message_type.model_validate_json(payload) if len(payload) <= MAX_PAYLOAD_BYTES else None
    except ValueError:
        return None
    if message is None or (message.site, message.structure) != key or message.time.tzinfo is None:
        return None
    intervals = [value for value in vars(message).values() if isinstance(value, IntervalEstimate)]
    bounds = (bound for interval in intervals for bound in vars(interval).values())
    return message if all(abs(bound) < _MAX_BOUND_MAGNITUDE for bound in bounds) else None
