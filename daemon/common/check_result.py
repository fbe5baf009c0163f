"""The result type of `lambwatch check`, shared by the checks of every subsystem."""

from dataclasses import dataclass

NO_CREDENTIALS = "not tried, as only systemd provides credentials; set CREDENTIALS_DIRECTORY to their path"


@dataclass(frozen=True)
class CheckResult:
    """One line of the report. The field names are the keys of the JSON output."""

    name: str
    ok: bool | None
    """None if the check was skipped, is informational, or found a problem that prevents only `--arm`."""
    detail: str
