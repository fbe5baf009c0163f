import csv
import io
import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from lambwatch.daemon.common.output_files import (
    format_numeric_csv,
    unescape_formula,
    write_csv,
    write_csv_rows,
)


def test_write_csv_mixed_cells_escapes_text_but_not_negative_numbers(tmp_path):
    write_csv(tmp_path / "table.csv", ["=name", "value"], [["-1", -1.0], ["a,b", math.nan], ["c", 0.1 + 0.2]])
    assert (tmp_path / "table.csv").read_bytes() == b"'=name,value\n'-1,-1\n\"a,b\",\nc,0.3\n"


def test_write_csv_non_ascii_text_starts_with_byte_order_mark(tmp_path):
    write_csv(tmp_path / "table.csv", ["µ"], [])
    assert (tmp_path / "table.csv").read_bytes() == "µ\n".encode("utf-8-sig")


@given(st.text("=+-@\t\r\n'\",a "))
def test_write_csv_rows_any_text_is_no_formula_and_can_be_restored(text):
    buffer = io.StringIO(newline="")
    write_csv_rows(buffer, [[text, None]])
    ((cell, empty_cell),) = csv.reader(io.StringIO(buffer.getvalue(), newline=""))
    assert not cell.startswith(tuple("=+-@\t\r"))
    assert (unescape_formula(cell), empty_cell) == (text, "")


def test_format_numeric_csv_random_values_equals_numpy_savetxt():
    values = np.random.default_rng(0).choice([np.nan, -0.0, 0.0, 1 / 3, -2e-9, 1e12], (20, 3))
    expected = io.StringIO()
    np.savetxt(expected, values, "%.7g", ",", header="a,b,c", comments="")
    assert format_numeric_csv(["a", "b", "c"], values, 7) == expected.getvalue()
