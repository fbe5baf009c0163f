"""Times every command, Python entry point and page, at a typical input size and at ten times that size.

    python benchmarks/interfaces.py [--scratch DIRECTORY] [--] [NAME...]

A NAME selects the rows that start with it, or a category: `commands`, `python` or `pages`. All inputs are
simulated, and are cached in the scratch directory. Delete that directory after changing a simulator or the
store format. The pages need Mosquitto.

A command's times include its start-up with cached bytecode, and its memory is the process's peak. A call's
memory is its peak allocation. A page's CPU time and memory are its server's. Fast, repeatable operations
report their minimum time. The ratio compares the CPU times at the two sizes.
"""

import argparse
import os
import sys
import tempfile
from collections.abc import Sequence
from math import floor, log10
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from interfaces_jobs import calls, commands, servers
from interfaces_jobs.workspace import ResourceUsage, ResultRow, Workspace

DEFAULT_SCRATCH_DIRECTORY = Path(tempfile.gettempdir()) / f"lambwatch-interfaces-{os.getuid()}"
TABLE_HEADER = (
    "| Interface | Typical size | Wall, s | CPU, s | MB | Ten times: wall, s | CPU, s | MB | Ratio |\n"
    "|---|---|--:|--:|--:|--:|--:|--:|--:|"
)


def report_interfaces(names: Sequence[str] = (), scratch_directory: Path = DEFAULT_SCRATCH_DIRECTORY) -> int:
    """Print a Markdown table of the rows that `names` selects, by default all. Return the row count."""
    workspace, row_count = Workspace(scratch_directory.absolute(), tuple(names)), 0
    print(TABLE_HEADER)
    for module in (commands, servers, calls):
        for row in module.measure_rows(workspace):
            print(format_row(row), flush=True)
            row_count += 1
    return row_count


def format_seconds(seconds: float) -> str:
    """Format with two decimals, or with two significant digits below 0.1."""
    decimal_count = 2 if seconds >= 0.1 else 1 - floor(log10(seconds or 1))
    return f"{seconds:.{decimal_count}f}"


def format_usage(usage: ResourceUsage | None) -> list[str]:
    if usage is None:
        return [""] * 3
    memory = f"{usage.peak_mb:.1f}" if usage.peak_mb < 10 else f"{usage.peak_mb:.0f}"
    return [format_seconds(usage.wall_s), format_seconds(usage.cpu_s), memory]


def format_row(row: ResultRow) -> str:
    typical_usage, large_usage = row.typical_usage, row.large_usage
    ratio = f"{large_usage.cpu_s / typical_usage.cpu_s:.1f}" if large_usage and typical_usage.cpu_s else ""
    cells = [
        f"`{row.name}`",
        row.typical_size,
        *format_usage(typical_usage),
        *format_usage(large_usage),
        ratio,
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--scratch", type=Path, default=DEFAULT_SCRATCH_DIRECTORY, metavar="DIRECTORY")
    options = parser.parse_args()
    if report_interfaces(options.names, options.scratch) == 0:
        parser.error(f"no row name starts with {' or '.join(options.names)}")


if __name__ == "__main__":
    main()
