"""Errors raised by the simulators. A simulated instrument raises `InstrumentError`, as a real one does."""


class SimulatorError(Exception):
    """A layout, state or setting cannot be simulated."""
