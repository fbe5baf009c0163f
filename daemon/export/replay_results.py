"""Prints and saves the states of a replay, each with its source file and its label."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lambwatch.daemon.common.output_files import check_outputs, write_csv
from lambwatch.daemon.export.table_schemas import TABLES, extract_column
from lambwatch.daemon.messages.core import StateMessage
from lambwatch.daemon.messages.formatting import STATE_TABLE_HEADER, format_state_line
from lambwatch.drivers.scan_list import Inspection

# The time would be that of the replay, and could be mistaken for that of the recording.
_COLUMNS = [column for column in TABLES["state"] if column.name not in ("time", "site", "structure")]


def build_result_rows(
    scan_list: Path, inspections: Sequence[Inspection], states: Sequence[StateMessage]
) -> list[dict[str, Any]]:
    """Return one row for each inspection: its file, the columns of its state, and its label."""
    objects = [state.model_dump(mode="json") for state in states]
    columns = {
        "file": [_get_listed_name(scan_list, inspection) for inspection in inspections],
        **{column.name: extract_column(objects, column) for column in _COLUMNS},
        "label_mm": [inspection.crack_mm for inspection in inspections],
    }
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


class ReplayOutput:
    """Prints one state for each inspection as it arrives.

    `save_csv` writes a table to `output_path`, and `save_plot` a figure to `plot_path`, if they are set.
    """

    def __init__(
        self,
        scan_list: Path,
        inspections: Sequence[Inspection],
        output_path: Path | None,
        *,
        json: bool,
        plot_path: Path | None = None,
    ) -> None:
        self._has_outputs = bool(output_path or plot_path)
        if self._has_outputs:
            input_paths = (path for inspection in inspections for path in inspection.files)
            check_outputs([output_path, plot_path], input_paths)
        self._scan_list, self._inspections = scan_list, inspections
        self._output_path, self._plot_path, self._is_json = output_path, plot_path, json
        self._states: list[StateMessage] = []
        file_column = []
        # Without a cycle count, only the file name identifies a line's inspection.
        if any(inspection.cycle is None for inspection in inspections):
            file_column = ["file", *(_get_listed_name(scan_list, inspection) for inspection in inspections)]
        width = max(map(len, file_column), default=0)
        self._line_prefixes = (name.ljust(width) for name in file_column)
        self._pending_heading = f"{next(self._line_prefixes, '')}{STATE_TABLE_HEADER}\n"

    def print_state(self, state: StateMessage) -> None:
        """Print the state of the next inspection."""
        if self._has_outputs:
            self._states.append(state)
        if self._is_json:
            print(state.model_dump_json(), flush=True)
        else:
            print(
                self._pending_heading + next(self._line_prefixes, "") + format_state_line(state), flush=True
            )
            self._pending_heading = ""

    def save_csv(self) -> None:
        """Write the CSV file, if there is an `output_path`."""
        if self._output_path:
            rows = build_result_rows(self._scan_list, self._inspections, self._states)
            write_csv(self._output_path, list(rows[0]), (list(map(_to_cell, row.values())) for row in rows))

    def save_plot(self) -> None:
        """Write the figure, if there is a `plot_path`."""
        if self._plot_path:
            from lambwatch.daemon.export.replay_plot import plot_replay

            rows = build_result_rows(self._scan_list, self._inspections, self._states)
            plot_replay(self._plot_path, self._scan_list.name, rows)


def _get_listed_name(scan_list: Path, inspection: Inspection) -> str:
    """Return the inspection's first file, relative to the scan list if possible."""
    path, directory = inspection.files[0], scan_list.parent
    return (path.relative_to(directory) if path.is_relative_to(directory) else path).as_posix()


def _to_cell(value: Any) -> Any:
    if value is None:
        return ""
    return str(value) if isinstance(value, bool) else value
