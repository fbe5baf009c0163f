"""Helpers that tests share."""

import os
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest


def skip_missing_dependency(reason):
    """Skip the test because a dependency is missing. In CI, which must have them all, fail instead."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason, allow_module_level=True)


def import_optional(module_name):
    """Import a library that has no build for some supported Python. Without it, skip (or fail in CI)."""
    library_name = module_name.partition(".")[0]
    if find_spec(library_name) is None:
        skip_missing_dependency(f"{library_name} is not installed")
    return import_module(module_name)


def get_gentl_producer():
    """Return the simulated GenTL producer that the genicam library ships. It opens no socket."""
    return Path(import_optional("genicam").__path__[0]) / "viky.cti"
