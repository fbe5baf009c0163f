import os

import pytest

from lambwatch.daemon.safety import arm_authorization
from lambwatch.daemon.safety.arm_authorization import ARM_ONCE_FILE_NAME, get_arm_rejection_reason


@pytest.fixture
def arm_once_path(tmp_path, monkeypatch):
    """A new `arm-once` file, in a process that appears to be a systemd service."""
    monkeypatch.setenv("SYSTEMD_EXEC_PID", str(os.getpid()))
    path = tmp_path / ARM_ONCE_FILE_NAME
    path.touch()
    return path


@pytest.mark.parametrize(
    ("variable", "has_terminal", "is_allowed"),
    [
        (None, False, True),
        ("INVOCATION_ID", True, True),
        ("INVOCATION_ID", False, False),
        ("SUPERVISOR_ENABLED", False, False),
        ("SYSTEMD_EXEC_PID", True, False),
    ],
)
def test_arming_under_service_manager_is_rejected(tmp_path, monkeypatch, variable, has_terminal, is_allowed):
    monkeypatch.setattr(os, "environ", {variable: "77"})
    monkeypatch.setattr(os, "getpid", lambda: 77)
    monkeypatch.setattr(arm_authorization, "_has_terminal", lambda: has_terminal)
    assert (get_arm_rejection_reason(tmp_path) is None) == is_allowed


def test_arm_once_file_when_recent_authorizes_one_start(arm_once_path):
    assert get_arm_rejection_reason(arm_once_path.parent) is None
    assert ARM_ONCE_FILE_NAME in get_arm_rejection_reason(arm_once_path.parent)


def test_arm_once_file_when_expired_authorizes_no_start(arm_once_path):
    os.utime(arm_once_path, (0, 0))
    assert "--arm is ignored" in get_arm_rejection_reason(arm_once_path.parent)
