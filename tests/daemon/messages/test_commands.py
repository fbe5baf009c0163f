import re

import pytest

from lambwatch.daemon.errors import InputError
from lambwatch.daemon.messages.commands import parse_command
from support.monitors import FakeClock, create_command_json


@pytest.mark.parametrize(
    ("payload", "expected"),
    [
        (
            create_command_json(FakeClock(), "scan"),
            "unknown command 'scan'; the valid commands are acknowledge, shelve,",
        ),
        ('{"command": 3}', "unknown command '3'"),
        ("{}", "the field 'command' is missing; the valid commands are"),
        ("[1]", "must be a JSON object"),
        ("stop", "not valid JSON"),
        (create_command_json(FakeClock(), "label"), "label requires the field 'crack_mm'"),
        (
            create_command_json(FakeClock(), "note", text="a", txt="a"),
            "note has no field 'txt'; its fields are schema, id",
        ),
        (create_command_json(FakeClock(), "label", crack_mm="0,15"), "crack_mm should be a valid number"),
        (create_command_json(FakeClock(), "label", crack_mm=0, sure="yes"), "sure should be a valid boolean"),
    ],
    ids=range(9),
)
def test_parse_command_malformed_payload_names_cause(payload, expected):
    with pytest.raises(InputError, match=re.escape(expected)):
        parse_command(payload.encode())
