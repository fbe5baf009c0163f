"""The callback through which a caller can pause a long-running fit."""

from collections.abc import Callable

type IterationCallback = Callable[[], object]
"""Called in the fitting thread before each step of an optimiser. It may block to let other threads run."""
