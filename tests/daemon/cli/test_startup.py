"""The command table, the help texts and the modules that start-up imports."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from lambwatch.daemon.cli import app, main
from lambwatch.daemon.cli.command_table import COMMANDS
from lambwatch.models.errors import ModelError
from support.commands import LAMBWATCH_EXECUTABLE, run_lambwatch, run_lambwatch_expecting_error


def list_imported_modules(*arguments):
    command = [sys.executable, "-X", "importtime", LAMBWATCH_EXECUTABLE, *map(str, arguments)]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    return {line.rpartition("|")[2].strip() for line in lines}


def test_help_lists_every_command_with_summary():
    lines = CliRunner().invoke(app, ["--help"]).stdout.splitlines()
    described_names = {words[0] for line in lines if line[2:3] != " " and len(words := line.split()) > 3}
    assert described_names >= set(COMMANDS)


@pytest.mark.parametrize("name", COMMANDS)
def test_command_help_shortcut_matches_parsed_help(name):
    shortcut_result, parsed_result = (
        CliRunner().invoke(app, [name, *["--help"] * count]) for count in (1, 2)
    )
    assert (shortcut_result.exit_code, shortcut_result.stdout) == (0, parsed_result.stdout)
    assert f"lambwatch {name} [OPTIONS]" in shortcut_result.stdout


@pytest.mark.parametrize("name", COMMANDS)
def test_command_every_parameter_has_help(name):
    parameters = get_command(app).commands[name].params
    assert [parameter.name for parameter in parameters if not parameter.help] == []


@pytest.mark.parametrize("arguments", [["--help"], ["dic", "--help"]])
def test_help_imports_no_heavy_module(arguments):
    assert not list_imported_modules(*arguments) & {"numpy", "pydantic", "rich", "asyncio"}


def test_version_option_prints_installed_version():
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    assert run_lambwatch("--version").stdout == f"lambwatch {project['version']}\n"


def test_init_imports_no_solver(tmp_path):
    assert not list_imported_modules("init", tmp_path / "rig.toml") & {
        "scipy.linalg",
        "scipy.special",
        "scipy.optimize",
    }


def test_mistyped_command_suggests_similar_name():
    assert "Did you mean 'label'" in run_lambwatch_expecting_error("labl")


@pytest.mark.parametrize("size", ["-3", "-0.5"])
def test_label_negative_size_is_refused_as_size(tmp_path, size):
    assert f"must be at least 0 mm, not {size} mm" in run_lambwatch_expecting_error("label", tmp_path, size)


def test_main_model_error_exits_2_with_cause(monkeypatch, capsys):
    def raise_model_error():
        raise ModelError("the covariance matrix is not positive definite")

    monkeypatch.setattr("lambwatch.daemon.cli.app", raise_model_error)
    with pytest.raises(SystemExit, match="2"):
        main()
    assert capsys.readouterr().err == "lambwatch: the covariance matrix is not positive definite\n"
