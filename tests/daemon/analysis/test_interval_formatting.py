import pytest

from lambwatch.daemon.analysis.interval_formatting import format_interval, format_narrow_interval
from lambwatch.models.intervals import Interval


def test_format_interval_unit_follows_estimate():
    assert format_interval(Interval(2, 1, 3), "{:.1f}".format, "mm") == "2.0 mm (1.0 to 3.0)"


@pytest.mark.parametrize(
    ("interval", "expected"),
    [
        (Interval(0.61234, 0.41234, 0.81234), "0.612 (0.412 to 0.812)"),
        (Interval(1e9 + 0.25, 1e9, 1e9 + 0.5), "1000000000.2 (1000000000 to 1000000000.5)"),
        (Interval(0, 0, 0), "0 (0 to 0)"),
    ],
)
def test_format_narrow_interval_resolves_width(interval, expected):
    assert format_narrow_interval(interval) == expected
