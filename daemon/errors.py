"""Errors raised by the daemon."""

from pathlib import Path


class DaemonError(Exception):
    """The base class of every error that the daemon raises."""


class InputError(DaemonError):
    """A file or an option cannot be used. The message names the file, the location in it and the cause."""


class StoreError(DaemonError):
    """The data directory cannot be opened, read or written."""

    directory: Path | None = None
    """The data directory, if the message starts with it."""
    disk_full = False
    """Whether the cause is a lack of disk space, according to its error code."""
