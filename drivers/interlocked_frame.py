"""The base class of the load frames whose motion is guarded by an `Interlock`."""

from abc import ABC, abstractmethod

from lambwatch.drivers.frame import FrameStatus, Permit
from lambwatch.drivers.interlock import Interlock


class InterlockedFrame(ABC):
    """Implements the members of `DrivenFrame` that set the permit or select the permit a ramp needs."""

    def __init__(self, permit: Permit = Permit.OBSERVE) -> None:
        self.amplitude_factor = 1.0
        self._interlock = Interlock(permit)

    @property
    def permit(self) -> Permit:
        return self._interlock.permit

    @abstractmethod
    async def status(self) -> FrameStatus:
        """Return the current state. Raises `InstrumentError` if it cannot be read."""

    async def arm(self, permit: Permit = Permit.MOVE) -> None:
        await self._interlock.arm(permit, self.status)

    async def ramp(self, load_kn: float, duration_s: float) -> None:
        await self._start_ramp(Permit.MOVE, load_kn, duration_s)

    async def unload(self, duration_s: float) -> None:
        await self._start_ramp(Permit.UNLOAD, 0.0, duration_s)

    @abstractmethod
    async def _start_ramp(self, required_permit: Permit, load_kn: float, duration_s: float) -> None:
        """Validate and start a ramp. Raises `InstrumentError` if the permit is below `required_permit`."""
