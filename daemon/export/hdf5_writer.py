"""The HDF5 export format: one file, a group for each table, and a dataset with `units` for each column."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from lambwatch.daemon.export.store_reader import NumberedScan
from lambwatch.daemon.export.table_schemas import Column, ColumnBatch

_FILE_NAME = "lambwatch.h5"

_TEXT_DTYPE = h5py.string_dtype()
_DTYPES_AND_FILL_VALUES = {
    "text": (_TEXT_DTYPE, ""),
    "time": (_TEXT_DTYPE, ""),
    "integer": (np.int64, -1),
    "number": (np.float64, np.nan),
    "flag": (np.bool_, False),
}


def write_table(
    directory: Path, name: str, columns: Sequence[Column], batches: Iterable[ColumnBatch]
) -> None:
    with h5py.File(directory / _FILE_NAME, "a") as file:
        group, datasets = file.create_group(name, track_order=True), []
        for column in columns:
            dtype, _ = _DTYPES_AND_FILL_VALUES[column.kind]
            datasets.append(group.create_dataset(column.name, (0,), dtype, maxshape=(None,), chunks=(1000,)))
            if column.unit:
                datasets[-1].attrs["units"] = column.unit
            if column.kind == "integer":
                datasets[-1].attrs["missing_value"] = -1
        for batch in batches:
            for column, dataset, cells in zip(columns, datasets, batch, strict=True):
                dtype, fill_value = _DTYPES_AND_FILL_VALUES[column.kind]
                values: list[Any] = [fill_value if cell is None else cell for cell in cells]
                # HDF5 ends a string at its first NUL.
                if dtype is _TEXT_DTYPE and "\0" in "".join(values):
                    values = [cell.replace("\0", "\N{REPLACEMENT CHARACTER}") for cell in values]
                dataset.resize((len(dataset) + len(cells),))
                dataset[-len(cells) :] = np.array(values, dtype)


def write_waveforms(directory: Path, scans: Iterable[NumberedScan]) -> None:
    with h5py.File(directory / _FILE_NAME, "a") as file:
        waveforms = file.create_group("waveforms")
        for seq, repeat, scan in scans:
            group = waveforms.create_group(f"{seq:08}-{repeat}")
            group["signals"] = scan.signals
            if scan.drive is not None:
                group["drive"] = scan.drive
            group.attrs.update(seq=seq, repeat=repeat, paths=scan.paths)
            for attribute in ("sample_rate_hz", "frequency_hz", "temperature_c"):
                if (value := getattr(scan, attribute)) is not None:
                    group.attrs[attribute] = value
