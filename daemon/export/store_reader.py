"""The source of an export or a reprocessing run: a read-only store with a fixed last inspection."""

from collections.abc import Iterator, Sequence
from compression.zstd import ZstdError
from pathlib import Path
from typing import NamedTuple, Self

from lambwatch.daemon.errors import StoreError
from lambwatch.daemon.store import inspections
from lambwatch.daemon.store.database import wrap_store_errors
from lambwatch.daemon.store.queries import require_store
from lambwatch.daemon.store.raw_codec import decode_scan
from lambwatch.daemon.store.read_only import ReadOnlyConnection
from lambwatch.drivers.pzt import Scan


class NumberedScan(NamedTuple):
    """A scan of inspection `seq`. `repeat` counts that inspection's scans from 1."""

    seq: int
    repeat: int
    scan: Scan


class SourceStore(ReadOnlyConnection):
    """Reads the store in `data_directory`, which a running daemon may still be writing.

    Raises `StoreError` if there is no store, or it has no inspection.
    """

    def __init__(self, data_directory: Path) -> None:
        require_store(data_directory)
        super().__init__(data_directory)
        with wrap_store_errors(data_directory):
            try:
                self.final_seq = self.get_last_seq()
                """The last inspection at the time of opening."""
                if not self.final_seq:
                    raise StoreError("it holds no inspection")
            except BaseException:
                self.close()
                raise

    def __reduce__(self) -> tuple[type[Self], tuple[Path]]:
        """Pickle the directory, so that another process opens its own connection."""
        return type(self), (self.data_directory,)

    def read_scans(self, seq: int) -> tuple[Scan, ...]:
        """Return the scans of inspection `seq`. Raises `StoreError` if one is corrupt."""
        return self.load_scans(seq, inspections.get_all_raw_data(self, seq))

    def has_scans(self, seq: int, raw_data: Sequence[tuple[str, bytes]]) -> bool:
        """Return whether inspection `seq`, which has `raw_data`, has any scan."""
        return any(kind == "scan" for kind, _ in raw_data)

    def load_scans(self, seq: int, raw_data: Sequence[tuple[str, bytes]]) -> tuple[Scan, ...]:
        """Return the scans of inspection `seq`, given its raw data. Raises `StoreError` if one is corrupt."""
        try:
            return tuple(decode_scan(data) for kind, data in raw_data if kind == "scan")
        except (ValueError, IndexError, ZstdError) as error:
            with wrap_store_errors(self.data_directory):
                raise StoreError(f"a scan of inspection {seq} is damaged: {error}") from error

    def iterate_scans(self, first_seq: int, last_seq: int) -> Iterator[NumberedScan]:
        """Yield the stored raw scans of the inclusive range of inspections, in order."""
        for seq in inspections.iterate_raw_data_seqs(self, first_seq, last_seq):
            for repeat, scan in enumerate(self.read_scans(seq), 1):
                yield NumberedScan(seq, repeat, scan)
