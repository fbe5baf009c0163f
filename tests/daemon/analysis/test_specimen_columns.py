"""No reader pools the rows of several specimens."""

import numpy as np
import pytest

from lambwatch.daemon.analysis.calibration.dataset import read_calibration_dataset
from lambwatch.daemon.analysis.index_tables.csv_io import read_index_table
from lambwatch.daemon.analysis.pod.inputs import read_detection_table
from lambwatch.daemon.pipeline.growth_table import read_growth_curves
from lambwatch.drivers.errors import FormatError
from lambwatch.drivers.scan_list import read_scan_list

SPECIMEN_COUNTERS = {
    "growth": lambda path: len(read_growth_curves(path)),
    "scans": lambda path: len({inspection.specimen for inspection in read_scan_list(path)}),
    "indices": lambda path: len(set(read_index_table(path).specimen)),
    "detection": lambda path: len(np.unique(read_detection_table(path, "rmsd", 0.1).specimen)),
}
CYCLE_READERS = ["growth", "scans", "indices"]


def build_rows(labels=("A", "B"), cycle_offset=0):
    """Return (label, cycle, crack_mm) for two specimens, the second of which grows more slowly."""
    return [
        (label, 5000 * step + number * cycle_offset, round(6 * (1.2 - 0.1 * number) ** step, 2))
        for number, label in enumerate(labels)
        for step in range(10)
    ]


def sort_by_cycle(rows):
    return sorted(rows, key=lambda row: row[1])


@pytest.fixture
def write_table(tmp_path):
    def write_table(header, rows):
        (tmp_path / "scan.csv").touch()
        lines = [
            ",".join(map(str, (*row, "scan.csv", 0.0123 * (index + 1)))) for index, row in enumerate(rows)
        ]
        (tmp_path / "table.csv").write_text("\n".join([f"{header},file,rmsd", *lines]), "utf-8")
        return tmp_path / "table.csv"

    return write_table


@pytest.mark.parametrize("reader", SPECIMEN_COUNTERS)
@pytest.mark.parametrize(
    "header", ["Sample", "Test ID", "coupon_no", "Specimen #", "Specimen No.", "试样编号"]
)
@pytest.mark.parametrize(
    "rows", [build_rows(), sort_by_cycle(build_rows((1, 2)))], ids=["blocks", "interleaved"]
)
def test_reader_usual_specimen_header_separates_specimens(write_table, reader, header, rows):
    assert SPECIMEN_COUNTERS[reader](write_table(f"{header},cycle,crack_mm", rows)) == 2


@pytest.mark.parametrize("reader", SPECIMEN_COUNTERS)
def test_reader_sample_row_counter_is_not_a_specimen(write_table, reader):
    rows = [(number, *row[1:]) for number, row in enumerate(build_rows(["A"]))]
    assert SPECIMEN_COUNTERS[reader](write_table("Sample,cycle,crack_mm", rows)) == 1


@pytest.mark.parametrize("reader", SPECIMEN_COUNTERS)
def test_reader_restarting_sample_counter_uses_test_id(write_table, reader):
    rows = [(number % 10, *row) for number, row in enumerate(build_rows())]
    assert SPECIMEN_COUNTERS[reader](write_table("Sample,Test ID,cycle,crack_mm", rows)) == 2


@pytest.mark.parametrize("reader", SPECIMEN_COUNTERS)
def test_reader_two_different_specimen_columns_raises(write_table, reader):
    rows = [("xyz"[number % 3], *row) for number, row in enumerate(build_rows())]
    with pytest.raises(FormatError, match="'Panel' and 'Test' may each identify"):
        SPECIMEN_COUNTERS[reader](write_table("Panel,Test,cycle,crack_mm", rows))


@pytest.mark.parametrize("reader", SPECIMEN_COUNTERS)
@pytest.mark.parametrize("labels", [("A", "B"), (7, 9)])
def test_reader_unrecognized_specimen_column_raises(write_table, reader, labels):
    with pytest.raises(FormatError, match=r"column 'Item' .* rename it 'specimen'"):
        SPECIMEN_COUNTERS[reader](write_table("Item,cycle,crack_mm", build_rows(labels)))


@pytest.mark.parametrize("reader", CYCLE_READERS)
def test_reader_unrecognized_interleaved_column_raises(write_table, reader):
    with pytest.raises(FormatError, match="column 'Item'"):
        SPECIMEN_COUNTERS[reader](write_table("Item,cycle,crack_mm", sort_by_cycle(build_rows((7, 9), 100))))


@pytest.mark.parametrize("reader", CYCLE_READERS)
def test_reader_restarting_cycles_raises(write_table, reader):
    with pytest.raises(FormatError, match="line 12: the cycles start again, at 100 after 45,000"):
        SPECIMEN_COUNTERS[reader](
            write_table("cycle,crack_mm", [row[1:] for row in build_rows(cycle_offset=100)])
        )


@pytest.mark.parametrize("reader", CYCLE_READERS)
def test_reader_conflicting_sizes_at_one_cycle_raises(write_table, reader):
    with pytest.raises(FormatError, match=r"(conflicts|disagrees) with .* 'specimen' column"):
        SPECIMEN_COUNTERS[reader](
            write_table("cycle,crack_mm", [row[1:] for row in sort_by_cycle(build_rows())])
        )


def test_read_growth_alternating_sizes_raises(write_table):
    rows = [row[1:] for row in sort_by_cycle(build_rows(cycle_offset=100))]
    with pytest.raises(FormatError, match="at an earlier cycle"):
        read_growth_curves(write_table("cycle,crack_mm", rows))


@pytest.mark.parametrize("seed", range(20))
def test_read_growth_shuffled_noisy_repeats_are_one_specimen(write_table, seed):
    rng = np.random.default_rng(seed)
    rows = [(cycle, f"{size + rng.normal(0, 0.1):.2f}") for _, cycle, size in build_rows(["A"]) * 2]
    [growth] = read_growth_curves(write_table("cycle,crack_mm", rng.permutation(rows)))
    assert len(growth.elapsed) == 20


@pytest.mark.parametrize(("header", "labels"), [("repeat", (1, 2)), ("load_kn", (0, 5))])
def test_read_scan_list_one_pass_for_each_repeat_is_accepted(write_table, header, labels):
    inspections = read_scan_list(write_table(f"{header},cycle", [row[:2] for row in build_rows(labels)]))
    assert [len(inspection.files) for inspection in inspections] == [2] * 10


def test_read_calibration_dataset_several_specimens_raises_unless_prefixed(tmp_path):
    runs_path, measured_path = tmp_path / "runs.csv", tmp_path / "measured.csv"
    runs_path.write_text("Sample,seq,a,x,y\n1,1,0.1,0,1.5\n2,2,0.5,1,2.5\n3,3,0.3,2,2.1\n")
    rows = "1,0,1.4\n1,1,2.2\n2,0,1.7\n2,1,2.6\n"
    measured_path.write_text("Test ID,x,y\n" + rows)
    with pytest.raises(FormatError, match="'Test ID' identifies 2 specimens"):
        read_calibration_dataset(runs_path, None, measured_path, None, ["y"], {})
    measured_path.write_text("_Test ID,x,y\n" + rows)
    study = read_calibration_dataset(runs_path, None, measured_path, None, ["y"], {})
    assert (list(study.priors), study.input_names) == (["a"], ["x"])
