"""The status, state, alarm, reply and indices messages. Each is published and stored as one line of JSON."""

import os
import random
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Literal, Self
from uuid import UUID

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer, WithJsonSchema

if TYPE_CHECKING:
    from lambwatch.models.intervals import Interval

CrackState = Literal["healthy", "detected", "warning", "critical"]
CrackAlarm = Literal["detected", "warning", "critical"]
State = Literal["learning", "healthy", "detected", "warning", "critical", "unknown"]
AlertKind = Literal["crack", "sensor", "equipment", "data", "forecast"]
AlertEvent = Literal["raised", "lowered", "cleared", "acknowledged", "shelved", "unshelved"]
ReasonCode = Literal[
    "no_inspection_yet", "inspection_overdue", "acquisition_stuck", "pipeline_stalled", "processing_failed"
]

Time = Annotated[
    datetime,
    PlainSerializer(lambda time: time.isoformat(timespec="milliseconds").replace("+00:00", "Z"), str),
    WithJsonSchema({"type": "string", "format": "date-time"}),
]

_MAX_TEXT_LENGTH = 2000


def _sanitize_text(text: object) -> str:
    return str(text).encode(errors="backslashreplace").decode()[:_MAX_TEXT_LENGTH]


SanitizedText = Annotated[str, BeforeValidator(_sanitize_text)]
"""Escaped and truncated text, which may quote a non-Unicode file name or an unbounded instrument reply."""


_id_generator = random.Random()
os.register_at_fork(after_in_child=_id_generator.seed)


def _generate_id() -> str:
    """Return a random UUID. `uuid4` would make a system call, which releases the GIL, for every message."""
    return str(UUID(int=_id_generator.getrandbits(128), version=4))


class IntervalEstimate(BaseModel):
    """An estimate with its 95% interval."""

    model_config = ConfigDict(frozen=True)

    estimate: float = Field(description="The median of the posterior")
    low: float = Field(description="The lower bound of the 95% interval")
    high: float = Field(description="The upper bound of the 95% interval")

    @classmethod
    def from_interval(cls, interval: Interval) -> Self:
        """Round `interval` to four decimal places."""
        return cls(
            estimate=round(interval.estimate, 4), low=round(interval.low, 4), high=round(interval.high, 4)
        )


def format_crack_size(size: IntervalEstimate | None, is_beyond_calibration: bool = False) -> str:
    """Format a size in mm with its interval. None gives an empty string.

    Beyond the calibrated range only the lower bound is reliable, so only that is given.
    """
    if size is None:
        return ""
    if is_beyond_calibration:
        return f"at least {size.low:.2f} mm"
    return f"{size.estimate:.2f} mm ({size.low:.2f} to {size.high:.2f})"


class SiteCrackSize(BaseModel):
    """A crack at one of the layout's crack sites."""

    model_config = ConfigDict(frozen=True)

    name: str = Field(description="The site's name in `layout.crack_sites`")
    crack_mm: IntervalEstimate = Field(description="The crack size in mm")


class WaveChange(BaseModel):
    """Where the waves differ from those of the undamaged structure."""

    model_config = ConfigDict(frozen=True, json_schema_serialization_defaults_required=True)

    paths: tuple[str, ...] = Field(description="The paths that have changed, the largest change first")
    window_us: tuple[float, float] | None = Field(
        description="The start and end of the largest change, in microseconds after the burst's centre"
    )
    margin: float = Field(description="The ratio of the change to the detection threshold")
    frequency_hz: float = Field(description="The burst frequency with the largest change")
    location_mm: tuple[float, float] | None = Field(
        default=None,
        description="The tip of the longest crack at a listed site or, in an alert, the peak of the damage "
        "image; null without a layout",
    )


class Message(BaseModel):
    """The header that every published message has."""

    model_config = ConfigDict(
        frozen=True,
        serialize_by_alias=True,
        validate_by_name=True,
        json_schema_serialization_defaults_required=True,
    )

    schema_version: Literal[1] = Field(
        default=1, alias="schema", description="The version of the message format"
    )
    id: str = Field(
        default_factory=_generate_id,
        description="A unique id, which is unchanged if the message is sent again",
    )
    site: str = Field(description="The site's name in the config")
    structure: str = Field(description="The structure's name in the config")
    time: Time = Field(description="When the event occurred, in UTC")
    simulated: bool = Field(default=False, description="True if the scans come from a simulator")


class StateMessage(Message):
    """The result of one inspection."""

    seq: int = Field(description="The inspection's sequence number, which keeps increasing across restarts")
    cycle: int | None = Field(description="The load frame's cycle count; null if it is unknown")
    state: State = Field(description="This inspection's classification, with no confirmation delay")
    reason: SanitizedText | None = Field(
        description="Why the state is learning or unknown, or why the crack has no calibrated size"
    )
    reason_code: ReasonCode | None = Field(
        default=None,
        description="Set if the state is unknown because an inspection result is missing; otherwise null",
    )
    crack_mm: IntervalEstimate | None = Field(
        description="The crack size in mm; null if it cannot be estimated"
    )
    cracks: tuple[SiteCrackSize, ...] | None = Field(
        default=None,
        description="The cracks at listed sites, longest first; null if the layout has no crack sites",
    )
    change: WaveChange | None = Field(
        default=None,
        description="The change in the waves. It is set for a crack, and for an unknown state whose change "
        "is not evidence of one",
    )
    alarm: CrackAlarm | None = Field(default=None, description="The crack alarm: confirmed, and latched")
    beyond_calibration: bool = Field(
        default=False,
        description="True if the crack is past the calibrated range and at least crack_mm.low; "
        "crack_mm.high sets the state",
    )
    evidence: float | None = Field(
        default=None, description="The evidence for a crack; 1 is the detection threshold"
    )
    faults: tuple[str, ...] = Field(default=(), description="The sensor faults that this inspection shows")
    load_kn: float | None = Field(default=None, description="The measured load in kN during the scans")
    estimated_load_kn: IntervalEstimate | None = Field(
        default=None, description="The load in kN estimated from the waves, if none was measured"
    )
    temperature_c: float | None = Field(
        default=None, description="The measured temperature in degrees Celsius"
    )
    strain_microstrain: float | None = Field(default=None, description="The measured strain in microstrain")
    specimen: str | None = Field(default=None, description="The specimen's name in a replayed scan list")


class Alarm(BaseModel):
    """The current state of one alarm."""

    model_config = ConfigDict(frozen=True, json_schema_serialization_defaults_required=True)

    kind: AlertKind = Field(description="The alarm's category")
    state: CrackState | Literal["active", "cleared"] = Field(
        description="The crack state for a crack alarm; otherwise active or cleared"
    )
    alarm: str = Field(description="The alarm's name, which is the same when it is raised and when it clears")
    reason: SanitizedText | None = Field(
        description="The cause, for a person to read; its wording may change"
    )
    since: Time = Field(description="When the alarm was last raised or changed level, in UTC")
    acknowledged: bool = Field(
        default=False, description="True if an operator has acknowledged it since it was last raised"
    )
    shelved_until: Time | None = Field(
        default=None, description="When the shelving ends, in UTC; null if it is not shelved"
    )
    element: str | None = Field(default=None, description="The PZT at fault")
    paths: tuple[str, ...] = Field(default=(), description="The paths that a sensor fault affects")


class Alert(Alarm, Message):
    """A change of an alarm, with the alarm's state after the change."""

    event: AlertEvent = Field(
        description="The change. A crack with no calibrated size is raised again as it grows"
    )
    seq: int | None = Field(default=None, description="The seq of the inspection that gave the evidence")
    cycle: int | None = Field(default=None, description="The cycle count at that inspection")
    crack_mm: IntervalEstimate | None = Field(
        default=None, description="The crack size in mm at that inspection"
    )
    cracks: tuple[SiteCrackSize, ...] | None = Field(
        default=None, description="The cracks at listed sites at that inspection, longest first"
    )
    change: WaveChange | None = Field(default=None, description="The change in the waves at that inspection")
    evidence: float | None = Field(
        default=None, description="The evidence at that inspection; 1 is the threshold of detection"
    )
    specimen: str | None = Field(default=None, description="The specimen's name in a replayed scan list")


class ActiveAlarms(Message):
    """The active alarms. An empty list does not mean healthy: see the state message."""

    active: tuple[Alarm, ...] = Field(
        description="Every active alarm, including acknowledged and shelved ones"
    )
    pending: CrackState | None = Field(
        description="The latest inspection's crack state, if not yet confirmed"
    )


class Reply(Message):
    """The reply to a command, or the acknowledgement of a scan from the network."""

    command_id: str | None = Field(description="The command's id, or a scan's SHA-256; null if unreadable")
    command: str | None = Field(description="The command's name, or scan; null if it could not be read")
    ok: bool = Field(description="True if the command was executed, or the scan was read and stored")
    detail: SanitizedText = Field(description="The result, or the reason for the refusal")
    repeat: bool = Field(
        default=False, description="True if the command's id is a duplicate, and this is the original reply"
    )


class PathIndices(BaseModel):
    """The damage indices of one actuator-sensor path."""

    janapati: float = Field(description="Janapati's damage index")
    rmsd: float = Field(description="The normalised root-mean-square deviation from the baseline")
    correlation: float = Field(description="The correlation damage index; 0 for the baseline's waveform")
    energy: float = Field(description="The energy damage index; 0 for the baseline's energy")
    delay_us: float = Field(description="The delay relative to the baseline, in microseconds")


class IndicesMessage(Message):
    """The damage indices of one inspection."""

    seq: int = Field(description="The seq of the inspection's state message")
    cycle: int | None = Field(description="The load frame's cycle count; null if it is unknown")
    frequency_hz: float | None = Field(
        default=None, description="The burst frequency of the indices; in a sweep, the inspection's first"
    )
    stretch: float = Field(description="The relative slowing of the waves that was compensated")
    paths: dict[str, PathIndices | None] = Field(
        description="The damage indices by path name; null for an excluded path"
    )


class StatusMessage(Message):
    """The status of the daemon and its instruments."""

    online: bool = Field(description="False after a shutdown, and in the last will")
    phase: str | None = Field(default=None, description="The programme's current phase")
    instruments: dict[str, SanitizedText] = Field(
        default={}, description='For each instrument, "ok" or its error'
    )
    dropped: dict[str, int] = Field(
        default={}, description="The number of dropped items of each kind since the daemon started"
    )
    dashboard_url: str | None = Field(
        default=None, description="The dashboard's URL, with no token or password; null if none is served"
    )
