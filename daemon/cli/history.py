"""The `history` and `schema` commands."""

from itertools import islice
from typing import Annotated

from typer import Argument

from lambwatch.daemon.cli.options import JsonFlag, TargetArgument, resolve_data_directory
from lambwatch.daemon.errors import InputError

_LINES_PER_WRITE = 1000


def print_history(
    target: TargetArgument,
    record_kind: Annotated[
        str,
        Argument(
            metavar="WHAT",
            help="The records to print: state, alerts, indices, dic, hidden-crack, forecast, "
            "labels (including withdrawn ones), "
            "actions (of operators and the programme, and each deletion of data), commands (with their "
            "replies), or editions (each config version with its software versions, and each model fit).",
        ),
    ],
    as_json: JsonFlag = True,
) -> None:
    """Print stored messages, oldest first, as one JSON object per line."""
    from lambwatch.daemon.store.queries import read_history, require_store
    from lambwatch.daemon.store.read_only import ReadOnlyStore
    from lambwatch.daemon.store.scan_origin import ScanOrigins

    directory = resolve_data_directory(target)
    require_store(directory)
    origins = ScanOrigins(ReadOnlyStore(directory))
    lines = map(origins.annotate_json, read_history(directory, record_kind))
    while page := list(islice(lines, _LINES_PER_WRITE)):
        print("\n".join(page))


def print_schema(
    topic: Annotated[str, Argument(help="The last level of a topic, such as state or alerts.")],
) -> None:
    """Print the JSON Schema of a topic's messages."""
    from lambwatch.daemon.messages.json_schema import MESSAGE_TYPES, generate_json_schema

    if topic not in MESSAGE_TYPES:
        raise InputError(f"there is no topic {topic!r}; choose from {', '.join(MESSAGE_TYPES)}")
    print(generate_json_schema(topic))
