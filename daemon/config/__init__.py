"""The rig's TOML config: its sections as pydantic models, its loader and its error messages."""

from lambwatch.daemon.config.error_messages import format_config_errors
from lambwatch.daemon.config.loader import build_monitor_config, load_config, read_template
from lambwatch.daemon.config.root import Config, MonitorConfig

__all__ = [
    "Config",
    "MonitorConfig",
    "build_monitor_config",
    "format_config_errors",
    "load_config",
    "read_template",
]
