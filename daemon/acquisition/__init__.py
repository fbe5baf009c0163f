"""Acquires inspections, either periodically or in the fatigue sequence of an armed frame."""
