"""Read-only access to a data directory, with tables as DataFrames and scans as arrays."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from lambwatch.daemon.errors import InputError
from lambwatch.daemon.export.store_reader import NumberedScan, SourceStore
from lambwatch.daemon.export.table_schemas import TABLES, iterate_batches
from lambwatch.daemon.store.queries import require_store
from lambwatch.daemon.store.read_only import ReadOnlyConnection, ReadOnlyStore
from lambwatch.drivers.pzt import Scan

if TYPE_CHECKING:
    from pandas import DataFrame


class DataDirectory(ReadOnlyStore):
    """The stored results in the data directory `path`, which any release may have written.

    It never changes the store and takes no lock, so a daemon may be running. Each call reads what is
    committed at that time, and nothing needs closing. Raises `StoreError` if `path` holds no store.
    """

    def __init__(self, path: Path | str) -> None:
        # An absolute path stays valid if a notebook changes its working directory.
        super().__init__(Path(path).expanduser().absolute())
        require_store(self.data_directory)
        # Report a corrupt file or a later release's format now, not at the first read.
        self.get_last_seq()

    def __repr__(self) -> str:
        return f"DataDirectory({str(self.data_directory)!r})"

    def read_states(self, first_seq: int = 0, last_seq: int | None = None) -> DataFrame:
        """Return one row for each inspection: its state, crack size and conditions."""
        return self.read_table("state", first_seq, last_seq)

    def read_indices(self, first_seq: int = 0, last_seq: int | None = None) -> DataFrame:
        """Return the damage indices, with one row for each inspection and path."""
        return self.read_table("indices", first_seq, last_seq)

    def read_labels(self) -> DataFrame:
        """Return one row for each label. `withdrawn_after` is missing unless the label was withdrawn."""
        return self.read_table("labels")

    def read_alerts(self) -> DataFrame:
        """Return one row for each alert, oldest first."""
        return self.read_table("alerts")

    def read_table(self, name: str, first_seq: int = 0, last_seq: int | None = None) -> DataFrame:
        """Return the table `name` of `lambwatch export`, for inspections `first_seq` to `last_seq` inclusive.

        Times are in UTC, and `attrs["units"]` maps columns to units. Raises `InputError` for an unknown name.
        """
        import pandas as pd
        import pyarrow as pa

        from lambwatch.daemon.export.arrow_batches import create_fields, create_record_batch

        if name not in TABLES:
            raise InputError(f"there is no table {name!r}; choose from {', '.join(TABLES)}")
        columns = TABLES[name]
        schema = pa.schema(create_fields(columns))
        with closing(ReadOnlyConnection(self.data_directory)) as store:
            end_seq = store.get_last_seq() if last_seq is None else int(last_seq)
            batches = iterate_batches(store, name, int(first_seq), end_seq)
            table = pa.Table.from_batches((create_record_batch(schema, batch) for batch in batches), schema)
        # The integer and boolean types are nullable, so that a column's type does not depend on its values.
        nullable_dtypes = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}
        frame = table.to_pandas(types_mapper=nullable_dtypes.get)
        frame.attrs["units"] = {column.name: column.unit for column in columns if column.unit}
        return frame

    def read_scans(self, seq: int) -> tuple[Scan, ...]:
        """Return the raw scans of inspection `seq`, one for each repeat.

        Raises `InputError` if there is no such inspection, or if its scans are not stored.
        """
        if scans := tuple(numbered_scan.scan for numbered_scan in self.iterate_scans(seq, seq)):
            return scans
        cause = (
            "its scans were not stored, or retention has deleted them"
            if self.get_inspection(int(seq))
            else f"there is no such inspection; the last is {self.get_last_seq()}"
        )
        raise InputError(f"{self.data_directory}: no raw scan for seq={seq}: {cause}")

    def iterate_scans(self, first_seq: int = 0, last_seq: int | None = None) -> Iterator[NumberedScan]:
        """Yield `(seq, repeat, scan)` for each stored raw scan of the inclusive range of inspections.

        One inspection is in memory at a time. Raises `StoreError` if a scan is corrupt.
        """
        if not self.get_last_seq():
            return
        with closing(SourceStore(self.data_directory)) as store:
            # SQLite would bind a NumPy integer, such as a DataFrame's `seq`, as a blob.
            yield from store.iterate_scans(
                int(first_seq), store.final_seq if last_seq is None else int(last_seq)
            )
