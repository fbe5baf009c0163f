"""Checks for the optional libraries that the benchmarks compare lambwatch with."""

import platform
import sys
from importlib.util import find_spec


def require_libraries(*module_names: str) -> None:
    """Exit with status 2 and list the missing modules, unless all of `module_names` are installed."""
    if missing_names := [name for name in module_names if find_spec(name) is None]:
        print(
            f"This benchmark requires {', '.join(missing_names)}, not installed for Python "
            f"{platform.python_version()}. GPy, emukit, smt and pyvale require Python 3.14; "
            "see docs/explanation/benchmarks.md.",
            file=sys.stderr,
        )
        sys.exit(2)
