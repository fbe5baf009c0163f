"""Writes a displacement and strain field as CSV."""

from pathlib import Path

import numpy as np

from lambwatch.daemon.common.output_files import format_numeric_csv
from lambwatch.drivers.file_io.files import write_atomically
from lambwatch.models.dic import Strain

_SIGNIFICANT_DIGITS = 7


def write_field_csv(path: Path, strain: Strain, mm_per_px: float | None) -> None:
    """Write one row for each grid point. Values that an invalid point lacks are `nan`."""
    field = strain.field
    lengths_px = {"x": field.x, "y": field.y, "u": field.u, "v": field.v}
    columns = {f"{name}_px": values for name, values in lengths_px.items()}
    columns |= {"exx": strain.exx, "eyy": strain.eyy, "exy": strain.exy}
    columns |= {"valid": field.valid.astype(np.float64), "quality": field.quality}
    if mm_per_px is not None:
        columns |= {f"{name}_mm": values * mm_per_px for name, values in lengths_px.items()}
    rows = np.stack(list(columns.values()), axis=-1, dtype=np.float64).reshape(-1, len(columns))
    write_atomically(path, format_numeric_csv(list(columns), rows, _SIGNIFICANT_DIGITS).encode())
