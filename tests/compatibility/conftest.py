import shutil
import tarfile

import pytest
from typer.testing import CliRunner

from lambwatch.daemon.cli import app
from support.releases import FIXTURE_DIRECTORY, STORE_FORMATS


@pytest.fixture(scope="session")
def releases_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("releases")
    for path in FIXTURE_DIRECTORY.glob("*.tar.xz"):
        with tarfile.open(path) as archive:
            archive.extractall(directory, filter="data")
    return directory


@pytest.fixture(params=STORE_FORMATS)
def original(request, releases_directory):
    """A release's fixtures as it wrote them, in a directory named after it. Tests only read these."""
    return releases_directory / request.param


@pytest.fixture
def workspace(original, tmp_path, monkeypatch):
    """A copy of `original` for the code under test. It is the working directory."""
    directory = shutil.copytree(original, tmp_path / "workspace")
    monkeypatch.chdir(directory)
    return directory


@pytest.fixture
def run_cli():
    """Runs a command in this process, which saves the imports, and returns its standard output."""

    def run_command(*arguments):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return run_command
