"""The driver for Instron servohydraulic controllers with the C/Q/P protocol, and export file tracking."""

from lambwatch.drivers.instron.frame import InstronFrame

__all__ = ["InstronFrame"]
