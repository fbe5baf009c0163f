"""Summaries of growth tables and DIC fields for `lambwatch inspect`."""

from pathlib import Path
from typing import Any

import numpy as np

from lambwatch.daemon.analysis.dic.field_summary import summarize_field
from lambwatch.daemon.errors import InputError
from lambwatch.daemon.pipeline.growth_table import GROWTH_HEADER_NAMES, is_growth_table, read_growth_curves
from lambwatch.drivers.errors import FormatError
from lambwatch.drivers.file_io.text import read_sheets
from lambwatch.drivers.formats.dic_field import FIELD_HEADER_NAMES, is_dic_field, read_dic_field
from lambwatch.drivers.formats.mts_blocks import is_mts_export
from lambwatch.drivers.scan_list import is_scan_list
from lambwatch.drivers.table import read_table


def summarize_measurement_table(path: Path) -> dict[str, Any] | None:
    """Return JSON data about a growth table or a DIC field, or None for any other text file or workbook.

    `content` says which it is. If its rows are invalid, `faults` has the error instead of the values.
    """
    sheets = [sheet for sheet in read_sheets(path) if not is_mts_export(sheet) and not is_scan_list(sheet)]
    if measurement_sheets := list(filter(is_dic_field, sheets)):
        content, header_names = "DIC field", FIELD_HEADER_NAMES
    elif measurement_sheets := list(filter(is_growth_table, sheets)):
        content, header_names = "growth table", GROWTH_HEADER_NAMES
    else:
        return None
    tables = [read_table(sheet, expect=header_names) for sheet in measurement_sheets]
    summary = {
        "kind": "table",
        "content": content,
        "rows": sum(map(len, tables)),
        "columns": [column.header for column in tables[0].columns],
    }
    try:
        if content == "DIC field":
            return summary | summarize_field(read_dic_field(path))
        return summary | _summarize_growth(path)
    except (FormatError, InputError) as error:
        return summary | {"faults": [str(error)]}


def _summarize_growth(path: Path) -> dict[str, Any]:
    curves = read_growth_curves(path)
    summary: dict[str, Any] = {"specimens": [curve.specimen for curve in curves if curve.specimen]}
    for key, name in (("days" if curves[0].start_time else "cycles", "elapsed"), ("crack_mm", "crack_mm")):
        values = np.concatenate([getattr(curve, name) for curve in curves])
        summary[key] = {"min": float(values.min()), "max": float(values.max())}
    return summary
