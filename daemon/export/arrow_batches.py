"""Converts exported columns to Arrow record batches, for Parquet files and DataFrames."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from lambwatch.daemon.export.table_schemas import Column, ColumnBatch

_ARROW_TYPES = {
    "text": pa.string(),
    "time": pa.timestamp("us", "UTC"),
    "integer": pa.int64(),
    "number": pa.float64(),
    "flag": pa.bool_(),
}


def create_fields(columns: Sequence[Column]) -> list[Any]:
    """Return the Arrow field of each column, with its unit in the metadata."""
    return [
        pa.field(
            column.name, _ARROW_TYPES[column.kind], metadata={"unit": column.unit} if column.unit else None
        )
        for column in columns
    ]


def create_record_batch(schema: Any, batch: ColumnBatch) -> Any:
    """Return `batch` as an Arrow record batch of `schema`. The cells of a time column are ISO 8601 text."""
    arrays = [
        pa.array(cells, pa.string()).cast(field.type)
        if field.type == _ARROW_TYPES["time"]
        else pa.array(cells, field.type)
        for field, cells in zip(schema, batch, strict=True)
    ]
    return pa.record_batch(arrays, schema=schema)
