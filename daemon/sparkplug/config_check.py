"""Checks that a Sparkplug edge node can start. It does not need protobuf itself."""

from importlib import import_module

from lambwatch.daemon.common.check_result import CheckResult
from lambwatch.daemon.config import Config
from lambwatch.daemon.errors import InputError


def require_protobuf() -> None:
    """Raise `InputError` if the `sparkplug` extra is not installed."""
    try:
        import_module("google.protobuf")
    except ImportError:
        raise InputError("[sparkplug] needs protobuf: install lambwatch with its `sparkplug` extra") from None


def probe_sparkplug(config: Config) -> list[CheckResult]:
    """Name the node's topics. Nothing is published, because a host would take that for a birth or a death."""
    if config.sparkplug is None:
        return []
    require_protobuf()
    topics = config.sparkplug.format_topic("+", config.site, config.structure)
    return [
        CheckResult("sparkplug", None, f"not tried; the broker's ACL must allow reading and writing {topics}")
    ]
