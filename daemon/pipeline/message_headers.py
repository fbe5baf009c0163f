"""Creates the fields that every message has."""

from typing import Any

from lambwatch.daemon.common.clock import Clock
from lambwatch.daemon.config import MonitorConfig


class HeaderFactory:
    """Creates message headers. Any thread may read it; only the pipeline thread calls `set_simulated`."""

    def __init__(self, config: MonitorConfig, clock: Clock, *, simulated: bool) -> None:
        self._site, self._structure, self._clock = config.site, config.structure, clock
        self._simulated = simulated

    @property
    def simulated(self) -> bool:
        """Whether the scans come from a simulator."""
        return self._simulated

    def set_simulated(self, simulated: bool) -> None:
        self._simulated = simulated

    def create_header(self) -> dict[str, Any]:
        """Return the keyword arguments of `Message`, with the current time."""
        return {
            "site": self._site,
            "structure": self._structure,
            "time": self._clock.utc(),
            "simulated": self._simulated,
        }
