"""Every reader returns a result or raises the package's own error for corrupted input."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lambwatch.daemon.analysis.hidden_crack.csv_reader import read_strains
from lambwatch.daemon.analysis.index_tables.csv_io import read_index_table
from lambwatch.daemon.analysis.index_tables.fit_options import FitOptions
from lambwatch.daemon.analysis.index_tables.model import TableModel
from lambwatch.daemon.analysis.index_tables.serialization import load_model, save_model
from lambwatch.daemon.analysis.pod.inputs import read_detection_table
from lambwatch.daemon.config import load_config
from lambwatch.daemon.errors import InputError
from lambwatch.daemon.messages.commands import parse_command
from lambwatch.daemon.pipeline.growth_table import read_growth_curves
from lambwatch.drivers.errors import FormatError
from lambwatch.drivers.instron_export import read_export
from lambwatch.drivers.scan_list import read_scan_list

INDEX_TABLE = "crack_mm,a\n0,0.01\n1,0.12\n2,0.19\n3,0.33\n4,0.4\n"
READERS = {
    "export": (
        read_export,
        'Rate;"1,5";mm/min\nTime;Cycle;Load\n(s);;(N)\n"0,5";1;"1.234,5"\n"1,5";2;"7,0"\n',
    ),
    "list": (read_scan_list, "file,cycle,crack_mm,temp (F)\ninput,0,0,70\ninput,10,1.5,\n"),
    "growth": (read_growth_curves, "specimen,cycle,crack_mm,max_kn,min_kn\nA,0,9,20,4\nA,5500,9.2,20,4\n"),
    "strains": (read_strains, "x_mm,z_mm,microstrain\n0,0,5\n1,0,-7.5\n"),
    "indices": (read_index_table, INDEX_TABLE),
    "detections": (
        lambda path: read_detection_table(path, None, None),
        "specimen,crack_mm,hit\nA,1,no\nB,2,yes\n",
    ),
    "config": (
        load_config,
        'data_dir = "d"\n[array]\nbackend = "simulator"\nfrequency_hz = 2e5\nsample_rate_hz = 1e7\n'
        'sensors = [4]\n[mqtt]\nbroker = "127.0.0.1:1883"\n',
    ),
    "command": (
        lambda path: parse_command(path.read_bytes()),
        '{"command": "label", "id": "a", "expires": "2030-01-01T00:00:00Z", "seq": 1, "crack_mm": 2.5}',
    ),
}
REPLACEMENT_TOKENS = st.sampled_from(
    [*'",;\t\n#(\0²', "", "0", "-1", "1e308", "1e-320", "9" * 400, "nan", "null", "[]"]
)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("damaged") / "input"


@pytest.fixture(scope="module")
def readers(path):
    path.write_text(INDEX_TABLE)
    save_model(path, TableModel.fit(read_index_table(path), FitOptions("joint", "crack_mm")))
    return READERS | {"model": (load_model, path.read_text())}


@pytest.mark.parametrize("name", [*READERS, "model"])
@settings(max_examples=80)
@given(edits=st.lists(st.tuples(st.integers(0, 400), REPLACEMENT_TOKENS), max_size=3))
def test_reader_corrupted_input_returns_or_names_file(path, readers, name, edits):
    read, content = readers[name]
    tokens = re.findall(r"[-\w.]+|\W", content)
    for index, token in edits:
        tokens[index % len(tokens)] = token
    path.write_text("".join(tokens), encoding="utf-8")
    try:
        is_acceptable = read(path) is not None
    except (FormatError, InputError) as error:
        is_acceptable = edits and (name == "command" or str(path) in str(error))
    assert is_acceptable


@pytest.mark.parametrize(
    ("read", "content", "message"),
    [
        (read_strains, "x_mm,z_mm,microstrain\n#1\n", "no rows"),
        (load_config, "array = {backend = 'simulator', frequency_hz = 1e-320}", "too large or too small"),
    ],
)
def test_reader_degenerate_input_raises(path, read, content, message):
    path.write_text(content)
    with pytest.raises((FormatError, InputError), match=message):
        read(path)


def test_load_model_indefinite_covariance_raises(path):
    rows = [
        f"{size},{fidelity},{0.1 * size + 0.01 * (size**2 % 3) + offset}"
        for fidelity, offset in (("high", 0), ("low", 0.05))
        for size in range(6)
    ]
    path.write_text("\n".join(["crack_mm,fidelity,a", *rows]))
    save_model(path, TableModel.fit(read_index_table(path), FitOptions("paper")))
    document = json.loads(path.read_text())
    document["paper"]["gp"]["hyperparameters"]["rho_variance"] = [1e25]
    path.write_text(json.dumps(document))
    with pytest.raises(InputError, match=r"damaged.*positive definite"):
        load_model(path)
