"""Runs the `lambwatch` command in a subprocess."""

import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

LAMBWATCH_EXECUTABLE = str(Path(sys.executable).with_name("lambwatch"))
COMMAND_TIMEOUT_S = 180

# Imports take most of a short command's time, so commands are forked from a server that has done them once.
# The tests of start-up, installation and the manual's examples use the executable itself.
_FORK_CONTEXT = multiprocessing.get_context("forkserver")
_FORK_CONTEXT.set_forkserver_preload(
    [
        "lambwatch.daemon.cli",
        "lambwatch.daemon.service",
        "lambwatch.daemon.reprocess.replay",
        "matplotlib.figure",
        "numba",
        "numba.core.registry",
        "numba.np.arrayobj",
        "scipy.fft",
        "scipy.io",
        "scipy.optimize",
        "scipy.special",
    ]
)


def _run_main(command, working_directory, environment, stdout_path, stderr_path):
    """Call the command line's entry point. Runs in the forked process."""
    from lambwatch.daemon.cli import main

    os.chdir(working_directory)
    os.environ.clear()
    os.environ.update(environment)
    for descriptor, path in ((1, stdout_path), (2, stderr_path)):
        with path.open("wb") as file:
            os.dup2(file.fileno(), descriptor)
    sys.argv = command
    main()


def run_lambwatch(*arguments, cwd=None):
    """Run the command to its end, and return the `CompletedProcess` with its output as text."""
    command = [LAMBWATCH_EXECUTABLE, *map(str, arguments)]
    with tempfile.TemporaryDirectory() as output_directory:
        output_paths = Path(output_directory, "stdout"), Path(output_directory, "stderr")
        process = _FORK_CONTEXT.Process(
            target=_run_main, args=(command, cwd or Path.cwd(), dict(os.environ), *output_paths)
        )
        process.start()
        process.join(COMMAND_TIMEOUT_S)
        if process.is_alive():
            process.kill()
            process.join()
            raise subprocess.TimeoutExpired(command, COMMAND_TIMEOUT_S)
        stdout, stderr = (path.read_text() for path in output_paths)
    return subprocess.CompletedProcess(command, process.exitcode, stdout, stderr)


def run_lambwatch_json(*arguments):
    """Run the command with `--json`, assert that it succeeds, and return the objects that it prints."""
    result = run_lambwatch(*arguments, "--json")
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def run_lambwatch_expecting_error(*arguments):
    """Run the command, assert that it exits with code 2 and no traceback, and return its stderr."""
    result = run_lambwatch(*arguments)
    assert result.returncode == 2, result.stderr
    assert "Traceback" not in result.stderr
    return result.stderr


@contextmanager
def start_lambwatch(*arguments, **popen_options):
    """Yield the command's `Popen`, created with `popen_options`, and kill the process on exit."""
    process = subprocess.Popen(
        [LAMBWATCH_EXECUTABLE, *map(str, arguments)], stdout=subprocess.DEVNULL, **popen_options
    )
    try:
        yield process
    finally:
        process.kill()
        process.wait()
