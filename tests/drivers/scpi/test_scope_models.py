import numpy as np
import pytest

from lambwatch.drivers.errors import InstrumentError
from lambwatch.drivers.scpi.scope_models import Ds1000z, InfiniiVision, Preamble
from lambwatch.simulators.wire.scope import Ds1000zDevice, InfiniiVisionDevice


class CorruptingConnection:
    """A connection to a simulated oscilloscope that replaces one field of the preamble."""

    create_error = InstrumentError

    def __init__(self, device, field_index, replacement):
        self.device, self.field_index, self.replacement = device, field_index, replacement

    def query(self, *lines):
        fields = self.device.handle_line(";".join(lines)).decode().split(",")
        if lines[-1] == ":WAV:PRE?":
            fields[self.field_index] = self.replacement
        return ",".join(fields)

    def query_block(self, line):
        block = self.device.handle_line(line)
        return block[2 + int(block[1:2]) :]


@pytest.mark.parametrize(
    ("model_class", "device_class"), [(InfiniiVision, InfiniiVisionDevice), (Ds1000z, Ds1000zDevice)]
)
def test_read_trace_corrupt_preamble_gives_finite_volts_or_instrument_error(model_class, device_class):
    scope, success_count = device_class(), 0
    scope.handle_line(";".join([":STOP", *model_class().build_setup_commands(2, 0, 1e-5)]))
    for field_index in range(len(Preamble._fields)):
        for replacement in (
            "0",
            "0.5",
            "-1",
            "1e308",
            "-1e308",
            "1e-320",
            "9.91e37",
            "1e14",
            "nan",
            "",
            "1,2",
        ):
            try:
                trace = model_class().read_trace(
                    CorruptingConnection(scope, field_index, replacement), 0, 1e-5, 1000
                )
            except InstrumentError:
                continue
            assert np.isfinite(trace.volts.astype(np.float32)).all()
            success_count += 1
    assert success_count
