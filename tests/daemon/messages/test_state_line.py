from lambwatch.daemon.messages.core import IntervalEstimate, StateMessage
from lambwatch.daemon.messages.formatting import format_state_line


def test_state_line_beyond_calibration_gives_lower_bound_once():
    size = IntervalEstimate(estimate=9, low=8, high=12)
    fields = {"site": "a", "structure": "b", "time": 0, "seq": 1, "cycle": None, "state": "warning"}
    for reason in ("at least 8 mm: the crack is past the calibrated range", None):
        state = StateMessage(**fields, reason=reason, crack_mm=size, beyond_calibration=True)
        assert format_state_line(state).count("at least 8") == 1
