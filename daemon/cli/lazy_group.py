"""A Typer command group that builds only the command that is invoked, to keep start-up fast."""

from collections.abc import Iterator, Mapping
from typing import Any

from typer import Typer
from typer.core import TyperGroup
from typer.main import get_command

from lambwatch.daemon.cli.command_table import COMMAND_GROUPS, COMMANDS, load_command_function

# Help and errors are plain text, because importing rich would double their run time.
PLAIN_TEXT_SETTINGS: dict[str, Any] = {
    "add_completion": False,
    "pretty_exceptions_enable": False,
    "rich_markup_mode": None,
}


class LazyCommandGroup(TyperGroup):
    """The top-level group, whose commands come from `COMMAND_GROUPS`."""

    def __init__(self, **settings: Any) -> None:
        settings["commands"] = _LazyCommands()
        super().__init__(**settings)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        # Typer imports pydantic to parse any arguments, which `COMMAND --help` does not need.
        if args[1:] == ["--help"] and (command := self.get_command(ctx, args[0])):
            print(command.get_help(command.context_class(command, parent=ctx, info_name=args[0])))
            ctx.exit()
        return super().parse_args(ctx, args)

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        name_width = max(map(len, COMMANDS))
        for title, names in COMMAND_GROUPS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(name_width), _get_summary(name)) for name in names])


class _LazyCommands(Mapping[str, Any]):
    """Builds a command when it is looked up by name."""

    def __getitem__(self, name: str) -> Any:
        command_app = Typer(**PLAIN_TEXT_SETTINGS)
        # `label DIR -3` must be reported as a negative size, not as an unknown option.
        context_settings = {"ignore_unknown_options": name == "label"}
        command_app.command(name, context_settings=context_settings)(load_command_function(name))
        return get_command(command_app)

    def __iter__(self) -> Iterator[str]:
        return iter(COMMANDS)

    def __len__(self) -> int:
        return len(COMMANDS)


def _get_summary(command_name: str) -> str:
    return (load_command_function(command_name).__doc__ or "").partition("\n")[0]
