"""A stub of a vendor's blocking SDK. It models no real product, and returns a delayed burst with noise."""

import numpy as np
from numpy.typing import NDArray


class Device:
    def __init__(self, serial_number: str) -> None:
        self._rng = np.random.default_rng(list(serial_number.encode()))

    def record_waveform(
        self, actuator: int, sensor: int, frequency_hz: float, sample_rate_hz: float, points: int
    ) -> NDArray[np.float64]:
        """Return `points` samples of the sensor voltage for one burst."""
        delay_s = 10e-6 * abs(sensor - actuator)
        cycles = np.clip((np.arange(points) / sample_rate_hz - delay_s) * frequency_hz, 0, 5)
        burst = np.sin(2 * np.pi * cycles) * np.sin(np.pi * cycles / 5) ** 2
        return 0.1 * burst + self._rng.normal(0, 1e-3, points)

    def release(self) -> None:
        """Release the device. A real SDK would turn the drive off here."""
