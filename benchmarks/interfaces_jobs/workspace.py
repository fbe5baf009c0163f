"""Caches the benchmark inputs in a scratch directory, and measures a command's resource usage."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Generator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from support.commands import LAMBWATCH_EXECUTABLE

type InputWriter = Callable[[Path, int], None]
"""Writes input files to a directory, at a multiple of the typical size."""

SCALES = (1, 10)
_MAX_REPEATED_WALL_S = 0.7
_FAST_COMMAND_RUN_COUNT = 3

# A child's peak memory starts at its parent's, so a small process has to launch the command.
_LAUNCHER_SOURCE = """
import json, os, sys, time
start_time_s = time.perf_counter()
discard_stdout = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
pid = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=discard_stdout)
_, status, usage = os.wait4(pid, 0)
wall_s = time.perf_counter() - start_time_s
print(json.dumps([wall_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6]))
sys.exit(status != 0)
"""


class ResourceUsage(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_mb: float


class ResultRow(NamedTuple):
    name: str
    typical_size: str
    typical_usage: ResourceUsage
    large_usage: ResourceUsage | None = None


@dataclass(frozen=True)
class Workspace:
    """The scratch directory, and the categories or name prefixes that select rows (all, if empty)."""

    scratch_directory: Path
    selectors: tuple[str, ...]

    def is_selected(self, category: str, name: str) -> bool:
        return not self.selectors or category in self.selectors or name.startswith(self.selectors)

    @property
    def environment(self) -> dict[str, str]:
        """The commands' environment: Python's default settings, with caches in the scratch directory."""
        excluded_names = ("PYTHONDONTWRITEBYTECODE", "PYTHONUNBUFFERED")
        return {name: value for name, value in os.environ.items() if name not in excluded_names} | {
            "PYTHONPYCACHEPREFIX": str(self.scratch_directory / "bytecode"),
            "CACHE_DIRECTORY": str(self.scratch_directory / "cache"),
        }

    def prepare_input(self, write_input: InputWriter, scale: int) -> Path:
        """Return the directory that `write_input` populates. It is cached only when it is complete."""
        input_directory = self.scratch_directory / f"{write_input.__name__}-{scale}"
        if not input_directory.exists():
            with self.create_temporary_directory() as parent_directory:
                staging_directory = parent_directory / "staging"
                staging_directory.mkdir()
                write_input(staging_directory, scale)
                staging_directory.rename(input_directory)
        return input_directory

    @contextmanager
    def create_temporary_directory(self) -> Generator[Path]:
        self.scratch_directory.mkdir(parents=True, exist_ok=True, mode=0o700)
        with tempfile.TemporaryDirectory(dir=self.scratch_directory) as directory:
            yield Path(directory)

    def measure_command(
        self, command_line: str, directory: Path, *, cold_cache: bool = False
    ) -> ResourceUsage:
        """Run `lambwatch` once in `directory`.

        `OUT` in `command_line` is replaced with a new path. With `cold_cache`, the model cache is empty.
        """
        with self.create_temporary_directory() as output_directory:
            output_path = str(output_directory / "out")
            arguments = [argument.replace("OUT", output_path) for argument in command_line.split()]
            result = subprocess.run(
                [sys.executable, "-S", "-c", _LAUNCHER_SOURCE, LAMBWATCH_EXECUTABLE, *arguments],
                cwd=directory,
                env=self.environment | ({"CACHE_DIRECTORY": str(output_directory)} if cold_cache else {}),
                capture_output=True,
                text=True,
                check=False,
            )
        if result.returncode:
            raise RuntimeError(f"lambwatch {command_line} failed in {directory}:\n{result.stderr}")
        return ResourceUsage(*json.loads(result.stdout))

    def measure_fastest_run(
        self, command_line: str, directory: Path, *, cold_cache: bool = False, min_run_count: int = 1
    ) -> ResourceUsage:
        """Return the usage of the fastest of `min_run_count` runs, or of three if the command is fast."""
        usages: list[ResourceUsage] = []
        while len(usages) < min_run_count or (
            len(usages) < _FAST_COMMAND_RUN_COUNT and min(usages).wall_s < _MAX_REPEATED_WALL_S
        ):
            usages.append(self.measure_command(command_line, directory, cold_cache=cold_cache))
        return min(usages)
