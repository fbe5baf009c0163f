"""Parses config overrides, and applies them to each stored config version."""

import json
import logging
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError

from lambwatch.daemon.config import Config, MonitorConfig, format_config_errors
from lambwatch.daemon.config.fatigue import FatigueConfig
from lambwatch.daemon.config.toml_loader import read_toml
from lambwatch.daemon.errors import InputError
from lambwatch.daemon.pipeline.coming_loads import SequenceMonitorConfig
from lambwatch.daemon.pipeline.config_snapshot import parse_stored_config

log = logging.getLogger(__name__)

_OVERRIDABLE_SECTIONS = ("baseline", "model", "alarms", "forecast", "store")
_LAYOUT_SECTION = "layout"
"""Its keys depend on each other, so an override replaces the whole section."""
_PATH_KEYS = {"calibration", "prior"}


@dataclass(frozen=True)
class ConfigOverrides:
    """The settings to change when reprocessing. It holds plain data, so it can be sent to a Dask worker."""

    sections: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The new values, by section and key."""
    refit: bool = False
    """Whether to refit the model even if its settings are unchanged."""

    @classmethod
    def from_options(
        cls, config_path: Path | None = None, assignments: Sequence[str] = (), refit: bool = False
    ) -> Self:
        """Read the TOML file `config_path`, then apply the `SECTION.KEY=VALUE` `assignments` on top of it.

        A relative path is resolved against the file's directory or, in an assignment, the working directory.
        Raises `InputError` for an unknown section or bad syntax. `apply_to_snapshot` validates the values.
        """
        sections: dict[str, dict[str, Any]] = {}

        def set_value(section: str, key: str, value: Any, base_directory: Path) -> None:
            if key in _PATH_KEYS and isinstance(value, str):
                value = str((base_directory / Path(value).expanduser()).absolute())
            sections.setdefault(section, {})[key] = value

        if config_path:
            for section, values in _read_sections(config_path).items():
                for key, value in values.items():
                    set_value(section, key, value, config_path.parent)
        for assignment in assignments:
            set_value(*_parse_assignment(assignment), Path())
        return cls(sections, refit)

    def apply_to_snapshot(self, config_json: str) -> tuple[MonitorConfig, MonitorConfig]:
        """Return the config in the stored snapshot `config_json`, without and with the overrides.

        Raises `InputError` if the overridden config is invalid.
        """
        snapshot = json.loads(config_json)["config"]
        forecast, fatigue = snapshot.get("forecast", {}), _parse_sequence(snapshot.get("fatigue"))
        if (prior_path := forecast.get("prior")) and not Path(prior_path).is_file():
            log.warning("forecast.prior %s no longer exists, so forecasts are made without it", prior_path)
            forecast["prior"] = None
        stored_sections = parse_stored_config(config_json).model_dump() | {"forecast": forecast}
        new_sections = stored_sections | {
            name: values if name == _LAYOUT_SECTION else stored_sections[name] | values
            for name, values in self.sections.items()
        }
        try:
            new_config = (
                SequenceMonitorConfig.model_validate(new_sections | {"fatigue": fatigue})
                if fatigue
                else MonitorConfig.model_validate(new_sections)
            )
            return MonitorConfig.model_validate(stored_sections), new_config
        except ValidationError as error:
            raise InputError(format_config_errors(error, "the new settings")) from None


def _parse_sequence(section: dict[str, Any] | None) -> FatigueConfig | None:
    """Return the stored `[fatigue]` section if it has a sequence whose tables can still be read."""
    if not (section and section.get("sequence")):
        return None
    try:
        return FatigueConfig.model_validate(section)
    except ValidationError as error:
        log.warning(
            "forecasts assume that each load continues, even an overload, because %s",
            format_config_errors(error, "the stored fatigue.sequence is no longer valid"),
        )
        return None


def _read_sections(config_path: Path) -> dict[str, dict[str, Any]]:
    """Return the file's overridable sections. Other valid config keys are ignored."""
    document, names = read_toml(config_path), (*_OVERRIDABLE_SECTIONS, _LAYOUT_SECTION)
    for name, values in document.items():
        is_malformed = name in names and not isinstance(values, dict)
        if name not in Config.model_fields or is_malformed:
            raise InputError(
                f"{config_path}: {name} is not a section; "
                f"the sections that can be overridden are {', '.join(names)}"
            )
    return {name: document[name] for name in names if name in document}


def _parse_assignment(assignment: str) -> tuple[str, str, Any]:
    """Return the section, key and value of `SECTION.KEY=VALUE`."""
    name, separator, value_text = assignment.partition("=")
    section, _, key = name.strip().partition(".")
    if not (separator and key and section in _OVERRIDABLE_SECTIONS):
        raise InputError(
            f"--set {assignment}: give SECTION.KEY=VALUE, such as alarms.warning_mm=3; "
            f"the sections are {', '.join(_OVERRIDABLE_SECTIONS)}"
        )
    return section, key, _parse_value(value_text.strip())


def _parse_value(text: str) -> Any:
    """Parse `text` as a TOML value. Any other text is a string, so strings need no quotes."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except ValueError, RecursionError:
        return text
