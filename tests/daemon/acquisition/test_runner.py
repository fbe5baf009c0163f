import pytest

from lambwatch.daemon.errors import InputError
from lambwatch.drivers.errors import InstrumentError


@pytest.mark.parametrize(
    ("sections", "expected_message"),
    [
        ({"limits": {"controller_limits_set": False}}, "controller's own load and travel limits"),
        ({"array": {"backend": "simulator"}}, "cannot see the specimen"),
    ],
)
async def test_arming_with_unsafe_config_is_rejected_without_commands(lab, sections, expected_message):
    if "array" in sections:
        del lab.config_sections["array"]
    with pytest.raises(InputError, match=expected_message):
        await lab.start_daemon(**sections)
    assert lab.frame.lines == []
    assert not lab.marker.exists()


async def test_arming_with_moving_frame_is_rejected_without_stopping_it(lab):
    lab.frame.actuator.ramp(10, 1e9)
    with pytest.raises(InstrumentError, match="is moving"):
        await lab.start_daemon()
    assert lab.get_write_commands() == []
    assert not lab.marker.exists()
