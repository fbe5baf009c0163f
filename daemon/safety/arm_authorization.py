"""Rejects `--arm` from a service manager, which repeats its command line at every automatic restart."""

import os
import time
from pathlib import Path

ARM_ONCE_FILE_NAME = "arm-once"
_MAX_ARM_ONCE_AGE_S = 600.0
_SERVICE_MANAGER_VARIABLES = frozenset({"INVOCATION_ID", "SUPERVISOR_ENABLED"})


def get_arm_rejection_reason(data_directory: Path) -> str | None:
    """Return the reason to ignore `--arm`, or None if this start may arm the frame.

    Under a service manager, arming requires a recent `arm-once` file in `data_directory`. This call deletes
    the file, so that it authorizes only one start.
    """
    arm_once_path = data_directory / ARM_ONCE_FILE_NAME
    try:
        is_authorized = abs(time.time() - arm_once_path.stat().st_mtime) < _MAX_ARM_ONCE_AGE_S
        arm_once_path.unlink()
    except OSError:
        is_authorized = False
    if is_authorized or not _is_started_by_service_manager():
        return None
    return (
        "--arm is ignored, because a service manager started lambwatch and may restart it automatically. "
        f"To arm one start, create {arm_once_path} within {_MAX_ARM_ONCE_AGE_S / 60:g} minutes before it"
    )


def _is_started_by_service_manager() -> bool:
    if os.getpid() == 1 or os.environ.get("SYSTEMD_EXEC_PID") == str(os.getpid()):
        return True
    # A service's child processes inherit these variables, but so do the interactive shells of a desktop
    # that runs under systemd. Only the shells have a controlling terminal.
    return any(name in os.environ for name in _SERVICE_MANAGER_VARIABLES) and not _has_terminal()


def _has_terminal() -> bool:
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY))
    except OSError:
        return False
    return True
