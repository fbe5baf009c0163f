"""Errors raised by the drivers."""


class DriverError(Exception):
    """Base class of all errors that the drivers raise."""


class FormatError(DriverError):
    """A file cannot be read or written. The message names the file, the location and the cause."""


class SettingsError(DriverError):
    """An instrument's settings or wiring are invalid or unsafe."""


class InstrumentError(DriverError):
    """An instrument is not connected, did not respond, or rejected a request."""


class EndOfRecording(DriverError):
    """A backend that replays recordings has reached the last one."""
