from datetime import UTC, datetime

from lambwatch.daemon.cli.status import print_status
from lambwatch.daemon.messages.status_report import StatusReport
from lambwatch.daemon.runtime import control_socket


def test_print_status_long_input_name_keeps_columns_aligned(tmp_path, monkeypatch, capsys):
    report = StatusReport(
        site="plant",
        structure="tank-3",
        time=datetime.now(UTC),
        online=True,
        state="learning",
        reason=None,
        last_inspection=None,
        alarms=(),
        instruments={"strain_microstrain": "ok"},
    )
    monkeypatch.setattr(control_socket, "send_request", lambda *_: report.model_dump_json())
    print_status(tmp_path)
    lines = capsys.readouterr().out.splitlines()
    assert "strain_microstrain  ok" in lines
    assert "state               learning" in lines
