import csv
import io
import os
import re
import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lambwatch.drivers import export_frame
from lambwatch.drivers.errors import FormatError, InstrumentError
from lambwatch.drivers.export_frame import ExportFrame, ObserveOnlyError
from lambwatch.drivers.file_io.directory_listing import NoNewFileError
from lambwatch.drivers.frame import Block, CounterGap, Halt
from lambwatch.drivers.instron import export_tail_reader
from lambwatch.drivers.instron.export_tail_reader import ExportTailReader
from lambwatch.drivers.instron_export import read_export

HEADER = "Zeit (s);Gesamtzyklen;Weg (in);Kraft (N)\r\n"
REAL_EXPORT_FORMATS = {
    "bluehill_en": ("ascii", ","),
    "bluehill_en_preamble": ("cp1252", ","),
    "bluehill_pl": ("cp1250", ";"),
    "wavematrix_de.steps.tracking": ("utf-8-sig", ";"),
    "wavematrix_de.steps.trends": ("utf-8-sig", ";"),
    "wavematrix_en.steps.tracking": ("cp1252", ","),
    "wavematrix_en.steps.trends": ("cp1252", ","),
}
ALTERNATIVE_FORMATS = [
    (",", ".", "", "utf-8", "\n"),
    (";", ",", " ", "utf-8-sig", "\r\n"),
    (";", ",", "\N{NO-BREAK SPACE}", "cp1250", "\r\n"),
    ("\t", ",", "\N{NARROW NO-BREAK SPACE}", "utf-16", "\r\n"),
    ("\t", ".", "\N{NO-BREAK SPACE}", "utf-8", "\r"),
    (",", ",", " ", "utf-16", "\n"),
]


def format_rows(*cycles, load_n="1500,5"):
    return "".join(f"{cycle},5;{cycle};0,5;{load_n}\r\n" for cycle in cycles)


def append_text(path, text):
    with path.open("ab") as file:
        file.write(text if isinstance(text, bytes) else text.encode())


@pytest.fixture
def path(tmp_path):
    return tmp_path / "test.steps.tracking.csv"


@pytest.fixture
def clock():
    return SimpleNamespace(now_s=0.0)


@pytest.fixture
async def frame(path, clock):
    frame = ExportFrame(path, clock=lambda: clock.now_s)
    await frame.connect()
    return frame


async def test_status_partial_file_waits_for_complete_lines_and_converts_units(frame, path):
    for text, cause in [("", "no such file yet"), (HEADER[:9], "no complete line"), (HEADER[9:], "no rows")]:
        if text:
            append_text(path, text)
        with pytest.raises(NoNewFileError, match=cause):
            await frame.status()
    append_text(path, format_rows(1) + "2,5;2;0,5;9")
    status = await frame.status()
    assert (status.cycle, status.load_kn, status.position_mm) == (1, 1.5005, 12.7)
    assert (status.moving, status.stale, status.fault) == (True, False, None)
    append_text(path, "000\r\n" + format_rows(3, load_n="-20"))
    status = await frame.status()
    assert (status.cycle, status.load_kn, status.load_range_kn) == (3, -0.02, (-0.02, 9))


async def test_status_old_data_is_stale_and_confirms_no_stop(frame, path, clock):
    append_text(path, HEADER + format_rows(1))
    os.utime(path, (0, time.time() - 3600))
    assert (await frame.status()).age_s >= 3600
    append_text(path, format_rows(2))
    assert not (await frame.status()).stale
    clock.now_s += 61
    path.unlink()
    status = await frame.status()
    assert (status.stale, status.cycle, status.confirms_halt(Halt.HOLD)) == (True, 2, False)
    assert re.search("stale, with no new row for 61 s.*no such file", status.fault)


async def test_export_frame_commands_are_rejected(frame, path):
    for command in (frame.ramp(1, 1), frame.cycle(Block(1, 1, 1)), frame.stop()):
        with pytest.raises(ObserveOnlyError, match="nothing was sent"):
            await command
    assert not any(path.parent.iterdir())
    await frame.close()
    with pytest.raises(InstrumentError, match="not connected"):
        await frame.status()


async def test_status_rewritten_file_keeps_total_monotonic_without_double_counting(frame, path):
    async def rewrite_and_get_counts(text):
        path.write_bytes((HEADER + text).encode())
        status = await frame.status()
        restarted_frame = ExportFrame(path, resume=status.cycle_checkpoint)
        await restarted_frame.connect()
        assert (await restarted_frame.status()).cycle_checkpoint == status.cycle_checkpoint
        return status.cycle, status.counter_gaps

    assert await rewrite_and_get_counts(format_rows(1, 100, 1, 30)) == (130, 1)
    assert (await frame.status()).last_gap == CounterGap(100, 400, 4)
    # A copy of the file is partly rewritten.
    assert await rewrite_and_get_counts(format_rows(1, 100)) == (130, 1)
    assert await rewrite_and_get_counts(format_rows(1, 100, 1, 30, 40)) == (140, 1)
    # A new file continues the count.
    assert await rewrite_and_get_counts(format_rows(41, 50)) == (150, 1)
    # A longer file restarts the count.
    assert await rewrite_and_get_counts(format_rows(2, 3, 4, 5, 6, 70)) == (220, 2)


async def test_status_file_replaced_during_downtime_adds_to_stored_total(frame, path):
    append_text(path, HEADER + format_rows(1, 100))
    restarted_frame = ExportFrame(path, resume=(await frame.status()).cycle_checkpoint)
    path.write_bytes((HEADER + format_rows(1, 500, load_n="7")).encode())
    await restarted_frame.connect()
    assert (await restarted_frame.status()).cycle == 600


async def test_status_invalid_rows_are_reported_once_and_valid_rows_retained(frame, path):
    append_text(path, HEADER + format_rows(*range(5000)))
    await frame.status()
    append_text(
        path,
        format_rows(5000, load_n="9000")
        + format_rows(5001, load_n="oops")
        + "1;2;3;4;5\r\n"
        + format_rows(5002),
    )
    status = await frame.status()
    assert (status.cycle, status.load_range_kn) == (5002, (1.5005, 9))
    assert [re.search(r"line \d+", reason)[0] for reason in status.bad_rows] == ["line 5003", "line 5004"]
    assert not (await frame.status()).bad_rows


async def test_status_ambiguous_number_uses_file_decimal_mark(frame, path):
    append_text(path, HEADER + format_rows(*range(5000)))
    await frame.status()
    append_text(path, "6000;6.000;0;1,234\r\n")
    status = await frame.status()
    assert (status.cycle, status.load_kn) == (6000, pytest.approx(0.001234))
    append_text(path, "7000;7,000;0;1\r\n")
    status = await frame.status()
    assert (status.cycle, status.counter_gaps) == (6000, 0)
    assert "decimal or thousands" in status.bad_rows[0]


async def test_status_long_file_is_read_incrementally_and_once(frame, path, monkeypatch):
    monkeypatch.setattr(export_frame, "_MAX_READ_DURATION_S", 0)
    monkeypatch.setattr(export_tail_reader, "CHUNK_BYTES", 2**16)
    append_text(path, HEADER + format_rows(*range(4000)))
    assert "still being read" in (await frame.status()).fault
    assert (await frame.status()).fault is None
    path.write_bytes(path.read_bytes().replace(b";77;", b";xx;") + format_rows(4000).encode())
    status = await frame.status()
    assert (status.cycle, status.bad_rows) == (4000, ())


async def test_connect_ambiguous_load_column_raises(data):
    path = data / "instron" / "wavematrix_en.steps.trends.csv"
    with pytest.raises(
        FormatError, match=r"set load_column to one of 'Load\(Linear:Load\)', 'Load\(Linear:Load1"
    ):
        await ExportFrame(path).connect()
    with pytest.raises(FormatError, match="no load column 'x'"):
        await ExportFrame(path, load_column="x").connect()


def read_loads_incrementally(path, content, write_boundaries, load_column=None):
    """Return the loads that a tail reader reads while the file grows to each length in `write_boundaries`."""
    path.write_bytes(b"")
    reader, loads = ExportTailReader(path, load_column), []
    for start, end in zip([0, *write_boundaries], [*write_boundaries, len(content)], strict=True):
        append_text(path, content[start:end])
        has_more = True
        while has_more:
            try:
                new_rows = reader.read_new_rows()
            except NoNewFileError:
                break
            assert not new_rows.bad_rows
            loads += [part.load_kn for part in new_rows.parts]
            has_more = new_rows.has_more
    return np.concatenate(loads)


@given(st.lists(st.integers(0, 2000)), st.sampled_from(["utf-8", "cp1252", "utf-16", "utf-16-be"]))
def test_tail_reader_any_write_boundaries_give_same_rows(tmp_path_factory, write_boundaries, encoding):
    text = HEADER + "".join(
        format_rows(cycle, load_n=f"{cycle}\N{NO-BREAK SPACE}500,0" if cycle > 14 else f"{cycle}500")
        for cycle in range(1, 21)
    )
    if encoding == "utf-16-be":
        text = "\N{BYTE ORDER MARK}" + text
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(export_tail_reader, "_HEAD_BYTES", 250)
        loads = read_loads_incrementally(
            tmp_path_factory.getbasetemp() / "cut.csv", text.encode(encoding), sorted(write_boundaries)
        )
    assert loads.tolist() == [cycle + 0.5 for cycle in range(1, 21)]


@pytest.mark.parametrize("name", REAL_EXPORT_FORMATS)
async def test_tail_reader_real_exports_match_read_export(data, path, name):
    source = data / "instron" / f"{name}.csv"
    export, content = read_export(source), source.read_bytes()
    write_boundaries = [*range(0, 1500, 97), *range(1500, len(content), len(content) // 7)]
    assert np.array_equal(
        read_loads_incrementally(path, content, write_boundaries, export.load_column), export.load_kn
    )
    frame = ExportFrame(source, load_column=export.load_column)
    await frame.connect()
    while "being read" in ((status := await frame.status()).fault or ""):
        pass
    assert (status.load_kn, status.counter_gaps) == (export.load_kn[-1].mean(), 0)
    assert status.cycle == (0 if export.cycles is None else export.cycles[-1])


@pytest.mark.parametrize(("separator", "mark", "group", "encoding", "ending"), ALTERNATIVE_FORMATS)
@pytest.mark.parametrize("name", REAL_EXPORT_FORMATS)
def test_tail_reader_reformatted_exports_give_same_values(
    data, path, monkeypatch, name, separator, mark, group, encoding, ending
):
    monkeypatch.setattr(export_tail_reader, "_HEAD_BYTES", 4000)
    source = data / "instron" / f"{name}.csv"
    codec, old_separator = REAL_EXPORT_FORMATS[name]
    lines = source.read_text(codec).splitlines(keepends=True)
    # The start and end of a long file contain its smallest and largest numbers.
    lines = lines if len(lines) < 500 else lines[:100] + lines[-100:]
    path.write_text("".join(lines), "utf-8-sig")
    expected = read_export(path)

    def reformat_number(cell):
        normalized_cell = cell.replace(",", "." if old_separator == ";" else "")
        if not (number := re.fullmatch(r"(-?)(\d+)(\.\d+(?:E-\d+)?)?", normalized_cell)):
            return cell
        return number[1] + f"{int(number[2]):,}".replace(",", group) + (number[3] or "").replace(".", mark)

    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator=ending)
    writer.writerows(map(reformat_number, row) for row in csv.reader(lines, delimiter=old_separator))
    # Code pages have no ring above, which one export uses for degrees.
    content = text.getvalue().replace("\N{RING ABOVE}", "\N{DEGREE SIGN}").encode(encoding)
    # Letters that only cp1250 has are read as cp1252.
    if encoding == "cp1250":
        expected = replace(expected, load_column=expected.load_column.encode(encoding).decode("cp1252"))
    assert np.array_equal(
        read_loads_incrementally(
            path, content, range(0, len(content), len(content) // 5), expected.load_column
        ),
        expected.load_kn,
    )
    reformatted_export = read_export(path)
    for field in ("load_kn", "cycles", "time_s", "position_mm", "temperature_c", "load_column"):
        assert np.array_equal(getattr(reformatted_export, field), getattr(expected, field)), field
