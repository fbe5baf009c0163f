"""Adds file paths to model errors. It is not in `errors`, because importing the models slows start-up."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lambwatch.daemon.errors import InputError
from lambwatch.models.errors import DataError


@contextmanager
def add_path_to_errors(path: Path) -> Iterator[None]:
    """Convert a model's `DataError` to an `InputError` whose message starts with `path`."""
    try:
        yield
    except DataError as error:
        raise InputError(f"{path}: {error}") from None
