"""Numerical models. They take arrays and return values, and use no I/O, clock or asyncio."""

from lambwatch.models.errors import DataError
from lambwatch.models.gp import MultiFidelityGP

__all__ = ["DataError", "MultiFidelityGP"]
