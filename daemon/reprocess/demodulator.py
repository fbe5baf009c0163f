"""The steps of an inspection that depend on no earlier one, so that another process can run them."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from logging.handlers import BufferingHandler
from typing import NamedTuple

from lambwatch.daemon.errors import DaemonError
from lambwatch.daemon.pipeline.acquisition_settings import measure_burst_cycles
from lambwatch.daemon.pipeline.inspection import InspectionRecord, ScanFormat
from lambwatch.daemon.pipeline.preprocessing import demodulate_sweep
from lambwatch.daemon.store.envelope_codec import encode_envelopes
from lambwatch.daemon.store.raw_codec import EncodedRawData
from lambwatch.drivers.errors import DriverError
from lambwatch.drivers.pzt import Scan
from lambwatch.models.errors import ModelError

_MAX_LOG_RECORD_COUNT = 1 << 30


class DemodulatedScans(NamedTuple):
    """All that the pipeline uses of an inspection's scans, once it has a baseline."""

    envelopes: bytes
    burst_cycles: float | None
    temperature_c: float | None
    raw_data: EncodedRawData
    """Empty unless `Demodulator.encodes_raw_data` is set."""
    scan_byte_count: int

    def add_to_record[Record: InspectionRecord](self, record: Record) -> Record:
        """Return a copy of `record` in which these values replace the scans."""
        temperature_c = self.temperature_c if record.temperature_c is None else record.temperature_c
        return replace(
            record, envelopes=self.envelopes, burst_cycles=self.burst_cycles, temperature_c=temperature_c
        )


@dataclass(frozen=True)
class Demodulator[Key]:
    """Reads and demodulates the inspection that a key identifies. `read_scans` must be picklable."""

    read_scans: Callable[[Key], tuple[Scan, ...]]
    encodes_raw_data: bool = False

    def demodulate_inspection(self, key: Key, formats: Sequence[ScanFormat]) -> DemodulatedScans | None:
        """Return None for missing or invalid scans. The pipeline reports those when it reaches them."""
        try:
            if not (record := InspectionRecord(self.read_scans(key))).scans:
                return None
            sweep = demodulate_sweep(record.scans, formats, may_add_frequency=False)
            return DemodulatedScans(
                encode_envelopes(*sweep),
                measure_burst_cycles(record.scans, sweep[0].frequency_hz),
                record.conditions.temperature_c,
                record.pack_raw_data() if self.encodes_raw_data else [],
                record.nbytes,
            )
        except DaemonError, DriverError, ModelError:
            return None


class DemodulationWorker[Key]:
    """The `RequestHandler` of a child process. A request is a list of keys and the baselines' formats."""

    def __init__(self, demodulator: Demodulator[Key]) -> None:
        self._demodulator, self._log_handler = demodulator, BufferingHandler(_MAX_LOG_RECORD_COUNT)
        logging.getLogger().addHandler(self._log_handler)

    def handle_request(
        self, request: tuple[Sequence[Key], Sequence[ScanFormat]]
    ) -> list[DemodulatedScans | None]:
        """Return a result for each key. It is None after a warning, so that the parent rereads and logs."""
        (keys, formats), results = request, []
        for key in keys:
            self._log_handler.flush()
            result = self._demodulator.demodulate_inspection(key, formats)
            results.append(None if self._log_handler.buffer else result)
        return results

    def close(self) -> None:
        """Do nothing, because the process only reads."""
