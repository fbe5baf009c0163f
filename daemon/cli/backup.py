"""The `backup` and `restore` commands."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from lambwatch.daemon.cli.options import JsonFlag, TargetArgument, resolve_data_directory


def back_up_store(
    target: TargetArgument,
    out: Annotated[Path, Option(metavar="FILE", help="The backup to create. It must not exist.")],
    as_json: JsonFlag = False,
) -> None:
    """Write a consistent, verified copy of the store and its load sweeps. The daemon may be running."""
    from lambwatch.daemon.store.backup import create_backup

    summary = create_backup(resolve_data_directory(target), out)
    if as_json:
        print(json.dumps({"file": str(out), **vars(summary)}))
    else:
        print(
            f"Wrote and verified {out}: {summary.byte_count / 1e6:,.1f} MB, "
            f"up to inspection {summary.last_seq}, with {summary.alert_count:,} alerts."
        )


def restore_store(
    target: TargetArgument,
    backup_file: Annotated[Path, Argument(metavar="FILE", help="A backup from `lambwatch backup`.")],
    sure: Annotated[
        bool, Option("--sure", help="Restore a backup whose site or structure has another name.")
    ] = False,
) -> None:
    """Replace the store with a backup. The previous store is kept, and no frame moves."""
    from lambwatch.daemon.common.clock import SystemClock
    from lambwatch.daemon.config import load_config
    from lambwatch.daemon.restore import restore_backup

    data_directory = resolve_data_directory(target)
    structure_name = None
    if data_directory != target and not sure:
        config = load_config(target)
        structure_name = f"{config.site}/{config.structure}"
    result = restore_backup(backup_file, data_directory, structure_name, SystemClock())
    print(f"Restored {backup_file} into {data_directory}, up to inspection {result.backup.last_seq}.")
    if result.replaced_directory:
        print(f"The previous data is in {result.replaced_directory}.")
    for alarm in result.kept_alarms:
        print(f"Its alarm {alarm.alarm} ({alarm.state}) stays active.")
    print("The alarm data:store is raised. No frame can be armed until you acknowledge it.")
