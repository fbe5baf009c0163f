import pytest

from lambwatch.drivers.errors import FormatError
from lambwatch.drivers.scan_list import Inspection, read_inspection, read_scan_list


@pytest.fixture
def read_text_list(tmp_path):
    (tmp_path / "sub").mkdir()
    for name, paths in {"a": (4, 5), "b": (5, 4), "sub/c 1": (4, 6)}.items():
        rows = "".join(f"{i},{paths[0]},{paths[1]}\n" for i in range(64))
        (tmp_path / f"{name}.csv").write_text(f"time_us,1-{paths[0]},1-{paths[1]}\n{rows}")

    def read_text_list(text):
        (tmp_path / "list.csv").write_text(text, encoding="utf-8")
        return read_scan_list(tmp_path / "list.csv")

    return read_text_list


def test_read_scan_list_repeats_are_grouped_in_order_of_first_appearance(read_text_list, tmp_path):
    path_a, path_b = tmp_path / "a.csv", tmp_path / "b.csv"
    assert read_text_list(
        "file,specimen,cycle,crack_mm,crack_sd_mm,load_kn,temperature_c,notes\n"
        "a.csv,T1,200,,,1,20,first\n"
        "a.csv,T2,200,0\n"
        f"{path_b},t1,200,1.5,0.1,2,\n"
        "a.csv,T1,100\n"
    ) == (
        Inspection((path_a, path_b), "T1", 200, 1.5, 0.1, 1.5, 20.0, line=2),
        Inspection((path_a,), "T2", 200, 0.0, None, None, None, line=3),
        Inspection((path_a,), "T1", 100, None, None, None, None, line=5),
    )


@pytest.mark.parametrize(
    "text", ["Scans of May\nfile\na.csv\nsub\\c 1.csv", "file,cycle\na.csv,\nsub/c 1.csv,"]
)
def test_read_scan_list_without_cycle_gives_one_inspection_per_row(read_text_list, tmp_path, text):
    assert [inspection.files for inspection in read_text_list(text)] == [
        (tmp_path / "a.csv",),
        (tmp_path / "sub" / "c 1.csv",),
    ]


@pytest.mark.parametrize(
    "text",
    [
        "File name;Cycles;Crack (mm);Load [N];Temperature (°C)\na.csv;50.000;2,54;1 500;20",
        'FILE,CYCLE,Crack mm,LoadKN,Temp (K)\na.csv,"50,000",2.54 mm,1.5,293.15',
        "file\tcycle\tcrack length (in)\tforce_kn\ttemperature_f\na.csv\t5e4\t0.1\t1.5\t68",
        "file,cycle,crack,load,temperature\n-,-,mm,kN,°C\na.csv,50000.0,2.54,1.5,20",
        "file,cycle,crack_mm,load_kn,temperature_c,notes,_crack side\na.csv,50000,2.54,1.5,20,left,1",
    ],
)
def test_read_scan_list_header_and_unit_variants_give_same_values(read_text_list, text):
    [inspection] = read_text_list(text)
    assert (
        inspection.cycle,
        inspection.crack_mm,
        inspection.load_kn,
        inspection.temperature_c,
    ) == pytest.approx((50000, 2.54, 1.5, 20))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("file,cycle\n", "the list is empty"),
        ("cycle,crack_mm\n1,2\n", "no 'file' column"),
        ("file,crack\na.csv,1", "'crack' gives no known unit; name it 'crack_mm'"),
        ("file,crak_mm\na.csv,1", "'crak_mm' .* rename it 'crack_mm'"),
        ("file,measured crack (mm)\na.csv,1", "rename it 'crack_mm'"),
        ("file,kcycles\na.csv,1", "rename it 'cycle'"),
        ("file,cycles (x1000)\na.csv,1", "must be a plain count"),
        ("file,crack_mm,crack (in)\na.csv,1,2", "both give"),
        (
            "file,cycle,crack_mm\na.csv,1,2\nb.csv,1,3",
            "line 3, column 'crack_mm': 3 disagrees with 2 on line 2",
        ),
        ("file,crack_mm\na.csv,-1", "line 2, column 'crack_mm': '-1' is negative"),
        ("file,cycle\na.csv,-1", "is negative"),
        ("file,cycle\na.csv,1.5", "not a whole number"),
        ("file,crack_mm\na.csv,1,5", "line 2: 3 cells under a header of 2"),
        ("file,specimen\na.csv,T1\nb.csv,", "line 3, column 'specimen': the cell is empty"),
        ("file,cycle\n,1", "line 2, column 'file': the cell is empty"),
        ("file\nx.csv\na.csv\nsub\n", r"2 of its rows:\n  line 2: .*x\.csv\n  line 4: .*sub"),
    ],
)
def test_read_scan_list_invalid_list_raises(read_text_list, text, cause):
    with pytest.raises(FormatError, match=rf"list\.csv: .*{cause}"):
        read_text_list(text)


def test_read_inspection_repeats_share_path_order_and_list_temperature(read_text_list):
    [inspection] = read_text_list("file,cycle,temperature_c\na.csv,1,20\nb.csv,1,22")
    actual = [
        (scan.paths, scan.signals[:, 0].tolist(), scan.temperature_c) for scan in read_inspection(inspection)
    ]
    assert actual == [(("1-4", "1-5"), [4, 5], 21)] * 2


def test_read_inspection_different_paths_raises(read_text_list):
    [inspection] = read_text_list("file,cycle\na.csv,1\nsub/c 1.csv,1")
    with pytest.raises(FormatError, match=r"c 1\.csv: its paths \(1-4, 1-6\) differ from .*a\.csv"):
        read_inspection(inspection)


def test_read_scan_list_plate_calibration_gives_known_sizes(data):
    inspections = read_scan_list(data / "plate" / "calibration.csv")
    assert sorted({inspection.crack_mm for inspection in inspections}) == [0, 2, 8, 14, 20]
    assert [scan.signals.shape for scan in read_inspection(inspections[0])] == [(9, 4000)] * 3


def test_read_scan_list_chinese_file_names_are_found(read_text_list, tmp_path):
    paths = [tmp_path / f"铝板_{number}.csv" for number in range(6)]
    for path in paths:
        path.touch()
    inspections = read_text_list("file\n" + "".join(f"{path.name}\n" for path in paths))
    assert [inspection.files for inspection in inspections] == [(path,) for path in paths]
