import sys
import tomllib
from pathlib import Path

import pytest

from lambwatch.drivers.errors import InstrumentError, SettingsError
from lambwatch.drivers.pzt import Acquisition, every_path
from lambwatch.drivers.pzt_plugins import ENTRY_POINT_GROUP, list_plugin_names, load_plugin

EXAMPLE_DIRECTORY = Path(__file__).parents[2] / "examples" / "vendor_array"
ACQUISITION = Acquisition(every_path([1], [4, 5]))


@pytest.fixture
def install_package(tmp_path, monkeypatch):
    """Return a function that writes the metadata of an installed package."""

    def install_package(package, entries):
        metadata_directory = tmp_path / f"{package}-1.dist-info"
        metadata_directory.mkdir()
        (metadata_directory / "METADATA").write_text(f"Name: {package}\nVersion: 1\n")
        lines = "".join(f"{name} = {value}\n" for name, value in entries.items())
        (metadata_directory / "entry_points.txt").write_text(f"[{ENTRY_POINT_GROUP}]\n{lines}")
        monkeypatch.syspath_prepend(tmp_path)

    monkeypatch.syspath_prepend(EXAMPLE_DIRECTORY)
    install_package(
        "example",
        tomllib.loads((EXAMPLE_DIRECTORY / "pyproject.toml").read_text())["project"]["entry-points"][
            ENTRY_POINT_GROUP
        ],
    )
    return install_package


async def test_load_plugin_example_scans_requested_paths(install_package, monkeypatch):
    assert "example" in list_plugin_names()
    array = load_plugin("example", ACQUISITION, serial_number="7")
    await array.connect()
    scan = await array.scan()
    assert (scan.paths, scan.signals.shape) == (("1-4", "1-5"), (2, 4000))
    monkeypatch.setattr(
        sys.modules["example_sdk"].Device, "record_waveform", lambda *_: Path("/").read_bytes()
    )
    with pytest.raises(InstrumentError, match="failed"):
        await array.scan()
    await array.close()


@pytest.mark.parametrize(
    ("name", "entries", "options", "cause"),
    [
        ("other", {}, {}, "no installed package provides .*'other'; installed: 'example'"),
        ("example", {}, {"name": 1}, "unexpected keyword argument 'name'"),
        ("example", {"example": "a:b"}, {}, "provided twice"),
        ("broken", {"broken": "no_such_sdk:Array"}, {}, "No module named 'no_such_sdk'"),
        ("odd", {"odd": "builtins:str"}, {}, "lacks connect, scan, close"),
    ],
)
def test_load_plugin_invalid_plugin_names_cause(install_package, name, entries, options, cause):
    install_package("second", entries)
    with pytest.raises(SettingsError, match=cause):
        load_plugin(name, ACQUISITION, **options)
