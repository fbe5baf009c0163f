"""Contract tests for `PztArray`.

To add a backend, define a fixture that provides at least three scans and list its name in `BACKENDS`.
"""

from contextlib import asynccontextmanager
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

from lambwatch.drivers.acellent_folder import AcellentFolder
from lambwatch.drivers.acellent_writer import write_acellent
from lambwatch.drivers.errors import InstrumentError
from lambwatch.drivers.link import LinkSettings
from lambwatch.drivers.pzt import Acquisition, every_path
from lambwatch.drivers.replay import ReplayArray
from lambwatch.drivers.scpi import ScpiArray
from lambwatch.simulators import SimulatedArray, Specimen, WaveSimulator
from lambwatch.simulators.wire import serve_rig

BACKENDS = [
    "simulated_array",
    "configured_array",
    "replay_array",
    "keysight_socket_array",
    "rigol_serial_array",
    "acellent_array",
    "example_array",
]
ACQUISITION = Acquisition(every_path([1], [4, 5]), sample_rate_hz=12e6, points=1000)
INSTRUMENTS = ("generator", "scope", "switch")


@asynccontextmanager
async def serve_scpi_array(**options):
    async with serve_rig(Specimen(), **options) as rig:
        links = {name: LinkSettings(rig.addresses[name], 10) for name in INSTRUMENTS}
        yield ScpiArray(ACQUISITION, rig.wiring, **links)
        assert not rig.bench.hazards


@pytest.fixture
async def keysight_socket_array():
    async with serve_scpi_array() as array:
        yield array


@pytest.fixture
async def rigol_serial_array():
    async with serve_scpi_array(scope="DS1000Z", switch="34970A", serial=INSTRUMENTS) as array:
        yield array


@pytest.fixture
def configured_array():
    return SimulatedArray.from_acquisition(Specimen(), ACQUISITION)


@pytest.fixture
def simulated_array():
    return SimulatedArray(WaveSimulator(Specimen()))


@pytest.fixture
def acellent_array(tmp_path):
    simulator = WaveSimulator(Specimen(), sample_rate_hz=4e6, samples=400)
    for index in range(3):
        write_acellent(tmp_path / f"{index}.mat", simulator.scan())
    return AcellentFolder(tmp_path, settle_s=0)


@pytest.fixture
def example_array(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples" / "vendor_array")
    return import_module("example_array").ExampleArray(ACQUISITION)


@pytest.fixture
def replay_array(tmp_path):
    simulator = WaveSimulator(Specimen(), sample_rate_hz=4e6, samples=400)
    for index in range(3):
        scan = simulator.scan()
        table = np.vstack([np.arange(400) / scan.sample_rate_hz, scan.drive, scan.signals]).T
        header = ",".join(["time", "drive", *scan.paths])
        np.savetxt(tmp_path / f"{index}.csv", table, "%.7g", ",", header=header, comments="")
    (tmp_path / "list.csv").write_text("file\n0.csv\n1.csv\n2.csv\n")
    return ReplayArray(tmp_path / "list.csv")


@pytest.fixture(params=BACKENDS)
def backend(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
async def array(backend):
    await backend.connect()
    yield backend
    await backend.close()


async def test_scan_has_documented_shapes_and_types(array):
    scan = await array.scan()
    path_count, sample_count = scan.signals.shape
    assert path_count == len(set(scan.paths)) == len(scan.paths)
    assert scan.signals.dtype == np.float32
    assert np.isfinite(scan.signals).all()
    assert scan.sample_rate_hz > 2 * (scan.frequency_hz or 0)
    if scan.drive is not None:
        assert scan.drive.shape in {(1, sample_count), (path_count, sample_count)}
        assert scan.drive.dtype == np.float32


async def test_scan_repeated_returns_new_record_of_same_paths(array):
    first = await array.scan()
    first_signals = first.signals.copy()
    second = await array.scan()
    assert (second.paths, second.sample_rate_hz) == (first.paths, first.sample_rate_hz)
    assert np.array_equal(first.signals, first_signals)
    assert not np.array_equal(second.signals, first_signals)


async def test_scan_requires_connection_and_close_is_idempotent(backend):
    await backend.close()
    for _ in range(2):
        with pytest.raises(InstrumentError):
            await backend.scan()
        await backend.connect()
        await backend.scan()
        await backend.close()
        await backend.close()
