"""The Parquet export format: one file for each table, with each column's unit in its metadata."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from lambwatch.daemon.export.arrow_batches import create_fields, create_record_batch
from lambwatch.daemon.export.store_reader import NumberedScan
from lambwatch.daemon.export.table_schemas import Column, ColumnBatch

_ROW_GROUP_BYTES = 16 << 20
_WAVEFORM_COLUMNS = (
    Column("seq", "integer"),
    Column("repeat", "integer"),
    Column("path", "text"),
    Column("sample_rate_hz", "number", "Hz"),
    Column("frequency_hz", "number", "Hz"),
    Column("temperature_c", "number", "degC"),
)


def write_table(
    directory: Path, name: str, columns: Sequence[Column], batches: Iterable[ColumnBatch]
) -> None:
    _write_file(directory / f"{name}.parquet", create_fields(columns), batches)


def write_waveforms(directory: Path, scans: Iterable[NumberedScan]) -> None:
    def iterate_batches() -> Iterator[ColumnBatch]:
        for seq, repeat, scan in scans:
            metadata = scan.sample_rate_hz, scan.frequency_hz, scan.temperature_c
            drives = [None] if scan.drive is None else list(scan.drive)
            rows = [
                (seq, repeat, path, *metadata, scan.signals[index], drives[index % len(drives)])
                for index, path in enumerate(scan.paths)
            ]
            yield [list(cells) for cells in zip(*rows, strict=True)]

    sample_fields = [pa.field(name, pa.list_(pa.float32())) for name in ("signal", "drive")]
    _write_file(
        directory / "waveforms.parquet", create_fields(_WAVEFORM_COLUMNS) + sample_fields, iterate_batches()
    )


def _write_file(path: Path, fields: list[Any], batches: Iterable[ColumnBatch]) -> None:
    schema, row_group, byte_count = pa.schema(fields), [], 0
    with pq.ParquetWriter(path, schema, compression="zstd") as writer:
        for batch in batches:
            row_group.append(create_record_batch(schema, batch))
            if (byte_count := byte_count + row_group[-1].nbytes) > _ROW_GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(row_group))
                row_group, byte_count = [], 0
        if row_group:
            writer.write_table(pa.Table.from_batches(row_group))
