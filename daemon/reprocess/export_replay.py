"""Replays exported scans with the settings, labels and fits that were exported with them."""

import logging
from collections.abc import Generator, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from lambwatch.daemon.export.output_directory import stage_output_directory
from lambwatch.daemon.export.scans import ExportedScans
from lambwatch.daemon.messages.core import StateMessage
from lambwatch.daemon.reprocess.config_overrides import ConfigOverrides
from lambwatch.daemon.reprocess.event_replay import EventReplay
from lambwatch.daemon.reprocess.read_ahead import get_default_process_count
from lambwatch.daemon.store import Store
from lambwatch.drivers.scan_list import read_scan_list

log = logging.getLogger(__name__)


def replay_export(
    scan_list: Path,
    settings: Mapping[str, Mapping[str, Any]],
    output_directory: Path | None,
    *,
    has_broker: bool,
) -> Generator[StateMessage] | None:
    """Return a generator of one state for each inspection in the exported `scan_list`.

    `settings` overrides the exported config, by section and key; None values are ignored. The results are
    stored in `output_directory`, if given.

    Returns None if the caller must use `replay_recordings` instead: `scan_list` is not part of an export,
    it was edited after the export, or the results go to a broker (`has_broker`).
    """
    if (source := ExportedScans.from_scan_list(scan_list)) is None:
        return None
    with closing(source):
        if has_broker or not source.is_scan_list_unchanged(scan_list):
            reason = "--broker is given" if has_broker else "it has been changed"
            log.warning(
                "%s is replayed without the exported settings and history, since %s", scan_list, reason
            )
            return None
    # This raises if a listed file is missing, which would otherwise be replaced by its stored envelopes.
    read_scan_list(scan_list)
    sections = {
        section: {key: value for key, value in values.items() if value is not None}
        for section, values in settings.items()
    }
    return _iterate_states(source.data_directory, ConfigOverrides(sections), output_directory)


def _iterate_states(
    data_directory: Path, overrides: ConfigOverrides, output_directory: Path | None
) -> Generator[StateMessage]:
    with closing(ExportedScans(data_directory)) as source, ExitStack() as stack:
        staging_directory = (
            stack.enter_context(stage_output_directory(output_directory)) if output_directory else None
        )
        output_store = stack.enter_context(closing(Store(staging_directory, "replay", create=True)))
        for inspection in EventReplay(source, output_store, overrides, get_default_process_count()):
            if inspection.input_kind == "scans":
                yield inspection.new_state
