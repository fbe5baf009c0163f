"""Summarizes a DIC field without importing the image correlation, which is slow to load."""

from typing import Any

from lambwatch.drivers.formats.dic_field import DicField


def summarize_field(field: DicField) -> dict[str, Any]:
    """Return JSON data about `field`: its program, its unit and the number of valid points."""
    return {"program": field.program, "unit": field.unit, "valid": int(field.is_valid.sum())}
