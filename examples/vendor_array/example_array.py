"""An example `PztArray` for a blocking SDK. Replace the calls to `example_sdk` with the vendor's calls."""

import example_sdk
import numpy as np

from lambwatch.drivers.blocking import OneAtATime
from lambwatch.drivers.errors import InstrumentError
from lambwatch.drivers.pzt import Acquisition, Scan


class ExampleArray:
    """The plugin's entry point. The keyword arguments come from `options` in the config."""

    def __init__(self, acquisition: Acquisition, *, serial_number: str = "0", timeout_s: float = 30) -> None:
        self._acquisition, self._serial_number, self._timeout_s = acquisition, serial_number, timeout_s
        # SDK calls run on a thread, because blocking the event loop would delay a load frame stop.
        self._executor = OneAtATime(f"example array {serial_number}")
        self._device: example_sdk.Device | None = None

    async def connect(self) -> None:
        await self.close()
        self._device = await self._executor.run(
            lambda: example_sdk.Device(self._serial_number), self._timeout_s
        )

    async def scan(self) -> Scan:
        return await self._executor.run(self._record_scan, self._timeout_s)

    async def close(self) -> None:
        device, self._device = self._device, None
        if device:
            await self._executor.run(device.release, self._timeout_s)

    def _record_scan(self) -> Scan:
        device, acquisition = self._device, self._acquisition
        if device is None:
            raise InstrumentError("the example array is not connected")
        rate_hz, points = acquisition.sample_rate_hz, acquisition.points
        try:
            signals = [
                device.record_waveform(
                    definition.actuator, definition.sensor, definition.frequency_hz, rate_hz, points
                )
                for definition in acquisition.definitions
            ]
        # Catch the SDK's exception types here: lambwatch recovers only from a DriverError.
        except OSError as error:
            raise InstrumentError(f"the example array failed: {error}") from error
        records = np.array(signals, dtype=np.float32)
        return Scan(acquisition.paths, records, None, acquisition.sample_rate_hz, acquisition.frequency_hz)
