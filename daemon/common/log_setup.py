"""Configures logging for a terminal or for systemd's journal, which adds its own timestamps."""

import logging
import os
import re
import stat
import sys
from contextlib import suppress
from pathlib import Path

_SYSLOG_PRIORITIES = {logging.CRITICAL: 2, logging.ERROR: 3, logging.WARNING: 4, logging.INFO: 6}
_SYSLOG_DEBUG = 7


class _StderrHandler(logging.Handler):
    """Reads `sys.stderr` for each record, because a progress bar replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        # Operators' text and file names must not inject log lines or terminal control sequences.
        lines = [re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", record.getMessage())]
        if record.exc_info:
            lines += logging.Formatter().formatException(record.exc_info).splitlines()
        # A full disk or a closed pipe must not stop the monitoring.
        with suppress(OSError):
            prefix = (
                f"<{_SYSLOG_PRIORITIES.get(record.levelno, _SYSLOG_DEBUG)}>"
                if _is_stderr_journal()
                else f"{record.levelname}: "
            )
            print("\n".join(prefix + line for line in lines), file=sys.stderr)


def log_to_stderr(level: str) -> None:
    """Log to standard error: lambwatch's records from `level` up, and other libraries' errors."""
    logging.basicConfig(level="ERROR", handlers=[_StderrHandler()], force=True)
    logging.getLogger("lambwatch").setLevel(level)


def is_log_private() -> bool:
    """Return False if standard error is systemd's journal, or a file that another user can read."""
    stream = os.fstat(2)
    if not stat.S_ISREG(stream.st_mode):
        return not _is_stderr_journal()
    if not stream.st_mode & (stat.S_IRGRP | stat.S_IROTH):
        return True
    with suppress(OSError):
        directories = Path("/proc/self/fd/2").readlink().parents
        return any(not directory.stat().st_mode & (stat.S_IXGRP | stat.S_IXOTH) for directory in directories)
    return False


def _is_stderr_journal() -> bool:
    """Compare the device and inode, because processes with redirected output also inherit the variable."""
    stream = os.fstat(2)
    return os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}"
