"""Resolves the argument of `lambwatch stop`, which is a config file or a data directory."""

from pathlib import Path

from lambwatch.daemon.config.array import ArrayConfig
from lambwatch.daemon.config.frame import FrameConfig
from lambwatch.daemon.config.partial_loader import load_partial_config
from lambwatch.daemon.errors import InputError
from lambwatch.daemon.safety.armed_marker import ArmedMarkerFile


def resolve_stop_target(target: Path) -> tuple[Path, FrameConfig | None, ArrayConfig | None]:
    """Return the data directory of `target`, and its frame and array configs if they are readable.

    A data directory is sufficient to stop an armed frame, because `armed.json` contains the frame's config.
    """
    if target.is_dir():
        if not ArmedMarkerFile(target).exists():
            # Imported here so that the import time does not delay the stop of an armed frame.
            from lambwatch.daemon.store.queries import require_store

            require_store(target)
        return target, None, None
    try:
        return load_partial_config(target)
    except InputError as error:
        raise InputError(f"{error}\nNothing was sent. If the frame runs, stop it at its panel") from None
