"""Exports raw scans as waveform files and a scan list, with the history that their replay needs."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Self

from lambwatch.daemon.export.csv_writer import stream_csv
from lambwatch.daemon.export.store_reader import NumberedScan, SourceStore
from lambwatch.daemon.store.actions import iterate_actions
from lambwatch.daemon.store.export_queries import create_history_store, summarize_scan_cycles
from lambwatch.daemon.store.label_queries import list_inspection_labels
from lambwatch.daemon.store.read_only import ReadOnlyStore
from lambwatch.daemon.store.settings import SCAN_LIST_DIGEST
from lambwatch.drivers.acellent_writer import write_acellent
from lambwatch.drivers.file_io.files import read_bytes
from lambwatch.drivers.pzt import Scan
from lambwatch.drivers.waveforms import read_scan

_SCAN_LIST_NAME = "scans.csv"
_HISTORY_DIRECTORY_NAME = "history"
_HEADER = ("file", "specimen", "cycle", "crack_mm", "crack_sd_mm", "load_kn", "_seq", "_time", "_state")


def write_scan_list(
    source: SourceStore, directory: Path, scans: Iterable[NumberedScan], last_seq: int
) -> None:
    """Write the waveform files, their scan list, and the history store up to inspection `last_seq`."""
    (directory / "scans").mkdir()
    stream_csv(directory / _SCAN_LIST_NAME, _HEADER, _write_scan_files(source, directory, scans))
    digest = _hash_file(directory / _SCAN_LIST_NAME)
    create_history_store(source.data_directory, directory / _HISTORY_DIRECTORY_NAME, last_seq, digest)


def _write_scan_files(
    source: SourceStore, directory: Path, scans: Iterable[NumberedScan]
) -> Iterator[Sequence[object]]:
    """Write each scan's file, and yield its row of the scan list."""
    cycles = summarize_scan_cycles(source)
    rebaseline_seqs = [action.after_seq for action in iterate_actions(source, "rebaseline")]
    label_sizes = {
        label.seq: (label.crack_mm, label.sd_mm)
        for label in list_inspection_labels(source)
        if label.withdrawn_after_seq is None
    }
    for seq, repeat, scan in scans:
        # A running daemon's retention may have deleted the inspection since its scans were read.
        if (inspection := source.get_inspection(seq)) is None:
            continue
        state, file_name = json.loads(inspection[0]), _format_file_name(seq, repeat)
        write_acellent(directory / file_name, scan)
        specimen = state["specimen"] or state["structure"]
        if rebaseline_count := sum(after_seq < seq for after_seq in rebaseline_seqs):
            specimen += f" (baseline {rebaseline_count + 1})"
        # In a scan list, rows with the same specimen and cycle are repeats, and a row with no cycle is
        # an inspection of its own.
        fallback_cycle = seq if cycles.has_repeats else None
        cycle = state["cycle"] if cycles.has_unique_cycles else fallback_cycle
        crack_mm, sd_mm = label_sizes.get(seq, (None, None))
        yield (
            file_name,
            specimen,
            cycle,
            crack_mm,
            sd_mm,
            state["load_kn"],
            seq,
            state["time"],
            state["state"],
        )


class ExportedScans(SourceStore):
    """An export that is read like its original store, with the scans taken from its waveform files."""

    @classmethod
    def from_scan_list(cls, scan_list: Path) -> Self | None:
        """Open the export that contains `scan_list`, or return None if it is not in one."""
        history_directory = scan_list.parent / _HISTORY_DIRECTORY_NAME
        is_export = ReadOnlyStore(history_directory, missing_ok=True).get_setting(SCAN_LIST_DIGEST)
        return cls(history_directory) if is_export else None

    def is_scan_list_unchanged(self, scan_list: Path) -> bool:
        """Return whether `scan_list` is unchanged since the export."""
        return self.get_setting(SCAN_LIST_DIGEST) == _hash_file(scan_list)

    def has_scans(self, seq: int, raw_data: Sequence[tuple[str, bytes]]) -> bool:
        return (self.data_directory.parent / _format_file_name(seq, 1)).exists()

    def load_scans(self, seq: int, raw_data: Sequence[tuple[str, bytes]]) -> tuple[Scan, ...]:
        scans: list[Scan] = []
        while (path := self.data_directory.parent / _format_file_name(seq, len(scans) + 1)).exists():
            scans.append(read_scan(path))
        return tuple(scans)


def _format_file_name(seq: int, repeat: int) -> str:
    return f"scans/{seq:08}-{repeat}.mat"


def _hash_file(path: Path) -> str:
    return hashlib.sha256(read_bytes(path)).hexdigest()
