"""The `[baseline]`, `[model]`, `[alarms]` and `[store]` sections."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from lambwatch.daemon.config.base import ExistingFile, PositiveFloat, Section


class BaselineConfig(Section):
    """The `[baseline]` section."""

    inspections: Annotated[int, Field(ge=1, le=200)] = 5
    """The first inspections are assumed to be undamaged, until this many of them agree."""
    hours: Annotated[float, Field(ge=0, le=24 * 366)] = 0.0
    """The period over which the baseline inspections are spread."""


class ModelConfig(Section):
    """The `[model]` section."""

    kind: Literal["joint", "paper"] = "joint"
    """The sizing model. The intervals of `paper` are too narrow."""
    noise_floor_factor: Annotated[float, Field(ge=0, le=1000)] = 3.0
    """The noise floor factor of the `paper` model."""
    false_alarm_rate: Annotated[float, Field(ge=1e-9, le=0.1)] = 1e-3
    """The intended fraction of undamaged inspections that exceed the detection threshold."""
    adapt_baseline: bool = True
    """Whether the change detector learns new conditions from inspections that it classifies as undamaged."""
    calibration: ExistingFile | None = None
    """A scan list of this specimen, with known crack sizes."""
    prior: ExistingFile | None = None
    """A scan list of simulations or reference specimens, with known crack sizes."""


class AlarmConfig(Section):
    """The `[alarms]` section."""

    warning_mm: PositiveFloat = 4.0
    """The estimated crack size of the `warning` state."""
    critical_mm: PositiveFloat = 10.0
    """The estimated crack size of the `critical` state."""
    confirm: Annotated[int, Field(ge=1, le=100)] = 3
    """The number of inspections that raise an alarm, and that clear one."""
    confirm_s: PositiveFloat = 300.0
    """A result that no inspection contradicts for this long is also confirmed."""
    confirm_critical_s: PositiveFloat = 10.0
    """Replaces `confirm_s` for a `critical` result."""
    stale_s: PositiveFloat = 3600.0
    """With no inspection for this long, and none scheduled later, the state becomes `unknown`."""

    @model_validator(mode="after")
    def _validate_threshold_order(self) -> Self:
        if self.warning_mm >= self.critical_mm:
            raise ValueError(
                f"warning_mm ({self.warning_mm:g}) must be below critical_mm ({self.critical_mm:g})"
            )
        return self


class StoreConfig(Section):
    """The `[store]` section."""

    max_mb: Annotated[float, Field(ge=1)] | None = None
    """The size of the store and its load sweeps above which data is deleted, raw scans first."""
    free_mb: Annotated[float, Field(ge=0)] = 500.0
    """The disk space to keep free, or a quarter of the disk if that is less."""
    raw_days: PositiveFloat | None = None
    """Raw data older than this is downsampled to one inspection per hour."""
    indices_days: PositiveFloat | None = None
    """Damage indices older than this are downsampled to one inspection per hour."""
    state_days: PositiveFloat | None = None
    """States older than this are downsampled to one inspection per hour."""


_FORMER_STORE_DEFAULTS = {"max_mb": 2000.0, "raw_days": 30.0, "indices_days": 90.0, "state_days": 3650.0}


def remove_former_store_defaults(section: dict[str, Any]) -> dict[str, Any]:
    """Return a stored `[store]` section without the default limits that releases up to 0.2.0 wrote."""
    return {
        key: value for key, value in section.items() if (key, value) not in _FORMER_STORE_DEFAULTS.items()
    }
