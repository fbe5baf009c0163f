"""Reading and writing tables of indices."""

import numpy as np
import pytest

from lambwatch.daemon.analysis.index_tables.csv_io import read_index_table, write_index_table
from lambwatch.daemon.analysis.index_tables.table import IndexTable
from lambwatch.drivers.errors import FormatError


def read_table_text(directory, text):
    (directory / "table.csv").write_text(text)
    return read_index_table(directory / "table.csv")


def test_read_index_table_spreadsheet_export_is_parsed(tmp_path):
    text = "Run 7\n\nTime;Crack (in);Fidelity;note;_x;DI 1-4;DI 2-5\n1;0;High;ok;4;0,5;\n2;0,5;low;;5;-;2\n"
    table = read_table_text(tmp_path, text)
    assert table.index_names == ("DI 1-4", "DI 2-5")
    np.testing.assert_array_equal(table.values, [[0.5, np.nan], [np.nan, 2]])
    assert table.crack_mm.tolist() == [0, 12.7]
    assert table.is_low_fidelity.tolist() == [False, True]
    assert table.line_number.tolist() == [4, 5]
    assert table.select_indices(["di_2-5"]).values[1, 0] == 2


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("crack_mm,a\n0,1\n1,oops\n", "line 3, column 'a'"),
        ("crack_mm,a\n-1,1\n", "is negative"),
        ("crack_mm,a,A\n0,1,2\n", "both named"),
        ("crack_mm,cycel,a\n0,1,2\n", "rename it 'cycle'"),
        ("true_crack_mm,a\n0,1\n", "rename it 'crack_mm'"),
        ("crack_mm,fidelity,a\n0,2,1\n", "neither 'high' nor 'low'"),
        ("file,crack_mm\na.csv,0\n", "lambwatch indices"),
        ("crack_mm,a\n0,9.9e37\n", "too large"),
        ("crack_mm,a\n", "no rows"),
    ],
)
def test_read_index_table_invalid_file_raises_with_cause(tmp_path, text, expected_message):
    with pytest.raises(FormatError, match=expected_message):
        read_table_text(tmp_path, text)


def test_write_index_table_formula_text_is_escaped_and_round_trips(tmp_path):
    path, specimens = tmp_path / "table.csv", ["=1+1", "@é, b"]
    table = IndexTable.from_columns(
        "x", ["rmsd_1-4"], [-1.234, np.nan], specimen=specimens, cycle=[1e9, 2], is_low_fidelity=[False, True]
    )
    write_index_table(path, table)
    assert "\n'=1+1,high,1000000000,-1.234\n" in path.read_text()
    loaded_table = read_index_table(path)
    assert (loaded_table.specimen.tolist(), loaded_table.is_low_fidelity.tolist()) == (
        specimens,
        [False, True],
    )
    np.testing.assert_array_equal(loaded_table.values, table.values)
