import pytest
from hypothesis import given
from hypothesis import strategies as st

from lambwatch.drivers.instron.protocol import format_decimal


@given(st.floats(-1e9, 1e9))
def test_format_decimal_any_value_gives_plain_decimal(value):
    text = format_decimal(value)
    assert set(text) <= set("-.0123456789")
    assert text != "-0"
    assert float(text) == pytest.approx(value, abs=1e-10)
