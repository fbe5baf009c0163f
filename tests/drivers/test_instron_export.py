import pytest

from lambwatch.drivers.errors import FormatError
from lambwatch.drivers.instron_export import read_export

TRENDS_EXPORT = (
    "Cycles;Moment (N·m);Effort:Maximum (kN);Effort:Minimum (kN);Effort:Moyenne (kN);Cellule 2 (lbf);\n"
    "1;9;2,5;0,5;1,5;1000;\n"
    "2;9;3,5;-0,5;1,5;2000;\n"
)


@pytest.fixture
def read_text_export(tmp_path):
    def read_text_export(text, **options):
        (tmp_path / "export.csv").write_text(text, encoding="utf-8")
        return read_export(tmp_path / "export.csv", **options)

    return read_text_export


def test_read_export_several_loads_selects_first_and_flags_ambiguity(read_text_export):
    export = read_text_export(TRENDS_EXPORT)
    assert export.load_kn.tolist() == [[0.5, 2.5], [-0.5, 3.5]]
    assert (export.load_column, export.other_load_columns) == ("Effort", ("Cellule 2",))
    assert export.load_is_ambiguous
    assert (export.rows, export.cycles.tolist(), export.time_s) == (2, [1, 2], None)


@pytest.mark.parametrize("name", ["cellule 2", "Cellule 2 (lbf)"])
def test_read_export_load_column_selects_channel(read_text_export, name):
    export = read_text_export(TRENDS_EXPORT, load_column=name)
    assert export.load_kn == pytest.approx([4.448222, 8.896443])
    assert not export.load_is_ambiguous
    with pytest.raises(FormatError, match="no load column 'x'; the file has 'Effort', 'Cellule 2'"):
        read_text_export(TRENDS_EXPORT, load_column="x")


def test_read_export_leading_results_table_is_skipped(read_text_export):
    export = read_text_export(
        'Results\n,Peak load,Modulus\n,(N),(MPa)\n1,"900","70000"\n\n'
        'Time,Extension,Load\n(min),(in),(N)\n"0.5","0.1","43.5"\n"1.0","0.2","1,900.0"\n'
    )
    assert (export.load_kn.tolist(), export.time_s.tolist()) == ([0.0435, 1.9], [30, 60])
    assert export.position_mm == pytest.approx([2.54, 5.08])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Time (s),Load\n1,2\n", "no load column"),
        ("Time,Load\n(s),(N)\n", "no rows"),
        ("Time (s),Load (N)\n1,2\n2,oops\n", r"line 3, column 'Load \(N\)': 'oops'"),
        ("Cycles;Load (N)\n900;0,5\n1,000;0,5\n", "decimal or thousands"),
        (TRENDS_EXPORT[:-12], "line 3: .*truncated"),
    ],
)
def test_read_export_invalid_file_raises(read_text_export, text, cause):
    with pytest.raises(FormatError, match=cause):
        read_text_export(text)


@pytest.mark.parametrize(
    ("name", "row_count", "min_load_n", "max_load_n", "cycles"),
    [
        ("bluehill_en", 14258, -0.06045, 0.00005, None),
        ("bluehill_en_preamble", 202, -43.5, 22840, None),
        ("bluehill_pl", 460, 0.27211, 7746.61, None),
        ("wavematrix_de.steps.tracking", 14522, -21.1375, -0.920684, 1000),
        ("wavematrix_de.steps.trends", 29, -21.1375, -0.920684, 1000),
        ("wavematrix_en.steps.tracking", 9044, -7.89373, 18.8439, 98),
        ("wavematrix_en.steps.trends", 100, -7.89373, 18.8439, 98),
    ],
)
def test_read_export_real_files_give_known_values(data, name, row_count, min_load_n, max_load_n, cycles):
    export = read_export(data / "instron" / f"{name}.csv")
    assert export.rows == len(export.time_s) == len(export.position_mm) == row_count
    assert [1e3 * export.load_kn.min(), 1e3 * export.load_kn.max()] == pytest.approx(
        [min_load_n, max_load_n], 1e-5
    )
    assert (None if export.cycles is None else export.cycles[-1]) == cycles
    assert export.load_is_ambiguous == name.startswith("wavematrix_en")
    assert (export.temperature_c is not None) == name.startswith("wavematrix_de")
