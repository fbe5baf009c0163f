"""Series of files: joining, records, frequencies and options, in scan lists and in directories."""

import os
from datetime import UTC, datetime

import numpy as np
import pytest

from lambwatch.drivers import scan_directory, scan_list
from lambwatch.drivers.acellent_folder import AcellentFolder
from lambwatch.drivers.acellent_writer import write_acellent
from lambwatch.drivers.errors import FormatError
from lambwatch.drivers.file_io.directory_watcher import InvalidFileError
from lambwatch.drivers.scan_list import list_waveform_files, read_inspection, read_scan_list
from lambwatch.drivers.waveforms import WaveformOptions, parse_scan, parse_scans
from support.waveform_files import (
    DRIVE,
    RATE_HZ,
    SENSOR,
    format_lecroy,
    format_lvm,
    format_rows,
    make_mat,
    save_bytes,
    write_workbook,
)

FOUR_INPUTS = ("TIME,CH1,CH2,CH3,CH4\n" + format_rows("{t:.6e},{s},{d},{mv:.2f},{s}")).encode()


def get_gains(scan):
    """Return each path's amplitude relative to `SENSOR`."""
    return dict(zip(scan.paths, np.rint(scan.signals @ SENSOR / (SENSOR @ SENSOR)).tolist(), strict=True))


def read_scans_by_inspection(source, **options):
    return [read_inspection(item) for item in read_scan_list(source, WaveformOptions(**options))]


@pytest.mark.parametrize(
    ("options", "expected_gains", "has_drive"),
    [
        ({"drive": "2"}, {"2-1": 1, "2-3": 1000, "2-4": 1}, True),
        ({"drive": "ch2", "channels": ("CH4", "3"), "paths": ("5_6", "5-7")}, {"5-6": 1, "5-7": 1000}, True),
        ({"drive": "none", "channels": ("CH3",)}, {"1-3": 1000}, False),
        ({"channels": ("CH1", "CH3"), "paths": ("4-1", "4-3")}, {"4-1": 1, "4-3": 1000}, False),
    ],
)
def test_parse_scan_options_assign_channels(options, expected_gains, has_drive):
    scan = parse_scan(FOUR_INPUTS, WaveformOptions(**options))
    assert get_gains(scan) == expected_gains
    assert np.allclose(scan.drive, DRIVE) if has_drive else scan.drive is None


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"drive": "CH9"}, "has no channel 'CH9'; the channels are 'CH1'"),
        ({"drive": "none"}, "--paths"),
        ({"paths": ("1-4",)}, "'paths' has 1 names"),
        ({"paths": ("4-Jan",)}, "converted it to a date"),
        ({"record": 2}, "has 1 record;"),
        ({"sample_rate_hz": float("nan")}, "must be positive"),
    ],
)
def test_parse_scan_invalid_options_raise(options, cause):
    with pytest.raises(FormatError, match=cause):
        parse_scan(FOUR_INPUTS, WaveformOptions(**options))


def test_parse_scan_over_range_samples_are_clipped():
    rows = format_rows("{t:.6e},{s}").splitlines()
    rows[170] = rows[170].split(",")[0] + ",-∞"
    scan = parse_scan("\n".join(["Time,Channel A", *rows, ""]).encode())
    assert scan.signals[0, 170] == pytest.approx(-abs(SENSOR).max())


def test_parse_scan_lvm_matches_lvm_read():
    text = format_lvm()
    scan = parse_scan(text.encode())
    expected = pytest.importorskip("lvm_read").read_str(text)[0]["data"][:, :2].T
    np.testing.assert_allclose(np.r_[scan.drive, scan.signals], expected, rtol=1e-6)


def test_parse_scans_several_frequencies_gives_one_scan_each():
    structs = [
        {"actuator": 1, "sensor": sensor, "frequency": hz, "sampling_rate": RATE_HZ, "signal_sensor": SENSOR}
        for hz in (1e5, 2e5)
        for sensor in (7, 8)
    ]
    content = make_mat({"coupon": {"path_data": structs}})
    assert [(scan.frequency_hz, scan.paths) for scan in parse_scans(content)] == [
        (hz, ("1-7", "1-8")) for hz in (1e5, 2e5)
    ]
    assert parse_scan(content, WaveformOptions(frequency_hz=2e5)).frequency_hz == 2e5


@pytest.fixture
def channel_directory(tmp_path):
    """A directory with a file for each of inputs 1 to 3 of scans 9 and 10."""
    (directory := tmp_path / "scans").mkdir()
    for number in (9, 10):
        for channel, samples in enumerate((DRIVE, SENSOR * number, SENSOR), 1):
            (directory / f"C{channel}run{number}.txt").write_text(format_lecroy(samples))
    return directory


EXPECTED_GAINS = [{"1-2": 9, "1-3": 1}, {"1-2": 10, "1-3": 1}]


@pytest.mark.parametrize("pattern", ["", "C*.txt", "../**/*.txt"])
def test_read_scan_list_directory_or_pattern_joins_channels_in_natural_order(channel_directory, pattern):
    scans = [scan for [scan] in read_scans_by_inspection(channel_directory / pattern)]
    assert list(map(get_gains, scans)) == EXPECTED_GAINS
    assert np.allclose(scans[0].drive, DRIVE)


def test_list_waveform_files_shell_order_becomes_natural_order(channel_directory):
    inspections = list_waveform_files(sorted(channel_directory.iterdir()))
    assert [item.files[0].name for item in inspections] == ["C1run9.txt", "C1run10.txt"]


@pytest.mark.parametrize(
    ("name_format", "file_count", "expected_read_count"),
    [("scan{index}", 1, 33), ("C{channel}run{index}", 2, 227)],
)
def test_read_scan_list_large_directory_is_sampled_unless_names_give_channels(
    tmp_path, monkeypatch, name_format, file_count, expected_read_count
):
    monkeypatch.chdir(tmp_path)
    for index in range(97):
        for channel in range(2, 2 + file_count):
            text = f"TIME,CH{channel}\n" + format_rows("{t:.6e},{s}")
            (tmp_path / f"{name_format.format(index=index, channel=channel)}.csv").write_text(text)
    read_paths, read_file = [], scan_directory.read_shared_file
    monkeypatch.setattr(
        scan_directory, "read_shared_file", lambda path: read_paths.append(path) or read_file(path)
    )
    assert [len(inspection.files) for inspection in read_scan_list(".")] == [file_count] * 97
    assert len(read_paths[1:]) == expected_read_count


def test_read_scan_list_directory_of_mat_files_decodes_none_as_text(tmp_path, monkeypatch):
    write_acellent(tmp_path / "scan.mat", parse_scan(FOUR_INPUTS, WaveformOptions(drive="CH2")))
    monkeypatch.setattr(scan_list, "read_sheets", lambda path: pytest.fail(f"{path} was read as a table"))
    assert len(read_scan_list(tmp_path)) == 1


def test_read_scan_list_directory_with_missing_channel_raises(channel_directory):
    (channel_directory / "C2run9.txt").unlink()
    with pytest.raises(FormatError, match=r"C1run9\.txt: the files hold different channels"):
        read_scan_list(channel_directory)


@pytest.mark.parametrize(
    ("header", "row_format"),
    [
        ("file,cycle", "{file},{number}"),
        ("file,path", "{file},{path}"),
        ("cycle,path,file", "{number},{path},{file}"),
    ],
)
def test_read_inspection_rows_of_one_channel_each_are_joined(channel_directory, header, row_format):
    rows = [
        row_format.format(file=f"C{channel}run{number}.txt", number=number, path=path)
        for number in (9, 10)
        for channel, path in enumerate(("drive", "1-2", "1-3"), 1)
    ]
    (path := channel_directory / "list.csv").write_text("\n".join([header, *rows]))
    for source in (path, channel_directory):
        scans = [scan for [scan] in read_scans_by_inspection(source)]
        assert list(map(get_gains, scans)) == EXPECTED_GAINS
        assert np.allclose(scans[1].drive, DRIVE)


async def test_read_next_scans_files_per_scan_joins_files_and_reports_incomplete_scan(channel_directory):
    (channel_directory / "C3run9.txt").unlink()
    for path in sorted(channel_directory.iterdir(), key=lambda path: len(path.name)):
        os.utime(path, (0, len(path.name)))
    array = AcellentFolder(channel_directory, settle_s=0, wait_s=5, files_per_scan=3)
    await array.connect()
    for _ in range(2):
        with pytest.raises(InvalidFileError, match=r"run9\.txt: its scan has fewer than 3 files"):
            await array.read_next_scans()
    [scan], files = await array.read_next_scans()
    assert (get_gains(scan), len(files)) == (EXPECTED_GAINS[1], 3)


async def test_read_next_scans_unjoined_channels_raises(channel_directory):
    array = AcellentFolder(channel_directory, settle_s=0, wait_s=5, pattern="*run9.TXT")
    await array.connect()
    await array.read_next_scans()
    with pytest.raises(InvalidFileError, match="files_per_scan"):
        await array.read_next_scans()


@pytest.mark.parametrize(
    "content",
    [
        format_lecroy(SENSOR, segment_count=3).encode(),
        save_bytes(np.savez, signals=np.multiply.outer([[1, 5], [2, 5], [3, 5]], SENSOR), fs=RATE_HZ),
    ],
    ids=["LeCroy", "NPZ"],
)
def test_read_scan_list_file_with_records_gives_one_inspection_each(tmp_path, content):
    (path := tmp_path / "series").write_bytes(content)
    with pytest.raises(FormatError, match="has 3 records; select one with --record"):
        parse_scan(content)
    (list_path := tmp_path / "list.csv").write_text("file,record\nseries,3\nseries,1\n")
    for source, expected_gains in ((path, [1, 2, 3]), (list_path, [3, 1])):
        assert [
            get_gains(scan)["1-2"]
            for [scan] in read_scans_by_inspection(source, channels=("1",) * (content[:2] == b"PK"))
        ] == expected_gains


def test_read_scan_list_workbook_gives_options_and_times(tmp_path):
    np.save(tmp_path / "a.npy", [SENSOR, DRIVE])
    header = ["File", "Date", "Crack (mm)", "Drive", "Path", "Sample rate (MHz)", "Frequency (kHz)"]
    rows = [["a.npy", datetime(2026, 3, 4, 10, 30), 1.234, 2, "3-6", 2, khz] for khz in (100, 200)]  # noqa: DTZ001
    sheets = {"Notes": [["load", 5]], "Scans": [["Plate 7; left"], [], header, *rows]}
    (path := tmp_path / "list.xlsx").write_bytes(save_bytes(write_workbook, sheets))
    [inspection] = read_scan_list(path)
    assert (inspection.crack_mm, inspection.line) == (1.234, 4)
    assert inspection.time == datetime(2026, 3, 4, 10, 30, tzinfo=UTC)
    assert [(scan.paths, scan.sample_rate_hz, scan.frequency_hz) for scan in read_inspection(inspection)] == [
        (("3-6",), 2e6, hz) for hz in (1e5, 2e5)
    ]
    assert len(read_scans_by_inspection(path, frequency_hz=2e5)[0]) == 1
