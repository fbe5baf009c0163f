"""Requests and replies over VISA or a serial port."""

from lambwatch.drivers.link.connection import Link
from lambwatch.drivers.link.session import LinkSession
from lambwatch.drivers.link.settings import IdentityCheck, LinkSettings

__all__ = ["IdentityCheck", "Link", "LinkSession", "LinkSettings"]
