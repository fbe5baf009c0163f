import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.io import loadmat, savemat

from lambwatch.drivers.errors import FormatError
from lambwatch.drivers.formats import mat_validation
from lambwatch.drivers.waveforms import read_scan

SAMPLES = np.random.default_rng(0).normal(size=(4, 80)).round(3).astype(np.float32)


def make_csv(header="time,ch1,ch2", step=1 / 24e6):
    columns = SAMPLES[: header.count(",")].T
    rows = [",".join([f"{i * step:.6e}", *(f"{x:.3f}" for x in row)]) for i, row in enumerate(columns)]
    return "\n".join([header, *rows, ""]).encode()


def make_mat(paths=((1, 4, 250e3), (2, 5, 250e3)), setup=(), compress=False, **overrides):
    fields = [(name, object) for name in ("actuator", "sensor", "frequency1")]
    variables = {"setup": {"sampling_rate": 48e6, "signal_definition": np.array(list(paths), fields)}}
    variables["setup"].update(setup)
    for index in range(len(paths)):
        variables |= {f"s{index}": SAMPLES[index], f"a{index}": SAMPLES[2 + index]}
    saved_variables = {name: value for name, value in (variables | overrides).items() if value is not None}
    savemat(stream := io.BytesIO(), saved_variables, do_compression=compress, oned_as="column")
    return stream.getvalue()


@pytest.fixture(scope="module")
def read_content(tmp_path_factory):
    directory = tmp_path_factory.mktemp("waveforms")

    def read_content(content, name="scan.csv"):
        (directory / name).write_bytes(content)
        return read_scan(directory / name)

    return read_content


def test_read_scan_two_channels_gives_one_path(read_content):
    scan = read_content(make_csv())
    assert (scan.paths, scan.sample_rate_hz, scan.frequency_hz) == (("1-2",), 24e6, None)
    np.testing.assert_array_equal(scan.drive, SAMPLES[:1], strict=True)
    np.testing.assert_array_equal(scan.signals, SAMPLES[1:2], strict=True)


@pytest.mark.parametrize(("time", "step"), [("Time [ns]", 4), ("t_us", 0.004), ("Zeit (ms)", 4e-6)])
def test_read_scan_named_paths_without_drive_are_read(read_content, time, step):
    scan = read_content(make_csv(f"{time},1-14,11-4 (V),02 \N{EN DASH} 05", step))
    assert (scan.paths, scan.sample_rate_hz, scan.drive) == (("1-14", "11-4", "2-5"), 250e6, None)
    np.testing.assert_array_equal(scan.signals, SAMPLES[:3])


def remove_line(content, number):
    lines = content.split(b"\n")
    return b"\n".join(lines[: number - 1] + lines[number:])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"time,ch1,ch2\n", "too short"),
        (b"time,ch1,ch2\na,b,c\n", "has no rows of numbers"),
        (
            make_csv().replace(b"\n4.166667e-08,", b"\na,b,c\n0,"),
            "line 3, column 'time': 'a' is not a finite number",
        ),
        (make_csv().replace(b",-", b",(", 3), r"line \d, column 'ch.': '\(.*' is not a finite number"),
        (make_csv()[:-9], "line 81.*truncated"),
        (make_csv()[:-2], "line 81.*truncated"),
        (make_csv() + b"1,nan,0\n1,0,0\n", "line 82, column 'ch1': 'nan'"),
        (make_csv() + b"1,0,1e39\n", "line 82, column 'ch2': '1e39' is too large"),
        (remove_line(make_csv(), 40), "line 40, column 'time': .*rows are missing"),
        (make_csv("time,1-4,1-5,01-4"), "path 1-4 is duplicated, in '1-4' and '01-4'"),
        (make_csv("time,drive,1-4,5-Jan"), "path of '5-Jan'; a spreadsheet"),
        (make_csv("time,left,1-4"), "which of 'left' is the drive; use --drive"),
        (make_csv("time,ch2,ch3"), "which of 'ch2', 'ch3' is the drive"),
        (make_csv("time,drive"), "holds a drive but no sensor"),
        (make_csv("drive,1-4,1-5"), "no valid sample rate; give the rate with --sample-rate-hz"),
        (make_csv("time (mm),ch1,ch2"), "must be s, ms"),
        (make_csv(step=1 / 24), "give the unit in the header"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_read_scan_invalid_csv_raises(read_content, content, cause):
    with pytest.raises(FormatError, match=rf"scan\.csv: .*{cause}"):
        read_content(content)


@pytest.mark.parametrize("name", ["scan.csv", "scan.mat"])
def test_read_scan_missing_file_or_directory_raises(tmp_path, name):
    with pytest.raises(FormatError, match="no such file"):
        read_scan(tmp_path / name)
    (tmp_path / name).mkdir()
    with pytest.raises(FormatError, match="is a directory"):
        read_scan(tmp_path / name)


@pytest.mark.parametrize("compress", [False, True])
def test_read_scan_mat_with_several_paths_is_read(read_content, compress):
    scan = read_content(make_mat(setup={"temperature": 21.5}, compress=compress), "SCAN.MAT")
    assert scan.paths == ("1-4", "2-5")
    assert (scan.sample_rate_hz, scan.frequency_hz, scan.temperature_c) == (48e6, 250e3, 21.5)
    np.testing.assert_array_equal(np.r_[scan.signals, scan.drive], SAMPLES, strict=True)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"MATLAB 7.3 MAT-file".ljust(600), "HDF5"),
        (make_mat()[:60], "truncated"),
        (make_mat()[:-10], "at byte .* truncated"),
        (make_mat(s1=None), "s1 is missing"),
        (make_mat(a1=None), "a1 is missing"),
        (make_mat(s2=SAMPLES[0]), "s2 has no entry"),
        (make_mat(s0="words"), "s0 is not a column of real numbers"),
        (make_mat(s0=SAMPLES[0] * 1j), "s0 is not a column of real numbers"),
        (make_mat(s0=SAMPLES[0, :10]), "s0 is too short"),
        (make_mat(s1=SAMPLES[0, :70]), "'2-5' has 70 samples but '1-4' has 80"),
        (make_mat(s1=np.r_[SAMPLES[0, 1:], np.inf]), "'2-5', sample 80: inf"),
        (make_mat(setup={"number_data_points": 100}), "truncated: 80 samples"),
        (make_mat(setup={"sampling_rate": 0}), "sampling_rate"),
        (make_mat(setup={"sampling_rate": "fast"}), "sampling_rate is not a single finite number"),
        (make_mat([(1, 4, 1e5), (1, 4, 1e5)]), "path 1-4 is duplicated"),
        (make_mat([(1, 4, 1e5), (1, 5, 2e5)]), "100, 200 kHz"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_read_scan_invalid_mat_raises(read_content, content, cause):
    with pytest.raises(FormatError, match=rf"scan\.mat: .*{cause}"):
        read_content(content, "scan.mat")


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.slow
def test_read_scan_mat_truncated_at_any_length_raises(read_content, compress):
    content = make_mat(compress=compress)
    for length in range(0, len(content), 1 if compress else 8):
        with pytest.raises(FormatError):
            read_content(content[:length], "scan.mat")


def test_read_scan_mat_over_decompression_limit_raises(read_content, monkeypatch):
    monkeypatch.setattr(mat_validation, "MAX_FILE_BYTES", 10_000)
    with pytest.raises(FormatError, match="decompresses to more than"):
        read_content(make_mat(compress=True, extra=np.zeros(10_000)), "scan.mat")


VALID_FILES = [("scan.csv", make_csv()), ("scan.mat", make_mat()), ("scan.mat", make_mat(compress=True))]
REPLACEMENT_BYTES = st.binary(min_size=1, max_size=3) | st.sampled_from(
    [b'"', b"\n", b",", b";", b"e9", b" ", b"("]
)


@settings(max_examples=300)
@given(
    file_index=st.integers(0, 2),
    edits=st.lists(st.tuples(st.integers(0, 2200), REPLACEMENT_BYTES), max_size=4),
)
def test_read_scan_corrupted_file_gives_valid_scan_or_format_error(read_content, file_index, edits):
    name, content = VALID_FILES[file_index]
    for offset, replacement in edits:
        content = content[:offset] + replacement + content[offset + len(replacement) :]
    try:
        scan = read_content(content, name)
    except FormatError as error:
        is_acceptable = name in str(error)
    else:
        is_acceptable = np.isfinite(scan.signals).all() and scan.sample_rate_hz > 0
    assert is_acceptable


@given(content=st.binary(max_size=200) | st.text(max_size=200).map(str.encode), name=st.sampled_from("cm"))
def test_read_scan_random_bytes_raises(read_content, content, name):
    with pytest.raises(FormatError):
        read_content(content, {"c": "scan.csv", "m": "scan.mat"}[name])


def test_read_scan_real_acellent_record_matches_scipy(data):
    path = data / "acellent" / "1_hour" / "test1.mat"
    scan = read_scan(path)
    assert (scan.paths, scan.sample_rate_hz, scan.frequency_hz) == (("1-2",), 48e6, 300e3)
    np.testing.assert_array_equal(scan.signals, loadmat(path)["s0"].T, strict=True)
    np.testing.assert_array_equal(scan.drive, loadmat(path)["a0"].T, strict=True)


@pytest.mark.parametrize(
    ("name", "rate_hz"), [("plate/scans/growth_01_1.csv", 24e6), ("lap_joints/T1/50000/signal_1.csv", 4e6)]
)
def test_read_scan_reference_csv_matches_numpy(data, name, rate_hz):
    scan = read_scan(data / name)
    expected = np.loadtxt(data / name, delimiter=",", skiprows=1, dtype=np.float32).T
    assert scan.sample_rate_hz == rate_hz
    np.testing.assert_array_equal(np.r_[scan.drive, scan.signals], expected[1:])


def test_read_scan_mat_over_element_limit_raises(read_content, monkeypatch):
    monkeypatch.setattr(mat_validation, "MAX_ELEMENTS", 20)
    with pytest.raises(FormatError, match="limit of 20 elements"):
        read_content(make_mat(), "scan.mat")


@pytest.mark.parametrize("aggregate", [np.sum, np.mean])
@pytest.mark.parametrize("first_index", [0, -30])
def test_read_scan_totals_row_raises(read_content, aggregate, first_index):
    rows = np.column_stack([np.arange(first_index, first_index + 80) / 24, *SAMPLES[:2]])
    np.savetxt(text := io.BytesIO(), [*rows, aggregate(rows, axis=0)], "%.4f", ",")
    with pytest.raises(FormatError, match=r"line 82.*the total or the average"):
        read_content(b"time (us),ch1,ch2\n" + text.getvalue())


@pytest.mark.parametrize("header", ["TIME,CH1,CH2,CH3,CH4", "t,Channel 1 (V),Channel 2,channel_3,Ch 04"])
def test_read_scan_four_channels_gives_three_paths(read_content, header):
    scan = read_content(make_csv(header))
    assert scan.paths == ("1-2", "1-3", "1-4")
    np.testing.assert_array_equal(np.r_[scan.drive, scan.signals], SAMPLES)


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ("time,ch1,ch2,MATH", "path of 'MATH'"),
        ("time,ch0,ch1,ch2", "path of 'ch0'"),
        ("time,drive,1-4,sensor", "path of 'sensor'"),
        ("time,ch1,,ch3", "path of 'column 3'"),
        ("time,drive,1-4,ch3", "path of 'ch3'"),
    ],
)
def test_read_scan_unrecognized_signal_column_raises(read_content, header, cause):
    with pytest.raises(FormatError, match=cause):
        read_content(make_csv(header))


def test_read_scan_underscore_prefix_ignores_column(read_content):
    assert read_content(make_csv("time,ch1,_ch2,ch3,_MATH")).paths == ("1-3",)
