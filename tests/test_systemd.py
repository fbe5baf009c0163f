"""Tests the systemd unit file."""

import subprocess
from pathlib import Path

from support.commands import LAMBWATCH_EXECUTABLE
from support.mosquitto import find_executable

UNIT_TEXT = (Path(__file__).parents[1] / "systemd" / "lambwatch@.service").read_text()
UNIT_SETTINGS = dict(
    line.split("=", 1) for line in UNIT_TEXT.splitlines() if "=" in line and not line.startswith("#")
)


def test_unit_systemd_analyze_reports_no_error(tmp_path):
    (tmp_path / "lambwatch@.service").write_text(
        UNIT_TEXT.replace("/opt/lambwatch/bin/lambwatch", LAMBWATCH_EXECUTABLE)
    )
    command = [
        find_executable("systemd-analyze"),
        "verify",
        "--man=no",
        tmp_path / "lambwatch@coupon-1.service",
    ]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    assert "lambwatch" not in result.stderr


def test_unit_commands_never_arm_and_always_stop_frame():
    assert "--arm" not in UNIT_SETTINGS["ExecStart"]
    assert UNIT_SETTINGS["ExecStopPost"] == UNIT_SETTINGS["ExecStart"].replace(" run ", " stop ")
    assert not UNIT_SETTINGS.keys() & {"PrivateDevices", "DevicePolicy", "DeviceAllow", "ProtectClock"}


def test_unit_start_after_root_use_or_power_loss_needs_no_cleanup():
    assert UNIT_SETTINGS["ExecStartPre"].startswith("-+/bin/chown --recursive --no-dereference ")
    assert UNIT_SETTINGS["ExecStartPre"].endswith(f" %S/{UNIT_SETTINGS['StateDirectory']}")
    assert f"NUMBA_CACHE_DIR=%t/{UNIT_SETTINGS['RuntimeDirectory']} " in UNIT_SETTINGS["Environment"]
    assert "MemoryDenyWriteExecute" not in UNIT_SETTINGS
