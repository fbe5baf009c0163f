"""Parsing of dates and times as people write them. An ambiguous date is refused."""

import re
import unicodedata
from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta, timezone
from functools import lru_cache

from lambwatch.drivers.file_io.csv_columns import InvalidCellError, is_missing_value
from lambwatch.drivers.file_io.csv_rows import quote_cell

DATE_COLUMN_NAMES = ("date", "datum", "fecha", "日期", "inspection date", "scan date", "test date")
TIME_COLUMN_NAMES = ("time", "timestamp", "datetime", "time utc", "zeit", "uhrzeit", "时间", "recorded at")

_MAX_CELL_CHARACTERS = 80
_YEARS = range(1950, 2200)
_UNIX_TIME = re.compile(r"[1-4]\d{9}(\.\d+)?", re.ASCII)
_NUMERIC_DATE = re.compile(r"(?<![\d:])(\d{1,4})([-/.]) ?(\d{1,2})\2 ?(\d{4}|\d{1,2})(?![\d:])\.?", re.ASCII)
_EAST_ASIAN_DATE = re.compile(r"(\d{4}) ?[年년] ?(\d\d?) ?[月월] ?(\d\d?) ?[日일]")
_ORDER_EXAMPLES = {"dmy": "dd/mm/yyyy", "mdy": "mm/dd/yyyy", "ymd": "yy/mm/dd"}
_ISO_REMEDY = "write it as 2027-03-25 or 2027-03-25 14:30"


def parse_times(cells: Sequence[str], format_hint: str | None = None) -> tuple[datetime | None, ...]:
    """Return the UTC time in each of `cells`, or None for an empty one. A time with no offset is UTC.

    The order of day, month and year is that of `format_hint`, such as ``dd/mm/yyyy``, or else the only one
    that is valid in every cell. Raises `InvalidCellError` for the first invalid or ambiguous cell.
    """
    texts = [
        _EAST_ASIAN_DATE.sub(r"\1-\2-\3 ", unicodedata.normalize("NFKC", cell)).strip() for cell in cells
    ]
    hinted_order = "".join(dict.fromkeys(re.findall("[dmy]", (format_hint or "").casefold())))
    orders = [hinted_order] if hinted_order in _ORDER_EXAMPLES else list(_ORDER_EXAMPLES)
    matches = {row: match for row, text in enumerate(texts) if (match := _NUMERIC_DATE.search(text))}
    for row, match in matches.items():
        if not (valid_orders := [order for order in orders if _build_date(match.group(1, 3, 4), order)]):
            cause = "is not a valid date"
            if any(_build_date(match.group(1, 3, 4), order) for order in _ORDER_EXAMPLES):
                cause = "has its day and month in another order than the header or the earlier rows"
            raise InvalidCellError(row, f"{quote_cell(cells[row])} {cause}; {_ISO_REMEDY}")
        orders = valid_orders
    for row, match in matches.items():
        orders_by_date = {_build_date(match.group(1, 3, 4), order): order for order in orders}
        if len(orders_by_date) > 1:
            dates = " or ".join(map(str, orders_by_date))
            headers = " or ".join(f"'date ({_ORDER_EXAMPLES[order]})'" for order in orders_by_date.values())
            raise InvalidCellError(
                row, f"{quote_cell(cells[row])} may be {dates}; name the column {headers}, or {_ISO_REMEDY}"
            )
        time_of_day = f"{texts[row][: match.start()]} {texts[row][match.end() :]}".lstrip(" ,T_").rstrip(" ,")
        texts[row] = f"{next(iter(orders_by_date))} {time_of_day}".strip()
    times = []
    for row, text in enumerate(texts):
        try:
            times.append(None if is_missing_value(text) else _parse_time(text))
        except (ValueError, ArithmeticError) as error:
            cause = str(error) if isinstance(error, _TimeZoneError) else f"is not a date; {_ISO_REMEDY}"
            raise InvalidCellError(row, f"{quote_cell(cells[row])} {cause}") from None
    return tuple(times)


def is_elapsed_or_clock_time(cell: str) -> bool:
    """Return whether `cell` is a duration or a time of day, and so contains no date."""
    is_match = re.fullmatch(r"[-+\d.,:e _]*[^\W\d]{0,8}", cell, re.IGNORECASE) is not None
    return is_match and not (_UNIX_TIME.fullmatch(cell) or _NUMERIC_DATE.search(cell))


class _TimeZoneError(ValueError):
    """A time zone is given by an abbreviation, which does not identify an offset."""


# Consecutive rows of a long list share a date, and `strptime` is slow.
@lru_cache(maxsize=256)
def _build_date(numbers: tuple[str, ...], order: str) -> date | None:
    """Return the date if `numbers` are valid in `order`. A leading four-digit year overrides `order`."""
    fields = dict(zip("ymd" if len(numbers[0]) == 4 else order, numbers, strict=True))
    try:
        year = datetime.strptime(fields["y"], "%y" if len(fields["y"]) == 2 else "%Y").year  # noqa: DTZ007
        return date(year, int(fields["m"]), int(fields["d"]))
    except ValueError:
        return None


def _parse_time(text: str) -> datetime:
    if _UNIX_TIME.fullmatch(text):
        return datetime.fromtimestamp(float(text), UTC)
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        time = _parse_free_text(text)
    if time.year not in _YEARS:
        raise ValueError(text)
    return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)


def _parse_free_text(text: str) -> datetime:
    from dateutil import parser

    # Without a month name, dateutil would choose an order for the numbers.
    if len(text) > _MAX_CELL_CHARACTERS or not re.search(r"^\d{4}-\d\d-\d\d|[A-Za-z]{3}", text):
        raise ValueError(text)
    # dateutil reads `UTC+2` with the POSIX sign, as two hours behind UTC.
    text = re.sub(r"(?:UTC|GMT)(?=[+-]\d)", "", text)
    # A missing year, month or day is taken from `default`, so two defaults reveal it.
    first, second = (
        parser.parse(text, default=default, tzinfos=_get_time_zone)
        for default in (datetime(2000, 1, 1), datetime(2004, 3, 3))  # noqa: DTZ001
    )
    if first != second:
        raise ValueError(text)
    return first


def _get_time_zone(name: str | None, offset_s: int | None) -> timezone:
    if name and offset_s is None:
        raise _TimeZoneError(f"has the ambiguous time zone {name}; write an offset such as +01:00")
    return timezone(timedelta(seconds=offset_s or 0))
