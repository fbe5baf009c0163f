"""Errors raised by the models."""


class ModelError(Exception):
    """Base class of every error that the models raise."""


class DataError(ModelError, ValueError):
    """The input data are invalid or insufficient."""


class SignalError(DataError):
    """A record is well formed but contains no usable signal."""
