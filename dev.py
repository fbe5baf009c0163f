"""Install lambwatch in .venv, using only the standard library, and run it or its checks.

python3 dev.py demo          any lambwatch command, with its options
python3 dev.py test          the tests, with any pytest options
python3 dev.py lint          ruff, mypy and import-linter
"""

import hashlib
import os
import re
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV_DIRECTORY = ROOT / ".venv"
BIN_DIRECTORY = VENV_DIRECTORY / ("Scripts" if os.name == "nt" else "bin")
PACKAGES = ("daemon", "drivers", "models", "simulators")
LINT_COMMANDS = (["ruff", "check"], ["ruff", "format", "--check"], ["mypy"], ["lint-imports"])
DEV_EXTRAS = "[dev]"


def is_venv_outdated() -> bool:
    """Return whether .venv exists and was created by a Python that is too old for lambwatch."""
    config_path = VENV_DIRECTORY / "pyvenv.cfg"
    match = config_path.exists() and re.search(r"(?m)^version\w* = 3\.(\d+)", config_path.read_text())
    return bool(match) and int(match[1]) < 14


def compute_install_digest() -> str:
    """Hash the requirements and the names of the source files.

    mypy needs the strict editable mode, which links each file, so a new or deleted file needs a reinstall.
    """
    source_paths = sorted(
        str(path)
        for package in PACKAGES
        for path in (ROOT / package).rglob("*")
        if "__pycache__" not in path.parts
    )
    requirements = [(ROOT / name).read_text() for name in ("pyproject.toml", "constraints.txt")]
    return hashlib.sha256(repr([source_paths, requirements]).encode()).hexdigest()


def install_project(extras: str) -> None:
    """Install the project with `extras` in editable mode, unless the installation is up to date."""
    digest, stamp_path = compute_install_digest(), VENV_DIRECTORY / "installed"
    if (
        stamp_path.exists()
        and stamp_path.read_text() in (digest + extras, digest + DEV_EXTRAS)
        and (ROOT / "build").exists()
    ):
        return
    print(f"Setting up {VENV_DIRECTORY}; the first time takes a minute.", file=sys.stderr)
    if is_venv_outdated() or not (BIN_DIRECTORY / "pip").exists():
        venv.create(VENV_DIRECTORY, clear=is_venv_outdated(), with_pip=True, symlinks=os.name != "nt")
    pip_command = [BIN_DIRECTORY / "python", "-m", "pip", "install", "--quiet", "-c", "constraints.txt"]
    editable_options = ["--editable", f".{extras}", "--config-settings", "editable_mode=strict"]
    if subprocess.call(pip_command + editable_options, cwd=ROOT, stdout=sys.stderr):
        sys.exit("The installation failed; pip's message is above.")
    stamp_path.write_text(digest + extras)


def main() -> None:
    if sys.version_info < (3, 14):  # noqa: UP036
        sys.exit(f"lambwatch needs Python 3.14 or newer, and this is {sys.version.split()[0]}.")
    command, *options = sys.argv[1:] or ["--help"]
    install_project(DEV_EXTRAS if command in ("test", "lint") else "")
    if command == "lint":
        exit_codes = [
            subprocess.call([BIN_DIRECTORY / tool, *arguments], cwd=ROOT)
            for tool, *arguments in LINT_COMMANDS
        ]
        sys.exit(1 if any(exit_codes) else 0)
    if command == "test":
        os.chdir(ROOT)
        # The tests start hundreds of processes, and without cached bytecode each compiles the source again.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        pytest_path = str(BIN_DIRECTORY / "pytest")
        os.execv(pytest_path, [pytest_path, "--numprocesses", "auto", "--dist", "worksteal", *options])
    lambwatch_path = str(BIN_DIRECTORY / "lambwatch")
    os.execv(lambwatch_path, [lambwatch_path, command, *options])


if __name__ == "__main__":
    main()
