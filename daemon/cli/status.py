"""The `status` command."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from typer import Exit

from lambwatch.daemon.cli.options import JsonFlag, TargetArgument, resolve_data_directory
from lambwatch.daemon.errors import InputError

if TYPE_CHECKING:
    from lambwatch.daemon.messages.status_report import StatusReport

_QUERY_TIMEOUT_S = 10.0


def print_status(target: TargetArgument, as_json: JsonFlag = False) -> None:
    """Show the running daemon's state, alarms and connections. The exit code is 1 if none is running."""
    from lambwatch.daemon.messages.status_report import StatusReport
    from lambwatch.daemon.runtime.control_socket import STATUS_QUERY, send_request

    data_directory = resolve_data_directory(target)
    if reply_json := send_request(data_directory, STATUS_QUERY, _QUERY_TIMEOUT_S):
        try:
            report = StatusReport.model_validate_json(reply_json)
        except ValueError:
            raise InputError(f"{data_directory}: the daemon runs another version; restart it") from None
    else:
        report = _read_stored_report(data_directory)
    if as_json:
        print(report.model_dump_json())
    else:
        rows = list(_format_rows(report))
        heading_width = max(len(heading) for heading, _ in rows)
        for heading, text in rows:
            if text:
                print(f"{heading:{heading_width}}  {''.join(filter(str.isprintable, text))}")
    if not report.online:
        raise Exit(1)


def _read_stored_report(data_directory: Path) -> StatusReport:
    from datetime import UTC, datetime

    from lambwatch.daemon.messages.status_report import StatusReport
    from lambwatch.daemon.pipeline.stored_alarms import read_active_alarms
    from lambwatch.daemon.safety.armed_marker import is_daemon_running
    from lambwatch.daemon.store.inspections import find_state
    from lambwatch.daemon.store.read_only import ReadOnlyStore

    store = ReadOnlyStore(data_directory, missing_ok=True)
    reason = (
        "the daemon is starting or stopping" if is_daemon_running(data_directory) else "no daemon is running"
    )
    if (state := find_state(store)) is None:
        raise InputError(f"{data_directory}: {reason}, and no inspection is stored")
    return StatusReport(
        site=state.site,
        structure=state.structure,
        time=datetime.now(UTC),
        simulated=state.simulated,
        online=False,
        state="unknown",
        reason=reason,
        last_inspection=state,
        alarms=read_active_alarms(store),
    )


def _format_rows(report: StatusReport) -> Iterator[tuple[str, str | None]]:
    from lambwatch.daemon.cli.alarm_list import format_alarm
    from lambwatch.daemon.messages.core import format_crack_size
    from lambwatch.daemon.messages.forecast import format_remaining_life

    yield "structure", f"{report.site}/{report.structure}" + (" (simulated)" if report.simulated else "")
    yield "daemon", ", ".join(filter(None, ["running", report.phase])) if report.online else "offline"
    yield "state", ": ".join(filter(None, [report.state, report.reason]))
    last = report.last_inspection
    yield "crack", format_crack_size(report.crack_mm, last is not None and last.beyond_calibration)
    yield "remaining life", format_remaining_life(report.forecast) if report.forecast else None
    if last:
        yield "last inspection", f"{last.seq}, {last.state}, at {last.time:%Y-%m-%d %H:%M:%S} UTC"
    yield from (("alarm", format_alarm(alarm)) for alarm in report.alarms)
    yield "alarms", None if report.alarms else "none"
    if report.broker_ok is not None:
        yield "broker", "ok" if report.broker_ok else "not connected, or refusing messages"
    yield from report.instruments.items()
    yield "dropped", ", ".join(f"{count:,} {name}" for name, count in report.dropped.items() if count)
    yield "dashboard", report.dashboard_url
